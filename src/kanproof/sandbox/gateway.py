"""The outer side of one command's network: the threads that take its connections.

Sockets keep the network that they were made in. So the keeper opens the listeners inside the
namespace and hands them out, and no relay has to run in there.
"""

import marshal
import os
import selectors
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kanproof.sandbox import hosts
from kanproof.sandbox.own_ports import OwnPorts
from kanproof.sandbox.policy import Host, Loopback, Network
from kanproof.util import kernel

if TYPE_CHECKING:
    from kanproof.sandbox.proxy import Proxy

_MOST_CONNECTIONS = 256  # each takes two of our descriptors
_MOST_NAMED = 10
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class Gateway:
    def __init__(self, network: Network) -> None:
        self.refused: list[str] = []  # as entries of `network` that would allow them
        self.unreachable: set[str] = set()  # forwarded hosts whose last connection failed
        self._clients: set[socket.socket] = set()
        self._listeners: list[tuple[socket.socket, Host | None]] = []
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()
        self._open = ExitStack()
        if network.allowed or network.find_more:
            listener = self._open.enter_context(socket.create_server(("127.0.0.1", 0)))
            self._listeners.append((listener, None))
            network = replace(network, proxy_port=listener.getsockname()[1])
        self.network = network
        self._own_ports = OwnPorts(network, self._note_refusal)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """`env` with our proxy in place of the user's, whose password stays outside."""
        replaced = (*_PROXY_VARIABLES, "NO_PROXY")
        kept = {name: value for name, value in env.items() if name.upper() not in replaced}
        if not self.network.proxy_port:
            return kept
        url = f"http://127.0.0.1:{self.network.proxy_port}"
        local = ("localhost", ".localhost", "127.0.0.1", "::1", "0.0.0.0", socket.gethostname())
        ours = dict.fromkeys(_PROXY_VARIABLES, url)
        ours["NO_PROXY"] = ",".join((*local, *self._own_ports.addresses))
        ours |= {name.lower(): value for name, value in ours.items()}
        return kept | ours | {"NODE_USE_ENV_PROXY": "1", "YARN_HTTPS_PROXY": url}

    def open(self, loopback: Loopback, after_start: ExitStack) -> dict[str, int]:
        """Start serving. Returns what the command must call before its exec."""
        self._events = self._open.enter_context(selectors.DefaultSelector())
        self._wake, woken = map(self._open.enter_context, socket.socketpair())
        self._events.register(woken, selectors.EVENT_READ, lambda: None)
        channel, theirs = socket.socketpair()
        self._open.enter_context(channel)
        after_start.enter_context(theirs)
        before_exec = {}
        if loopback == "namespace":
            wanted = self._inner_listeners()
            channel.sendall(marshal.dumps(list(wanted)))
            self._on_descriptors(channel, partial(self._take_listener, wanted))
            before_exec[kernel.open_listeners.__name__] = theirs.fileno()
        else:
            for listener, host in self._listeners:
                self._listen(listener, host)
        if loopback == "seccomp":
            self._on_descriptors(channel, self._take_notifications)
            before_exec[kernel.delegate_sockets.__name__] = theirs.fileno()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return before_exec

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._wake.close()
            self._thread.join()
        for client in list(self._clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        self._open.close()

    @cached_property
    def _proxy(self) -> "Proxy":
        from kanproof.sandbox.proxy import Proxy  # most commands never connect

        return self._open.enter_context(closing(Proxy(self.network, self._note_refusal)))

    def _note_refusal(self, entry: str) -> None:
        host = hosts.parse(entry)
        # No setting allows a metadata address, and cloud libraries try one unasked.
        if not host or host.name in self.network.optional or hosts.is_metadata(host.name):
            return
        if entry not in self.refused and len(self.refused) < _MOST_NAMED:
            self.refused.append(entry)

    def _inner_listeners(self) -> dict[tuple[str, int], Host | None]:
        wanted: dict[tuple[str, int], Host | None] = {}
        for host, address in hosts.loopback_addresses(self.network.forwarded).items():
            for each in (address, "::1") if host.name == hosts.LOCAL else (address,):
                wanted[each, host.port or 0] = host
        if self.network.proxy_port:
            wanted["127.0.0.1", self.network.proxy_port] = None
        return wanted

    def _on_descriptors(self, channel: socket.socket, take: Callable[[int], None]) -> None:
        def receive() -> None:
            data, descriptors = b"", list[int]()
            with suppress(ConnectionError):  # the keeper ended with our message unread
                data, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
            if not data:
                self._events.unregister(channel)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
                take(descriptor)

        self._events.register(channel, selectors.EVENT_READ, receive)

    def _take_listener(self, wanted: dict[tuple[str, int], Host | None], descriptor: int) -> None:
        listener = self._open.enter_context(socket.socket(fileno=descriptor))
        self._listen(listener, wanted[listener.getsockname()[:2]])

    def _take_notifications(self, descriptor: int) -> None:
        def answer() -> None:
            if not self._own_ports.answer_next(descriptor):
                self._events.unregister(descriptor)

        self._open.callback(os.close, descriptor)
        self._events.register(descriptor, selectors.EVENT_READ, answer)

    def _listen(self, listener: socket.socket, host: Host | None) -> None:
        listener.setblocking(False)
        self._events.register(listener, selectors.EVENT_READ, partial(self._accept, listener, host))

    def _run(self) -> None:
        while not self._closing.is_set():
            for key, _ in self._events.select():
                try:
                    key.data()
                except (OSError, RuntimeError):  # out of descriptors or threads, for now
                    self._closing.wait(0.05)

    def _accept(self, listener: socket.socket, host: Host | None) -> None:
        if len(self._clients) >= _MOST_CONNECTIONS:
            raise BlockingIOError  # it waits its turn
        client = listener.accept()[0]
        self._clients.add(client)
        threading.Thread(target=self._serve, args=(self._proxy, client, host), daemon=True).start()

    def _serve(self, proxy: "Proxy", client: socket.socket, host: Host | None) -> None:
        try:
            with client, suppress(OSError):
                client.setblocking(True)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if host:
                    proxy.forward(client, host, self.unreachable)
                else:
                    proxy.serve(client)
        finally:
            self._clients.discard(client)
