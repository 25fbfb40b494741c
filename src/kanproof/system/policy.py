"""Which rule wins when what must be hidden and what is asked for overlap."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from kanproof.model.errors import InvalidInput
from kanproof.system.confinement import Access, Backend, Confinement
from kanproof.system.repositories import Repository

_Guard = Literal["state", "git", "working files", "credentials", "withheld"]
_LINK_DEPTH = 16


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


class Policy:
    """Starts with all that is guarded hidden. Open what is written first, then what is read."""

    def __init__(
        self,
        backend: Backend,
        state: Iterable[str],
        repos: list[Repository],
        credentials: Iterable[Path],
        withheld: Iterable[Path],
    ) -> None:
        self._guards: dict[Path, _Guard] = {}
        self._guard("credentials", credentials)
        self._guard("withheld", withheld)
        self._guard("working files", (path for repo in repos for path in repo.working))
        self._guard("git", (path for repo in repos for path in repo.private))
        self._guard("state", state)
        self.confinement = Confinement(backend, {str(path): "hidden" for path in self._guards})

    def may_write(self, path: Path) -> bool:
        return self.confinement.access(real(path)) == "write"

    def work_in(self, folder: Path, access: Access) -> None:
        """Open a folder that we or the operator chose, even among the user's working files."""
        place = real(folder)
        if self._guards.get(place) in ("state", "withheld") or self._guard_of(place) == "git":
            raise InvalidInput(
                f"Nothing may run in {folder}: it holds Kanproof's state, git's own files or a "
                "hidden check's. Choose another workspace."
            )
        self._keep_links(folder)
        self.confinement.rules[str(place)] = access

    def let_write(self, path: Path) -> None:
        place = real(path)
        guard = self._guard_of(place)
        if place in self._guards and guard != "credentials":
            return
        if guard in ("git", "working files", "withheld") or self._may_be_planted(path):
            self.let_read(path)
            return
        with suppress(OSError):  # it is a file, or cannot be made and so is left out
            place.mkdir(parents=True, exist_ok=True)
        self._keep_links(path)
        self.confinement.rules[str(place)] = "write"

    def let_read(self, path: Path) -> None:
        place = real(path)
        if self.confinement.access(place) == "hidden":
            if self._guards.get(place) in ("state", "git", "withheld"):
                return
            if self._guard_of(place) != "working files" and self._may_be_planted(path):
                return
            self.confinement.rules[str(place)] = "read"
        self._keep_links(path)

    def _guard(self, guard: _Guard, paths: Iterable[Path | str]) -> None:
        self._guards |= {real(path): guard for path in paths}

    def _guard_of(self, place: Path) -> _Guard | None:
        """The nearest decides, as our state may be inside a repository, or hold one."""
        return next(filter(None, map(self._guards.get, (place, *place.parents))), None)

    def _may_be_planted(self, path: Path) -> bool:
        """Whether it leads through a link that an earlier worker could have made, or landed."""
        return any(
            self.may_write(link.parent) or self._guard_of(link) == "working files"
            for link in _links(path)
        )

    def _keep_links(self, path: Path) -> None:
        """A path must still lead where it did, even through a link in a hidden folder."""
        self.confinement.links.update((str(link), os.readlink(link)) for link in _links(path))


def _links(path: Path, depth: int = _LINK_DEPTH) -> Iterator[Path]:
    """The real place of each symbolic link that is followed on the way to `path`."""
    path = Path(os.path.expanduser(path)).absolute()
    for step in (path, *path.parents):
        if depth and os.path.islink(step):
            link = real(step.parent) / step.name
            yield link
            yield from _links(link.parent / os.readlink(link), depth - 1)
