"""Where the programs that a command needs are installed: the system, PATH, version managers."""

import os
import re
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from glob import glob
from itertools import islice
from pathlib import Path

from kanproof.sandbox import environment
from kanproof.sandbox.policy import PolicyBuilder, real

_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /etc/resolv.conf /etc/localtime /opt /sys
    /nix /gnu /snap /home/linuxbrew/.linuxbrew /run/current-system /run/opengl-driver
    /var/lib/ca-certificates /var/lib/dpkg /var/cache/fontconfig
"""
_MACOS_SYSTEM = """
    /System/Library /System/Cryptexes /System/Volumes/Preboot /Library /Applications /var/select
    /var/db/timezone /var/db/dyld /var/db/xcode_select_link
"""

# Folders that hold only programs, by the variable that moves each. Their tools' logins lie outside.
_MANAGED = {
    "PYENV_ROOT": "~/.pyenv",
    "UV_PYTHON_INSTALL_DIR": "{data}/uv/python",
    "NVM_DIR": "~/.nvm",
    "PNPM_HOME": "~/Library/pnpm" if sys.platform == "darwin" else "{data}/pnpm",
    "VOLTA_HOME": "~/.volta",
    "RUSTUP_HOME": "~/.rustup",
    "MISE_DATA_DIR": "{data}/mise",
    "ASDF_DATA_DIR": "~/.asdf",
    "RBENV_ROOT": "~/.rbenv",
    "ASDF_DIR": "",
}
_PREFIX_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "GOROOT", "JAVA_HOME")
# A folder with one of these is all one installation: of Python, conda, Node, Go, Rust or Java.
_MARKERS = ("pyvenv.cfg", "conda-meta", "include/node", "pkg/tool", "lib/rustlib", "lib/modules")
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_BIN_NAMES = ("bin", "sbin", ".bin", "shims", "condabin")
_HOLDS_KEYS = re.compile(r".*\.env|\.env\..*|\.(envrc|netrc|npmrc|secrets?)")
_MOST_LOOSE_FILES = 200  # each program among them takes a rule


def system_folders() -> list[Path]:
    names = _SYSTEM + (_MACOS_SYSTEM if sys.platform == "darwin" else "")
    return [Path(name) for name in names.split() if os.path.exists(name)]


@cache
def closed_system_files() -> list[Path]:
    """What in /etc is closed to ordinary users. Root owns it, so needs no capability to read it."""
    return list(_closed_to_others("/etc", depth=2)) if os.getuid() == 0 else []


def _closed_to_others(folder: str, depth: int) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            if not (status := entry.stat()).st_mode & 0o004 and status.st_size:
                yield Path(entry)
            elif depth > 1 and entry.is_dir():
                yield from _closed_to_others(entry.path, depth - 1)


def own_installation() -> Iterator[Path]:
    """What the keeper and a worker's `kanproof` command need, wherever it is installed."""
    yield Path(__file__).parents[1]
    yield from map(Path, site.getsitepackages())
    for prefix in {sys.prefix, sys.base_prefix}:  # by parts: the prefix may be the repo itself
        yield from (Path(prefix, part) for part in _PARTS)
    yield Path(sys.executable)
    for folders in library_paths().values():
        yield from (Path(name) for name in folders.split(os.pathsep) if "/lib" in name)


def library_paths() -> dict[str, str]:
    """Return the user's library search paths, which some interpreters need in order to start."""
    names = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
    return {name: os.environ[name] for name in names if name in os.environ}


class Toolchains:
    """Opens programs and what they are installed with, but nothing that merely lies beside them."""

    def __init__(self, builder: PolicyBuilder) -> None:
        self._builder = builder
        self._seen: set[Path] = set()
        self.prefixes: list[Path] = []  # opened whole, so their own settings need a look

    def open_all(self) -> None:
        data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
        for variable, usual in _MANAGED.items():
            self._open_programs_in(Path(os.environ.get(variable) or usual.format(data=data)))
        for path in environment.named_paths():
            self._builder.offer(path)
        for prefix in filter(None, map(os.environ.get, _PREFIX_VARIABLES)):
            self._open_prefix(Path(prefix))
        for folder in dict.fromkeys(os.get_exec_path()):
            self._open_search_folder(Path(folder))

    def open_script(self, script: Path) -> None:
        """A script or program that the user named, and the interpreter on its first line."""
        self._builder.let_read(script)
        if self._builder.may_offer(script):
            self._open_program(script)
            with suppress(OSError), open(script, "rb") as file:
                if (line := file.readline(512)).startswith(b"#!/"):
                    self._open_program(Path(os.fsdecode(line[2:].split()[0])))

    def open_interpreter(self, virtualenv: Path) -> None:
        """A virtualenv's Python is a link into another installation."""
        python = virtualenv / "bin" / "python"
        if python.is_symlink() and glob("lib/python3*/os.py", root_dir=real(python).parent.parent):
            self._open_prefix(real(python).parent.parent)
            self._builder.let_read(python)

    def _open_search_folder(self, folder: Path) -> None:
        is_base_system = str(folder) in ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
        if is_base_system or not (os.path.isdir(folder) and self._builder.may_offer(folder)):
            return
        is_bin = folder.name in _BIN_NAMES
        if is_bin:
            self._open_around(folder)
            self._open_programs_in(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries if is_bin else islice(entries, _MOST_LOOSE_FILES):
                if not is_bin or (entry.is_symlink() and self._leads_out(entry.path)):
                    self._open_program(Path(entry))

    def _open_programs_in(self, folder: Path) -> None:
        """Open a folder of programs, but hide the keys that people keep beside their scripts."""
        self._builder.offer(folder)
        if self._builder.may_offer(folder):
            with suppress(OSError):
                for name in filter(_HOLDS_KEYS.fullmatch, os.listdir(folder := real(folder))):
                    if not self._builder.is_granted(folder / name):
                        self._builder.hide(folder / name)

    def _leads_out(self, link: str) -> bool:
        """Whether a link's target is hidden. It follows one step, as Homebrew has thousands."""
        target = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
        return self._builder.policy.access(target) == "hidden"

    def _open_program(self, program: Path) -> None:
        if os.path.isfile(program) and os.access(program, os.X_OK):
            if program.parent.name == "bin":
                self._open_around(program.parent)
            self._open_around(real(program).parent)
            self._builder.offer(program)

    def _open_around(self, folder: Path) -> None:
        """The installation to which a folder of programs belongs."""
        if "node_modules" in folder.parts:
            self._builder.offer(Path(*folder.parts[: folder.parts.index("node_modules") + 1]))
        elif folder.name in _BIN_NAMES:
            self._open_prefix(folder.parent)

    def _open_prefix(self, prefix: Path) -> None:
        if prefix in self._seen:
            return
        self._seen.add(prefix)
        builder, resolved = self._builder, real(prefix)
        if resolved.name == ".local":  # where `pip install --user` and npm put packages
            builder.offer(prefix / "lib")
        if builder.is_broad(resolved) or not builder.may_offer(prefix):
            return
        is_installation = any(os.path.exists(prefix / name) for name in _MARKERS)
        is_project = os.path.exists(prefix / ".git")
        if is_installation and not is_project:
            builder.offer(prefix)
            self.prefixes.append(prefix)
        elif is_installation or not is_project:
            for part in _PARTS:
                builder.offer(prefix / part)
        self.open_interpreter(prefix)
