"""Completing a card: check what is claimed, pin the work, and send it on through the gates."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from kanproof.board import attachments, notes, orchestration, transitions
from kanproof.board.card_options import lane_name, unknown_lane
from kanproof.board.context import Board
from kanproof.board.evidence import carried_tests, proof
from kanproof.board.gates import artifacts
from kanproof.board.gates.review import advance
from kanproof.board.operations import CardReply, CardRequest, operation
from kanproof.board.runs import starts, stopping, turns
from kanproof.model.cards import Artifact, Card
from kanproof.model.errors import Forbidden, InvalidInput, Refused
from kanproof.model.evidence import HandIn, Review
from kanproof.model.lifecycle import DOERS, check_move
from kanproof.model.text import first_few, one_line
from kanproof.store import cards, evidence, links

_MESSAGES = {
    "done": "It is done.",
    "landing": "It is handed in, and lands if its checks pass.",
    "qc_review": "It is handed in, and awaits QC review.",
    "blocked": "It is handed in, and awaits a person's approval.",
}
_UNCHANGED = _MESSAGES | {"landing": "It is done once its checks have passed with no change."}

# Judges a hand-in, given its summary. It raises to refuse, and returns any approving review.
Gate = Callable[[Card, HandIn, str], Review | None]


class Complete(CardRequest, kw_only=True):
    summary: str | None = None
    result: str | None = None
    metadata: dict[str, Any] | None = None
    created_cards: list[str] = []
    created_artifacts: list[Artifact] = []
    artifacts: list[str] = []  # files in the workspace, kept as attachments
    no_change: Annotated[
        bool, Meta(description="The right result is no change. The summary says why.")
    ] = False
    request_review: bool = False
    review_lane: str | None = None


class Completed(CardReply, kw_only=True):
    run_id: int | None
    message: str
    commit: str | None
    verified_artifacts: list[Artifact]
    advisory_artifacts: list[Artifact]
    warnings: list[str]


@operation("complete", DOERS)
def complete(board: Board, request: Complete) -> Completed:
    """Hand in a card's work, which ends its run.

    The summary and metadata are the hand-off that later cards read. List every card and artifact
    that you created (kinds: cron, card, file, commit, pr). Each is checked, and one that does not
    exist refuses the completion.
    """
    return complete_through(board, request, lambda *_: None)


def complete_through(board: Board, request: Complete, gate: Gate) -> Completed:
    summary = notes.optional_note("The summary", request.summary)
    result = notes.optional_note("The result", request.result)
    notes.check_metadata(request.metadata)
    seen = _completable(board, request.task_id)
    claimed = artifacts.gather(request.created_cards, request.created_artifacts, request.artifacts)
    checked = artifacts.check(board, seen, claimed, summary or result)
    files = artifacts.read_files(seen, request.artifacts, board.paths.database)
    is_answer = board.actor.card_id == seen.id and bool(proof.first_hand_in(board, seen))
    if request.no_change and is_answer:  # none beyond its first hand-in
        return _keep_first_hand_in(board, seen, summary or result)
    if request.no_change:
        hand_in = _without_change(board, seen, summary or result, request.request_review)
    else:
        hand_in = take_hand_in(board, seen, for_review=request.request_review)
    if is_answer and not request.request_review and proof.adds_nothing(board, seen, hand_in):
        return _keep_first_hand_in(board, seen, summary or result)
    review = gate(seen, hand_in, summary or result or "")

    with board.write():
        card = _completable(board, seen.id)
        transitions.check_unchanged(card, seen)
        if request.request_review:
            add_review_gate(board, card, request.review_lane)
        for path, content in files.items():
            attachments.add(board, card, path, content)
        metadata = turns.with_delegation_record(
            board, card.id, card.current_run_id, request.metadata
        )
        if request.artifacts:
            metadata = (metadata or {}) | {"artifacts": request.artifacts}
        ending = transitions.RunOutcome("completed", summary or result, metadata)
        starts.open_for_hand_off(board, card, ending)
        run_id = card.current_run_id
        board.change(card, hand_in_id=evidence.append(board.db, card.id, hand_in, board.now()))
        if review:
            _record_approval(board, card, review)
        if orchestration.is_planning(board):
            if not request.no_change:
                orchestration.pass_on_checks(board, card)
            orchestration.pass_on_dependents(board, card)
        advance(
            board,
            card,
            "complete",
            "completed_awaiting_qc" if card.require_qc and not review else "completed",
            {
                "summary": notes.preview(ending.summary),
                "result_len": len(result or ""),
                "commit": hand_in.commit,
                **artifacts.as_payload(board, card, checked),
            },
            ending=ending,
            result=result,
            consecutive_failures=0,
        )
        warnings = _flag_unknown_ids(board, card, f"{summary or ''} {result or ''}")
    if turns.KEY in (request.metadata or {}):
        warnings.append(f"Only the board records metadata.{turns.KEY}, so yours was dropped.")
    if files:
        with suppress(OSError):  # the completion is saved, and whoever needs them writes them
            attachments.write_copies(board, card.id)
    stopping.wait_until_stopped(board, card)
    return Completed(
        task_id=card.id,
        status=card.status,
        run_id=run_id,
        message=(_UNCHANGED if request.no_change else _MESSAGES)[card.status],
        commit=hand_in.commit,
        verified_artifacts=checked.verified,
        advisory_artifacts=checked.advisory,
        warnings=warnings,
    )


def take_hand_in(board: Board, card: Card, *, for_review: bool = False) -> HandIn:
    """Pin a code card's work. Call it outside a transaction."""
    if orchestration.is_planning(board):
        return orchestration.hand_in(board, card)
    if not card.is_code:
        is_judged = for_review or card.require_qc or card.check_command or card.hidden_check
        if is_judged and card.workspace_kind == "scratch":
            board.sync.send_folder(card)
        return HandIn(run_id=card.current_run_id)
    from kanproof.board.runs import workspaces

    return workspaces.pin(board, card)


def _keep_first_hand_in(board: Board, seen: Card, why: str | None) -> Completed:
    if why is None:
        raise InvalidInput("Add a test, or give a summary that says why there is none.")
    with board.write():
        card = _completable(board, seen.id)
        transitions.check_unchanged(card, seen)
        ending = transitions.RunOutcome("completed", why)
        proof.fall_back(board, card, "Its worker added no test.", ending)
    return Completed(
        task_id=card.id,
        status=card.status,
        run_id=seen.current_run_id,
        message=_MESSAGES[card.status],
        commit=None,
        verified_artifacts=[],
        advisory_artifacts=[],
        warnings=[],
    )


def _without_change(board: Board, card: Card, why: str | None, for_review: bool) -> HandIn:
    if why is None:
        raise InvalidInput("Give a summary that says why no change is needed.")
    if red := carried_tests.must_pass(board, card):
        raise Refused(f"{card.id} needs a change: its examiner's tests fail ({first_few(red, 3)}).")
    if card.is_code:
        from kanproof.board.runs import workspaces

        base = workspaces.check_unchanged(board, card)
        hand_in = HandIn(run_id=card.current_run_id, base_commit=base)
    else:
        hand_in = take_hand_in(board, card, for_review=for_review)
    return replace(hand_in, no_change=one_line(why, 1000))


def add_review_gate(board: Board, card: Card, typed_lane: str | None) -> None:
    """Require a review of the card. An agent may add this gate, but not change one that is there.

    Call it in the completion's transaction, so that a refusal takes the gate back too.
    """
    reviewer = lane_name(typed_lane) or card.reviewer
    if reviewer and reviewer != card.reviewer:
        _check_reviewer(board, card, reviewer)
    board.change(card, require_qc=True, reviewer=reviewer)
    board.emit("review_requested", card, reviewer=reviewer)


def _record_approval(board: Board, card: Card, review: Review) -> None:
    evidence.append(board.db, card.id, review, board.now())
    board.change(card, qc_score=review.score, last_qc_feedback=review.feedback)


def _completable(board: Board, reference: str | None) -> Card:
    board.check_run_is_open()
    card = board.own_card(reference, "complete")
    check_move("complete", card, board.actor)
    if card.status == "blocked" and links.has_open_parent(board.db, card.id):
        raise Refused(f"Cannot complete {card.id} before its parents are done.")
    return card


def _flag_unknown_ids(board: Board, card: Card, prose: str) -> list[str]:
    named = dict.fromkeys(re.findall(r"\bt_[0-9a-f]{8,}\b", prose))
    unknown = [card_id for card_id in named if not cards.exists(board.db, card_id)][:50]
    if not unknown:
        return []
    board.emit("suspected_hallucinated_references", card, phantom_refs=unknown, source="summary")
    return [f"The summary names cards that do not exist: {', '.join(unknown)}."]


def _check_reviewer(board: Board, card: Card, name: str) -> None:
    lane = board.config.lanes.get(name)
    if lane is None:
        raise InvalidInput(f"{unknown_lane(board.config, name)} With no reviewer, a person judges.")
    if board.actor.role == "person":
        return
    if card.require_qc:
        judge = f"lane {card.reviewer}" if card.reviewer else "a person"
        raise Forbidden(f"{card.id} is already to be reviewed by {judge}. Leave the reviewer out.")
    if lane.role != "reviewer":
        raise Forbidden(f"Lane {name} is no reviewer. Name one that is, or leave the reviewer out.")
