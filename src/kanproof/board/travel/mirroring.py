"""Bringing this machine's mirror of a repository up to the base that its own machine published."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.travel import freight, homes, labels
from kanproof.model.durations import spell_duration
from kanproof.model.errors import Refused, StorageError
from kanproof.model.runs import Run
from kanproof.repo import mirrors, packs
from kanproof.repo.git import Git
from kanproof.store import evidence, links
from kanproof.system.locks import Lock

PATIENCE_SECONDS = 30.0  # then an older base will do, if it has the work of the card's parents
LONGEST_WAIT_SECONDS = 1800.0
_LOOK_SECONDS = 0.1
_PARENTS_LOOKED_AT = 1000


def for_run(board: Board, repo: str, run: Run, cancelled: Callable[[], bool]) -> Path:
    """The repository, or a mirror with the base as it was once the run had started."""
    if not homes.travels(board) or (not run.supervised and homes.is_here(board, repo)):
        return Path(repo)
    began, patience = time.monotonic(), PATIENCE_SECONDS
    while not cancelled():
        waited = time.monotonic() - began
        with suppress(StorageError):  # the database may be restarting
            if found := _if_ready(board, repo, run, is_overdue=waited > patience):
                return found
            if waited > patience:
                patience += PATIENCE_SECONDS
                _tell_wait(board, repo, run)
        if waited > LONGEST_WAIT_SECONDS:
            raise Refused(f"After {spell_duration(waited)}, {_silence(board, repo)}")
        time.sleep(min(_LOOK_SECONDS + waited / 10, 1))
    raise Refused(f"It was stopped while {_silence(board, repo)}")


def with_commit(board: Board, repo: str, commit: str) -> Path:
    """The repository, or a mirror that has this commit of the base."""
    if not homes.elsewhere(board, repo):
        return Path(repo)
    deadline = time.monotonic() + PATIENCE_SECONDS / 3
    while not ((mirror := receive(board, repo)) and packs.present(Git(mirror), [commit])):
        if time.monotonic() > deadline:
            raise Refused(f"{commit[:12]} is not on this machine: {_silence(board, repo)}")
        _ask(board, repo)
        time.sleep(5 * _LOOK_SECONDS)
    return mirror


def receive(board: Board, repo: str) -> Path | None:
    """The mirror, with all that has been published, if anything has."""
    mirror = homes.mirror_of(board, repo)
    with Lock.acquire(mirror.with_name(".lock")):
        while manifest := labels.manifest_of(board, repo):
            with suppress(freight.Superseded):
                for part in manifest.parts:
                    _receive_part(board, repo, mirror, part)
                return mirror
    return None


def link_originals(board: Board, repo: str) -> None:
    mirror = homes.mirror_of(board, repo)
    with Lock.acquire(mirror.with_name(".lock")):
        if manifest := labels.manifest_of(board, repo):
            mirrors.link_originals(mirror, Path(repo), manifest.originals)


def _if_ready(board: Board, repo: str, run: Run, *, is_overdue: bool) -> Path | None:
    home = homes.of(board, repo)
    if homes.is_mine(board, home):
        return Path(repo)
    is_fresh = home.as_of_run >= run.id
    if is_fresh and home.trouble:
        raise Refused(f"The code cannot be sent from {home.host}. {home.trouble}")
    mirror = receive(board, repo) if is_fresh or is_overdue else None
    if mirror and (is_fresh or _has_parents_work(board, repo, run, mirror)):
        link_originals(board, repo)
        return mirror
    _ask(board, repo)
    return None


def _receive_part(board: Board, repo: str, mirror: Path, part: mirrors.Part) -> None:
    git, sent = mirrors.lay_out(mirror, part), labels.histories(board, repo, part.path)
    here = packs.present(git, {tip for _, label in sent for tip in label.tips})
    for parcel, label in sent:
        if not here.issuperset(label.tips):
            with freight.opened(board, parcel) as file:
                packs.read(git, file, strict=False)  # old histories have malformed commits
    mirrors.point(git, part)


def _has_parents_work(board: Board, repo: str, run: Run, mirror: Path) -> bool:
    parents = links.done_parents(board.db, run.card_id, _PARENTS_LOOKED_AT)
    commits = (evidence.commit_now(board.db, card) for card in parents if card.repo == repo)
    landed = set(filter(None, commits))
    return packs.present(Git(mirror), landed) == landed


def _ask(board: Board, repo: str) -> None:
    if not homes.of(board, repo).is_asked:
        with board.write():
            homes.change(board, repo, is_asked=True)


def _tell_wait(board: Board, repo: str, run: Run) -> None:
    """As the run's heartbeat would, so that `show` and the web board have it."""
    with board.write():
        note = f"Waiting: {_silence(board, repo)}"
        board.emit("heartbeat", board.card(run.card_id), run=run, note=note)


def _silence(board: Board, repo: str) -> str:
    host = homes.of(board, repo).host
    return f"{repo} has not been sent from {host}. Run `kanproof daemon` there, in that folder."
