"""What the landing queue writes. Call these in `board.write()`, on a card that is still landing."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board import moves
from kanproof.board.context import Board
from kanproof.board.proof.remarks import on_judgement
from kanproof.board.proof.verdicts import record_verdict
from kanproof.board.travel import homes
from kanproof.model.cards import Card
from kanproof.model.checker import last_judgement, last_trial
from kanproof.model.evidence import (
    Candidate,
    CheckResult,
    Cleared,
    Evidence,
    Held,
    Judged,
    Landed,
    SentBack,
    Suite,
)
from kanproof.model.limits import SEND_BACKS
from kanproof.model.settings import Landing, SandboxMode
from kanproof.store import cards, checks, evidence, memos


class Preflight(Struct, frozen=True, kw_only=True):
    """How set-up and the checks fared on the base, and under which rules."""

    landing: Landing
    sandbox: SandboxMode
    commit: str | None
    failure: str | None = None  # one sentence with the cause, and one with the fix
    output: str = ""
    is_red: bool = False  # the checks ran, and the base failed them
    red_allowed: bool = False
    known: dict[str, tuple[str, ...]] = {}  # by check: tests that have failed ever since
    notes: tuple[str, ...] = ()  # skipped tests, and the like


def still_landing(board: Board, card: Card) -> Card | None:
    """The card as it is now, unless someone has moved it or it has handed in again."""
    now = cards.get(board.db, card.id)
    return now if now and (now.status, now.hand_in_id) == ("landing", card.hand_in_id) else None


def start_checks(board: Board, card: Card, commit: str | None) -> None:
    board.change(card, reason=None)
    board.emit("checks_started", card, commit=commit)


def record_trial(
    board: Board,
    card: Card,
    candidate: Candidate | None,
    results: Iterable[CheckResult],
    judged: Judged | None = None,
) -> None:
    if candidate:
        _append(board, card, candidate)
    for fact in results:
        _append(board, card, fact)
        if fact.log and homes.travels(board):
            from kanproof.board.travel import logs  # not at the top: short commands import us

            logs.keep(board, card.id, board.places.logs(card.id) / fact.log)
        board.emit(
            "check_finished",
            card,
            check=fact.check.name,
            result=fact.result,
            commit=fact.commit,
            seconds=fact.seconds,
        )
    if judged:
        _append(board, card, judged)


def hold(board: Board, card: Card, held: Held) -> None:
    _append(board, card, held)
    moves.hold_for_person(board, card, held.reason)


def clear(board: Board, card: Card, commit: str) -> None:
    _, since = last_trial(evidence.of_hand_in(board.db, card))
    if Cleared(commit=commit) not in since:
        _append(board, card, Cleared(commit=commit))


def begin_move(board: Board, card: Card, commit: str) -> None:
    """Record the intent. From here until it is settled, nobody else may move the card."""
    clear(board, card, commit)
    board.change(card, moving_base_to=commit)


def abandon_move(board: Board, card: Card) -> None:
    board.change(card, moving_base_to=None)


def land(board: Board, card: Card, commit: str) -> None:
    """Git has shown `commit` to be on the card's base."""
    assert card.base is not None
    _append(board, card, Landed(commit=commit, base=card.base))
    if judged := last_judgement(evidence.of_hand_in(board.db, card)):
        _carry_forward(board, card, judged)
    payload = {"commit": commit, "base": card.base}
    moves.move(board, card, "land", "done", "landed", payload, landed_commit=commit)
    record_verdict(board, card)


def accept(board: Board, card: Card) -> None:
    """A card with no code to land has passed its check."""
    moves.move(board, card, "land", "done", "accepted")
    record_verdict(board, card)


def send_back(board: Board, card: Card, why: SentBack) -> None:
    _append(board, card, why)
    count = card.send_backs + 1
    if count < SEND_BACKS:
        payload = {"reason": why.reason, "send_backs": count}
        to = moves.queue_status(board, card)
        moves.move(board, card, "send back", to, "sent_back", payload, send_backs=count)
        return
    board.change(card, send_backs=count)
    way_on = f"`kanproof unblock {card.id}` gives it another try"
    block(board, card, f"{why.reason} Its work has failed to land {count} times; {way_on}.")


def block(board: Board, card: Card, reason: str) -> None:
    """Stop the card. Its hand-in is spent, so there is nothing left to approve."""
    payload = {"reason": reason, "kind": None}
    moves.move(
        board, card, "send back", "blocked", "blocked", payload, reason=reason, hand_in_id=None
    )


def wait(board: Board, card: Card, reason: str) -> None:
    if card.reason != reason or card.awaits_forge:
        board.change(card, reason=reason, block_kind=None)
        board.emit("landing_waits", card, reason=reason)


def remember_preflight(board: Board, outcome: Preflight) -> None:
    before = last_preflight(board)
    memos.put(board.db, _memo_name(outcome.landing), outcome)
    if before is None or before.failure != outcome.failure:
        kind = "preflight_failed" if outcome.failure else "preflight_passed"
        board.emit(kind, None, commit=outcome.commit, reason=outcome.failure)


def last_preflight(board: Board) -> Preflight | None:
    """The latest outcome, if it still speaks for this config."""
    landing = board.config.landing
    last = landing and memos.get(board.db, _memo_name(landing), Preflight)
    if not landing or not last or last.sandbox != board.config.sandbox:
        return None
    if last.failure:  # any setting may be the fix
        return last if last.landing == landing else None
    return last if _essentials(last.landing) == _essentials(landing) else None


def preflight_notes(board: Board) -> tuple[str, ...]:
    last = last_preflight(board)
    return last.notes if last else ()


def needs_preflight(landing: Landing | None) -> bool:
    return bool(landing and (landing.setup or landing.checks or landing.remote))


def preflight_obstacle(board: Board) -> str | None:
    """Why no agent may start on code yet, if so. It costs one query."""
    if not needs_preflight(board.config.landing):
        return None
    last = last_preflight(board)
    if last:
        return last.failure
    assert board.config.landing is not None
    elsewhere = homes.awaited(board, board.config.landing.repo)
    return elsewhere or "It is waiting for the checks to be tried on the base."


def earlier_suites(board: Board, card: Card) -> tuple[Suite, ...]:
    """Replaced tests that still judge whatever lands on this card's base."""
    return memos.get(board.db, _suites_memo(card), tuple[Suite, ...]) or ()


def remarks(board: Board, card: Card) -> list[str]:
    """What the report says of how a landed card was judged. It costs one query."""
    judged = card.landed_commit and last_judgement(evidence.of_hand_in(board.db, card))
    return on_judgement(judged) if judged else []


def held_detail(board: Board, card: Card) -> str | None:
    """For a person only: all that was found against a held hand-in, old and new side by side."""
    facts = evidence.of_hand_in(board.db, card) if card.awaits_approval else []
    return (facts[-1].detail or None) if facts and isinstance(facts[-1], Held) else None


def hidden_paths(board: Board) -> list[Path]:
    """The files of open cards' hidden checks that nothing else keeps out of a worker's sight."""
    if not (commands := checks.hidden(board.db)):
        return []
    from kanproof.judge.hidden import hidden_files  # not at the top: short commands import us

    repo = Path(board.config.landing.repo) if board.config.landing else None
    return sorted({path for command in commands for path in hidden_files(command, repo).outside})


def _carry_forward(board: Board, card: Card, judged: Judged) -> None:
    """Keep what the next card on this base is judged by. Known failures only ever get fewer."""
    memos.put(board.db, _suites_memo(card), judged.suites)
    last = last_preflight(board)
    if last and last.known and last.landing.repo == card.repo:
        still = set(judged.known_failures)
        known = {
            name: tuple(filter(still.__contains__, tests)) for name, tests in last.known.items()
        }
        memos.put(board.db, _memo_name(last.landing), replace(last, known=known))


def _suites_memo(card: Card) -> str:
    return f"suites:{card.repo}:{card.base}"


def _essentials(landing: Landing) -> tuple[object, ...]:
    return landing.setup, landing.checks, landing.canary


def _memo_name(landing: Landing) -> str:
    return f"preflight:{landing.repo}"


def _append(board: Board, card: Card, fact: Evidence) -> None:
    evidence.append(board.db, card.id, fact, board.now())
