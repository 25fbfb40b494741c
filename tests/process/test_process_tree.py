import os
import pickle
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psutil
import pytest

from kanproof.process import process_tree
from kanproof.process.command import Command, run, shell
from kanproof.process.locks import Lock, is_held
from kanproof.process.process_tree import Exit, ProcessTree, kill_orphans, own_command

# Four ways to outlive a parent. Each holds the pulse, and beats once it is in place.
STRAGGLERS = """
exec 9> pulse
setsid sh -c 'echo >&9; exec sleep 300' &
(env -i setsid sh -c 'trap "" TERM; echo >&9; exec sleep 300' &)
sh -c 'echo >&9; kill -STOP $$' &
sh -c 'trap "" TERM; echo >&9; for n in $(seq 600); do (setsid sleep 60 &); sleep .05; done' &
"""
OWNER = """
import pickle, sys, time
from kanproof.process.locks import Lock
from kanproof.process.process_tree import ProcessTree
command, lock = pickle.load(sys.stdin.buffer)
lock = Lock.acquire(lock)
tree = ProcessTree(command, hold=[lock.fileno()], marker=sys.argv[1])
print(tree.pid, flush=True)
time.sleep(300)
"""


def output_of(tree):
    output = b""
    while (chunk := tree.read()) is not None:
        output += chunk
        assert select.select([tree], [], [], 30)[0]
    return output


@pytest.fixture
def start_owner(tmp_path):
    """Starts a tree from another process, and gives that process and the command's."""
    owners = []

    def start(command, marker):
        argv = [sys.executable, "-c", OWNER, marker]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        owners.append(owner := subprocess.Popen(argv, **pipes, start_new_session=True))
        owner.stdin.write(pickle.dumps((command, tmp_path / "lock")))
        owner.stdin.flush()
        return owner, psutil.Process(int(owner.stdout.readline()))

    yield start
    for owner in owners:
        with owner:
            owner.kill()


def test_the_exit_is_the_true_one(site):
    assert site.run("exit 137").exit == Exit(code=137)
    assert site.run("kill -KILL $$").exit == Exit(signal=signal.SIGKILL)
    assert site.run(("no-such-agent",)).exit == Exit(
        error="no-such-agent: No such file or directory"
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cwd": "gone"}, "gone: No such file or directory"),
        ({"argv": ("/",)}, "Permission denied"),
        ({"argv": ("echo", "a\0b")}, "null byte"),
        ({"argv": ("echo", "x" * 3_000_000)}, "too long"),
    ],
)
def test_a_command_that_cannot_start_says_why(bare, change, cause):
    finished = run(msgspec.structs.replace(bare.command("true"), **change), timeout=30)
    assert cause in finished.exit.error
    assert cause in finished.tail


def test_the_pid_is_the_commands_as_we_see_it(site):
    with ProcessTree(site.command("echo; sleep 300; true")) as tree:  # mid-exec, it has no environ
        assert tree.ready(30)
        assert psutil.Process(tree.pid).environ()["KANPROOF_TREE"] == tree.marker
        os.kill(tree.pid, signal.SIGUSR1)
        assert tree.wait() == Exit(signal=signal.SIGUSR1)


def test_stopping_ends_every_descendant(site, pulse):
    with ProcessTree(site.command(STRAGGLERS + "trap '' TERM; echo >&9; sleep 300")) as tree:
        pulse.await_beats(5)
        tree.stop(grace=0.05)
        assert tree.wait() == Exit(signal=signal.SIGKILL)
        assert pulse.has_stopped()


def test_stopping_first_asks_politely(site, pulse):
    script = """
        exec 9> pulse
        setsid sh -c 'trap "echo child; exit" TERM; echo >&9; while :; do sleep .05; done' &
        trap 'echo main; exit 5' TERM; echo >&9; wait
    """
    with ProcessTree(site.command(script)) as tree:
        pulse.await_beats(2)
        tree.stop(grace=30)
        assert {b"main", b"child"} <= set(output_of(tree).split())
        assert tree.wait() == Exit(code=5)


def test_a_child_born_after_the_request_to_stop_is_asked_too(bare, pulse):
    script = """
        exec 9> pulse; mkfifo ready
        late() { trap 'echo asked; exit' TERM; echo > ready; while :; do sleep .05; done; }
        trap 'late & read line < ready; exit' TERM; echo >&9; while :; do sleep .05; done
    """
    with ProcessTree(bare.command(script)) as tree:
        pulse.await_beats(1)
        tree.stop(grace=10)
        assert b"asked" in output_of(tree)


def test_a_detached_child_ends_with_the_command(site, pulse):
    assert site.run("exec 9> pulse; (setsid sleep 300 &); exit 3").exit == Exit(code=3)
    assert pulse.has_stopped()


@pytest.mark.slow
def test_the_lock_of_a_killed_owner_is_held_until_its_tree_is_gone(site, pulse, start_owner):
    owner, _ = start_owner(site.command(STRAGGLERS + "sleep 300"), str(site.root))
    pulse.await_beats(4)
    owner.kill()
    with Lock.acquire(site.root / "lock"):
        assert pulse.has_stopped()


def test_a_command_that_kills_its_keeper_is_still_ended(bare, pulse):
    script = """
        exec 9> pulse
        setsid sleep 300 &
        (env -i sleep 300 &)
        exec env -i sh -c 'setsid sleep 300 & kill -KILL $PPID; sleep 300'
    """
    with ProcessTree(bare.command(script)) as tree:
        output_of(tree)  # the shell may say that its child was killed first
        assert tree.wait() == Exit(signal=signal.SIGKILL)
        assert pulse.has_stopped()


@pytest.mark.slow
def test_a_command_that_suspends_its_keeper_is_still_ended(bare, pulse, monkeypatch):
    assert bare.run("kill -STOP $PPID; exit 4").exit == Exit(code=4)
    monkeypatch.setattr(process_tree, "_KEEPER_MARGIN", 0)
    script = "exec 9> pulse; trap '' TERM; kill -STOP $PPID; echo >&9; sleep 300"
    with ProcessTree(bare.command(script)) as tree:
        pulse.await_beats(1)
        tree.stop(grace=0)
    assert pulse.has_stopped()


def test_sweep_ends_only_the_marked_tree(bare, pulse, start_owner):
    marker = str(bare.root)
    script = "exec 9> pulse; setsid sh -c 'echo >&9; exec sleep 300' & wait"
    owner, main = start_owner(bare.command(script), marker)
    pulse.await_beats(1)
    keeper = main.parent()
    assert os.getsid(keeper.pid) != os.getsid(owner.pid), "Ctrl-C would reach it"
    owner.send_signal(signal.SIGSTOP)
    os.waitpid(owner.pid, os.WUNTRACED)
    keeper.kill()
    owner.kill()
    with ProcessTree(bare.command("sleep 300"), marker=marker + "0") as bystander:
        assert not pulse.has_stopped()
        assert kill_orphans(marker) >= 2
        assert pulse.has_stopped()
        assert kill_orphans(marker) == 0
    assert bystander.wait() == Exit(signal=signal.SIGTERM)


def test_held_descriptors_stay_with_the_keeper(site):
    path = site.root / "lock"
    command = site.command("ls /proc/$$/fd; exec sleep 300")
    with Lock.acquire(path) as lock, ProcessTree(command, hold=[lock.fileno()]) as tree:
        lock.release()
        assert tree.ready(30)
        assert tree.read().split() == [b"0", b"1", b"2"]
        assert is_held(path)
    assert not is_held(path)


def test_a_large_input_blocks_nobody(bare):
    prompt = bytes(5_000_000)
    assert bare.run("wc -c", stdin=prompt).tail.strip() == "5000000"
    with ProcessTree(bare.command("sleep 300", stdin=prompt)) as tree:
        assert tree.read() == b""
    assert tree.wait() == Exit(signal=signal.SIGTERM)


def test_the_command_gets_its_environment_and_the_keeper_none_of_it(site):
    command = site.command("echo $TOKEN; exec sleep 300")
    command.env.update(TOKEN="hunter2\udcff", PYTHONHOME="/nowhere", PYTHONPATH=str(site.workdir))
    (site.workdir / "select.py").write_text("raise SystemExit")
    with ProcessTree(command) as tree:
        assert tree.ready(30)
        assert tree.read() == b"hunter2\xff\n"
        assert "hunter2" not in repr([p.cmdline() for p in psutil.Process().children(True)])


def test_signals_are_as_a_fresh_process_finds_them(site):
    ignored = signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
    try:
        tail = site.run(("grep", "-E", "Sig(Blk|Ign)", "/proc/self/status")).tail
    finally:
        signal.signal(signal.SIGUSR1, ignored)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    standard_signals = 2**31 - 1  # the C library keeps the next two for itself
    assert [int(word, 16) & standard_signals for word in tail.split()[1::2]] == [0, 0]


def test_a_tree_outlives_the_thread_that_started_it(site):
    os.mkfifo(site.workdir / "gate")
    with ThreadPoolExecutor() as pool:
        tree = pool.submit(ProcessTree, site.command("read line < gate; exit 7"))
    with tree.result() as started:
        (site.workdir / "gate").write_text("\n")
        assert started.wait() == Exit(code=7)


@pytest.mark.parametrize("count", [4, pytest.param(200, marks=pytest.mark.slow)])
def test_quick_deaths_leave_no_zombie_and_no_descriptor(tmp_path, count):
    us = psutil.Process()
    before = (set(us.children()), us.num_fds())
    for code in range(count):
        assert run(Command(shell(f"exit {code}"), tmp_path, {}), timeout=30).exit.code == code
    assert set(us.children()) <= before[0]
    assert us.num_fds() <= before[1]


def test_our_own_modules_cannot_be_shadowed(tmp_path):
    (tmp_path / "platform.py").write_text("raise SystemExit(9)")
    command = Command(own_command("platform"), tmp_path, {"PYTHONPATH": str(tmp_path)})
    assert run(command, timeout=30).succeeded
