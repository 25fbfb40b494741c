"""Updates the board when a project's folder has been renamed or moved."""

import os
from pathlib import Path

from kanproof.board import registry
from kanproof.board.context import Board
from kanproof.git import locate
from kanproof.model.cards import Card
from kanproof.model.errors import InvalidInput
from kanproof.store import bases, cards, memos


def follow_project(board: Board) -> None:
    """Take over the cards of a repository that is gone, if git shows that this is the same one.

    Projects can share a board, so a missing folder alone proves nothing. Where machines share it,
    the folder may be another machine's.
    """
    config = board.config
    here = config.landing.repo if config.landing else config.repo
    if here is None or not board.repos.are_all_here:
        return
    for old in bases.repos(board.db):
        if old != here and has_left(old) and _is_same_repository(board, old, here):
            relocate(board, old, here)


def has_left(repo: str) -> bool:
    """Whether the repository is gone from this path, or only a link to it remains."""
    return not locate.is_repo(Path(repo)) or os.path.realpath(repo) != repo


def relocate(board: Board, old: str, new: str) -> None:
    """Replace the folder `old` with `new` wherever the board names it."""
    from kanproof.store import jobs

    if old not in (known := bases.repos(board.db)):
        raise InvalidInput(f"No card is for {old}. There are cards for: {', '.join(known) or '-'}.")
    if not locate.is_repo(Path(new)):
        raise InvalidInput(f"{new} is not a git repository. Run this in the project's new folder.")
    _move_state_folder(board, old, new)
    with board.write():
        for card in cards.search(board.db, archived=True):
            if changes := _moved_paths(card, old, new):
                cards.update(board.db, card, **changes)
                _rebuild_workspace(board, card)
        for job in jobs.every(board.db):
            bases.change_job(board.db, job.id, **_moved_paths(job.template, old, new))
        bases.move_receipts(board.db, old, new)
        bases.rename_memos(board.db, old, new)
        bases.forget_seen(board.db)
        _move_plans(board, old, new)
        _move_sinks(board, old, new)
        board.emit("repository_moved", None, repo=new, was=old)


def _is_same_repository(board: Board, old: str, here: str) -> bool:
    from kanproof.board.evidence.preflights import commit_tried
    from kanproof.git import mirrors
    from kanproof.git.command import Git

    known = (
        memos.KNOWN_COMMIT.of(old).get(board.db),
        commit_tried(board, old),
        bases.last_landed_commit(board.db, old),
    )
    commits = list(filter(None, known))
    return bool(
        commits and locate.is_repo(Path(here)) and mirrors.present(Git(Path(here)), commits)
    )


def _moved(path: str, old: str, new: str) -> str:
    return str(Path(new, Path(path).relative_to(old))) if Path(path).is_relative_to(old) else path


def _moved_paths(card: Card, old: str, new: str) -> dict[str, str]:
    paths = {name: getattr(card, name) for name in ("repo", "config_path", "workspace_path")}
    moved = {name: _moved(path, old, new) for name, path in paths.items() if path}
    return {name: path for name, path in moved.items() if path != paths[name]}


def _move_state_folder(board: Board, old: str, new: str) -> None:
    """Move the logs and workspaces of a board file that moved: its path names their folder."""
    before = Path(registry.state_of_file(Path(_moved(board.paths.database, new, old))))
    if before.is_dir() and str(before) != board.paths.state:
        for kept in before.iterdir():
            if not (target := Path(board.paths.state, kept.name)).exists():
                kept.rename(target)


def _rebuild_workspace(board: Board, card: Card) -> None:
    """Have the next run clone afresh, since this clone borrows objects from the old folder."""
    from kanproof.board.runs.workspaces import workspace_of
    from kanproof.git import checkouts

    if card.is_code and (state := checkouts.load_state(workspace := workspace_of(board, card))):
        state.is_set_up = False
        checkouts.store_state(workspace, state)


def _move_plans(board: Board, old: str, new: str) -> None:
    plans = memos.PLAN_FILES.get(board.db) or []
    memos.PLAN_FILES.put(board.db, [_moved(plan, old, new) for plan in plans])


def _move_sinks(board: Board, old: str, new: str) -> None:
    """Keep each notification URL's cursor, so that no event is sent twice."""
    from kanproof.board.sinks import sink_id
    from kanproof.store import sinks

    if path := board.config.path:
        for url in board.config.notify_urls:
            sink = sinks.get(board.db, sink_id(url, None, _moved(path, new, old)))
            if sink and not sinks.get(board.db, name := sink_id(url, None, path)):
                sinks.update(board.db, sink, id=name, config_path=path)
