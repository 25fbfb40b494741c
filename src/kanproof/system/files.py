"""Writing a file so that it is never seen half written, and only its owner can ever read it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def atomic_write(path: Path, content: bytes, *, overwrite: bool = True) -> None:
    with atomic_draft(path, overwrite=overwrite) as draft:
        draft.write_bytes(content)


@contextmanager
def atomic_draft(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Give an empty file to fill. It becomes `path` if the block succeeds, and is deleted if not.

    Without `overwrite`, the first of several writers wins and the others get FileExistsError.
    """
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    descriptor = create_private(draft)
    try:
        yield draft
        os.fsync(descriptor)  # or a power cut could leave the new name on an empty file
        if overwrite:
            os.replace(draft, path)
        else:
            os.link(draft, path)
    finally:
        os.close(descriptor)
        draft.unlink(missing_ok=True)


def create_private(path: Path | str) -> int:
    """Open a new file. Changing its mode later would not stop whoever had already opened it."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
