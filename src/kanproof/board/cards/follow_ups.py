"""A card made inside a run has no more rights than the card that made it."""

from kanproof.board.context import Board
from kanproof.judge.globs import is_negated
from kanproof.model.cards import Card
from kanproof.model.errors import Forbidden, InvalidInput, LimitExceeded
from kanproof.model.limits import CARDS_PER_RUN, FOLLOW_UP_DEPTH
from kanproof.store import cards, runs, seals


def inherit(board: Board, card: Card) -> None:
    """Refuse what the maker could not do itself, and pass its gates on to `card`."""
    maker = board.card(None)
    seals.check_rules(maker)
    _limit_edits(card, maker)
    if card.hidden_check:
        raise Forbidden("Only a person may set a hidden check: it can read what workers cannot.")
    if board.actor.role != "orchestrator":
        _hold_to_a_workers_rights(board, maker, card)
    card.created_by, card.created_by_run = board.actor.name, board.actor.run_id
    card.tenant = maker.tenant or card.tenant
    card.budget_usd = min(filter(None, (card.budget_usd, maker.budget_usd)), default=None)
    card.require_approval |= maker.require_approval or _judged_only_by_its_maker(board, card)
    if maker.require_qc:
        card.require_qc, card.reviewer = True, maker.reviewer
        card.qc_threshold = max(card.qc_threshold, maker.qc_threshold)


def check_allowance(board: Board) -> None:
    """Workers that make work must come to an end."""
    assert board.actor.run_id is not None
    if cards.count_made_by(board.db, board.actor.run_id) >= CARDS_PER_RUN:
        raise LimitExceeded(f"One run may create at most {CARDS_PER_RUN} cards.")
    card_id = board.actor.card_id
    for _ in range(FOLLOW_UP_DEPTH):
        if (card_id := cards.maker_of(board.db, card_id or "")) is None:
            return
    raise LimitExceeded(
        f"This card is already {FOLLOW_UP_DEPTH} follow-ups away from a person's request, which is "
        "the limit. Name the remaining work in your hand-off instead."
    )


def vet_reuse(board: Board, known: Card, wanted: Card) -> list[str]:
    """One key for several cards would fold a plan into its first. Only a retry may reword one."""
    if known.title == wanted.title:
        return []
    told = (
        f"Nothing was created: {known.id} has that idempotency key, and another title. "
        f"Give each card a key of its own, such as {board.actor.card_id}:parser."
    )
    if known.created_by_run == board.actor.run_id:
        raise InvalidInput(told)
    return [told]


def made_by_own_card(board: Board, card: Card) -> bool:
    return cards.maker_of(board.db, card.id) == board.actor.card_id


def _limit_edits(card: Card, maker: Card) -> None:
    """Leaving out one of the maker's `!` globs, or moving it up, would allow more."""
    allowing = {glob for glob in card.may_edit if not is_negated(glob)}
    if granted := sorted(allowing - set(maker.may_edit)):
        raise Forbidden(f"Only a person may give leave to edit {', '.join(granted)}.")
    if allowing and card.may_edit != maker.may_edit:
        card.may_edit = [*card.may_edit, *filter(is_negated, maker.may_edit)]


def _hold_to_a_workers_rights(board: Board, maker: Card, card: Card) -> None:
    lane = board.config.lanes.get(card.assignee or board.config.default_lane or "")
    if lane and lane.role == "orchestrator":
        raise Forbidden(
            f"A worker may not give work to {lane.name}: an orchestrator can review and unblock "
            "cards, which a worker cannot. Assign it to a worker's lane."
        )
    # Its maker could land nothing, so a person decides whether it may.
    card.require_approval |= card.is_code and not maker.is_code
    assert board.actor.run_id is not None
    own_cap = runs.get(board.db, board.actor.run_id).max_runtime_seconds
    if card.max_runtime_seconds and own_cap:
        card.max_runtime_seconds = min(card.max_runtime_seconds, own_cap)


def _judged_only_by_its_maker(board: Board, card: Card) -> bool:
    """A check that an agent wrote, such as `true`, must not be all that verifies code."""
    landing = board.landing_for(card) if card.is_code else None
    return card.is_code and not (landing and landing.checks)
