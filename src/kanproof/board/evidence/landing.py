"""What the landing queue records on a card, and the notes that the report draws from it.

Write inside `board.write()`, on a card that is still landing.
"""

from collections.abc import Iterable, Iterator

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.board.evidence import flaky_tests, lost_races, preflights, proof, tracking
from kanproof.board.verdicts import record_verdict
from kanproof.model.cards import Card, WaitReason
from kanproof.model.checker import describe_newer_base, last_judgement, latest_candidate
from kanproof.model.evidence import (
    Candidate,
    Carried,
    CheckResult,
    Cleared,
    Evidence,
    Held,
    Judged,
    Landed,
    SentBack,
    Suite,
    Trial,
)
from kanproof.model.limits import SEND_BACKS
from kanproof.model.text import count_of, one_line
from kanproof.store import bases, cards, events, evidence, plans

_MAX_NAMES = 5


def still_landing(board: Board, card: Card) -> Card | None:
    """Read the card again. None if it has moved, been handed in again or changed its base."""
    now = cards.get(board.db, card.id)
    is_same = now and (now.hand_in_id, now.base) == (card.hand_in_id, card.base)
    return now if now and is_same and now.status == "landing" else None


def start_checks(board: Board, card: Card, commit: str | None) -> None:
    board.change(card, reason=None, waits_for=None)
    board.emit("checks_started", card, commit=commit)


def record_checks(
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
        if fact.log:
            board.sync.send_log(card.id, board.paths.logs(card.id) / fact.log)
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
    transitions.hold_for_person(board, card, held.reason)


def clear(board: Board, card: Card, commit: str) -> None:
    _, since = latest_candidate(evidence.of_hand_in(board.db, card))
    if Cleared(commit=commit) not in since:
        _append(board, card, Cleared(commit=commit))


def begin_move(board: Board, card: Card, commit: str) -> None:
    """Record the intent. From here until the move ends, nobody else may move the card."""
    clear(board, card, commit)
    board.change(card, moving_base_to=commit)


def abandon_move(board: Board, card: Card) -> None:
    board.change(card, moving_base_to=None)


def land(board: Board, card: Card, commit: str) -> None:
    """Mark the card done, now that git has shown `commit` to be on its base."""
    assert card.base is not None
    _append(board, card, Landed(commit=commit, base=card.base))
    pass_on_judgement(board, card)
    lost_races.note_landing(board, card)
    payload = {"commit": commit, "base": card.base}
    transitions.move(board, card, "land", "done", "landed", payload, landed_commit=commit)
    record_verdict(board, card)
    candidate, _ = latest_candidate(evidence.of_hand_in(board.db, card))
    tracking.note_landing(board, card, candidate.onto if candidate else None)
    while card.undoes:  # the box is cleared, or ticked again if this undoes an undo
        card = board.card(card.undoes)
        plans.note_done(board.db, card.id)


def pass_on_judgement(board: Board, card: Card) -> None:
    """Keep the tests that judged a landed card, to judge the next one too."""
    if judged := last_judgement(evidence.of_hand_in(board.db, card)):
        bases.SUITES.of(card.repo, card.base).put(board.db, judged.suites)
        preflights.narrow_known(board, card.repo, judged.known_failures)
        flaky_tests.note_landing(board, card, judged.flaky_tests)


def accept(board: Board, card: Card) -> None:
    """Mark done a card that has passed its check and has no code to land."""
    transitions.move(board, card, "land", "done", "accepted")
    record_verdict(board, card)


def carry(board: Board, card: Card, carried: Carried) -> None:
    """Mark done a card that wrote tests first. Nothing of it lands, so it is not verified."""
    _append(board, card, carried)
    transitions.move(board, card, "land", "done", "tests_carried", {"tests": len(carried.tests)})
    record_verdict(board, card)


def record_trial(board: Board, card: Card, trial: Trial) -> None:
    _append(board, card, trial)


def send_back(board: Board, card: Card, why: SentBack) -> None:
    """Return the card to its worker. That spends one of its tries, unless it only lost a race."""
    _append(board, card, why)
    if card.undoes:
        block(board, card, f"{card.undoes} is not undone. {why.reason}")
        return
    if why.lost_race:
        lost_races.note_loss(board, card, why.lost_race)
    count = card.send_backs + (0 if why.lost_race else 1)
    if why.lost_race or count < SEND_BACKS:
        payload = {"reason": why.reason, "send_backs": count}
        to = transitions.queue_status(board, card)
        transitions.move(board, card, "send back", to, "sent_back", payload, send_backs=count)
        return
    board.change(card, send_backs=count)
    hint = f"`kanproof unblock {card.id}` gives it another try"
    block(board, card, f"{why.reason} Its work has failed to land {count} times; {hint}.")


def block(board: Board, card: Card, reason: str) -> None:
    """Stop the card. Its hand-in is spent, so there is nothing left to approve."""
    payload = {"reason": reason, "kind": None}
    transitions.move(
        board, card, "send back", "blocked", "blocked", payload, reason=reason, hand_in_id=None
    )


def wait(board: Board, card: Card, reason: str, waits_for: WaitReason = "repair") -> None:
    if (card.reason, card.waits_for) != (reason, waits_for):
        board.change(card, reason=reason, waits_for=waits_for)
        board.emit("landing_waits", card, reason=reason, git_failed=waits_for == "git")


def retry_cut_short(board: Board, card: Card, reason: str, waits_for: WaitReason) -> None:
    """Wait to run its checks again, unless they are killed so often that they may be the cause."""
    waits = (event.payload or {} for event in events.of_kind(board.db, card.id, "landing_waits"))
    count = 1 + sum(facts.get("cut_short_hand_in") == card.hand_in_id for facts in waits)
    if count < SEND_BACKS:
        board.change(card, reason=reason, waits_for=waits_for)
        board.emit("landing_waits", card, reason=reason, cut_short_hand_in=card.hand_in_id)
        return
    why = (
        f"Its checks were cut short {count} times, so they may be killing their machine or using "
        f"up its memory. Fix that, then run `kanproof unblock {card.id}`."
    )
    if not proof.fall_back(board, card, "The second hand-in's checks were cut short."):
        block(board, card, why)


def earlier_suites(board: Board, card: Card) -> tuple[Suite, ...]:
    """Return the replaced tests that still judge whatever lands on this card's base."""
    return bases.SUITES.of(card.repo, card.base).get(board.db) or ()


def report_notes(board: Board, card: Card) -> list[str]:
    """Describe for the report how a landed card was judged."""
    facts = evidence.of_hand_in(board.db, card) if card.landed_commit else []
    if not (judged := last_judgement(facts)):
        return []
    flaky = flaky_tests.first_met_by(board, card) if judged.flaky_tests else []
    notes = [*_notes(judged), *(f"the test {flaky_tests.describe(each)}" for each in flaky)]
    if card.verified and (tested := describe_newer_base(facts)):
        notes.append(tested)
    return [f"{note[0].upper()}{note[1:]}." for note in notes]


def held_detail(board: Board, card: Card) -> str | None:
    """Return all that was found against a held hand-in. Show it only to a person."""
    facts = evidence.of_hand_in(board.db, card) if card.awaits_approval else []
    return (facts[-1].detail or None) if facts and isinstance(facts[-1], Held) else None


def _notes(judged: Judged) -> Iterator[str]:
    if judged.own_check_on_base == "red":
        yield "its check failed before the change, and passes now"
    elif judged.own_check_on_base == "green":
        yield "it broke nothing: its check passed before the change too"
    yield from (f"it met a flaky check: {one_line(what)}" for what in judged.flaky)
    listed = {
        "it passed after an earlier try had failed": judged.failed_before,
        "a person accepted": tuple(each.subject for each in judged.findings if not each.deleted),
        "it edited, as `may_edit` allows": judged.edited_with_leave,
        "it renamed": tuple(f"{old} to {new}" for old, new in judged.renames),
        "it added tests that are skipped": judged.skipped_new_tests,
        "it switched off coverage or a linter": judged.silenced,
        "known failures remain": judged.known_failures,
        "only the exit status was seen": judged.exit_status_only,
        "it touched CI files": judged.ci_files,
    }
    for what, names in listed.items():
        if names:
            more = (
                f" and {count_of(len(names) - _MAX_NAMES, 'other')}" if names[_MAX_NAMES:] else ""
            )
            yield f"{what}: {one_line(', '.join(names[:_MAX_NAMES]))}{more}"
    if judged.hidden_files_tracked:
        yield "its hidden check uses files that are in git, where the worker could read them"


def _append(board: Board, card: Card, fact: Evidence) -> None:
    evidence.append(board.db, card.id, fact, board.now())
