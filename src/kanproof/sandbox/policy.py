"""What a sandboxed command may do with each path, and which rule wins where they overlap."""

import os
import pwd
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kanproof.model.errors import InvalidInput

# How a command gets ports of its own: from a namespace, from `own_ports`, or not at all.
Loopback = Literal["namespace", "seccomp", "shared"]
Access = Literal["hidden", "read", "write"]

SHARED_LIMITS = "What a command can read, it can send to an allowed host."


class Host(Struct, frozen=True):
    """Where a command may connect."""

    name: str  # in lower case: a name, `*.` and a domain, or an IP address
    port: int | None = None  # None stands for 80 and 443
    may_be_private: bool = False  # the user named this very service, so it may be on their network


class Network(Struct, frozen=True):
    """A private loopback, and the ways out of it. The default has none."""

    allowed: tuple[Host, ...] = ()  # through the proxy
    forwarded: tuple[Host, ...] = ()  # also without it; each has a port. `localhost` is the host's
    # More that are allowed, given the hosts reached so far, or None to look everywhere. It is slow.
    find_more: Callable[[Collection[str] | None], Iterable[Host]] | None = None
    proxy_port: int | None = None  # on the host's 127.0.0.1; set before `Backend.wrap` is called
    optional: tuple[str, ...] = ()  # an agent works without these, so their refusal is no news


class SandboxPolicy(Struct, frozen=True):
    """A rule covers a real path and all below it. The deepest wins. With none, it is hidden."""

    rules: dict[str, Access]
    links: dict[str, str] = {}  # symbolic links on the way to what is open, and their targets
    network: Network | None = None  # None leaves it the host's network

    def access(self, path: Path | str) -> Access:
        return self.rules.get(_nearest(path, self.rules), "hidden")

    def open_below(self, folder: Path) -> list[Path]:
        inside = os.path.join(folder, "")
        below = (name for name in self.rules if name.startswith(inside))
        return [Path(name) for name in below if self.rules[name] != "hidden"]

    def pinned_folders(self) -> set[Path]:
        """Renaming one would carry what it guards out from under the next run's rules."""
        guarded = (name for name, access in self.rules.items() if access != "write")
        inside = (Path(name) for name in guarded if os.path.exists(name))
        return {Path(up) for path in inside for up in _above(path) if self.access(up) == "write"}


class Wrapper(Struct, frozen=True):
    """How a back end enforces a policy on one command."""

    prefix: tuple[str, ...] = ()  # goes before the argv of the command's keeper
    # Functions of `util.kernel`, each with a descriptor, that the command calls before its exec.
    # These leave the keeper outside the sandbox, where the command cannot signal it.
    before_exec: dict[str, int] = {}
    prefix_fds: tuple[int, ...] = ()  # for the prefix to read and close
    loopback: Loopback = "shared"


_Guard = Literal["state", "git", "working files", "home", "withheld"]
_LINK_DEPTH = 16


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _above(path: Path | str) -> Iterator[str]:
    """Each start asks hundreds of times, and `Path.parents` is slow."""
    name = str(path)
    while name := name.rpartition("/")[0]:
        yield name
    yield "/"


def _nearest(path: Path | str, among: Collection[str]) -> str:
    return next((name for name in (str(path), *_above(path)) if name in among), "")


def _homes() -> set[Path]:
    """HOME, and the account's own home, which may be another."""
    names = [os.environ.get("HOME", "")]
    with suppress(KeyError):  # a container's user may have no account
        names.append(pwd.getpwuid(os.getuid()).pw_dir)
    return {Path(name) for name in names if os.path.isabs(name)}


class PolicyBuilder:
    """Starts with only the system open. Open what is written first, then what is read.

    What is guarded stays hidden even where a folder above it is opened.
    """

    def __init__(
        self,
        *,
        system: Iterable[Path],
        state: Iterable[str] = (),
        working_files: Iterable[Path] = (),
        git_folders: Iterable[Path] = (),
        withheld: Iterable[Path] = (),
    ) -> None:
        self.policy = SandboxPolicy({})
        self._guards: dict[str, _Guard] = {}
        self._offered: set[str] = set()
        self._homes: set[Path] = set()
        for path in system:
            self.let_read(path)
        # A service account's home may be / or /usr/sbin.
        self._homes = {real(home) for home in _homes()}
        self._homes -= {Path("/"), *(home for home in self._homes if home.match("*bin"))}
        self._guard("withheld", withheld)
        self._guard("working files", working_files)
        self._guard("home", self._homes)
        self._guard("git", git_folders)
        self._guard("state", state)
        self.policy.rules.update(dict.fromkeys(self._guards, "hidden"))
        for home in _homes():
            self._keep_links(home)

    def may_write(self, path: Path) -> bool:
        return self.policy.access(real(path)) == "write"

    def work_in(self, folder: Path, access: Access) -> None:
        """Open a folder that we or the operator chose, even among the user's working files."""
        resolved = real(folder)
        guard = self._guards.get(str(resolved))
        if guard in ("state", "withheld") or self._guard_of(resolved) == "git":
            raise InvalidInput(
                f"Nothing may run in {folder}: it holds Kanproof's state, git's own files or a "
                "hidden check's. Choose another workspace."
            )
        self._keep_links(folder)
        self._open(resolved, access)

    def let_write(self, path: Path) -> None:
        resolved = real(path)
        guard = self._guard_of(resolved)
        if str(resolved) in self._guards and guard != "home":
            return
        if guard in ("git", "working files", "withheld") or self._may_be_planted(path):
            self.let_read(path)
            return
        with suppress(OSError):  # it is a file, or cannot be made and so is left out
            resolved.mkdir(parents=True, exist_ok=True)
        self._keep_links(path)
        self._open(resolved, "write")

    def let_read(self, path: Path) -> None:
        resolved = real(path)
        if self.policy.access(resolved) == "hidden":
            if self._guards.get(str(resolved)) in ("state", "git", "withheld"):
                return
            if self._guard_of(resolved) != "working files" and self._may_be_planted(path):
                return
            self._open(resolved, "read")
        self._keep_links(path)

    def offer(self, path: Path) -> None:
        """Open for reading what we found and nobody asked for, unless it is broad or guarded."""
        if os.path.exists(os.path.expanduser(path)) and self.may_offer(path):
            before = self.policy.access(resolved := real(path))
            if not self.is_broad(resolved):
                self.let_read(path)
                self._offered.update([str(resolved)] if before == "hidden" else [])

    def may_offer(self, path: Path) -> bool:
        """Not if agents could have written it, or it is kept from them."""
        if not os.path.isabs(os.path.expanduser(path)):
            return False
        resolved = real(path)
        is_free = self._guard_of(resolved) in (None, "home")
        return is_free and self.policy.access(resolved) != "write"

    def is_broad(self, resolved: Path) -> bool:
        """Whether it holds a home folder, or is where every program keeps its files."""
        shared = (".config", ".cache", ".local/share", ".local/state", "Library")
        places = [
            "/tmp",
            "/var/tmp",
            *(f"{home}/{name}" for home in self._homes for name in shared),
        ]
        return any(f"{place}/".startswith(os.path.join(resolved, "")) for place in places)

    def is_granted(self, path: Path) -> bool:
        """Whether it is open, and not merely by an offer."""
        rule = _nearest(real(path), self.policy.rules)
        return self.policy.access(rule) != "hidden" and rule not in self._offered

    def hide(self, file: Path, in_its_place: Path | None = None) -> None:
        """Unless it was opened by its own name. Only bubblewrap can put another in its place."""
        if self.policy.access(real(file)) != "hidden":
            self.policy.rules.setdefault(str(real(file)), "hidden")
        elif in_its_place and self.policy.access(folder := real(file.parent)) == "hidden":
            self.policy.links[str(folder / file.name)] = str(in_its_place)

    def _open(self, resolved: Path, access: Access) -> None:
        """Programs keep their logins in a home folder's dot files, so those are opened singly."""
        self.policy.rules[str(resolved)] = access
        if resolved in self._homes:
            for entry in (*resolved.glob(".*"), resolved / "Library"):
                if resolved in real(entry).parents:
                    self.policy.rules.setdefault(str(real(entry)), "hidden")

    def _guard(self, guard: _Guard, paths: Iterable[Path | str]) -> None:
        self._guards |= {str(real(path)): guard for path in paths}

    def _guard_of(self, resolved: Path) -> _Guard | None:
        """The nearest decides, as our state may be inside a repository, or hold one."""
        return self._guards.get(_nearest(resolved, self._guards))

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
    """The real path of each symbolic link that is followed on the way to `path`."""
    name = os.path.join(os.getcwd(), path) if str(path)[0] not in "/~" else os.path.expanduser(path)
    for step in (name, *_above(name)):
        if depth and os.path.islink(step):
            link = real(os.path.dirname(step)) / os.path.basename(step)
            yield link
            yield from _links(link.parent / os.readlink(link), depth - 1)


def refusal_advice(refused: Iterable[str], table: str) -> str:
    """Name refused hosts, with the line of kanproof.toml that would allow them."""
    entries = list(refused)
    quoted = ", ".join(f'"{entry}"' for entry in entries)
    return (
        f"The sandbox refused to connect to {', '.join(entries)}. To allow that, add "
        f"`network = [{quoted}]` to {table} in kanproof.toml."
    )
