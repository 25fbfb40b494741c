"""Passing on PostgreSQL's notifications to the listeners on this machine.

Each listener has a thread standing by, and one of them does it for all, on one connection.
"""

import selectors
import socket
import threading
from contextlib import suppress
from pathlib import Path

import psycopg

from kanproof.model.errors import StorageError
from kanproof.store.postgres import Postgres
from kanproof.system import wake
from kanproof.system.locks import Lock
from kanproof.system.places import Places

_RETRY_SECONDS = 1.0


class RelayedListener(wake.Listener):
    def __init__(self, folder: Path, places: Places) -> None:
        super().__init__(folder)
        self._places = places
        self._closing, self._closed = socket.socketpair()
        threading.Thread(target=self._stand_by, name="relay", daemon=True).start()

    def close(self) -> None:
        self._closing.close()
        super().close()

    def _stand_by(self) -> None:
        with self._closed, selectors.DefaultSelector() as selector:
            selector.register(self._closed, selectors.EVENT_READ)
            while True:
                with suppress(StorageError, psycopg.Error, OSError):  # polling covers the gap
                    if lock := Lock.try_acquire(self._places.locks / "relay"):
                        with lock:
                            self._relay()
                if selector.select(_RETRY_SECONDS):
                    return

    def _relay(self) -> None:
        places = self._places
        with (
            Postgres(places.database, places.password, patient=False) as db,
            selectors.DefaultSelector() as selector,
        ):
            db.listen()
            wake.nudge(places.wake)  # for whatever was written while nobody listened
            connection = db.wire.connection
            selector.register(connection, selectors.EVENT_READ)
            selector.register(self._closed, selectors.EVENT_READ)
            while True:
                for topic in {notice.payload for notice in connection.notifies(timeout=0)}:
                    wake.nudge(places.run_wake(int(topic)) if topic.isdecimal() else places.wake)
                if any(key.fileobj is self._closed for key, _ in selector.select()):
                    return
