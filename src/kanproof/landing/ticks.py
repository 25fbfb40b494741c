"""Ticks a done card's box in its plan: in the commit that is tested, and in the person's file."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from kanproof.board import onto, plan_tasks
from kanproof.board.context import Board
from kanproof.board.evidence import carried_tests, tracking
from kanproof.git import bases, boxes, commits
from kanproof.git.command import Git, literally
from kanproof.git.locate import HEADS
from kanproof.model.cards import FINISHED, Card, PlanEntry
from kanproof.model.errors import GitError, InvalidInput, KanproofError
from kanproof.plans.formats import read_plan
from kanproof.store import cards, evidence, memos, plans


def in_tree(board: Board, card: Card, git: Git, tree: str, tests: Collection[str]) -> str | None:
    """Return the tree with the card's box ticked, if it has it. `tests` land with the card."""
    task = plans.TASK.of(card.id).get(board.db)
    name = task and task.has_box and _name_in(git.folder, plans.path_of(board.db, task))
    if not (task and name and (rows := git.fields("ls-tree", "-z", tree, "--", literally(name)))):
        return None
    if onto.branch_for(board, card.repo) and _is_edited(git, name):
        return None  # a tick would keep the person from merging; `in_files` makes it afterwards
    mode, _, blob = rows[0].split()[:3]
    text = "".join(commits.read_texts(git, blob))
    ticked = _ticked(board, task.plan, git.folder / name, text, {card.id}, tests)
    if ticked == text:
        return None
    return commits.edited_tree(git, tree, {name: (mode, commits.write_text(git, ticked))})


def last_commit(board: Board, card: Card, git: Git, tip: str) -> str | None:
    """Make a commit for the ticks of a plan's last card, as no later landing will carry them."""
    task = plans.TASK.of(card.id).get(board.db)
    plan = task and plans.PLAN.of(task.plan).get(board.db)
    others = (cards.get(board.db, each) for each in (plan.card_ids[::-1] if plan else ()))
    if any(each and each.id != card.id and each.status not in FINISHED for each in others):
        return None
    if not (tree := in_tree(board, card, git, tip, ())):
        return None
    commit = commits.commit_tree(git, tree, [tip], f"Tick the task of {card.id}", may_sign=True)
    commits.pin_candidate(git, card.id, commit)
    return commit


def land(card: Card, commit: str) -> None:
    """Try once to move the base to a `last_commit`. If it cannot, `in_files` ticks the file."""
    repo = Path(str(card.repo))
    with suppress(KanproofError, OSError):
        bases.move(repo, str(card.base), Git(repo).text("rev-parse", f"{commit}^"), commit)


def in_files(board: Board) -> None:
    """Mark the boxes of the cards done or undone since the last call, in the files on disk."""
    due: dict[tuple[int, str], list[Card]] = {}
    waiting = plans.TO_TICK.get(board.db)
    if not waiting or onto.branch_for(board, board.config.repo):  # the person has yet to take it
        return
    tracking.follow(board)
    for card_id in waiting:
        card, task = cards.get(board.db, card_id), plans.TASK.of(card_id).get(board.db)
        if card and task and card.completed_at:
            due.setdefault((task.plan, plans.path_of(board.db, task)), []).append(card)
    seen = set(waiting)
    for (number, path), done in due.items():
        if board.paths.is_shared and not os.path.exists(path):  # another machine has the file
            seen -= {card.id for card in done}
            continue
        # If it cannot be written, the next load says which of its open tasks are done.
        with suppress(OSError, GitError):
            _tick_file(board, number, Path(path), done)
    if seen:
        with board.write():
            left = plans.TO_TICK.get(board.db) or ()
            plans.TO_TICK.put(board.db, [card_id for card_id in left if card_id not in seen])


def uncommitted(board: Board) -> Iterator[str]:
    """The plans that differ from their last commit only in their boxes."""
    repo = board.config.repo
    for path in memos.PLAN_FILES.get(board.db) or ():
        if repo and boxes.is_markdown(path) and (name := _name_in(Path(repo), path)):
            with suppress(OSError, GitError):
                kept = Git(Path(repo)).run("cat-file", "--filters", f"HEAD:{name}")
                text = os.fsdecode(Path(path).read_bytes())
                if text != kept and boxes.unticked(text) == boxes.unticked(kept):
                    yield path


def _tick_file(board: Board, number: int, path: Path, done: list[Card]) -> None:
    card_ids = {card.id for card in done if not _comes_by_git(board, card, path)}
    undone = card_ids & {card.id for card in done if evidence.reverted(board.db, card)}
    while card_ids:
        text = os.fsdecode(before := path.read_bytes())
        if undone:
            text = _cleared(board, number, path, text, undone)
        after = os.fsencode(_ticked(board, number, path, text, card_ids - undone))
        if after == before or boxes.rewrite(path, before, after):
            return


def _comes_by_git(board: Board, card: Card, path: Path) -> bool:
    """Whether the person will get the tick by a pull or merge, which an edit here would block."""
    if not (card.repo and (name := _name_in(Path(card.repo), str(path)))):
        return False
    git, landing = Git(Path(card.repo)), board.landing_for(card)
    checked_out = git.attempt("symbolic-ref", "--quiet", "HEAD").stdout.strip()
    if checked_out == os.fsencode(f"{HEADS}{card.base}") and not (landing and landing.remote):
        return False
    return not _is_edited(git, name)


def _is_edited(git: Git, name: str) -> bool:
    status = ("--no-optional-locks", "status", "--porcelain", "--ignored", "-uall", "--")
    return bool(git.attempt(*status, literally(name)).stdout)


def _ticked(
    board: Board,
    number: int,
    path: Path,
    text: str,
    card_ids: Collection[str],
    tests: Collection[str] = (),
) -> str:
    """Tick these cards, and any that were done with no commit of their own to carry a tick."""

    def is_due(card: Card) -> bool:
        if card.completed_at and not card.landed_commit:  # tests written first are due on landing
            return {*carried_tests.unlanded(board, card)} <= {*tests}
        return card.id in card_ids

    lines, still_open = set[int](), set[int]()
    for entry, card in _open_tasks(board, number, path, text, card_ids):
        (lines if card and is_due(card) else still_open).update(entry.boxes, entry.parent_boxes)
    return boxes.tick(text, lines - still_open)


def _cleared(board: Board, number: int, path: Path, text: str, card_ids: Collection[str]) -> str:
    blank, lines = boxes.unticked(text), set[int]()
    for entry, card in _open_tasks(board, number, path, blank, card_ids):
        if card and card.id in card_ids:
            lines.update(entry.boxes, entry.parent_boxes)
    return boxes.clear(text, lines)


def _open_tasks(
    board: Board, number: int, path: Path, text: str, unfinished: Collection[str]
) -> list[tuple[PlanEntry, Card | None]]:
    """Each version of the file is read as a plan, since its lines may have moved or changed.

    A deferred task comes with no card: it is not to be ticked, and keeps its parent open.
    """
    try:
        plan = read_plan(path, os.fsencode(text))
    except InvalidInput:
        return []
    found = plan_tasks.pair(board, number, plan, unfinished).found[: len(plan.entries)]
    found += [(task.entry, None) for task in plan.skipped if task.reason == "deferred"]
    return [(entry, known.card if known else None) for entry, known in found]


def _name_in(repo: Path, path: str) -> str | None:
    top, file = repo.resolve(), Path(path).resolve()
    return file.relative_to(top).as_posix() if file.is_relative_to(top) else None
