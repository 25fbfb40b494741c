"""Where benchmarks run: a scratch folder, away from the user's boards and settings."""

import os
import subprocess
import sys
import tempfile
import venv
from functools import cached_property
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


class Lab:
    def __init__(self, root):
        self.root = root
        for name in list(os.environ):
            if name.startswith(("KANPROOF_", "HERMES_", "OTEL_", "GIT_", "PYTHON")):
                del os.environ[name]
        os.environ.update(KANPROOF_HOME=str(root / "home"), GIT_CONFIG_GLOBAL=os.devnull)

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.root))

    def config(self, text=""):
        """A kanproof.toml in a new folder, with a new board."""
        folder = self.folder()
        path = folder / "kanproof.toml"
        path.write_text(f'board = "b{folder.name}b"\n{text}')
        return path

    @property
    def kanproof(self):
        return self._programs / "kanproof"

    @property
    def bare_python(self):
        return [self._programs / "python", "-c", "pass"]

    @cached_property
    def _programs(self):
        """A user's install: byte-compiled, with no editable hook to slow the bare start-up."""
        venv.create(self.root / "venv", symlinks=True)
        programs = self.root / "venv" / "bin"
        pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
        pins = ["--constraint", CHECKOUT / "constraints.txt"]
        subprocess.run([*pip, "install", "-qq", *pins, CHECKOUT], check=True)
        return programs
