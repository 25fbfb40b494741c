"""Telling apart the machines that share a board. To us a machine is a host and a state folder."""

import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from kanproof.system.files import atomic_write
from kanproof.system.places import Places, kanproof_home, make_private


@cache
def machine_id(home: str) -> str:
    """The host alone will not do: containers share names, and hosts may share a home folder."""
    path = Path(home, "machine")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # another process came first
            atomic_write(path, os.urandom(4).hex().encode(), overwrite=False)
    return f"{platform.node()}/{path.read_text().strip()}"


def own_places(theirs: Places) -> Places:
    """Where this machine keeps its files for the board that another keeps at `theirs`."""
    home = kanproof_home()
    state = home / Path(theirs.state).relative_to(theirs.home)
    return replace(theirs, home=str(make_private(home)), state=str(make_private(state)))
