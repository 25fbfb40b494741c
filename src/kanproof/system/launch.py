"""Starting a keeper, in the command's sandbox, and the owner's end of the line to it."""

import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kanproof.system import bubblewrap, curfew, landlock, posix
from kanproof.system.sweeps import MARKER

if TYPE_CHECKING:
    from kanproof.system.commands import Command

# Without `site`, the keeper finds this package and the standard library, and nothing else.
# It is imported, since a script would be compiled anew at every start.
_KEEPER = "import sys; sys.path += sys.argv[1:]; import kanproof.system.keeper as k; k.main()"
_IMPORT_ROOT = str(Path(__file__).resolve().parents[2])


class KeeperLine:
    """A started keeper. `pid` is the command's, or 0 if the keeper ended before it got that far."""

    def __init__(self, command: "Command", output: int, hold: Sequence[int], marker: str) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs, ExitStack() as passed, ExitStack() as on_failure:
            on_failure.enter_context(self._socket)
            if sys.platform == "linux":
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            prefix, ruleset = _enclose(command, passed)
            orders = _orders(command, marker, hold, ruleset)
            self.process = subprocess.Popen(
                (*prefix, sys.executable, "-I", "-S", "-c", _KEEPER, _IMPORT_ROOT),
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                cwd="/",
                env=_keeper_environment(marker),
                pass_fds=(*hold, *([] if ruleset is None else [ruleset])),
                start_new_session=True,  # out of reach of Ctrl-C
            )
            on_failure.pop_all()
        self.send(len(orders).to_bytes(8) + orders)
        curfew.enrol(self.send)
        self._heard, self.pid = self._await_start()

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # the keeper has ended, which `reports` will show
            self._socket.sendall(data, getattr(socket, "MSG_NOSIGNAL", 0))

    def has_ended(self, within: float) -> bool:
        """Take in what the keeper says, until it ends or has been silent for so many seconds."""
        self._socket.settimeout(within)
        try:
            while more := self._socket.recv(4096):
                self._heard += more
        except TimeoutError:
            return False
        except ConnectionError:  # it ended with an order unread
            pass
        return True

    def reports(self) -> dict[str, str]:
        """The keeper's lines so far, by their first word."""
        lines = self._heard.decode(errors="replace").split("\n")
        return {word: rest for word, _, rest in (line.partition(" ") for line in lines)}

    def close(self) -> None:
        curfew.dismiss(self.send)
        self._socket.close()

    def _await_start(self) -> tuple[bytes, int]:
        try:
            data, extras, _, _ = posix.recvmsg(self._socket, 4096, posix.CMSG_SPACE(12))
        except ConnectionError:
            return b"", 0
        if not data.startswith(b"pid "):
            return data, 0
        # In a sandbox the command knows itself by another pid. The kernel tells us ours for it.
        told = [int.from_bytes(credentials[:4], sys.byteorder) for _, _, credentials in extras]
        return data, told[0] if told else int(data.split()[1])


def _enclose(command: "Command", passed: ExitStack) -> tuple[list[str], int | None]:
    """What goes before the keeper's argv, and the Landlock ruleset for its child."""
    if command.confinement is None:
        return [], None
    if command.confinement.backend == "bubblewrap":
        return bubblewrap.prefix(command.confinement), None
    ruleset = landlock.ruleset(command.confinement)
    passed.callback(os.close, ruleset)
    return [], ruleset


def _orders(command: "Command", marker: str, hold: Sequence[int], ruleset: int | None) -> bytes:
    env = {**command.env, MARKER: marker}
    return marshal.dumps(
        (
            [os.fsencode(word) for word in command.argv],
            os.fsencode(os.path.realpath(command.cwd)),
            {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            command.stdin,
            list(hold),
            ruleset,
            curfew.current(),
        )
    )


def _keeper_environment(marker: str) -> dict[str, str]:
    """Nothing of the command's. Some interpreters need our library path to start at all."""
    kept = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
    return {MARKER: marker} | {name: os.environ[name] for name in kept if name in os.environ}
