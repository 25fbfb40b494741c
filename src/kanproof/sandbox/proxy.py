"""The filtering proxy. It runs outside the sandbox, and sees names and ports, never inside TLS."""

import base64
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from kanproof.sandbox import hosts
from kanproof.sandbox.policy import Host, Network

_CHUNK = 1 << 16
_CONNECT_SECONDS = 30
_OWN_HEADERS = (b"host", b"connection", b"proxy-connection", b"proxy-authorization", b"expect")


class Refused(Exception):
    """Its text is the entry of `network` that would allow the host."""


class Proxy:
    def __init__(self, network: Network, on_refusal: Callable[[str], None]) -> None:
        self._network, self._on_refusal = network, on_refusal
        self._reached: set[str] = set()
        self._allowed = list(network.allowed)
        self._finding = threading.Lock()
        self._servers: set[socket.socket] = set()

    def close(self) -> None:
        """A server that ignores the end of a connection would keep our thread for good."""
        for server in list(self._servers):
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)

    def serve(self, client: socket.socket) -> None:
        """Answer one request, which is a CONNECT or plain HTTP."""
        reader = h11.Connection(h11.SERVER)
        try:
            if isinstance(request := _next_event(reader, client), h11.Request):
                self._answer(request, reader, client)
        except Refused as refusal:
            self._on_refusal(str(refusal))
            _reply(client, "403 Forbidden", f"Kanproof's sandbox does not allow {refusal}.")
        except (h11.ProtocolError, ValueError):
            _reply(client, "400 Bad Request", "This is a proxy for HTTP and CONNECT.")
        except OSError as error:
            _reply(client, "502 Bad Gateway", f"Kanproof's proxy could not connect: {error}")

    def forward(self, client: socket.socket, host: Host, unreachable: set[str]) -> None:
        """Join a client that knows nothing of proxies to the host that it asked for.

        We have accepted the client, so it cannot tell a server that is down from one that hung up.
        """
        name = hosts.written(host.name, host.port)
        with suppress(Refused, OSError):
            try:
                server = _dial(_checked([host], host.name, host.port or 0), host.port or 0)
            except OSError:
                unreachable.add(name)
                raise
            unreachable.discard(name)
            with self._holding(server):
                _join(client, server)

    @contextmanager
    def _holding(self, server: socket.socket) -> Iterator[None]:
        self._servers.add(server)
        try:
            with server:
                yield
        finally:
            self._servers.discard(server)

    def _answer(self, request: h11.Request, reader: h11.Connection, client: socket.socket) -> None:
        is_tunnel, target = request.method == b"CONNECT", request.target.decode("ascii")
        url = urlsplit(f"//{target}" if is_tunnel else target)
        name, port = hosts.plain_name(url.hostname or ""), url.port or (443 if is_tunnel else 80)
        if url.scheme not in ("", "http") or "*" in name or not hosts.parse(hosts.written(name, 1)):
            raise ValueError(target)
        rules = self._rules_for(name, port)
        if upstream := _users_proxy(name, port, "https" if is_tunnel else "http"):
            if not any(rule.may_be_private for rule in rules):
                with suppress(socket.gaierror):  # behind a proxy, names often resolve only there
                    self._addresses(rules, name, port)
            server = _dial_proxy(upstream)
        else:
            server = _dial(self._addresses(rules, name, port), port)
        self._reached.add(name)
        with self._holding(server):
            if not is_tunnel:
                _send_request(request, url, reader, client, server, upstream)
                return
            if upstream:  # its answer passes to the client as it is
                address = hosts.written(name, port)
                headers = [(b"Host", address.encode()), *_login(upstream)]
                tunnel = h11.Request(method="CONNECT", target=address, headers=headers)
                server.sendall(h11.Connection(h11.CLIENT).send(tunnel) or b"")
                answer = _read_head(server)
                client.sendall(answer)
                if answer.split()[1:2] != [b"200"]:  # or the client could ask it for another host
                    return
            else:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            server.sendall(reader.trailing_data[0])
            _join(client, server)

    def _rules_for(self, name: str, port: int) -> list[Host]:
        rules = list(hosts.matching(self._allowed, name, port))
        if not rules and name not in self._network.optional:
            rules = self._find(name, port, set(self._reached))
        if not rules or hosts.is_metadata(name):
            raise Refused(hosts.written(name, None if port in hosts.WEB_PORTS else port))
        return rules

    def _addresses(self, rules: list[Host], name: str, port: int) -> list[str]:
        try:
            return _checked(rules, name, port)
        except Refused:
            # Some networks lead an index's name to a mirror of their own.
            if trusted := self._find(name, port, None):
                return _checked(trusted, name, port)
            raise

    def _find(self, name: str, port: int, reached: set[str] | None) -> list[Host]:
        """With no `reached`, it looks everywhere, for a rule that allows a private address."""
        with self._finding:
            more = self._network.find_more(reached) if self._network.find_more else ()
            for host in hosts.matching(more, name, port):
                if host.may_be_private or reached is not None:
                    self._allowed.append(host)
                    return [host]
        return []


def _checked(rules: list[Host], name: str, port: int) -> list[str]:
    """Resolve once. Only these addresses are dialled, so a second answer cannot differ."""
    addresses = [at for at in hosts.resolve(name) if any(hosts.may_dial(r, at) for r in rules)]
    if not addresses:
        raise Refused(hosts.written(name, port))
    return addresses


def _dial(addresses: list[str], port: int) -> socket.socket:
    failures = []
    for address in addresses:
        try:
            return _connect(address, port, max(_CONNECT_SECONDS / len(addresses), 3))
        except OSError as error:
            failures.append(error)
    raise failures[0]


def _connect(address: str, port: int, seconds: float) -> socket.socket:
    server = socket.create_connection((address, port), seconds)
    server.settimeout(None)  # a model may think for a long time
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return server


def _users_proxy(name: str, port: int, scheme: str) -> SplitResult | None:
    has_none = not any(variable.lower().endswith("_proxy") for variable in os.environ)
    if has_none or name == hosts.LOCAL:
        return None
    from requests.utils import get_environ_proxies, select_proxy

    url = f"{scheme}://{hosts.written(name, port)}/"
    proxy = select_proxy(url, get_environ_proxies(url))
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}") if proxy else None


def _dial_proxy(proxy: SplitResult) -> socket.socket:
    if proxy.scheme != "http":
        raise OSError(f"it cannot use your {proxy.scheme}:// proxy, only an http:// one.")
    return _connect(str(proxy.hostname), proxy.port or 80, _CONNECT_SECONDS)


def _login(proxy: SplitResult | None) -> list[tuple[bytes, bytes]]:
    if not (proxy and proxy.username):
        return []
    pair = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair))]


def _send_request(
    request: h11.Request,
    url: SplitResult,
    reader: h11.Connection,
    client: socket.socket,
    server: socket.socket,
    upstream: SplitResult | None,
) -> None:
    """Pass on this request alone: the client's next one may be for another host."""
    authority = url.netloc.rpartition("@")[2]
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = [pair for pair in request.headers.raw_items() if pair[0].lower() not in _OWN_HEADERS]
    headers += [(b"Host", authority.encode()), (b"Connection", b"close"), *_login(upstream)]
    target = f"http://{authority}{path}" if upstream else path
    if reader.they_are_waiting_for_100_continue:
        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    writer = h11.Connection(h11.CLIENT)
    event: h11.Event = h11.Request(method=request.method, target=target, headers=headers)
    while isinstance(event, h11.Request | h11.Data):
        server.sendall(writer.send(event) or b"")
        event = _next_event(reader, client)
    server.sendall(writer.send(event) or b"")
    _join(client, server, is_request_sent=True)


def _next_event(reader: h11.Connection, client: socket.socket) -> h11.Event:
    while not isinstance(event := reader.next_event(), h11.Event):
        reader.receive_data(client.recv(_CHUNK))
    return event


def _read_head(server: socket.socket) -> bytes:
    head = b""
    while not head.endswith(b"\r\n\r\n") and len(head) < _CHUNK and (byte := server.recv(1)):
        head += byte
    return head


def _join(client: socket.socket, server: socket.socket, *, is_request_sent: bool = False) -> None:
    """Carry bytes both ways until the server has finished, or the client has gone."""

    def carry_up() -> None:
        ending = socket.SHUT_RDWR
        with suppress(OSError):
            while (data := client.recv(_CHUNK)) and not is_request_sent:
                server.sendall(data)
            ending = socket.SHUT_RDWR if is_request_sent else socket.SHUT_WR
        with suppress(OSError):
            server.shutdown(ending)

    up = threading.Thread(target=carry_up, daemon=True)
    up.start()
    with suppress(OSError):
        while data := server.recv(_CHUNK):
            client.sendall(data)
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)
    up.join()


def _reply(client: socket.socket, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    with suppress(OSError):
        client.sendall(head.encode() + body)
