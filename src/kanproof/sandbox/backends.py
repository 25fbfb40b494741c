"""The interface of a sandbox back end, and the choice of the one in force."""

import os
import sys
from contextlib import ExitStack
from functools import cache
from typing import Protocol

from msgspec import Struct

from kanproof.model.errors import InvalidConfig, SandboxUnavailable
from kanproof.model.settings import SandboxMode
from kanproof.model.text import one_line
from kanproof.sandbox import self_test
from kanproof.sandbox.bubblewrap import Bubblewrap
from kanproof.sandbox.landlock import Landlock
from kanproof.sandbox.policy import SandboxPolicy, Wrapper
from kanproof.sandbox.seatbelt import Seatbelt


class Backend(Protocol):
    name: str  # stored with each check's result
    platform: str  # as `sys.platform` names it
    has_namespaces: bool  # each command has mounts, a /tmp and a loopback of its own

    @property
    def cure(self) -> str:
        """What a user can do where it does not work."""

    @property
    def limits(self) -> str:
        """What a command can still do, in sentences for `doctor` and receipts."""

    def unavailable_reason(self) -> str | None:
        """What this machine lacks for it, if anything. The self-test comes after this."""

    def wrap(self, policy: SandboxPolicy, after_start: ExitStack) -> Wrapper:
        """Prepare to start one command. `after_start` closes once its keeper has been started."""


# The first that works is used.
BACKENDS: dict[str, Backend] = {each.name: each for each in (Bubblewrap(), Landlock(), Seatbelt())}


class NoSandbox:
    name = "none"
    platform = sys.platform
    has_namespaces = False
    cure = ""
    limits = (
        "The sandbox is off. Workers, set-up and checks can read and write all that you can, "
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
    failed = passed_over()
    for backend in _candidates():
        if backend not in failed:
            return backend
    reasons = "; ".join(failed.values()) or f"there is none for {sys.platform}"
    cure = next((f"{backend.cure} " for backend in failed), "")
    raise SandboxUnavailable(
        f"No sandbox works here ({reasons}), so nothing was run. {cure}To let agents read and "
        'write all that you can, set sandbox = "off" in kanproof.toml.'
    )


def passed_over() -> dict[Backend, str]:
    """Each back end that is tried before one works, and why it does not."""
    failed = {}
    for backend in _candidates():
        reason = backend.unavailable_reason() or _self_test(backend.name, os.environ.get("PATH"))
        if reason is None:
            break
        failed[backend] = one_line(reason, 200).rstrip(".")
    return failed


@cache
def _self_test(name: str, search_path: str | None) -> str | None:
    """Once for each process, unless PATH changes and so may lead to another program."""
    failure = self_test.failure_of(BACKENDS[name].wrap)
    return failure and (failure if failure.startswith("bwrap") else f"{name}: {failure}")


def _candidates() -> list[Backend]:
    ours = {name: each for name, each in BACKENDS.items() if each.platform == sys.platform}
    chosen = os.environ.get("KANPROOF_SANDBOX", "").strip().lower()
    if chosen and chosen not in ours:
        raise InvalidConfig(
            f"KANPROOF_SANDBOX is {chosen!r}. Set it to {' or '.join(ours)}, or unset it."
        )
    return [ours[chosen]] if chosen else list(ours.values())
