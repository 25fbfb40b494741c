"""The interface of a sandbox back end, and the choice of the one in force."""

import os
from contextlib import ExitStack
from typing import Protocol

from msgspec import Struct

from kanproof.model.errors import InvalidConfig, SandboxUnavailable
from kanproof.model.settings import SandboxMode
from kanproof.model.text import one_line
from kanproof.sandbox.bubblewrap import Bubblewrap
from kanproof.sandbox.landlock import Landlock
from kanproof.sandbox.policy import SandboxPolicy, Wrapper


class Backend(Protocol):
    name: str  # stored with each check's result

    @property
    def limits(self) -> str:
        """What a command can still do, in sentences for `doctor` and receipts."""

    def unavailable_reason(self) -> str | None:
        """Why it cannot be used on this machine, if it cannot."""

    def wrap(self, policy: SandboxPolicy, after_start: ExitStack) -> Wrapper:
        """Prepare to start one command. `after_start` closes once its keeper has been started."""


# The first that is available is used.
BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (Bubblewrap(), Landlock())}


class NoSandbox:
    name = "none"

    def __init__(self, cause: str = "The sandbox is off.") -> None:
        self.limits = (
            f"{cause} Workers, set-up and checks can read and write all that you can, "
            "the board included."
        )

    def unavailable_reason(self) -> None:
        return None

    def wrap(self, policy: SandboxPolicy, after_start: ExitStack) -> Wrapper:
        return Wrapper()


class Sandbox(Struct, frozen=True):
    backend: Backend
    policy: SandboxPolicy


UNCONFINED = Sandbox(NoSandbox(), SandboxPolicy({}))


def select_backend(mode: SandboxMode) -> Backend:
    if mode == "off":
        return NoSandbox()
    reasons = []
    for backend in _candidates():
        if (reason := backend.unavailable_reason()) is None:
            return backend
        reasons.append(one_line(reason, 200).rstrip("."))
    cause = f"No sandbox works here ({'; '.join(reasons)})."
    if mode == "required":
        raise SandboxUnavailable(
            f'{cause} Install bubblewrap and allow it user namespaces, or set sandbox = "auto" '
            "in kanproof.toml to run without one."
        )
    return NoSandbox(cause)


def _candidates() -> list[Backend]:
    chosen = os.environ.get("KANPROOF_SANDBOX", "").strip().lower()
    if chosen and chosen not in BACKENDS:
        raise InvalidConfig(
            f"KANPROOF_SANDBOX is {chosen!r}. Set it to {' or '.join(BACKENDS)}, or unset it."
        )
    return [BACKENDS[chosen]] if chosen else list(BACKENDS.values())
