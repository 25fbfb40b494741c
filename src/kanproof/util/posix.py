"""The calls that Windows lacks. There, using one is refused with a reason."""

import sys

if sys.platform == "win32":
    from typing import Any

    from kanproof.model.errors import KanproofError

    def __getattr__(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise KanproofError("Kanproof cannot run agents or checks on Windows. Use WSL 2.")

else:
    from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, flock
    from os import O_NONBLOCK, fork, getsid, getuid, mkfifo, set_blocking, setsid
    from pwd import getpwuid
    from selectors import DefaultSelector
    from signal import SIGCHLD, SIGCONT, SIGKILL
    from socket import AF_UNIX, CMSG_SPACE, recv_fds, send_fds, socket

    recvmsg = socket.recvmsg
    selector_fileno = DefaultSelector.fileno  # epoll and kqueue can themselves be waited on

    __all__ = [
        "AF_UNIX",
        "CMSG_SPACE",
        "LOCK_EX",
        "LOCK_NB",
        "LOCK_SH",
        "O_NONBLOCK",
        "SIGCHLD",
        "SIGCONT",
        "SIGKILL",
        "flock",
        "fork",
        "getpwuid",
        "getsid",
        "getuid",
        "mkfifo",
        "recv_fds",
        "recvmsg",
        "selector_fileno",
        "send_fds",
        "set_blocking",
        "setsid",
    ]
