"""What the environment asks of telemetry, and the part of that which a worker is told."""

import os
from collections.abc import Mapping
from typing import Literal, get_args
from urllib.parse import quote

from kanproof.model.runs import Run

Signal = Literal["traces", "metrics", "logs"]
SIGNALS: tuple[Signal, ...] = get_args(Signal)

_OTLP = "OTEL_EXPORTER_OTLP_"
_SCOPES = ("", *(f"{signal.upper()}_" for signal in SIGNALS))


def otlp_option(signal: Signal, name: str) -> str:
    """A signal's own setting beats the one for all three."""
    return _setting(f"{_OTLP}{signal.upper()}_{name}") or _setting(_OTLP + name)


def is_switched_off(signal: Signal) -> bool:
    """Said outright, which an environment with no OTEL_ variables does not do."""
    exporters = _exporters(signal)
    return bool(exporters) and "otlp" not in exporters


def is_wanted(signal: Signal) -> bool:
    if _setting("OTEL_SDK_DISABLED").lower() == "true" or is_switched_off(signal):
        return False
    return bool(_exporters(signal) or otlp_option(signal, "ENDPOINT"))


def prefixed(name: str) -> str:
    return f"{_setting('KANPROOF_OTEL_PREFIX').lower().rstrip('.') or 'kanproof'}.{name}"


def sends_text() -> bool:
    """Any other value leaves the text out, so that a slip of spelling gives nothing away."""
    return _setting("KANPROOF_OTEL_TEXT").lower() in ("", "true")


def for_worker(run: Run, board_name: str, granted: Mapping[str, str]) -> dict[str, str]:
    """What makes a worker's own spans join its run's trace. No credential is among it."""
    names = [f"{_OTLP}{scope}{option}" for scope in _SCOPES for option in ("ENDPOINT", "PROTOCOL")]
    names += ["OTEL_SDK_DISABLED", *(f"OTEL_{signal.upper()}_EXPORTER" for signal in SIGNALS)]
    shared = {name: value for name in names if (value := _setting(name))}
    if any(mark in value for value in shared.values() for mark in "@?"):
        shared = {}  # an address with a password or a query is a credential
    facts = {"task_id": run.card_id, "run_id": str(run.id), "board": board_name}
    ours = [f"{prefixed(f'kanban.{name}')}={quote(value, '')}" for name, value in facts.items()]
    attributes = filter(None, [granted.get("OTEL_RESOURCE_ATTRIBUTES"), *ours])
    return shared | {"OTEL_RESOURCE_ATTRIBUTES": ",".join(attributes)}


def _exporters(signal: Signal) -> list[str]:
    return _setting(f"OTEL_{signal.upper()}_EXPORTER").lower().replace(",", " ").split()


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()
