"""Calls to a Ray cluster, made through a child process.

Ray's client waits for minutes on a head that is away, and exits its whole process when it loses
the head or its own node. So it lives in a child, and each call has a deadline.
"""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self, TypeVar

from kanproof.config.loading import ray_address
from kanproof.config.values import ValidationError
from kanproof.model.errors import InvalidConfig, how_to_install
from kanproof.model.settings import ClusterError, Config, Needs
from kanproof.process.process_tree import own_command
from kanproof.util.paths import BoardPaths

_PROBE_SECONDS, _CALL_SECONDS, _CONNECT_SECONDS = 3, 30, 60
_RETRY_SECONDS = 3  # after a failure, during which every call fails at once
_POLL_SECONDS = 0.1

A = TypeVar("A")
T = TypeVar("T")


class RayClient:
    """A thread-safe client that connects on first use, and again after a failure."""

    def __init__(self, config: Config, paths: BoardPaths) -> None:
        if find_spec("ray") is None:
            raise InvalidConfig(
                f'engine = "ray" needs an extra, here and on every node. {how_to_install("ray")}'
            )
        self.address = _address(config)
        self._log = Path(paths.state, "ray.log")
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self._failure, self._retry_at = "", 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Disconnect. Tasks end with the connection, but the actors of runs go on."""
        self._retry_at, self._failure = float("inf"), "The connection to Ray was closed."
        if child := self._child:
            child.kill()  # which ends a call that is under way
        with self._lock:
            self._disconnect()

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of `ray_driver.Driver`."""
        with self._lock:
            if time.monotonic() < self._retry_at:
                raise ClusterError(self._failure)
            try:
                if self._child is None:
                    self._connect()
                succeeded, answer = self._request((method, arguments), _CALL_SECONDS)
            except (OSError, EOFError) as error:
                self._disconnect()
                self._failure = (
                    f"The Ray cluster at {self.address} cannot be reached: "
                    f"{(str(error) or 'its client exited').rstrip('.')}. Check `ray status`, and "
                    "that this machine is one of its nodes."
                )
                self._retry_at = max(self._retry_at, time.monotonic() + _RETRY_SECONDS)
                raise ClusterError(self._failure) from None
        if not succeeded:
            raise ClusterError(answer)
        return answer

    def run(
        self,
        function: Callable[[A], T],
        argument: A,
        *,
        needs: Needs,
        nodes: Sequence[str],
        cancelled: Callable[[], bool] = lambda: False,
    ) -> T | None:
        """Call a module's function once, on one of these nodes. None if it was cancelled.

        Raises ChildProcessError if the call is lost after Ray has taken it.
        """
        ticket = self.call("submit", function, argument, needs, nodes)
        try:
            while not (results := self.call("collect", ticket)):
                if cancelled():
                    self.call("cancel", ticket)
                    return None
                time.sleep(_POLL_SECONDS)
        except ClusterError as error:
            raise ChildProcessError(str(error)) from None
        result: T = results[0]
        return result

    def _connect(self) -> None:
        if self.address != "auto":  # Ray itself would go on trying a closed port
            host, _, port = self.address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS).close()
        ours, theirs = socket.socketpair()
        self._connection: Connection = Connection(ours.detach())
        with theirs, self._log.open("wb") as log:
            self._child = subprocess.Popen(
                own_command("kanproof.cluster.ray_driver"),
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",  # Ray puts it on the import path of all that it starts for us
                env=os.environ | {"RAY_ADDRESS": self.address},
                start_new_session=True,
            )
        succeeded, answer = self._request(("connect", (self.address,)), _CONNECT_SECONDS)
        if not succeeded:
            raise ConnectionError(answer)

    def _request(self, request: tuple[str, tuple[object, ...]], seconds: int) -> Any:
        self._connection.send(request)
        if not self._connection.poll(seconds):
            raise TimeoutError(f"it gave no answer in {seconds} s")
        return self._connection.recv()

    def _disconnect(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            child.wait()
            self._connection.close()


def _address(config: Config) -> str:
    if not (named := config.ray_address or os.environ.get("RAY_ADDRESS")):
        raise InvalidConfig(
            'engine = "ray" needs a cluster, and Kanproof starts none. Set ray_address = '
            '"HEAD:6379" in kanproof.toml, or export RAY_ADDRESS.'
        )
    try:
        return ray_address(named)
    except ValidationError as error:
        raise InvalidConfig(f"RAY_ADDRESS {error}") from None
