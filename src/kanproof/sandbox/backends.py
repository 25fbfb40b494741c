"""Which containment is in force: bubblewrap where it works, else Landlock, else none."""

import os
from typing import Literal

from msgspec import Struct

from kanproof.model.errors import InvalidConfig, SandboxUnavailable
from kanproof.model.settings import SandboxMode
from kanproof.model.text import one_line
from kanproof.sandbox import bubblewrap, landlock
from kanproof.sandbox.policy import Backend

_BACKENDS: tuple[Backend, ...] = ("bubblewrap", "landlock")
_UNCONFINED = "Workers, set-up and checks can read and write all that you can, the board included."


class Containment(Struct, frozen=True):
    name: Literal["bubblewrap", "landlock", "none"]
    limits: str


def select_backend(mode: SandboxMode) -> Containment:
    if mode == "off":
        return Containment("none", f"The sandbox is off. {_UNCONFINED}")
    obstacles = []
    for name in _candidates():
        backend = bubblewrap if name == "bubblewrap" else landlock
        if (obstacle := backend.unavailable_reason()) is None:
            return Containment(name, backend.limits())
        obstacles.append(one_line(obstacle, 200).rstrip("."))
    cause = f"No sandbox works here ({'; '.join(obstacles)})."
    if mode == "required":
        raise SandboxUnavailable(
            f'{cause} Install bubblewrap and allow it user namespaces, or set sandbox = "auto" '
            "in kanproof.toml to run without one."
        )
    return Containment("none", f"{cause} {_UNCONFINED}")


def _candidates() -> list[Backend]:
    chosen = os.environ.get("KANPROOF_SANDBOX", "").strip().lower()
    candidates = [name for name in _BACKENDS if chosen in (name, "")]
    if not candidates:
        raise InvalidConfig(
            f"KANPROOF_SANDBOX is {chosen!r}. Set it to bubblewrap or landlock, or unset it."
        )
    return candidates
