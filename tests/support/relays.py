"""A way to a Unix socket that a test can make silent, as a cut cable would."""

import socket
import threading
from contextlib import suppress


class Relay:
    """While it is silent it refuses nothing and closes nothing. Bytes just do not arrive."""

    def __init__(self, target, folder):
        self.folder = folder
        self._target = target
        self._flowing = threading.Event()
        self._flowing.set()

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        path = str(self.folder / self._target.name)
        self._listener = socket.create_server(path, family=socket.AF_UNIX)
        _in_background(self._accept)
        return self

    def __exit__(self, *_):
        self.mend()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def go_silent(self):
        self._flowing.clear()

    def mend(self):
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._join, self._listener.accept()[0])

    def _join(self, near):
        self._flowing.wait()
        with near, socket.socket(socket.AF_UNIX) as far, suppress(OSError):
            far.connect(str(self._target))
            back = _in_background(self._carry, far, near)
            self._carry(near, far)
            back.join()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
