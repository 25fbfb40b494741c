"""Choosing a backend, and what each keeps a command from doing to other processes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from kanproof.model.errors import InvalidConfig
from kanproof.process.command import run
from kanproof.process.sockets import listen
from kanproof.sandbox import landlock, self_test
from kanproof.sandbox.backends import select_backend
from tests.support.programs import require
from tests.support.project import ask, cli, create

NOBODY = 65534


@pytest.fixture
def broken_bwrap(tmp_path, monkeypatch):
    """Returns a function that installs a bwrap which fails as it does under AppArmor."""

    def install():
        program = tmp_path / "bin" / "bwrap"
        program.parent.mkdir()
        program.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: denied' >&2; exit 1\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)

    return install


def test_off_means_no_confinement(bare):
    assert select_backend("off").name == "none"
    assert bare.command("true").sandbox.backend.name == "none"


@pytest.mark.parametrize("confined", ["landlock"], indirect=True)
def test_landlock_stands_in_for_a_bubblewrap_that_does_not_work(
    confined, broken_bwrap, monkeypatch
):
    monkeypatch.delenv("KANPROOF_SANDBOX")
    broken_bwrap()
    assert select_backend("required").name == "landlock"


@pytest.mark.parametrize("confined", ["landlock"], indirect=True)
def test_doctor_gives_bubblewraps_error_the_cure_and_what_is_weaker(
    confined, project, broken_bwrap, monkeypatch
):
    monkeypatch.delenv("KANPROOF_SANDBOX")
    broken_bwrap()
    said = " ".join(cli("doctor", "--skip-checks").out.split())
    for part in ("uid map: denied", "apparmor_restrict_unprivileged_userns", "list hidden folders"):
        assert part in said


@pytest.mark.parametrize("confined", ["bubblewrap"], indirect=True)
def test_without_a_sandbox_nothing_runs_until_it_is_turned_off(confined, project, broken_bwrap):
    broken_bwrap()
    project.lane("builder", "echo ran > $NOTES/ran", complete_on_exit=True)
    card_id = create()
    for command in ("run", "dispatch", "daemon"):
        refused = cli(command)
        assert refused.status == 1
        assert re.search(r'(?s)uid map.*AppArmor.*"off"', refused.err)
    assert (ask("runs", card_id), project.note("ran")) == ([], "")
    project.set(sandbox="off")
    assert project.run()[0] == 0


def test_the_self_test_finds_each_way_out(confined):
    wrap = select_backend("auto").wrap
    assert self_test.failure_of(wrap) is None

    def opening(name, access):
        def leaky(policy, after_start):
            (shown,) = (Path(path) for path in policy.rules if path.endswith("/shown"))
            rules = policy.rules | {str(shown.with_name(name)): access}
            return wrap(replace(policy, rules=rules), after_start)

        return self_test.failure_of(leaky)

    assert opening("planted", "read") == "a trial command could read a hidden file"
    assert opening("shown", "write") == "a trial command could write outside its folder"
    assert "own folder" in opening("inside", "read")

    def on_the_hosts_network(policy, after_start):
        return replace(wrap(replace(policy, network=None), after_start), loopback="shared")

    assert "could connect" in self_test.failure_of(on_the_hosts_network)


def test_an_unknown_backend_is_refused(monkeypatch):
    monkeypatch.setenv("KANPROOF_SANDBOX", "docker")
    with pytest.raises(InvalidConfig, match=r"bubblewrap or landlock|seatbelt"):
        select_backend("auto")


@pytest.mark.parametrize("confined", ["bubblewrap"], indirect=True)
def test_a_sandbox_that_cannot_be_built_is_no_exit_code(confined, broken_bwrap):
    command = confined.command("true")
    broken_bwrap()
    assert run(command, timeout=30).exit.error == "bwrap: setting up uid map: denied"


@pytest.mark.parametrize("confined", ["landlock"], indirect=True)
def test_an_old_landlock_works_and_names_its_gaps(confined, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 2)
    assert "signal your other processes" in select_backend("required").limits
    mine = confined.workdir / "mine"
    assert confined.writes(mine, confined.file("theirs")) == {mine}


def test_the_supervisor_and_the_keeper_are_out_of_reach(site):
    attempts = {
        "environment": f"cat /proc/{os.getpid()}/environ",
        "descriptors": f"readlink /proc/{os.getpid()}/fd/1",
        "signal": f"kill -0 {os.getpid()}",
    }
    script = "".join(f"{how} >/dev/null 2>&1 && echo {what}\n" for what, how in attempts.items())
    expected = set(attempts) if site.backend == "none" else set()
    if "signal" in select_backend(site.config.sandbox).limits:
        expected.add("signal")
    assert set(site.run(script).tail.split()) == expected
    if not expected:
        assert site.run("kill -KILL $PPID; readlink /proc/$PPID/fd/0 || exit 6").exit.code == 6


def test_root_keeps_no_capabilities(confined):
    tail = confined.run("grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status").tail
    assert [int(word, 16) for word in tail.split()[1::2]] == [0, 0, 1]


def test_the_runs_socket_can_be_reached_and_another_runs_cannot(confined):
    own, other = (confined.paths.run(n) / "public" / "socket" for n in (1, 2))
    script = (
        "import sys, pathlib; from kanproof.process.sockets import connect\n"
        "for path in sys.argv[1:]: connect(pathlib.Path(path)); print('reached', flush=True)"
    )
    with listen(own), listen(other):
        argv = (sys.executable, "-c", script, str(own), str(other))
        tail = confined.run(argv, readable=[own.parent]).tail
    assert tail.startswith("reached\n")
    assert ("Error" in tail) == ("Unix sockets" not in select_backend("required").limits)


@pytest.mark.slow
@pytest.mark.skipif(os.getuid() != 0, reason="the suite is already running as an ordinary user")
def test_it_all_holds_for_an_ordinary_user():
    here = Path(__file__).resolve().parent
    needed = {here.parents[1], Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()}
    # Python may be installed in root's home. Show that user the installation and nothing else.
    closed = {up for path in needed for up in path.parents if not up.stat().st_mode & 0o001}
    argv = [require("bwrap"), "--dev-bind", "/", "/", "--perms", "1777", "--tmpfs", "/tmp"]
    argv += [word for up in sorted(closed) for word in ("--tmpfs", up)]
    for path in sorted(needed):
        argv += ["--dir", path, "--ro-bind", path, path]
    argv += [require("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    argv += [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow"]
    argv += [here / "test_backends.py", here / "test_rights.py", here / "test_toolchains.py"]
    argv += [here.parent / "process/test_process_tree.py"]
    env = {"PATH": os.defpath, "HOME": "/tmp", "CI": os.environ.get("CI", "")}
    ran = subprocess.run(argv, cwd=here.parents[1], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
