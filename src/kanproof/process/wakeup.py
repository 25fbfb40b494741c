"""Waking other processes after a write. Each listener has a FIFO in a shared folder.

A wake-up is only a hint: a listener should also poll now and then.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

_SUFFIX = ".fifo"


def notify(folder: Path) -> None:
    """Wake every listener on the folder. Never blocks or raises."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(_SUFFIX):
                with suppress(OSError):  # a full FIFO already holds a wake-up
                    _wake(folder / name)


def has_listeners(folder: Path) -> bool:
    notify(folder)  # which clears away the listeners that have died
    return any(folder.glob(f"*{_SUFFIX}"))


def _wake(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno == errno.ENXIO:  # its listener was killed
            path.unlink()
        return
    try:
        os.write(descriptor, b"!")
    finally:
        os.close(descriptor)


class Listener:
    """Gets every wake-up sent after it was made."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / os.urandom(8).hex()
        os.mkfifo(draft, 0o600)
        # Open for writing too, or it would read as ended for ever after the first wake-up.
        self._descriptor = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        # Named only once open, or `notify` could take it for a dead listener's.
        self._path = draft.rename(draft.with_suffix(_SUFFIX))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        return self._descriptor

    def wait(self, timeout: float | None) -> bool:
        """Whether a wake-up came in time. All that were waiting are used up."""
        import selectors

        with selectors.DefaultSelector() as selector:
            selector.register(self._descriptor, selectors.EVENT_READ)
            woken = bool(selector.select(timeout))
        if woken:
            self.drain()
        return woken

    def drain(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._descriptor, 1 << 16)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            self._path.unlink(missing_ok=True)
            os.close(descriptor)
