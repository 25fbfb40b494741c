"""All that a person needs to judge one card."""

from msgspec import Struct

from kanproof.board import needs, views
from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, Reply, operation
from kanproof.board.pages import prose
from kanproof.board.pages.prose import Node
from kanproof.board.pages.tiles import Tile, Tiler
from kanproof.model.actors import PERSON
from kanproof.model.cards import Attachment, Card, Comment
from kanproof.model.evidence import CheckResult, HandIn, Held, SentBack
from kanproof.store import attachments, comments, events, evidence, links, receipts, runs

# The latest of each; `show` has them all.
COMMENTS = 50
EVENTS = 200
RUNS = 50
RELATIVES = 50


class Said(Struct, kw_only=True):
    id: int
    author: str
    created_at: int
    text: Node


class Work(Struct, kw_only=True):
    """The latest hand-in, and what the landing queue made of it."""

    commit: str | None
    files: int
    checks: list[CheckResult] = []  # oldest first
    held: Held | None = None
    sent_back: SentBack | None = None


class Receipt(Struct):
    envelope: str  # as signed; `kanproof audit` is what checks it
    in_git_notes: bool


class Dossier(Reply, kw_only=True):
    task: views.CardView
    tile: Tile
    commands: list[str]
    remarks: list[str]
    body: Node | None
    hand_off: Node | None
    thread: list[Said]
    parents: list[Tile]
    children: list[Tile]
    attachments: list[Attachment]
    runs: list[views.RunView]
    events: list[views.EventView]
    work: Work | None
    receipt: Receipt | None


@operation("dossier", PERSON)
def dossier(board: Board, request: CardRequest) -> Dossier:
    """A card with its Markdown parsed, what it needs, its checks and its receipt."""
    db = board.db
    with board.read():
        card, tiler = board.card(request.task_id), Tiler(board)
        need, hand_off = tiler.need(card), runs.last_hand_off(db, card.id)
        summary = hand_off.summary if hand_off and hand_off.outcome == "completed" else None
        receipt = receipts.of_card(db, card)
        return Dossier(
            task=views.of_card(board, card, tiler.reasons),
            tile=tiler.tile(card),
            commands=need.commands if need else [],
            remarks=needs.remarks_on(board, card),
            body=prose.render(card.body) if card.body else None,
            hand_off=prose.render(summary) if summary else None,
            thread=[_said(comment) for comment in comments.of_card(db, card.id, COMMENTS)],
            parents=_tiles(board, tiler, links.parent_ids(db, card.id)),
            children=_tiles(board, tiler, links.child_ids(db, card.id)),
            attachments=attachments.of_card(db, card.id),
            runs=[views.of_run(run) for run in runs.of_card(db, card.id, RUNS)],
            events=[views.of_event(event) for event in events.of_card(db, card.id, EVENTS)],
            work=_latest_work(board, card),
            receipt=Receipt(receipt.envelope, receipt.noted) if receipt else None,
        )


def _said(comment: Comment) -> Said:
    text = prose.render(comment.body)
    return Said(id=comment.id, author=comment.author, created_at=comment.created_at, text=text)


def _tiles(board: Board, tiler: Tiler, card_ids: list[str]) -> list[Tile]:
    return [tiler.tile(board.card(card_id)) for card_id in card_ids[:RELATIVES]]


def _latest_work(board: Board, card: Card) -> Work | None:
    work = None
    for fact in evidence.of_card(board.db, card.id):
        match fact:
            case HandIn():
                work = Work(commit=fact.commit, files=len(fact.files))
            case CheckResult() if work:
                work.checks.append(fact)
            case Held() if work:
                work.held = fact
            case SentBack() if work:
                work.sent_back = fact
    return work
