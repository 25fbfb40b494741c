"""Make a virtualenv for set-up to install into, so that it never touches the user's.

This is a script for the project's Python, which may be older than ours and lacks our packages.
Unless it is told `--bare`, the new environment still sees the user's packages and tools, behind
its own: `pip install -e .` rarely brings the test runner with it.
"""

from __future__ import annotations

import shlex
import site
import sys
import sysconfig
import venv
from pathlib import Path


def write_script(path: Path, line: str) -> None:
    if not path.exists():
        path.write_text(f"#!/bin/sh\n{line}\n")
        path.chmod(0o755)


def is_python_script(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            first, second = file.readline(512), file.readline(512)
    except OSError:
        return False
    return first.startswith(b"#!") and (b"python" in first or second.startswith(b"'''exec'"))


def expose_user_packages(folder: Path, python: str) -> None:
    packages = [*site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        packages.insert(0, site.getusersitepackages())
    # pip builds with this same Python, and cannot itself hide what is added here from the build.
    building = "'pip-build-env' in os.environ.get('PYTHONPATH', '')"
    lines = "".join(f"import os, site; {building} or site.addsitedir({p!a})\n" for p in packages)
    for own in folder.glob("lib/*/site-packages"):
        (own / "zz_behind.pth").write_text(lines)  # named to be read last
    for script in Path(sysconfig.get_path("scripts")).glob("*"):
        if is_python_script(script):
            line = f'exec {python} {shlex.quote(str(script))} "$@"'
            write_script(folder / "bin" / script.name, line)


def main(folder: Path, bare: bool) -> None:
    venv.create(folder, symlinks=True)
    python = shlex.quote(str(folder / "bin" / "python"))
    # Without these, `pip` would be found further along PATH, and install there.
    get_pip = f"{python} -c 'import pip' 2>/dev/null || {python} -m ensurepip >/dev/null"
    for name in ("pip", "pip3", f"pip3.{sys.version_info.minor}"):
        write_script(folder / "bin" / name, f'{get_pip}; exec {python} -m pip "$@"')
    if not bare:
        expose_user_packages(folder, python)


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--bare" in sys.argv)
