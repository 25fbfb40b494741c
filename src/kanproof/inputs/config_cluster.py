"""The settings for several machines: the cluster's address, the lease, and what work needs."""

from typing import Any

from kanproof.inputs import values
from kanproof.inputs.values import Mistake, Reader
from kanproof.model.cluster import Amounts, Needs

_SHORTEST_LEASE = 10  # its last fifth is for ending the worker, which is given a second's warning
_FINEST, _LARGEST = 0.0001, 1_000_000  # Ray counts nothing finer
_SIZES = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_SIZES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_OWN_KEYS = {"cpu": "cpus", "gpu": "gpus", "memory": "memory", "object_store_memory": "memory"}


def lease(value: object) -> int:
    if (seconds := values.duration(value)) < _SHORTEST_LEASE:
        raise Mistake(f"must be at least {_SHORTEST_LEASE} seconds, to leave time to end a worker.")
    return seconds


def ray_address(value: object) -> str:
    """Ray would take `local` as an order to start a cluster."""
    address = values.text(value)
    host, _, port = address.rpartition(":")
    is_port = port.isdecimal() and len(port) <= 5 and 0 < int(port) < 2**16
    if address != "auto" and not (host and is_port and "/" not in host):
        raise values.expected('the head\'s address, such as "10.0.0.1:6379", or "auto"', value)
    return address


def take_needs(fields: dict[str, Any]) -> Needs | None:
    """Move what `NEEDS` read out of a table's fields. None if the table has none of them."""
    asked = {key: fields.pop(key) for key in NEEDS if key in fields}
    return Needs(**asked) if asked else None


def _amount(value: Any) -> float:
    if type(value) not in (int, float) or not _FINEST <= value <= _LARGEST:
        raise values.expected(f"a number from {_FINEST:f}".rstrip("0") + " to 1,000,000", value)
    return float(value)


def _units(value: object) -> float:
    if (amount := _amount(value)) > 1 and not amount.is_integer():
        raise values.expected("a whole number, or a fraction of one", value)
    return amount


def _size(value: object) -> int:
    written = value.strip().lower() if isinstance(value, str) else ""
    number = written.rstrip("kmgtib")
    digits, unit = number.strip(), written.removeprefix(number)
    is_number = digits.replace(".", "", 1).isdecimal() and 0.001 <= float(digits) <= _LARGEST
    if not is_number or unit not in _SIZES:
        raise values.expected('a size with its unit, such as "4GB" or "512MiB"', value)
    return round(float(digits) * _SIZES[unit])


def _resources(value: object) -> Amounts:
    asked = values.table(value)
    for name in asked:
        if key := _OWN_KEYS.get(name.lower()):
            raise Mistake(f"is not a custom resource. Ask for it with `{key}`.", name)
        if not name.strip() or not name.isprintable():
            raise Mistake("has a resource without a readable name.")
    return {name: values.read_at(name, _units, amount) for name, amount in asked.items()}


NEEDS: dict[str, Reader] = {
    "cpus": _amount,
    "memory": _size,
    "gpus": lambda gpus: 0 if type(gpus) is int and gpus == 0 else _units(gpus),
    "resources": _resources,
}
