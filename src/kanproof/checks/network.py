"""Which hosts a worker, a set-up or a check may reach."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from kanproof.checks import indexes
from kanproof.model.settings import NetworkSetting
from kanproof.process.command import Command, Finished
from kanproof.sandbox import hosts
from kanproof.sandbox.policy import Host, Network, refusal_advice

CLOSED = Network()
# As clients print it: localhost:5432, ('127.0.0.1', 5432), "localhost" (::1), port 5432.
_LOCAL_PORT = r"""(?:localhost|127\.0\.0\.1|::1)[]"'), ]*(?::|port[ =])?(\d{2,5})\b"""


def network_for(
    setting: NetworkSetting,
    env: Mapping[str, str],
    packages: indexes.Indexes,
    provider: Iterable[Host] = (),
    optional: tuple[str, ...] = (),
) -> Network | None:
    """Return what a command with `env` may reach: the defaults and `setting`. None is no limit."""
    if setting == "open":
        return None
    named = [*filter(None, map(hosts.parse, setting)), *provider]
    found = [host for name in _granted(env) for host in hosts.in_variable(name, env)]
    found += hosts.in_urls(" ".join(indexes.configured()))
    # A variable may also name a server that the command is about to start for itself.
    named += (host for host in found if host.name != hosts.LOCAL or hosts.is_listening(host))
    allowed = tuple(dict.fromkeys(named))
    forwarded = tuple(host for host in allowed if _is_forwarded(host))
    return Network(allowed, forwarded, packages.find, optional=optional)


def with_network(command: Command, network: Network | None) -> Command:
    sandbox, env = command.sandbox, command.env
    if sandbox.backend.name == "none":
        return command
    if network and sandbox.backend.has_namespaces:
        env = env | _with_loopback_addresses(env, network)
    policy = replace(sandbox.policy, network=network)
    return replace(command, env=env, sandbox=replace(sandbox, policy=policy))


def explain_failure(check: Command, finished: Finished) -> Iterator[str]:
    """What the sandbox kept from a failed check or set-up, with the line that would allow it."""
    if (network := check.sandbox.policy.network) is None:
        return
    if finished.refused_hosts:
        yield refusal_advice(finished.refused_hosts, "[landing]")
    # A connection that fails inside a private loopback never reaches us, so go by the output.
    named = (f"{hosts.LOCAL}:{port}" for port in re.findall(_LOCAL_PORT, finished.tail))
    for entry in dict.fromkeys(named):
        host = hosts.parse(entry)
        if host and host not in network.forwarded and hosts.is_listening(host):
            yield (
                f"A server of this machine has {entry}, which the sandbox keeps closed. If the "
                f'check needs that server and does not start its own, add `network = ["{entry}"]` '
                "to [landing] in kanproof.toml."
            )
    if check.sandbox.backend.name == "seatbelt" and re.search("EPERM|not permitted", finished.tail):
        yield (
            "On macOS a check can listen only on the ports that [landing] in kanproof.toml names, "
            'as in `network = ["localhost:3000"]`. For any port, set `network = "open"`.'
        )


def _granted(env: Mapping[str, str]) -> list[str]:
    """Name the variables that come from the user. Those that we add can hold a card's text."""
    return [name for name, value in env.items() if os.environ.get(name) == value]


def _is_forwarded(host: Host) -> bool:
    is_for_proxy = host.port in hosts.WEB_PORTS and host.name != hosts.LOCAL
    return bool(host.port) and host.may_be_private and not is_for_proxy


def _with_loopback_addresses(env: Mapping[str, str], network: Network) -> dict[str, str]:
    """A namespace can redirect a name, but not an address, so that is changed in its variable."""
    inside, changed = hosts.loopback_addresses(network.forwarded), dict[str, str]()
    for name in _granted(env):
        for host in () if env[name].startswith("http") else hosts.in_variable(name, env):
            if hosts.as_address(host.name) and inside.get(host, host.name) != host.name:
                address = rf"(?<![\w.]){re.escape(hosts.written(host.name, None))}(?![\w.])"
                changed[name] = re.sub(address, inside[host], changed.get(name, env[name]))
    return changed
