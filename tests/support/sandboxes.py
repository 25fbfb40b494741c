"""Fixtures that run commands under each sandbox back end."""

import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from kanproof.model.errors import SandboxUnavailable
from kanproof.model.settings import Config
from kanproof.process.command import Command, run, shell
from kanproof.sandbox.backends import select_backend
from kanproof.sandbox.environment import allowed_environment
from kanproof.sandbox.rights import confine
from kanproof.util.paths import BoardPaths
from tests.support.programs import missing

PATIENCE = 30
BACKENDS = ["seatbelt"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]


class Site:
    """A board's places and one workspace, with commands confined as a worker's are."""

    def __init__(self, root, backend):
        self.root, self.backend = root, backend
        home = root / "kanproof"
        state = home / "boards" / "default"
        self.paths = BoardPaths("default", str(home), str(state / "board.db"), str(state))
        self.workdir = self.paths.workspaces / "t_1"
        self.workdir.mkdir(parents=True)
        self.config = Config(sandbox="off" if backend == "none" else "required")
        self.repo = None

    def command(self, line, stdin=b"", **grants):
        grants = {"workdir": self.workdir, "private": self.paths.run(1), **grants}
        rights = confine(self.config, self.paths, repo=self.repo, **grants)
        argv = shell(line) if isinstance(line, str) else line
        env = allowed_environment(()) | rights.env
        return Command(argv, grants["workdir"], env, stdin, rights.sandbox)

    def run(self, line, **options):
        return run(self.command(line, **options), timeout=PATIENCE)

    def reads(self, *paths, **grants):
        """Which of these files a command can read. All exist, and none is empty."""
        assert all(path.stat().st_size for path in paths)
        return self._passing('test -n "$(cat "$path")"', paths, grants)

    def writes(self, *paths, **grants):
        """Which of these files a command's writes really reach."""
        self._passing('echo scribble >> "$path"', paths, grants)
        return {path for path in paths if path.exists() and b"scribble" in path.read_bytes()}

    def _passing(self, attempt, paths, grants):
        script = f'for path; do ({attempt}) 2>/dev/null && echo "$path"; done; exit 0'
        finished = self.run((*shell(script), "sh", *map(str, paths)), **grants)
        assert finished.succeeded, finished.tail
        return set(map(Path, finished.tail.splitlines()))

    def file(self, path, text="text\n"):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def git(self, *arguments):
        argv = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
        subprocess.run(argv, cwd=self.root, check=True, capture_output=True)

    def new_repo(self, name):
        self.file(f"{name}/source.py", f"name = '{name}'\n")
        self.git("init", name)
        self.git("-C", name, "add", ".")
        self.git("-C", name, "commit", "-m", "Start")
        return self.root / name


class Pulse:
    """A FIFO that processes hold open. Unlike a pid, it shows life from inside any sandbox."""

    def __init__(self, path):
        os.mkfifo(path)
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def await_beats(self, count):
        for _ in range(count):
            assert select.select([self.descriptor], [], [], PATIENCE)[0]
            assert os.read(self.descriptor, 1) == b"\n"

    def has_stopped(self, within=0):
        ready = select.select([self.descriptor], [], [], within)[0]
        return bool(ready) and os.read(self.descriptor, 1) == b""


def require_sandbox():
    try:
        select_backend("auto")
    except SandboxUnavailable as error:
        missing(str(error))


def _site(backend, root, monkeypatch):
    monkeypatch.delenv("KANPROOF_READABLE")
    if backend not in ("none", *BACKENDS):
        pytest.skip(f"{backend} is for another system")
    if backend != "none":
        monkeypatch.setenv("KANPROOF_SANDBOX", backend)
        require_sandbox()
    return Site(root, backend)


@pytest.fixture
def bare(tmp_path):
    return Site(tmp_path, "none")


@pytest.fixture(params=BACKENDS)
def confined(request, tmp_path, monkeypatch):
    return _site(request.param, tmp_path, monkeypatch)


@pytest.fixture(params=["none", *BACKENDS])
def site(request, tmp_path, monkeypatch):
    return _site(request.param, tmp_path, monkeypatch)


@pytest.fixture
def pulse(tmp_path):
    """Commands reach it as `pulse` in their workspace."""
    workdir = tmp_path / "kanproof/boards/default/workspaces/t_1"
    found = Pulse(workdir / "pulse")
    yield found
    os.close(found.descriptor)
