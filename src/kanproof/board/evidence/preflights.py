"""What checks need from the board: the last preflight, and the files to hide.

A preflight runs set-up and the checks on the base, before any agent starts on code.
"""

from collections.abc import Collection
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.model.events import EventKind
from kanproof.model.settings import Landing, SandboxMode
from kanproof.store import cards, memos


class Preflight(Struct, frozen=True, kw_only=True):
    """How set-up and the checks fared on the base, and under which rules."""

    landing: Landing
    sandbox: SandboxMode
    commit: str | None
    failure: str | None = None  # one sentence with the cause, and one with the fix
    output: str = ""
    is_red: bool = False  # the checks ran, and the base failed them
    retry_at: int | None = None  # set where git failed, which says nothing of the base
    cannot_sign: bool = False  # which is tried again too, but only a person can mend
    forge_refuses: bool = False  # likewise
    red_allowed: bool = False
    known: dict[str, tuple[str, ...]] = {}  # by check: tests that have failed ever since
    notes: tuple[str, ...] = ()  # skipped tests, and the like


_LAST = memos.Memo("preflight", Preflight)  # by repository


def remember_preflight(board: Board, outcome: Preflight) -> None:
    before = last_preflight(board)
    _LAST.of(outcome.landing.repo).put(board.db, outcome)
    if before is None or before.failure != outcome.failure:
        kind: EventKind = "preflight_failed" if outcome.failure else "preflight_passed"
        board.emit(kind, None, commit=outcome.commit, reason=outcome.failure)


def last_preflight(board: Board) -> Preflight | None:
    """Return the latest outcome, if it still applies to this config."""
    landing = board.config.landing
    last = landing and _LAST.of(landing.repo).get(board.db)
    if not landing or not last or last.sandbox != board.config.sandbox:
        return None
    if last.failure:  # any setting may be the fix
        return last if last.landing == landing else None
    return last if _relevant_settings(last.landing) == _relevant_settings(landing) else None


def commit_tried(board: Board, repo: str) -> str | None:
    """Return the commit of the repository's last preflight, under any config."""
    last = _LAST.of(repo).get(board.db)
    return last.commit if last else None


def preflight_notes(board: Board) -> tuple[str, ...]:
    last = last_preflight(board)
    return last.notes if last else ()


def needs_preflight(landing: Landing | None) -> bool:
    return bool(landing and (landing.setup or landing.checks or landing.remote))


def preflight_problem(board: Board) -> str | None:
    """Say why no agent may start on code yet, if so. It costs one query."""
    if not needs_preflight(board.config.landing):
        return None
    last = last_preflight(board)
    return last.failure if last else why_untried(board)


def why_untried(board: Board) -> str | None:
    """Say what code cards wait for while this config has had no preflight."""
    if not needs_preflight(board.config.landing):
        return None
    assert board.config.landing is not None
    elsewhere = board.repos.awaited(board.config.landing.repo)
    return elsewhere or "It is waiting for the checks to be tried on the base."


def narrow_known(board: Board, repo: str | None, still_failing: Collection[str]) -> None:
    """After a landing, drop the known failures that now pass. None is ever added."""
    last = last_preflight(board)
    if last and last.known and last.landing.repo == repo:
        still = set(still_failing)
        known = {
            name: tuple(filter(still.__contains__, tests)) for name, tests in last.known.items()
        }
        _LAST.of(last.landing.repo).put(board.db, replace(last, known=known))


def hidden_paths(board: Board) -> list[Path]:
    """List the files of open cards' hidden checks, which every sandbox must hide from workers."""
    if not (commands := cards.hidden_checks(board.db)):
        return []
    from kanproof.checks.hidden import hidden_files  # not at the top: short commands import us

    repo = Path(board.config.landing.repo) if board.config.landing else None
    return sorted({path for command in commands for path in hidden_files(command, repo).outside})


def _relevant_settings(landing: Landing) -> tuple[object, ...]:
    return landing.repo, landing.base, landing.setup, landing.checks, landing.canary, landing.remote
