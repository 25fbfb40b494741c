"""Prints the command's output, without the characters that could control a terminal."""

import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import msgspec

from kanproof.model.errors import KanproofError
from kanproof.model.text import one_line, printable, visible_prose

INTERRUPTED = 130  # the exit status after Ctrl-C, as shells give it


def say(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    # A terminal that cannot show a character gets a stand-in, not a crash.
    encoding = stream.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding), file=stream, flush=True)


def note(text: str) -> None:
    say(text, sys.stderr)


def warn(text: str) -> None:
    note(f"warning: {text}")


def say_json(value: Any, *, indent: int = 2) -> None:
    document = msgspec.json.format(msgspec.json.encode(value, enc_hook=str), indent=indent)
    write_bytes(document + b"\n")


def write_bytes(data: bytes) -> None:
    """Write bytes unchanged, for a program to read."""
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def fail(error: KanproofError, *, as_json: bool) -> int:
    note(f"error: {error}")
    if as_json:
        say_json(error.to_json() | {"error": str(error).encode(errors="replace").decode()})
    return error.exit_status


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [["-" if cell is None else one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


def with_reason(text: str, reason: str | None) -> str:
    return f"{text}: {one_line(reason)}" if reason else text


def indented(text: str, by: str = "    ") -> str:
    return "\n".join(by + line for line in visible_prose(text).splitlines())


def moment(seconds: int | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
