"""A real disk that can be filled, for a script in a mount namespace of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.programs import missing, require

_MOUNT = 'mount -t tmpfs -o size=16m small "$1" && cd "$1" && shift && exec "$@"'


def require_namespaces(*kinds):
    """The start of a command that enters them."""
    unshare = [require("unshare"), "--map-root-user", *kinds]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        missing("user namespaces are not allowed here")
    return unshare


def run_on_small_disk(function):
    """Call a test module's function in a new process, whose folder is the disk."""
    root, file = Path(__file__).parents[2], function.__code__.co_filename
    script = (
        f"import runpy, sys; sys.path.append({str(root)!r});"
        f"runpy.run_path({file!r})[{function.__name__!r}]()"
    )
    command = ("sh", "-c", _MOUNT, "sh", Path.cwd(), sys.executable, "-c", script)
    done = subprocess.run(
        [*require_namespaces("--mount"), *command], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def fill(spare_pages=0):
    """Gives the file that takes the room."""
    ballast = Path("ballast").absolute()
    ballast.unlink(missing_ok=True)
    ballast.write_bytes(bytes(shutil.disk_usage(".").free - spare_pages * 4096))
    return ballast
