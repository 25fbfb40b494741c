"""What a sandboxed command may do with each path, in terms that every backend can enforce."""

import os
from pathlib import Path
from typing import Literal

from msgspec import Struct

Backend = Literal["bubblewrap", "landlock"]
Access = Literal["hidden", "read", "write"]

SHARED_LIMITS = (
    "The network is shared, and files outside the board, the repository and the usual "
    "credential stores stay readable."
)


class Confinement(Struct, frozen=True):
    """A rule covers a real path and all below it. The deepest wins; with none, it is `read`."""

    backend: Backend
    rules: dict[str, Access]
    links: dict[str, str] = {}  # symbolic links on the way to what is open, and their targets

    def access(self, path: Path) -> Access:
        place = str(path)  # each start asks some eighty times, and `parents` is slow
        while place not in self.rules and place != (parent := os.path.dirname(place)):
            place = parent
        return self.rules.get(place, "read")
