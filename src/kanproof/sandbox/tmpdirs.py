"""Each command's `$TMPDIR`, which needs a short path.

Chrome, tsx and Python's multiprocessing put Unix sockets there, and a socket's address holds about
100 bytes. A board's own folders are too deep for that, and the system's `/tmp` may be full.
"""

import os
from contextlib import suppress
from pathlib import Path

from kanproof.sandbox.policy import real
from kanproof.util.paths import BoardPaths, make_private
from kanproof.util.untrusted_folders import remove_path


def make(places: BoardPaths, private: Path) -> Path:
    """Make the `$TMPDIR` for the folder `private`. Once that has gone, `sweep` deletes it."""
    link, home = real(make_private(private)) / "tmp", real(places.home)
    if home in link.parents:  # an auditor may have no home
        folder = make_private(home / "tmp") / os.urandom(4).hex()
        with suppress(FileExistsError):  # an earlier command made it
            link.symlink_to(folder)
            folder.with_suffix(".owner").symlink_to(link)
    return make_private(belonging_to(link.parent))


def belonging_to(private: Path) -> Path:
    link = private / "tmp"
    return link.readlink() if link.is_symlink() else link


def sweep(places: BoardPaths) -> None:
    """Delete each `$TMPDIR` whose private folder has gone, even by a crash."""
    for owner in real(places.home).glob("tmp/*.owner"):
        folder = owner.with_suffix("")
        with suppress(OSError):  # another sweep has it, or the next tries again
            if belonging_to(owner.readlink().parent) != folder:
                remove_path(folder)
                owner.unlink()
