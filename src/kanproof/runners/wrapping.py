"""Puts a wrapper first on PATH, for a runner that loads no hooks.

The wrapper runs inside the check's sandbox. It starts the real program, passes its output on to
the log, and writes each test's result to the report pipe.
"""

import fcntl
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from kanproof.runners.base import Commands, Runner, RunOptions
from kanproof.runners.results import ReportedCase, Results, read_json_lines

# The script takes itself off PATH, so that a test that starts the program adds nothing to the
# report. A command that cannot be a test run goes straight to the real program.
_SCRIPT = """\
#!/bin/sh
own={folder}:
while [ "${{PATH#*"$own"}}" != "$PATH" ]; do PATH=${{PATH%%"$own"*}}${{PATH#*"$own"}}; done
case " $* " in *" test "* | *" t "*) exec {wrapper} "$@" ;; esac
exec {program} "$@"
"""


class _Settings(Struct, frozen=True):
    program: str
    pipe: str
    options: RunOptions


class WrappedRunner(Runner):
    """A runner whose program has the runner's name."""

    wrapper: str  # the module that stands in for the program
    has_unique_ids = True

    def should_wrap(self, commands: Commands) -> bool:
        raise NotImplementedError

    def report_options(self, pipe: Path, commands: Commands, options: RunOptions) -> dict[str, str]:
        # A script that looks for a missing program must still find it missing.
        if not (self.should_wrap(commands) and shutil.which(self.name)):
            return {}
        folder, settings = pipe.with_suffix(".bin"), pipe.with_suffix(".json")
        settings.write_bytes(msgspec.json.encode(_Settings(self.name, str(pipe), options)))
        wrapper = shlex.join([sys.executable, "-E", "-P", "-m", self.wrapper, str(settings)])
        folder.mkdir(exist_ok=True)
        script = folder / self.name
        script.write_text(
            _SCRIPT.format(folder=shlex.quote(str(folder)), wrapper=wrapper, program=self.name)
        )
        script.chmod(0o700)
        return {"PATH": str(folder)}

    def read_results(self, data: bytes) -> list[Results]:
        return read_json_lines(data)


class Report:
    """The results of one start of a runner. It reads as cut short until it is ended."""

    def __init__(self, pipe: Path) -> None:
        self._pipe, self._run = pipe, secrets.token_hex(6)
        self._is_whole = True
        self._write()

    def add(self, case: ReportedCase) -> None:
        self._write(case=case)

    def cut_short(self) -> None:
        self._is_whole = False

    def end(self) -> None:
        self._write(end=self._is_whole)

    def _write(self, **fields: object) -> None:
        # The lock keeps long lines apart where several runners are going, as under `make -j`.
        with self._pipe.with_suffix(".json").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._pipe.write_bytes(msgspec.json.encode({"run": self._run, **fields}) + b"\n")


class Process:
    """A running program, whose output is read line by line."""

    def __init__(self, argv: Sequence[str], *, with_stderr: bool = False) -> None:
        self._reader, writer = os.pipe()
        self._last_line = secrets.token_hex().encode() + b"\n"
        stderr = writer if with_stderr else None
        # make hands its jobs to cargo through open descriptors.
        self._child = subprocess.Popen(argv, stdout=writer, stderr=stderr, close_fds=False)
        threading.Thread(target=self._mark_end, args=[writer], daemon=True).start()

    def lines(self) -> Iterator[str]:
        with open(self._reader, "rb") as output:
            for line in output:
                if text := line.removesuffix(self._last_line):
                    yield text.decode(errors="replace")
                if text != line:
                    return

    def status(self) -> int:
        """Return the exit status as a shell would give it."""
        code = self._child.wait()
        return code if code >= 0 else 128 - code

    def _mark_end(self, writer: int) -> None:
        """A server that a test left running holds the pipe open, so its end cannot be awaited."""
        self._child.wait()
        os.write(writer, self._last_line)


def main(
    runs_tests: Callable[[list[str]], bool],
    run_tests: Callable[[list[str], RunOptions, Report], int],
) -> None:
    """Act as the program. Both functions are given its arguments."""
    settings = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=_Settings)
    arguments = sys.argv[2:]
    if not runs_tests(arguments):
        os.execvp(settings.program, [settings.program, *arguments])
    os.environ.pop("KANPROOF_SKIP", None)
    report = Report(Path(settings.pipe))
    status = run_tests(arguments, settings.options, report)
    report.end()
    sys.exit(status)


def show(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def find_upward(path: str, folder: Path) -> Iterator[Path]:
    """Yield what a path may mean, where it starts at `folder` or at some folder above that."""
    candidates = (Path(os.path.normpath(start / path)) for start in (folder, *folder.parents))
    return filter(os.path.isfile, candidates)
