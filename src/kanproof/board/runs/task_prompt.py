"""What a worker is told about its card. Each part has a budget, so the whole has a limit."""

from collections.abc import Iterable, Sequence

from kanproof.board import attachments
from kanproof.board.context import Board
from kanproof.board.evidence import carried_tests, tracking
from kanproof.board.operations import CardRequest, Reply, operation
from kanproof.board.runs import plan_context
from kanproof.model.cards import Card
from kanproof.model.errors import KanproofError
from kanproof.model.evidence import HandIn, Located, Review, SentBack
from kanproof.model.lifecycle import ANYONE
from kanproof.model.limits import KIB, PROMPT_BYTES, format_duration
from kanproof.model.runs import Run
from kanproof.model.text import clip, one_line
from kanproof.store import bases, cards, events, evidence, links, runs
from kanproof.store.database import as_json

_HEADER, _BODY, _REWORK, _FILES = 4 * KIB, 26 * KIB, 10 * KIB, 3 * KIB
_PARENTS, _ATTEMPTS, _THREAD = 16 * KIB, 6 * KIB, 14 * KIB
_CRITERIA, _TESTS, _PLAN, _ASKED = 20 * KIB, 4 * KIB, 14 * KIB, 10 * KIB
_HEADINGS = 3 * KIB  # with the title, and the notes on what is cut
_SMALLEST_SHARE = 200
_PARENTS_SHOWN, _ATTEMPTS_SHOWN, _COMMENTS_SHOWN = 1000, 10, 1000


class Context(Reply, kw_only=True):
    task_id: str
    context: str


@operation("context", ANYONE, reads=True)
def context(board: Board, request: CardRequest) -> Context:
    """The card as its worker reads it."""
    card = board.card(request.task_id)
    return Context(task_id=card.id, context=task_prompt(board, card))


def task_prompt(board: Board, card: Card, room: int = PROMPT_BYTES) -> str:
    """Write the prompt in at most `room` bytes. If that is tight, all parts shrink alike."""
    whole = _HEADER + _TESTS + _BODY + _REWORK + _FILES + _ATTEMPTS + _PARENTS + _THREAD
    plan, asked = plan_context.describe(board, card), _change_asked(board, card)
    whole += (_PLAN if plan else 0) + (_ASKED if asked else 0)

    def fit(budget: int) -> int:
        return budget * min(room - _HEADINGS, whole) // whole

    with board.read():
        parents = links.done_parents(board.db, card.id, _PARENTS_SHOWN)
        title = f"# Kanban task {card.id}: {one_line(card.title)}"
        sections = {
            title: clip(_header(board, card), fit(_HEADER)),
            "## Why this was reopened": clip(asked, fit(_ASKED)),
            "## Body": clip(card.body or "", fit(_BODY)),
            "## Tests first": clip(carried_tests.prompt_section(board, card), fit(_TESTS)),
            "## Why this came back": clip(_rework(board, card), fit(_REWORK)),
            "## The plan": clip(plan, fit(_PLAN)),
            "## Attachments": _fit_items(_files(board, [*parents, card]), fit(_FILES)),
            "## Prior attempts on this task": _fit_items(_attempts(board, card), fit(_ATTEMPTS)),
            "## Parent task results": _fit_items(
                [_hand_off(board, p) for p in parents], fit(_PARENTS)
            ),
            "## Comment thread": _fit_items(_thread(board, card), fit(_THREAD)),
        }
    return _join(sections)


def review_prompt(board: Board, card: Card, summary: str | None = None) -> str:
    """Write a shorter prompt, to leave room for a diff. `summary` is of work not handed in."""
    with board.read():
        run = runs.last_hand_off(board.db, card.id) if summary is None else None
        account = _run_summary(run) if run else quoted(summary or "")
        sections = {
            f"# Review of {card.id}: {one_line(card.title)}": clip(_header(board, card), _HEADER),
            "## Acceptance criteria": clip(card.body or card.title, _CRITERIA),
            "## What its worker says, unchecked": clip(account, _ATTEMPTS),
            "## Comment thread": _fit_items(_thread(board, card), _ATTEMPTS),
        }
    return _join(sections)


def open_checks(board: Board, card: Card) -> list[str]:
    """The commands that the card must pass, and that its worker may know of."""
    landing = board.landing_for(card) if card.is_code else None
    return [*(landing.checks.values() if landing else ()), *filter(None, [card.check_command])]


def quoted(text: str) -> str:
    """Quote text, so that it cannot pass for a heading or for another's comment."""
    return "\n".join(f"> {line}" for line in text[: 32 * KIB].splitlines())


def _join(sections: dict[str, str]) -> str:
    text = "\n\n".join(f"{title}\n\n{body}" for title, body in sections.items() if body)
    if "[cut: " in text:
        text += "\n\nWhere text is cut, `kanproof show` (or kanban_show) has all of it."
    return text + "\n"


def _header(board: Board, card: Card) -> str:
    cap = card.max_runtime_seconds
    facts = {
        "Assignee": card.assignee,
        "Status": card.status,
        "Tenant": card.tenant,
        "Workspace": f"{card.workspace_kind} {card.workspace_path or ''}".strip(),
        "Branch": card.branch_name and f"{card.branch_name}, to land on {card.base}",
        "Runtime cap": cap and format_duration(cap),
        "Checks that must pass": "; ".join(f"`{check}`" for check in open_checks(board, card)),
        "You may edit these protected files": ", ".join(card.may_edit),
        "QC": card.require_qc and f"a reviewer must score it {card.qc_threshold:g} or more",
    }
    return "\n".join(f"{name}: {value}" for name, value in facts.items() if value)


def _change_asked(board: Board, card: Card) -> str:
    """Say what a person asked for on reopening the card, and what became of its earlier work."""
    if card.completed_at or not (reopenings := events.of_kind(board.db, card.id, "reopened")):
        return ""
    parts = []
    if reason := (reopenings[-1].payload or {}).get("reason"):
        asked = quoted(clip(reason, _ASKED // 2))
        parts.append(
            f"A person asks for this. Where the body differs, this comes first.\n\n{asked}"
        )
    if landings := bases.landings_of(board.db, card.id):
        parts.append(_earlier_work(board, card, landings[-1].commit))
    return "\n\n".join(parts)


def _earlier_work(board: Board, card: Card, landed: str) -> str:
    """Ask git, since the board does not follow the work of a card that is open again."""
    from kanproof.git import bases, tracing  # not at the top: short commands import us
    from kanproof.git.command import Git

    repo, landing = board.repos.path(str(card.repo)), board.landing_for(card)
    moves = [
        fact.commit for fact in evidence.of_card(board.db, card.id) if isinstance(fact, Located)
    ]
    seen = {landed: moves[-1]} if moves else {}
    start = f"Its earlier work, which landed as {landed[:12]},"
    try:
        tip = bases.tip(repo, str(card.base), landing.remote if landing else None)
        found = tracing.trace(Git(repo), tip, [landed], seen, tracking.undos(board))[landed]
    except (KanproofError, OSError):
        return f"{start} may have been undone since. Look in your workspace."
    if found.is_in:
        return f"{start} is on {card.base} and in your workspace. Change it; do not start again."
    return f"{start} was undone: it is neither on {card.base} nor in your workspace."


def _rework(board: Board, card: Card) -> str:
    """Describe the objection to the latest hand-in, if there was one."""
    for fact in reversed(evidence.of_card(board.db, card.id)):
        if isinstance(fact, HandIn):
            break
        if isinstance(fact, SentBack):
            return f"{fact.reason}\n\n{quoted(clip(fact.output, _REWORK // 2, keep_end=True))}"
        if isinstance(fact, Review) and not fact.approved:
            score = "" if fact.score is None else f" with a score of {fact.score:g}"
            return f"QC review rejected it{score}.\n\n{quoted(fact.feedback or '')}"
    return ""


def _files(board: Board, holders: Iterable[Card]) -> list[str]:
    return [
        f"- {found.filename} ({found.size} bytes): {attachments.path_of(board, found)}"
        for card in holders
        for found in cards.attachments_of(board.db, card.id)
    ]


def _attempts(board: Board, card: Card) -> list[str]:
    return [
        f"### Run {run.id} ({run.lane or 'by hand'}): {run.outcome}\n{_run_summary(run)}"
        for run in runs.of_card(board.db, card.id, _ATTEMPTS_SHOWN + 1)
        if not run.is_open
    ]


def _hand_off(board: Board, parent: Card) -> str:
    run = runs.last_hand_off(board.db, parent.id)
    account = _run_summary(run) if run else quoted(parent.result or "")
    landed = f", landed as {parent.landed_commit[:12]}" if parent.landed_commit else ""
    return f"### {parent.id}: {one_line(parent.title, 100)}{landed}\n{account}"


def _run_summary(run: Run) -> str:
    # Metadata goes first: it is usually short, and a cut takes the end.
    metadata = f"Metadata: {clip(as_json(run.metadata), 4 * KIB)}" if run.metadata else None
    return quoted("\n".join(filter(None, (metadata, run.summary, run.error))))


def _thread(board: Board, card: Card) -> list[str]:
    thread = cards.comments_of(board.db, card.id, _COMMENTS_SHOWN)
    return [f"{one_line(comment.author)} wrote:\n{quoted(comment.body)}" for comment in thread]


def _fit_items(items: Sequence[str], budget: int) -> str:
    """Fit the latest items in `budget` bytes, cutting the longest first."""
    kept = items[-(budget // _SMALLEST_SHARE) :]
    sizes = sorted(len(item.encode()) + 2 for item in kept)
    longest = budget
    for taken, size in enumerate(sizes):
        longest = budget // (len(sizes) - taken)
        if size > longest:
            break
        budget -= size
    left_out = (
        [f"[cut: {len(items) - len(kept)} earlier entries]"] if len(kept) < len(items) else []
    )
    return "\n\n".join([*left_out, *(clip(item, longest - 2) for item in kept)])
