"""Every refusal is a `KanproofError`: a message that says what to do next, and a stable code."""

from typing import Any, ClassVar


class KanproofError(Exception):
    """Something was refused or failed. `details` holds facts for programs."""

    code: ClassVar[str] = "failed"
    exit_status: ClassVar[int] = 1

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details

    def to_json(self) -> dict[str, Any]:
        return {"ok": False, "error": str(self), "code": self.code, **self.details}

    @staticmethod
    def from_json(reply: dict[str, Any]) -> "KanproofError":
        """Rebuild an error that crossed a process boundary."""
        kinds = {kind.code: kind for kind in KanproofError.__subclasses__()}
        details = {k: v for k, v in reply.items() if k not in ("ok", "error", "code")}
        return kinds.get(reply["code"], KanproofError)(reply["error"], **details)


class InvalidInput(KanproofError):
    """An argument, flag or plan makes no sense."""

    code = "invalid_input"
    exit_status = 2


class InvalidConfig(KanproofError):
    """kanproof.toml is missing or wrong."""

    code = "invalid_config"
    exit_status = 2


class NotFound(KanproofError):
    code = "not_found"


class Refused(KanproofError):
    """The request is well formed, but the card's state rules it out."""

    code = "refused"


class RemoteChecksFailed(Refused):
    """The cluster gave no result for a commit's checks."""


class RemoteChecksKilled(RemoteChecksFailed, ChildProcessError):
    """The remote checks started, and were killed before they finished."""


class Forbidden(KanproofError):
    """The caller's role does not allow it."""

    code = "forbidden"


class StaleRun(KanproofError):
    """The calling run has ended, or another has taken its place."""

    code = "stale_run"


class Outdated(KanproofError):
    """The request would overwrite something newer than its caller had seen."""

    code = "outdated"


class AlreadyDone(KanproofError):
    """A request with this id has been carried out. `is_same` says if its arguments were these."""

    code = "already_done"


class LimitExceeded(KanproofError):
    code = "limit_exceeded"


class Cycle(KanproofError):
    code = "cycle"


class BadHandIn(KanproofError):
    """The work in a workspace cannot be handed in as it stands."""

    code = "bad_hand_in"


class EmptyHandIn(KanproofError):
    code = "empty_hand_in"


class PhantomClaim(KanproofError):
    """A completion named something that does not exist, or that could not be checked."""

    code = "phantom_claim"


class PreflightFailed(KanproofError):
    """The checks cannot judge work on this base."""

    code = "preflight_failed"


class GitError(KanproofError):
    """Git failed. The detail `busy` is true if it was killed or met a lock."""

    code = "git_failed"


class SandboxUnavailable(KanproofError):
    code = "sandbox_unavailable"


class StorageError(KanproofError):
    """The board's file cannot be used: it is foreign, too new, locked, or the disk is full."""

    code = "storage_failed"


class ForeignDatabase(StorageError):
    def __init__(self, place: str) -> None:
        super().__init__(
            f"{place} is another program's database, not a Kanproof board. "
            "It was left as it is; name another with --db or --board."
        )


class Unreachable(StorageError):
    """The board's server is down, cut off or full. Loops wait for it; nothing is half saved.

    With `in_doubt` among its details, the change may have been saved whole.
    """

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message, unreachable=True, **details)


def how_to_install(extra: str) -> str:
    """Say how to install an extra from a clone, since Kanproof is in no package index."""
    return (
        f"In a clone of Kanproof, run `pipx install --force '.[{extra}]'`, or "
        f"`pip install '.[{extra}]'` if you installed it with pip."
    )


class ForgeError(KanproofError):
    """A request to the forge failed, and retrying will not help until a person acts."""

    code = "forge_failed"


class Outage(ForgeError):
    """The forge is down, out of reach, or has asked us to slow down. It passes by itself."""

    code = "forge_unavailable"


class Denied(ForgeError):
    """The forge answered a request with a 4xx `status`, in these `words`."""

    def __init__(self, message: str, status: int, words: str) -> None:
        super().__init__(message)
        self.status = status
        self.words = words
