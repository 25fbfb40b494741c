"""What a sandboxed command may do with each path, and which rule wins where they overlap."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kanproof.model.errors import InvalidInput

Access = Literal["hidden", "read", "write"]

SHARED_LIMITS = (
    "The network is shared, and files outside the board, the repository and the usual "
    "credential stores stay readable."
)


class Host(Struct, frozen=True):
    """Where a command may connect."""

    name: str  # in lower case: a name, `*.` and a domain, or an IP address
    port: int | None = None  # None stands for 80 and 443
    may_be_private: bool = False  # the user named this very service, so it may be on their network


class Network(Struct, frozen=True):
    """A private loopback, and the ways out of it. The default has none."""

    allowed: tuple[Host, ...] = ()  # through the proxy
    forwarded: tuple[Host, ...] = ()  # also without it; each has a port. `localhost` is the host's
    # Given the hosts reached so far, more that are allowed. It is slow, so it is asked last.
    find_more: Callable[[Collection[str]], Iterable[Host]] | None = None
    proxy_port: int | None = None  # on the host's 127.0.0.1; set before `Backend.wrap` is called


class SandboxPolicy(Struct, frozen=True):
    """A rule covers a real path and all below it. The deepest wins; with none, it is `read`."""

    rules: dict[str, Access]
    links: dict[str, str] = {}  # symbolic links on the way to what is open, and their targets
    network: Network | None = None  # None leaves it the host's network

    def access(self, path: Path) -> Access:
        resolved = str(path)  # each start asks some eighty times, and `parents` is slow
        while resolved not in self.rules and resolved != (parent := os.path.dirname(resolved)):
            resolved = parent
        return self.rules.get(resolved, "read")


class Wrapper(Struct, frozen=True):
    """How a back end enforces a policy on one command."""

    prefix: tuple[str, ...] = ()  # goes before the argv of the command's keeper
    # Functions of `util.kernel`, each with a descriptor, that the command calls before its exec.
    # These leave the keeper outside the sandbox, where the command cannot signal it.
    before_exec: dict[str, int] = {}


_Guard = Literal["state", "git", "working files", "credentials", "withheld"]
_LINK_DEPTH = 16


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


class PolicyBuilder:
    """Starts with all that is guarded hidden. Open what is written first, then what is read."""

    def __init__(
        self,
        *,
        state: Iterable[str],
        working_files: Iterable[Path],
        git_folders: Iterable[Path],
        credentials: Iterable[Path],
        withheld: Iterable[Path],
    ) -> None:
        self._guards: dict[Path, _Guard] = {}
        self._guard("credentials", credentials)
        self._guard("withheld", withheld)
        self._guard("working files", working_files)
        self._guard("git", git_folders)
        self._guard("state", state)
        self.policy = SandboxPolicy({str(path): "hidden" for path in self._guards})

    def may_write(self, path: Path) -> bool:
        return self.policy.access(real(path)) == "write"

    def work_in(self, folder: Path, access: Access) -> None:
        """Open a folder that we or the operator chose, even among the user's working files."""
        resolved = real(folder)
        if self._guards.get(resolved) in ("state", "withheld") or self._guard_of(resolved) == "git":
            raise InvalidInput(
                f"Nothing may run in {folder}: it holds Kanproof's state, git's own files or a "
                "hidden check's. Choose another workspace."
            )
        self._keep_links(folder)
        self.policy.rules[str(resolved)] = access

    def let_write(self, path: Path) -> None:
        resolved = real(path)
        guard = self._guard_of(resolved)
        if resolved in self._guards and guard != "credentials":
            return
        if guard in ("git", "working files", "withheld") or self._may_be_planted(path):
            self.let_read(path)
            return
        with suppress(OSError):  # it is a file, or cannot be made and so is left out
            resolved.mkdir(parents=True, exist_ok=True)
        self._keep_links(path)
        self.policy.rules[str(resolved)] = "write"

    def let_read(self, path: Path) -> None:
        resolved = real(path)
        if self.policy.access(resolved) == "hidden":
            if self._guards.get(resolved) in ("state", "git", "withheld"):
                return
            if self._guard_of(resolved) != "working files" and self._may_be_planted(path):
                return
            self.policy.rules[str(resolved)] = "read"
        self._keep_links(path)

    def _guard(self, guard: _Guard, paths: Iterable[Path | str]) -> None:
        self._guards |= {real(path): guard for path in paths}

    def _guard_of(self, resolved: Path) -> _Guard | None:
        """The nearest decides, as our state may be inside a repository, or hold one."""
        return next(filter(None, map(self._guards.get, (resolved, *resolved.parents))), None)

    def _may_be_planted(self, path: Path) -> bool:
        """Whether it leads through a link that an earlier worker could have made, or landed."""
        return any(
            self.may_write(link.parent) or self._guard_of(link) == "working files"
            for link in _links(path)
        )

    def _keep_links(self, path: Path) -> None:
        """A path must still lead where it did, even through a link in a hidden folder."""
        self.policy.links.update((str(link), os.readlink(link)) for link in _links(path))


def _links(path: Path, depth: int = _LINK_DEPTH) -> Iterator[Path]:
    """The real resolved of each symbolic link that is followed on the way to `path`."""
    path = Path(os.path.expanduser(path)).absolute()
    for step in (path, *path.parents):
        if depth and os.path.islink(step):
            link = real(step.parent) / step.name
            yield link
            yield from _links(link.parent / os.readlink(link), depth - 1)
