"""One card as the web board shows it: in summary for a list, or in full for its own page.

Markdown is sent as a tree of a few harmless elements, so that no page has to parse HTML.
"""

from collections.abc import Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from msgspec import Struct

from kanproof.board import next_actions, notes, transitions, views
from kanproof.board.cards.reading import read_log
from kanproof.board.context import Board
from kanproof.board.evidence import preflights
from kanproof.board.operations import CardRequest, Reply, operation
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.cards import Attachment, Card, Comment, Status
from kanproof.model.errors import Forbidden, Refused
from kanproof.model.evidence import CheckResult, HandIn, Held, Proposed, SentBack
from kanproof.model.lifecycle import PERSON, check_move
from kanproof.model.limits import KIB
from kanproof.model.proof import describe, in_brief, is_proven
from kanproof.model.text import one_line, visible, visible_prose
from kanproof.store import cards, events, evidence, links, pages, receipts, runs

# An operation, its move in the table, and its target; None is back to the queue.
# Accepting work is left out: that takes a look at the work, and not just a drag.
_MOVES: tuple[tuple[str, str, Status | None], ...] = (
    ("unblock", "unblock", None),
    ("promote", "promote", None),
    ("reclaim", "requeue", None),
    ("reopen", "reopen", None),
    ("block", "block", "blocked"),
    ("schedule", "schedule", "scheduled"),
    ("cancel", "cancel", "cancelled"),
    ("archive", "archive", "archived"),
)


RENDERED_CHARACTERS = 64 * KIB  # parsing is slow, so a longer text is shown as it was typed
_MAX_DEPTH = 32
_SAFE_LINKS = ("http://", "https://", "mailto:")
_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}

_parser = MarkdownIt("js-default", {"maxNesting": _MAX_DEPTH})

# A card's page lists only this many of each, until it is asked for the whole.
_LISTED = {
    "thread": 50,
    "events": 200,
    "runs": 50,
    "parents": 50,
    "children": 50,
    "proof_lines": 50,
}


class AllowedMove(Struct, frozen=True):
    """Calling `operation` with the card's id takes it to the status `to`."""

    operation: str
    to: Status


class CardSummary(Struct, kw_only=True):
    """A card at a glance, small enough to send by the hundred."""

    id: str
    title: str
    status: Status
    verified: bool
    proven: bool
    proof_in_brief: str | None
    reverted: bool
    reason: str | None
    need: next_actions.Kind | None
    assignee: str | None
    priority: int
    cost_usd: float | None
    landed_commit: str | None
    updated_at: int
    offers: list[AllowedMove]


class CardSummaries:
    """Makes card summaries. It caches what it reads, so use it for one transaction only."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self.reasons = WaitReasons(board)

    def need(self, card: Card) -> next_actions.NextAction | None:
        return next_actions.next_action(self._board, card, self.reasons)

    def of(self, card: Card) -> CardSummary:
        need, reason = self.need(card), self.reasons.of(card)
        proof = evidence.proof_of(self._board.db, card)
        return CardSummary(
            id=card.id,
            title=one_line(card.title, 300),
            status=card.status,
            verified=card.verified,
            proven=card.verified and is_proven(proof),
            proof_in_brief=in_brief(proof) if proof else None,
            reverted=evidence.reverted(self._board.db, card) is not None,
            reason=reason and one_line(reason, 1000),
            need=need.kind if need else None,
            assignee=card.assignee,
            priority=card.priority,
            cost_usd=card.cost_usd,
            landed_commit=card.landed_commit,
            updated_at=card.updated_at,
            offers=_allowed_moves(self._board, card),
        )


class MarkdownNode(Struct, omit_defaults=True):
    tag: str
    children: list["MarkdownNode | str"] = []
    href: str | None = None
    start: int | None = None  # of a numbered list


@lru_cache(maxsize=128)
def render_markdown(markdown: str) -> MarkdownNode:
    root, text = MarkdownNode("div"), visible_prose(markdown)
    if len(text) > RENDERED_CHARACTERS:
        root.children.append(MarkdownNode("pre", [text]))
    else:
        _add_tokens([root], _parser.parse(text))
    return root


class CommentView(Struct, kw_only=True):
    id: int
    author: str
    created_at: int
    text: MarkdownNode


class HandInDetail(Struct, kw_only=True):
    """The latest hand-in, and what the landing queue made of it."""

    commit: str | None
    files: int
    checks: list[CheckResult] = []  # oldest first
    held: Held | None = None
    sent_back: SentBack | None = None
    cut_logs: list[str] = []  # of the checks that printed more than their `output` holds
    pull_url: str | None = None


class ReceiptView(Struct):
    envelope: str  # as signed; `kanproof audit` is what checks it
    in_git_notes: bool


class CardDetail(Reply, kw_only=True):
    task: views.CardView
    tile: CardSummary
    commands: list[str]
    remarks: list[str]
    proof_lines: list[str]
    body: MarkdownNode | None
    hand_off: MarkdownNode | None
    thread: list[CommentView]
    parents: list[CardSummary]
    children: list[CardSummary]
    attachments: list[Attachment]
    runs: list[views.RunView]
    events: list[views.EventView]
    work: HandInDetail | None
    receipt: ReceiptView | None
    question: MarkdownNode | None  # the whole of a block's reason, which the card has in one line
    red_base: str | None  # what the checks printed, if it waits because they fail on the base
    left_out: dict[str, int]  # from each list above
    version: int  # for a later write's `if_version`


class DetailRequest(CardRequest, kw_only=True):
    whole: bool = False


@operation("dossier", PERSON, reads=True)
def dossier(board: Board, request: DetailRequest) -> CardDetail:
    """A card with its Markdown parsed, what it needs, its checks and its receipt."""
    db = board.db
    with board.read():
        card, summaries = board.card(request.task_id), CardSummaries(board)
        need, hand_off = summaries.need(card), runs.last_hand_off(db, card.id)
        summary = hand_off.summary if hand_off and hand_off.outcome == "completed" else None
        receipt, proof = receipts.of_card(db, card), evidence.proof_of(db, card)
        parents, children = links.parent_ids(db, card.id), links.child_ids(db, card.id)
        sizes = pages.list_sizes(db, card.id) | {"parents": len(parents), "children": len(children)}
        sizes["proof_lines"] = max(len(proof.tests), len(proof.untested)) if proof else 0
        most = sizes if request.whole else _LISTED
        is_held_by_base = card.is_code and card.status == "ready"
        base = preflights.last_preflight(board) if is_held_by_base else None
        return CardDetail(
            task=views.of_card(board, card, summaries.reasons),
            tile=summaries.of(card),
            commands=need.commands if need else [],
            remarks=next_actions.notes_on(board, card),
            proof_lines=describe(proof, most["proof_lines"]) if proof else [],
            body=render_markdown(card.body) if card.body else None,
            hand_off=render_markdown(summary) if summary else None,
            thread=[*map(_comment_view, cards.comments_of(db, card.id, most["thread"]))],
            parents=[summaries.of(board.card(each)) for each in parents[: most["parents"]]],
            children=[summaries.of(board.card(each)) for each in children[: most["children"]]],
            attachments=cards.attachments_of(db, card.id),
            runs=[views.of_run(run) for run in runs.of_card(db, card.id, most["runs"])],
            events=[*map(views.of_event, events.of_card(db, card.id, most["events"]))],
            work=_latest_hand_in(board, card),
            receipt=ReceiptView(receipt.envelope, receipt.noted) if receipt else None,
            question=_question(board, card),
            red_base=base.output if base and base.failure else None,
            left_out={name: max(size - most[name], 0) for name, size in sizes.items()},
            version=events.version_of(db, card.id),
        )


def _allowed_moves(board: Board, card: Card) -> list[AllowedMove]:
    """List where a person can send the card in one step, with at most one move per status."""
    queued = transitions.queue_status(board, card)
    found: dict[Status, AllowedMove] = {}
    for name, move, target in _MOVES:
        to = target or queued
        if to != card.status and to not in found and _is_allowed(board, card, move):
            found[to] = AllowedMove(name, to)
    return list(found.values())


def _is_allowed(board: Board, card: Card, move: str) -> bool:
    try:
        check_move(move, card, board.actor)
    except (Forbidden, Refused):
        return False
    return True


def _add_tokens(open_nodes: list[MarkdownNode], tokens: Sequence[Token]) -> None:
    for token in tokens:
        parent = open_nodes[-1]
        if token.markup == "__":  # far more often `__init__.py` than bold
            parent.children.append(token.markup)
        elif token.nesting < 0:
            open_nodes.pop()
        elif token.nesting > 0:
            # The parser's own limit does not count emphasis, which can nest without end.
            node = None if token.hidden or len(open_nodes) > _MAX_DEPTH else _container(token)
            parent.children += [node] if node else []
            open_nodes.append(node or parent)
        elif token.type == "inline":
            _add_tokens(open_nodes, token.children or ())
        else:
            parent.children.append(_leaf(token, parent))


def _container(token: Token) -> MarkdownNode | None:
    if token.tag == "a":
        return _link(str(token.attrs["href"]))
    return MarkdownNode(
        token.tag, start=int(token.attrs["start"]) if "start" in token.attrs else None
    )


def _leaf(token: Token, parent: MarkdownNode) -> MarkdownNode | str:
    match token.type:
        case "fence" | "code_block":
            return MarkdownNode("pre", [visible(token.content)])
        case "code_inline":
            return MarkdownNode("code", [visible(token.content)])
        case "hr" | "hardbreak" | "softbreak":
            return MarkdownNode(token.tag)
        case "image":  # loading it would tell its host that the card was opened
            link = _link(str(token.attrs["src"])) or MarkdownNode("span")
            link.children.append(f"[image: {token.content}]")
            return link
    box = _BOXES.get(token.content[:4]) if parent.tag == "li" and not parent.children else None
    return box + token.content[4:] if box else token.content


def _link(address: str) -> MarkdownNode | None:
    return MarkdownNode("a", href=address) if address.lower().startswith(_SAFE_LINKS) else None


def _comment_view(comment: Comment) -> CommentView:
    text = render_markdown(comment.body)
    return CommentView(
        id=comment.id, author=comment.author, created_at=comment.created_at, text=text
    )


def _question(board: Board, card: Card) -> MarkdownNode | None:
    if card.status != "blocked" or card.awaits_approval:
        return None
    for event in events.of_kind(board.db, card.id, "blocked")[-1:]:
        if (text := (event.payload or {}).get("reason")) and notes.as_reason(text) == card.reason:
            return render_markdown(text)
    return None


def _latest_hand_in(board: Board, card: Card) -> HandInDetail | None:
    work = None
    for fact in evidence.of_card(board.db, card.id):
        match fact:
            case HandIn():
                work = HandInDetail(commit=fact.commit, files=len(fact.files))
            case CheckResult() if work:
                work.checks.append(fact)
            case Held() if work:
                work.held = fact
            case SentBack() if work:
                work.sent_back = fact
            case Proposed() if work:
                work.pull_url = fact.url if _link(fact.url) else None
    if work:
        work.cut_logs = [result.log for result in work.checks if _is_cut(board, card, result)]
    return work


def _is_cut(board: Board, card: Card, result: CheckResult) -> bool:
    shown = len(result.output.encode())
    return bool(result.log) and len(read_log(board, card.id, result.log, shown + 1)) > shown
