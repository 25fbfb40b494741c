"""Reading the files that people write by hand."""

import os
from contextlib import suppress
from pathlib import Path

from kanproof.model.errors import InvalidInput
from kanproof.model.limits import spell_size


def read_text(path: Path, limit: int) -> str:
    """A UTF-8 file's text, with no byte-order mark and with every line ending as `\\n`."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InvalidInput(f"{path}: cannot be read: {error.strerror}. {_advice(path)}") from None
    if len(data) > limit:
        raise InvalidInput(f"{path}: is over the limit of {spell_size(limit)}. Make it smaller.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_text(path, error.object.count(b"\n", 0, error.start)) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise _not_text(path, text.count("\n", 0, text.index("\0")))
    return text


def _not_text(path: Path, lines_before: int) -> InvalidInput:
    return InvalidInput(f"{path}:{lines_before + 1}: is not UTF-8 text. Save the file as UTF-8.")


def locate(written: str, folder: Path) -> str:
    """The absolute form of a path written in a file in `folder`.

    Links are not followed: a virtualenv's `python` is one, and only works by its own name.
    """
    return os.path.normpath(folder / os.path.expanduser(written))


def locate_skill(written: str, folder: Path) -> str:
    """A skill is a file, or else a name that the agent knows."""
    path = locate(written, folder)
    return path if "/" in written or written.endswith(".md") or os.path.exists(path) else written


def _advice(path: Path) -> str:
    with suppress(OSError):
        for name in os.listdir(path.parent):
            if name != path.name and name.casefold() == path.name.casefold():
                return f"Did you mean '{path.with_name(name)}'?"
    return "Check the path."
