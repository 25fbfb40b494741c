"""A network that has only loopback, for programs whose defaults would call out.

with Network() as network:
    server = serve_on(network.listen())     # runs here, and is reached from inside
    subprocess.run([*network.enter, "curl", ...])
"""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

from kanproof.util import kernel
from tests.support.programs import missing, require

# Keeps the namespace alive, and hands out sockets that were made inside it.
HOLDER = """
import socket
channel = socket.socket(fileno=0)
while channel.recv(1):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.send_fds(channel, [b"."], [listener.fileno()])
"""


class Network:
    def __enter__(self):
        root = os.geteuid() == 0
        as_user = [] if root else ["--map-current-user", "--keep-caps"]
        bring_up = f'{require("ip")} link set lo up && exec "$@"'
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._holder = subprocess.Popen(
                [
                    *(require("unshare"), "--net", *as_user),
                    *("sh", "-c", bring_up, "sh", sys.executable, "-IS", "-c", HOLDER),
                ],
                stdin=theirs,
            )
        self.listen().close()  # once this answers, the namespace is ready
        keep_user = [] if root else ["--user", "--preserve-credentials"]
        self.enter = [require("nsenter"), "--target", str(self._holder.pid), "--net", *keep_user]
        return self

    def __exit__(self, *exception):
        self._channel.close()
        self._holder.wait()

    def listen(self):
        """A listening socket on a free port of the namespace's loopback."""
        try:
            self._channel.send(b".")
            _, (descriptor,), _, _ = socket.recv_fds(self._channel, 1, 1)
        except (ConnectionError, ValueError):
            self.__exit__()
            missing("this system does not allow network namespaces")
        return socket.socket(fileno=descriptor)


@contextmanager
def inside_network(*addresses):
    """Move this thread, and all that it starts, into one whose loopback has these addresses too."""
    if os.geteuid() != 0:
        missing("only root can move a thread to another network")
    with open("/proc/thread-self/ns/net") as outside:
        kernel.call("unshare", 0x40000000)  # CLONE_NEWNET
        try:
            steps = ["link set lo up", *(f"address add {each} dev lo" for each in addresses)]
            subprocess.run([require("ip"), "-b", "-"], input="\n".join(steps).encode(), check=True)
            yield
        finally:
            kernel.call("setns", outside.fileno(), 0)
