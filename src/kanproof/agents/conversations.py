"""Whether a conversation is still there. Asked to resume one that is gone, every agent fails."""

import glob
from contextlib import closing, suppress
from pathlib import Path

import apsw


def in_files(conversation: str | None, folder: Path, pattern: str) -> str | None:
    """`pattern` is a glob in which {} stands for the id."""
    found = conversation and any(folder.glob(pattern.format(glob.escape(conversation))))
    return conversation if found else None


def in_database(conversation: str | None, path: Path, table: str) -> str | None:
    if conversation and path.is_file():
        with (
            suppress(apsw.Error),
            closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)) as database,
        ):
            if database.execute(f"SELECT 1 FROM {table} WHERE id = ?", (conversation,)).fetchone():
                return conversation
    return None
