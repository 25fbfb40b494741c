"""The state of deploys. A start is stored before the command runs, so a crash leaves a trace."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board import bases
from kanproof.board.context import Board
from kanproof.board.verdicts import record_verdict
from kanproof.model.cards import Card
from kanproof.model.checker import latest_candidate
from kanproof.model.evidence import Deployed
from kanproof.store import evidence, memos, receipts


class Deploys(Struct, frozen=True, kw_only=True):
    """Where the deploys of one base stand."""

    unended: int = 0  # starts in a row whose end was never recorded
    stopped_at: tuple[str, str] | None = None  # a commit and a command not to try again unasked
    accepted: str | None = None  # up to this commit, edits to the deploy's scripts may run


def is_awaited(board: Board, card: Card) -> bool:
    """Whether the card has landed under a rule that asks for a deploy, and has had none."""
    if card.verified or not evidence.commit_now(board.db, card):
        return False
    candidate, since = latest_candidate(evidence.of_hand_in(board.db, card))
    deployed = any(isinstance(fact, Deployed) for fact in since)
    return bool(candidate and candidate.needs_deploy and not deployed)


def awaiting(board: Board) -> dict[str, list[Card]]:
    """Group this config's cards that await a deploy by their base."""
    landing, found = board.config.landing, dict[str, list[Card]]()
    if landing and landing.deploy:
        with board.read():
            for card in receipts.landed_unverified(board.db, landing.repo):
                if is_awaited(board, card):
                    found.setdefault(bases.deployed_from(board, card), []).append(card)
    return found


def state_of(board: Board, base: str) -> Deploys:
    return _memo(board, base).get(board.db) or Deploys()


def begin(board: Board, base: str, cards: Iterable[Card], commit: str) -> None:
    with board.write():
        _update_state(board, base, unended=state_of(board, base).unended + 1, stopped_at=None)
        for card in _still_awaiting(board, cards):
            record_verdict(board, card)  # which drops the reason that an earlier failure left
            board.emit("deploy_started", card, commit=commit)


def succeed(board: Board, base: str, cards: Iterable[Card], deployed: Deployed) -> None:
    """Record `deployed` for each card. Git has shown the deploy to contain their commits."""
    with board.write():
        _update_state(board, base, unended=0, accepted=deployed.commit)
        for card in _still_awaiting(board, cards):
            fact = replace(deployed, landed=str(card.landed_commit))
            evidence.append(board.db, card.id, fact, board.now())
            board.emit("deployed", card, commit=deployed.commit, seconds=deployed.seconds)
            record_verdict(board, card)


def stop(board: Board, base: str, cards: Iterable[Card], at: tuple[str, str], why: str) -> None:
    with board.write():
        _update_state(board, base, unended=0, stopped_at=at)
        explain(board, cards, why)


def explain(board: Board, cards: Iterable[Card], why: str) -> None:
    with board.write():
        for card in _still_awaiting(board, cards):
            if card.reason != why:
                board.change(card, reason=why)
                board.emit("deploy_stopped", card, reason=why)


def ask_again(board: Board) -> None:
    """Let a deploy that was stopped have one more try."""
    for base in awaiting(board):
        with board.write():
            _update_state(board, base, unended=0, stopped_at=None)


def accept(board: Board, base: str, commit: str) -> None:
    with board.write():
        _update_state(board, base, accepted=commit, stopped_at=None)
        board.emit("deploy_edits_accepted", None, base=base, commit=commit)


def _still_awaiting(board: Board, cards: Iterable[Card]) -> Iterator[Card]:
    for seen in cards:
        card = board.card(seen.id)
        if card.landed_commit == seen.landed_commit and is_awaited(board, card):
            yield card


def _update_state(board: Board, base: str, **changes: object) -> None:
    _memo(board, base).put(board.db, replace(state_of(board, base), **changes))


def _memo(board: Board, base: str) -> memos.Memo[Deploys]:
    assert board.config.landing is not None
    return memos.Memo("deploy", Deploys).of(base, board.config.landing.repo)
