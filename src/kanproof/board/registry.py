"""Finds the board that a command means, and manages the user's named boards."""

import os
import time
from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct

from kanproof.config.values import board_slug
from kanproof.model.errors import InvalidConfig, InvalidInput, NotFound, Refused, StorageError
from kanproof.model.settings import Config
from kanproof.model.text import did_you_mean
from kanproof.process import wakeup
from kanproof.store import cards, runs, schema
from kanproof.util.files import atomic_write
from kanproof.util.paths import BoardPaths, kanproof_home

DEFAULT = "default"
_ARCHIVE = "_archived"
_POSTGRES_MARKERS = ("dbname=", "password=", "postgresql:", "postgres:")


class BoardMetadata(Struct, kw_only=True):
    """A named board's board.json."""

    slug: str
    name: str
    description: str = ""
    icon: str = ""
    color: str = ""
    default_workdir: str | None = None
    created_at: int | None = None
    archived: bool = False


def locate(
    config: Config, *, db: str | None = None, board: str | None = None, create: bool = True
) -> BoardPaths:
    """Find the first board named by a flag, the environment, the config or `boards switch`."""
    paths = _first_named(config, db, board)
    return _with_folders(paths) if create else paths


def named(name: str) -> BoardPaths:
    slug = board_slug(name)
    home = kanproof_home()
    state = home / "boards" / slug
    return BoardPaths(slug, str(home), str(state / "board.db"), str(state))


def existing(name: str, config: Config) -> BoardPaths:
    """Find a named board without creating it, so that a typo cannot scatter cards."""
    paths = named(name)
    if paths.name not in (DEFAULT, config.board) and not os.path.isdir(paths.state):
        raise NotFound(
            f"No board '{paths.name}'.{did_you_mean(name, slugs())} "
            f"`kanproof boards create {paths.name}` makes it."
        )
    return paths


def slugs() -> list[str]:
    found = {folder.name for folder in kanproof_home().glob("boards/[!_]*/")}
    return [DEFAULT, *sorted(found - {DEFAULT})]


def archived() -> list[BoardPaths]:
    home = kanproof_home()
    folders = sorted(home.glob(f"boards/{_ARCHIVE}/*/"))
    return [BoardPaths(f.name, str(home), str(f / "board.db"), str(f)) for f in folders]


def switch(paths: BoardPaths) -> None:
    atomic_write(Path(_with_folders(paths).home, "current"), f"{paths.name}\n".encode())


def metadata_of(paths: BoardPaths) -> BoardMetadata:
    path = Path(paths.state, "board.json")
    if not path.exists():
        return BoardMetadata(slug=paths.name, name=paths.name)
    try:
        return msgspec.json.decode(path.read_bytes(), type=BoardMetadata)
    except msgspec.DecodeError as error:
        raise InvalidConfig(f"{path} is damaged ({error}). Fix or delete it.") from None


def update_metadata(paths: BoardPaths, **changes: object) -> BoardMetadata:
    """Change the board's board.json, creating its folder if need be."""
    metadata = msgspec.structs.replace(metadata_of(_with_folders(paths)), **changes)
    metadata.created_at = metadata.created_at or int(time.time())
    atomic_write(
        Path(paths.state, "board.json"), msgspec.json.format(msgspec.json.encode(metadata))
    )
    return metadata


def state_of_file(path: Path) -> str:
    """The folder for the logs and workspaces of a board that is named by its path."""
    import zlib

    return str(kanproof_home() / "external" / f"{path.stem[:64]}-{zlib.crc32(bytes(path)):08x}")


class Described(BoardMetadata, kw_only=True):
    db_path: str
    is_current: bool
    counts: dict[str, int]
    total: int


def describe(paths: BoardPaths, current: BoardPaths) -> Described:
    counts: Counter[str] = Counter()
    if paths.is_shared or os.path.exists(paths.database):
        with schema.connect(paths.database, paths.password) as db:
            for status, _, count in cards.tally(db):
                counts[status] += count
    return Described(
        **msgspec.structs.asdict(metadata_of(paths)),
        db_path=paths.database,
        is_current=paths.database == current.database,
        counts=dict(counts),
        total=counts.total(),
    )


def create(paths: BoardPaths, **metadata: object) -> None:
    update_metadata(paths, **metadata)
    schema.connect(paths.database).close()


def workdir(path: str | None) -> str | None:
    if not path:
        return None
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise InvalidInput(f"There is no folder {folder}.")
    return str(folder)


def remove(paths: BoardPaths, *, for_good: bool) -> Path | None:
    """Archive the board and return its new folder, or with `for_good` delete it."""
    if paths.name == DEFAULT:
        raise Refused("The default board cannot be removed.")
    update_metadata(paths)  # one that only the config names may have no folder yet
    with schema.connect(paths.database) as db:
        if runs.live(db):
            raise Refused(f"Board {paths.name} has workers running. Cancel their cards first.")
        if wakeup.has_listeners(paths.wake):
            raise Refused(f"A dispatcher is using board {paths.name}. Stop it first.")
        unlanded = [
            card.id
            for card in cards.search(db)
            if card.is_code and card.workspace_path and card.status != "done"
        ]
    if for_good and unlanded:
        raise Refused(
            f"The workspace of {unlanded[0]} may hold work that has not landed. Archive that card "
            "first, which saves the work in your repository, or leave out --delete."
        )
    update_metadata(paths, archived=True)
    folder = Path(paths.home, "boards", _ARCHIVE, f"{paths.name}-{time.time_ns()}")
    folder.parent.mkdir(exist_ok=True)
    Path(paths.state).rename(folder)
    if for_good:
        from kanproof.util.untrusted_folders import remove_path

        remove_path(folder)
    return None if for_good else folder


def _first_named(config: Config, db: str | None, board: str | None) -> BoardPaths:
    variable = os.environ.get
    if db == "" or board == "":  # most likely an unset shell variable
        raise InvalidInput("--db and --board cannot be blank.")
    if db:
        return _at_path(db)
    if board:
        return existing(board, config)
    if path := variable("KANPROOF_DB") or variable("HERMES_KANBAN_DB"):
        return _at_path(path)
    if name := variable("KANPROOF_BOARD") or variable("HERMES_KANBAN_BOARD"):
        return existing(name, config)
    if config.db:
        return _at_path(config.db)
    return named(config.board or _switched_to())


def _switched_to() -> str:
    pointer = kanproof_home() / "current"
    slug = pointer.read_text().strip() if pointer.exists() else ""
    return slug if slug and os.path.isdir(named(slug).state) else DEFAULT


def _at_path(location: str) -> BoardPaths:
    if "://" in location:
        return _at_url(location)
    if any(word in location for word in _POSTGRES_MARKERS):  # not quoted: it may have a password
        raise InvalidConfig("Name a PostgreSQL board by a URL: postgresql://USER@HOST/DATABASE.")
    path, home = Path(location).expanduser().resolve(), kanproof_home()
    if path.name == "board.db" and path.parent.parent == home / "boards":
        return named(path.parent.name)
    return BoardPaths(path.stem, str(home), str(path), state_of_file(path))


def _at_url(location: str) -> BoardPaths:
    """Return this machine's paths for a board on a server."""
    import zlib

    from kanproof.util import postgres_url

    (url, password), home = postgres_url.split(location), kanproof_home()
    name = postgres_url.database_name(url)
    state = home / "external" / f"{name}-{zlib.crc32(os.fsencode(url)):08x}"
    return BoardPaths(name, str(home), url, str(state), password)


def _with_folders(paths: BoardPaths) -> BoardPaths:
    beside = () if paths.is_shared else (os.path.dirname(paths.database),)
    for folder in (paths.state, *beside):
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
        except OSError as error:
            raise StorageError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    return paths
