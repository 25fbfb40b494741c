"""What the board remembers of each plan, and of the task that each card came from."""

from typing import Any

from msgspec import Struct

from kanproof.store.database import Database
from kanproof.store.memos import PLAN_FILES, Memo


class StoredPlan(Struct, kw_only=True):
    """A plan as it was last loaded. Its number is its place in `PLAN_FILES`."""

    title: str | None = None
    preamble: str = ""
    card_ids: list[str] = []  # in the file's order
    deleted: list[str] = []  # cards whose tasks have left the file


class StoredTask(Struct, kw_only=True, omit_defaults=True):
    plan: int
    title: str
    id: str | None = None
    headings: list[str] = []
    has_box: bool = False
    digests: dict[str, str] = {}  # of each field that the card took from the plan
    parents: list[str] = []  # the links that the plan made
    withdrawn: bool = False  # loading cancelled the card, and may bring it back
    edit: dict[str, Any] = {}  # the card's fields as the plan now has them, for `reopen`


PLAN = Memo("plan", StoredPlan)  # by number
SPECS = Memo("plan specs", dict[str, str])  # by number: the text of each file
TASK = Memo("plan task", StoredTask)  # by card
TO_TICK = Memo("boxes to tick", list[str])  # done cards, until their plan's file has been seen to


def path_of(db: Database, task: StoredTask) -> str:
    return (PLAN_FILES.get(db) or [])[task.plan]


def note_done(db: Database, card_id: str) -> None:
    if (task := TASK.of(card_id).get(db)) and task.has_box:
        TO_TICK.put(db, [*(TO_TICK.get(db) or ()), card_id])
