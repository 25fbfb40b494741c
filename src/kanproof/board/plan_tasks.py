"""Finds the card of each task in a plan, however the plan has been edited since it was loaded."""

import os
import re
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.model.cards import FINISHED, Card, PlanEntry
from kanproof.model.plans import Plan
from kanproof.plans import matching
from kanproof.store import cards, memos, plans
from kanproof.store.plans import StoredPlan, StoredTask

# Their ids hold in any file, as in a second export. Those of the others hold only in one plan.
_TRACKERS = ("Jira", "Linear", "beads")
_STABLE_IDS = (*_TRACKERS, "TOML", "Backlog.md")


class Known(Struct):
    card: Card
    task: StoredTask | None  # None if an earlier release loaded it


class Pairing(Struct):
    found: list[tuple[PlanEntry, Known | None]]  # the plan's open tasks, and then its skipped ones
    missing: list[Known]


def number_of(board: Board, plan: Plan) -> int | None:
    """Which known plan this is: the one at its path, or one like it whose file has gone."""
    paths = memos.PLAN_FILES.get(board.db) or []
    here = os.path.realpath(plan.path)
    if same := [number for number, path in enumerate(paths) if os.path.realpath(path) == here]:
        return same[0]
    titles = {entry.draft.title for entry in (*plan.entries, *(s.entry for s in plan.skipped))}
    for number, path in reversed(list(enumerate(paths))):
        if not os.path.exists(path):
            old = {(each.task or each.card).title for each in _known(board, number)}
            has_same_name = os.path.basename(path) == os.path.basename(plan.path)
            if len(old & titles) * 2 > max(len(old), len(titles), 0 if has_same_name else 2):
                return number
    return None


def pair(board: Board, number: int | None, plan: Plan, unfinished: Collection[str] = ()) -> Pairing:
    """Pair tasks with cards. Those in `unfinished` are taken as if they were not done yet."""
    stored = None if number is None else plans.PLAN.of(number).get(board.db)
    deleted = set(stored.deleted if stored else ())
    old = {
        _as_task(each, each.card.id in deleted, each.card.id in unfinished): each
        for each in (() if number is None else _known(board, number))
    }
    entries = [(entry, False) for entry in plan.entries]
    entries += [(each.entry, each.reason == "done") for each in plan.skipped]
    new = [
        matching.Task(title=e.draft.title, id=e.id, headings=e.headings, is_finished=is_done)
        for e, is_done in entries
    ]
    matched = matching.match(list(old), new, stable_ids=plan.format in _STABLE_IDS)
    found = [
        (entry, old.pop(matched[task]) if task in matched else None)
        for (entry, _), task in zip(entries, new, strict=True)
    ]
    if plan.format in _STABLE_IDS:
        taken = {known.card.id for _, known in found if known}
        found = [(e, known or _in_other_plan(board, plan, e, taken)) for e, known in found]
    taken = {known.card.id for _, known in found if known}
    return Pairing(found, [each for each in old.values() if each.card.id not in taken])


def regrouped(pairing: Pairing, fresh: Sequence[PlanEntry]) -> Iterator[tuple[PlanEntry, Card]]:
    """Find new tasks whose work is that of a card which an earlier release grouped otherwise.

    It made one card of a task and its numbered subtasks, and a card of each step of a section.
    """
    by_title, by_subtask = dict[tuple[str, ...], Card](), dict[tuple[str, ...], Card]()
    for card in (each.card for each in pairing.missing if each.task is None):
        if card.completed_at or card.status not in FINISHED:
            by_title[matching.words_of(card.title)] = card
            by_subtask |= dict.fromkeys(_open_boxes(card.body), card)
    for entry in fresh if by_title else ():
        name = matching.words_of(f"{entry.id} {entry.draft.title}")
        found = (by_subtask.get(name), *map(by_title.get, _open_boxes(entry.draft.body)))
        if same_work := next(filter(None, found), None):
            yield entry, same_work


def _open_boxes(body: str | None) -> Iterator[tuple[str, ...]]:
    return map(matching.words_of, re.findall(r"\[[ ~-]\](.+)", body or ""))


def by_key(board: Board, key: str) -> Known | None:
    card_id = cards.id_by_key(board.db, key)
    return _get(board, card_id) if card_id else None


def _known(board: Board, number: int) -> list[Known]:
    stored: StoredPlan | None = plans.PLAN.of(number).get(board.db)
    if stored is None:  # an earlier release loaded it, and did not record which cards it made
        keyed = (
            card for card in cards.search(board.db, archived=True, order="created") if card.key
        )
        return [Known(card, None) for card in keyed if not plans.TASK.of(card.id).get(board.db)]
    found = (_get(board, card_id) for card_id in (*stored.card_ids, *stored.deleted))
    return [each for each in found if each and each.task and each.task.plan == number]


def _get(board: Board, card_id: str) -> Known | None:
    card = cards.get(board.db, card_id)
    return Known(card, plans.TASK.of(card_id).get(board.db)) if card else None


def _as_task(known: Known, is_deleted: bool, is_unfinished: bool) -> matching.Task:
    card, task = known.card, known.task
    is_finished = card.completed_at is not None and not is_unfinished
    if task is None:
        label = re.match(r"[\W_]*([A-Za-z-]*\d[\w.]*?)[\W_]*\s", card.title)
        task_id = card.key if card.key != card.title else label and label[1]
        return matching.Task(title=card.title, id=task_id, headings=None, is_finished=is_finished)
    return matching.Task(
        title=task.title,
        id=task.id,
        headings=task.headings,
        is_finished=is_finished,
        has_box=task.has_box,
        is_deleted=is_deleted,
    )


def _in_other_plan(board: Board, plan: Plan, entry: PlanEntry, taken: set[str]) -> Known | None:
    """The card that has the task's id as its key, unless it only happens to share that."""
    known = by_key(board, entry.id) if entry.id else None
    if known is None or known.card.id in taken:
        return None
    titles = ((known.task or known.card).title, entry.draft.title)
    is_same = plan.format in _TRACKERS or matching.is_reworded(*map(matching.words_of, titles))
    return known if is_same else None
