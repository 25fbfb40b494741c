"""A workspace, and what the host knows of it, which is kept beside it, out of a worker's reach."""

import json
from pathlib import Path

import msgspec
from msgspec import Struct

from kanproof.repo.checkouts import Checkout
from kanproof.system.files import atomic_write


class Workspace(Struct, frozen=True):
    path: Path
    repo: Path
    base: str
    branch: str
    card_id: str
    remote: str | None = None  # where the base is a forge's

    @property
    def host_folder(self) -> Path:
        return self.path.with_name(f"{self.path.name}.host")

    @property
    def checkout(self) -> Checkout:
        return Checkout(self.repo, self.path, self.host_folder / "index")


class Saved(Struct, frozen=True, kw_only=True):
    """A workspace's files at one moment, as a pinned commit in the user's repository."""

    commit: str
    tree: str
    parents: tuple[str, ...]  # the worker's history, on which the files were put
    built_on: str


class Ledger(Struct, kw_only=True):
    ready: bool = False  # until it is, no worker has had the files, and `saved` is all the work
    is_set_up: bool = False
    saved: Saved | None = None
    shared: str | None = None  # the saved commit that it last sent to other machines, or took
    bases: list[str] = []  # every commit of the base that it has been given, the latest last
    heads: tuple[str, ...] = ()  # the HEAD that it was last given, then any MERGE_HEAD
    tree: str = ""  # and the files
    conflicts: list[str] = []
    withheld: list[str] = []  # the user's untracked files: never handed in
    generated: list[str] = []  # by set-up: ignored

    @property
    def ignored(self) -> list[str]:
        return [*self.withheld, *self.generated]


# These use json, because msgspec refuses file names that are not UTF-8.
def load(workspace: Workspace) -> Ledger | None:
    file = workspace.host_folder / "ledger.json"
    return msgspec.convert(json.loads(file.read_bytes()), Ledger) if file.exists() else None


def store(workspace: Workspace, ledger: Ledger) -> None:
    folder = workspace.host_folder
    folder.mkdir(parents=True, exist_ok=True)
    atomic_write(folder / "ledger.json", json.dumps(msgspec.to_builtins(ledger)).encode())
