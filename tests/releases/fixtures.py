"""What a release's folder holds, and how it is laid out again somewhere else."""

import gzip
import json
import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import apsw

from tests.support.project import ask

KEPT = Path(__file__).parent
ROOT = "/fixture"  # stands for the folder that holds `project` and `state`
BOARD = "state/boards/default/board.db"


def git(*words):
    subprocess.run(["git", *map(str, words)], check=True, capture_output=True)


def tables_of(connection):
    listed = connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
    return [name for (name,) in listed if not name.startswith("sqlite_")]


def respell(board_file, old, new):
    """In every text of the board. It knows no table, so it suits every release's schema."""
    with closing(apsw.Connection(str(board_file))) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        for table in tables_of(connection):
            sql = "SELECT name FROM pragma_table_info(?) WHERE type = 'TEXT'"
            for (column,) in connection.execute(sql, (table,)).fetchall():
                change = f'SET "{column}" = replace("{column}", ?1, ?2) WHERE instr("{column}", ?1)'
                connection.execute(f"UPDATE {table} {change}", (old, new))
        connection.execute("VACUUM")


def unpack(release, root):
    """Leaves the current folder at the project's top."""
    board = root / BOARD
    board.parent.mkdir(parents=True)
    board.write_bytes(gzip.decompress((release / "board.db.gz").read_bytes()))
    respell(board, ROOT, str(root))
    git("clone", "--mirror", release / "repo.bundle", root / "project" / ".git")
    os.chdir(root / "project")
    git("config", "core.bare", "false")
    git("config", "--remove-section", "remote.origin")
    git("checkout", "-f", "main")
    shutil.copy(release / "kanproof.toml", ".")


def answer(command, root):
    """A command's JSON, as it would be with the board at ROOT."""
    return json.loads(json.dumps(ask(*command.split())).replace(str(root), ROOT))
