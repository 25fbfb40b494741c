import hashlib
import tracemalloc

import pytest

from kanproof.model.limits import LOG_BYTES, MIB
from kanproof.process.command import TAIL_BYTES, Command, run, shell


def test_output_is_merged_masked_and_stored(tmp_path):
    line = r"echo out $KEY; printf '\033[31merr\033[0m \377 s3cr\033[1met-key\n' > /dev/stderr"
    command = Command(shell(line), tmp_path, {"KEY": "s3cret-key"}, secrets=("s3cret-key",))
    log = tmp_path / "logs" / "check.log"
    finished = run(command, timeout=30, log=log)
    assert finished.succeeded
    assert finished.tail == "out [masked]\nerr \ufffd [masked]\n"
    assert log.read_bytes().startswith(b"out [masked]\n\033[31merr\033[0m \xff")
    assert finished.log_digest == hashlib.sha256(log.read_bytes()).hexdigest()


@pytest.mark.parametrize("line", ["sleep 300", "yes", "exec >&- 2>&-; sleep 300"])
def test_the_deadline_holds_whatever_the_output(bare, line):
    finished = run(bare.command(line), timeout=0.1)
    assert (finished.timed_out, finished.cancelled, finished.succeeded) == (True, False, False)


def test_a_cancelled_command_that_exits_0_has_not_succeeded(bare):
    command = bare.command("trap 'exit 0' TERM; : > started; while :; do sleep .05; done")
    finished = run(command, timeout=30, cancelled=(bare.workdir / "started").exists)
    assert finished.exit.code == 0
    assert (finished.timed_out, finished.cancelled, finished.succeeded) == (False, True, False)


def test_an_interrupted_caller_leaves_nothing_running(bare, pulse):
    def interrupt():
        pulse.await_beats(1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(bare.command("exec 9> pulse; echo >&9; sleep 300"), timeout=30, cancelled=interrupt)
    assert pulse.has_stopped()


@pytest.mark.slow
def test_a_flood_takes_flat_memory(bare):
    log = bare.root / "log"
    command = bare.command("echo first; yes | head -c 200000000; echo last")
    tracemalloc.start()
    finished = run(command, timeout=120, log=log)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < LOG_BYTES + 4 * MIB
    assert len(finished.tail) == TAIL_BYTES
    stored = log.read_bytes()
    assert len(stored) <= LOG_BYTES
    assert stored.startswith(b"first\n")
    assert stored.endswith(b"last\n")
