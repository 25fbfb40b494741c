"""A Unix socket that leads to a test's PostgreSQL server, and can lose what passes through."""

import selectors
import socket
import tempfile
import threading
from contextlib import suppress
from pathlib import Path


class LossyRelay:
    """Set `loses` to "request" or "answer": the next such is dropped, with its connection."""

    def __init__(self, server):
        self._upstream = server.socket
        self.loses = None

    def __enter__(self):
        self._scratch = tempfile.TemporaryDirectory(dir="/var/tmp")
        self.folder = Path(self._scratch.name)
        self._listener = socket.create_server(
            str(self.folder / self._upstream.name), family=socket.AF_UNIX
        )
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._scratch.cleanup()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        server = socket.socket(socket.AF_UNIX)
        with suppress(OSError), client, server, selectors.DefaultSelector() as selector:
            server.connect(str(self._upstream))
            selector.register(client, selectors.EVENT_READ, (server, "request"))
            selector.register(server, selectors.EVENT_READ, (client, "answer"))
            while True:
                for key, _ in selector.select():
                    (other, kind), data = key.data, key.fileobj.recv(1 << 16)
                    if not data:
                        return
                    if self.loses == kind:
                        self.loses = None
                        return
                    other.sendall(data)
