"""Where benchmarks run: a scratch folder, away from the user's boards and settings."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from tests.support.agent_clis import TOOLS
from tests.support.netns import Network

CHECKOUT = Path(__file__).resolve().parents[1]
HERMES = TOOLS / "hermes"


class Unavailable(Exception):
    """A benchmark lacks a program that it needs. The message says how to get it."""


class Lab:
    def __init__(self, root, *, smoke=False, installed=None, cards=None):
        self.root = root
        self.smoke = smoke
        self.cards = cards
        self._installed = installed
        for name in list(os.environ):
            if name.startswith(("KANPROOF_", "HERMES_", "OTEL_", "GIT_", "PYTHON")):
                del os.environ[name]
        os.environ.update(KANPROOF_HOME=str(root / "home"), GIT_CONFIG_GLOBAL=os.devnull)
        for role in ("AUTHOR", "COMMITTER"):
            os.environ.update({f"GIT_{role}_NAME": "Lab", f"GIT_{role}_EMAIL": "lab@localhost"})

    def size(self, full, smoke=1):
        """How many cards or rounds to use."""
        return smoke if self.smoke else full

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.root))

    def config(self, text=""):
        """A kanproof.toml in a new folder, with a new board."""
        folder = self.folder()
        path = folder / "kanproof.toml"
        path.write_text(f'board = "b{folder.name}b"\n{text}')
        return path

    def repository(self, config, files=None):
        """A new repository on `main`, with a new board. Gives its kanproof.toml."""
        path = self.config(config)
        for name, text in (files or {}).items():
            (path.parent / name).parent.mkdir(exist_ok=True)
            (path.parent / name).write_text(text)
        for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
            subprocess.run(["git", *words], cwd=path.parent, check=True)
        return path

    @property
    def kanproof(self):
        return self.programs / "kanproof"

    @property
    def python(self):
        return self.programs / "python"

    @property
    def bare_python(self):
        return [self.python, "-c", "pass"]

    @cached_property
    def programs(self):
        """A user's install: byte-compiled, with no editable hook to slow the bare start-up.

        It is on Hermes's interpreter, since builds of Python differ in speed by a quarter.
        """
        if self._installed:
            return self._installed / "bin"
        python = hermes_programs() / "python" if HERMES.exists() else sys.executable
        subprocess.run([python, "-m", "venv", "--without-pip", self.root / "venv"], check=True)
        programs = self.root / "venv" / "bin"
        pip = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "-qq"]
        pins = ["--constraint", CHECKOUT / "constraints.txt"]
        subprocess.run([*pip, *pins, f"{CHECKOUT}[postgres]", "huey", "pytest"], check=True)
        return programs

    @contextmanager
    def offline(self):
        """Words that go before a command: no network but loopback, no variables, a scratch home."""
        home = self.folder()
        variables = [f"HOME={home}", f"KANPROOF_HOME={os.environ['KANPROOF_HOME']}"]
        with Network() as network:
            yield [*network.enter, "env", "-i", "PATH=/usr/bin:/bin", "LANG=C.UTF-8", *variables]


def hermes_programs():
    if not HERMES.exists():
        raise Unavailable("Hermes is not installed. Run .ci/install-agents hermes.")
    return HERMES.resolve().parent
