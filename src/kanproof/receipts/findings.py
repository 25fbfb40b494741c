"""What an audit finds."""

from typing import Literal, get_args

from msgspec import Struct

Kind = Literal[
    # These fail an audit.
    "board_edited",
    "alert",
    "no_receipt",
    "bad_receipt",
    "untrusted_key",
    "note_missing",
    "note_differs",
    "left_base",
    "unreadable",
    "rerun_failed",
    # These are only told.
    "commit_without_receipt",
    "pending",
    "withdrawn",
    "reverted",
    "moved",
    "key_from_board",
    "not_rerun",
]
_KINDS: tuple[Kind, ...] = get_args(Kind)
_ONLY_TOLD = _KINDS[_KINDS.index("commit_without_receipt") :]


class Finding(Struct, frozen=True):
    kind: Kind
    fails: bool
    message: str
    task_id: str | None
    commit: str | None


def finding(
    kind: Kind, message: str, task_id: str | None = None, commit: str | None = None
) -> Finding:
    return Finding(kind, kind not in _ONLY_TOLD, message, task_id, commit)
