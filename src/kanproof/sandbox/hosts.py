"""Which hosts a setting or a variable names, and whether a connection to one may be made."""

import errno
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from kanproof.model.settings import HOST_PATTERN
from kanproof.sandbox.policy import Host

LOCAL = "localhost"
WEB_PORTS = (80, 443)
_PORTS = {
    "http": 80,
    "ws": 80,
    "https": 443,
    "wss": 443,
    "amqp": 5672,
    "amqps": 5671,
    "postgres": 5432,
    "postgresql": 5432,
    "postgis": 5432,
    "pg": 5432,
    "mongodb": 27017,
    "mysql": 3306,
    "mysql2": 3306,
    "mariadb": 3306,
    "mssql": 1433,
    "sqlserver": 1433,
    "redis": 6379,
    "rediss": 6379,
    "nats": 4222,
    "bolt": 7687,
    "neo4j": 7687,
    "ollama": 11434,
}
_ADDRESS = r"(?:\[[0-9a-f:.]+\]|\w[\w.-]*)(?::\d+)?"
_ADDRESSES = rf"{_ADDRESS}(?:,{_ADDRESS}(?![\w+.-]*://))*"  # a replica set has several
_URL = re.compile(rf"(?ai)(?<![\w+])([a-z][\w+]*)://(?:[^/\s]*@)?({_ADDRESSES})(?![\w.:-]*@)")
_DATABASE_LOGIN = re.compile(r"(?<!http)(?<!https)://[^\s,?]*@")  # its password may hold a slash
_NAMES_A_HOST = re.compile(r"(.*?)(_?)(?:HOSTS?|HOSTNAME|ADDR|ADDRESS|ENDPOINT|SERVERS?|BROKERS?)")

# Clouds hand out credentials at these, whoever asks.
_METADATA = ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "fd20:ce::254", "100.100.100.200")
_METADATA_NETWORKS = tuple(map(ip_network, (*_METADATA, "168.63.129.16", "192.0.0.192")))
_NAT64 = ip_network("64:ff9b::/96")


def parse(entry: str) -> Host | None:
    """Read `name` or `name:port`. Only one service, named with its port, may be private."""
    if not (found := re.fullmatch(HOST_PATTERN, entry)):
        return None
    name, port = plain_name(found["name"]), int(found["port"]) if found["port"] else None
    if port is not None and not 0 < port < 2**16:
        return None
    is_named = port is not None or name == LOCAL or as_address(name) is not None
    return Host(name, port, may_be_private=is_named and "*" not in name)


def written(name: str, port: int | None) -> str:
    """Write a host and port in the form that `parse` reads."""
    return (f"[{name}]" if ":" in name else name) + (f":{port}" if port else "")


def plain_name(name: str) -> str:
    name = name.lower().strip("[]").removesuffix(".")
    return LOCAL if name in ("127.0.0.1", "::1", "0.0.0.0") else name


def in_urls(text: str) -> Iterator[Host]:
    for scheme, addresses in _URL.findall(_DATABASE_LOGIN.sub("://", text)):
        first_only = addresses.partition(",")[0] if scheme.startswith("http") else None
        ports = (_PORTS.get(part) for part in scheme.lower().split("+"))
        yield from _listed(first_only or addresses, next(filter(None, ports), None))


def in_variable(name: str, variables: Mapping[str, str]) -> Iterator[Host]:
    """Yield the hosts that a variable names: in URLs, as `host=...`, or as PGHOST does."""
    value = variables[name].strip()
    if name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"):
        return
    if "://" in value:
        yield from in_urls(value)
    elif host := re.search(r"(?i)(?:^|[ ;])host=([^\s;]+)", value):
        port = re.search(r"(?i)(?:^|[ ;])port=(\d+)", value)
        yield from _listed(host[1], port[1] if port else _PORTS["postgres"])
    elif found := _NAMES_A_HOST.fullmatch(name.upper()):
        usual = _PORTS.get(found[1].lower())
        yield from _listed(value, variables.get(f"{found[1]}{found[2]}PORT") or usual)


def _listed(addresses: str, usual_port: int | str | None) -> Iterator[Host]:
    for address in addresses.split(","):
        host = parse(f"{address.strip()}:{usual_port}") or parse(address.strip())
        if host and host.port and host.may_be_private:
            yield host


def matching(hosts: Iterable[Host], name: str, port: int) -> Iterator[Host]:
    for host in hosts:
        if fnmatchcase(name, host.name) and port in ((host.port,) if host.port else WEB_PORTS):
            yield host


def as_address(name: str) -> IPv4Address | IPv6Address | None:
    """An IPv6 address that stands for an IPv4 one is given as that."""
    try:
        address = ip_address(name)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        return address.ipv4_mapped or translated or address
    return address


def is_metadata(name: str) -> bool:
    address = as_address(name)
    return address is not None and any(address in each for each in _METADATA_NETWORKS)


def may_dial(host: Host, resolved: str) -> bool:
    """Whether an allowed host may be reached at the address that its name resolved to."""
    address = as_address(resolved)
    if address is None or address.is_multicast or is_metadata(resolved):
        return False
    return host.may_be_private or (address.is_global and not _is_this_machine(resolved))


def resolve(name: str) -> list[str]:
    if name == LOCAL:
        return ["127.0.0.1", "::1"]
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def is_listening(host: Host) -> bool:
    """Whether a server on this machine has the port. It is not disturbed by a connection."""
    return errno.EADDRINUSE in (_bind_error(name, host.port or 0) for name in resolve(LOCAL))


def _is_this_machine(address: str) -> bool:
    return _bind_error(address, 0) is None


def _bind_error(address: str, port: int) -> int | None:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address, port))
    except OSError as error:
        return error.errno
    return None


def loopback_addresses(forwarded: Iterable[Host]) -> dict[Host, str]:
    """Where a command with a network namespace finds each host that it reaches with no proxy."""
    hosts = list(forwarded)
    names = list(dict.fromkeys(host.name for host in hosts))
    found = {name: str(IPv4Address("127.77.0.1") + number) for number, name in enumerate(names)}
    found |= {name: name for name in names if (at := as_address(name)) and at.is_loopback}
    return {host: "127.0.0.1" if host.name == LOCAL else found[host.name] for host in hosts}
