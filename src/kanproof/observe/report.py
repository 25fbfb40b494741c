"""The morning report: what to answer, what to read and what to leave.

It is worked out here alone. The terminal, Markdown, the page and the digest only lay it out.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple, get_args

from msgspec import Meta, Struct

from kanproof.board import next_actions, onto, ratings, verdicts, views
from kanproof.board.context import Board
from kanproof.board.evidence import carried_tests, landing, tracking
from kanproof.board.next_actions import NextAction
from kanproof.board.operations import Request, operation
from kanproof.board.runs.lanes import format_time
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.cards import REVIEW_REQUIRED, Card, Size
from kanproof.model.errors import StorageError
from kanproof.model.evidence import HandIn, Judged
from kanproof.model.lifecycle import PERSON
from kanproof.model.proof import in_brief, is_proven
from kanproof.model.text import count_of
from kanproof.store import bases, evidence, memos, pages, runs

Section = Literal["verified", "unproven", "needs_you", "waiting", "cancelled"]  # by `verified`
GroupName = Literal[
    "question",
    "decision",
    "not_proven",
    "worth_reading",
    "proven",
    "undone",
    "tests_first",
    "no_change",
    "nothing_landed",
    "waiting",
    "cancelled",
]


class _Wording(NamedTuple):
    mark: str
    heading: str
    tally: str  # follows a count; "{s}" makes it plural


# In the order of reading. A new group takes a row here and a case in `_group`.
_GROUPS: dict[GroupName, _Wording] = {
    "question": _Wording("?", "Questions", "question{s}"),
    "decision": _Wording("!", "Decisions", "decision{s}"),
    "not_proven": _Wording("○", "Landed, NOT proven", "landed but NOT proven"),
    "worth_reading": _Wording("◐", "Proven, but worth reading", "proven but worth reading"),
    "proven": _Wording("✓", "Proven", "proven"),
    "undone": _Wording("↩", "Undone, and their undos", "undone or undoing"),
    "tests_first": _Wording("→", "Wrote tests first", "wrote tests first"),
    "no_change": _Wording("=", "Done with no change", "done with no change"),
    "nothing_landed": _Wording("·", "Done, with no code landed", "done with no code"),
    "waiting": _Wording("…", "Still waiting", "waiting"),
    "cancelled": _Wording("✗", "Cancelled", "cancelled"),
}
ANY_ID = "ID"  # stands for each card's own, in what is said of several
_ADVICE = r"`kanproof approve \w+`[^`]*`kanproof (?:unblock|cancel) \w+`[^`]*$"
_NIGHT_START = memos.Memo("night start", int)


class ReportedCard(views.CardView, kw_only=True):
    section: Section
    group: GroupName
    summary: str | None  # the worker's own words, which nothing has checked
    facts: list[str]  # a few words each: its proof, its size and its cost
    commands: list[str]  # what a person can type next
    remarks: list[str]
    held_detail: str | None  # preformatted: what was found against a held hand-in
    done_in_hermes: bool


class Entry(Struct, kw_only=True):
    """A card, or several that have one reason, which is then said once."""

    cards: list[str]
    reason: str | None
    commands: list[str]


class Group(Struct, kw_only=True):
    name: GroupName
    mark: str
    heading: str
    count: int  # on the board, whatever `limit` left out
    entries: list[Entry]


class Report(Struct, kw_only=True):
    since: int | None
    cards: list[ReportedCard]
    groups: list[Group]
    repeated: dict[str, list[str]]  # each remark that several cards share, and their ids
    notes: list[str]  # about no one card
    counts: dict[str, int]  # by section, group and status, with `total` and `deleted_tests`
    cost_usd: float | None
    totals: str  # the counts, in a line
    is_finished: bool  # every card is done or cancelled, and all code done here is verified


class ReportRequest(Request, kw_only=True):
    since: Annotated[Size, Meta(description="Leave out cards finished before this.")] | None = None
    limit: Annotated[Size, Meta(description="Cards to list in each group.")] | None = None


class _Found(Struct):
    card: Card
    need: NextAction | None
    judged: Judged | None
    hand_in: HandIn | None


@operation("report", PERSON, reads=True)
def report(board: Board, request: ReportRequest) -> Report:
    """Every card that is open or needs a person, and those finished `since`, in epoch seconds."""
    counts = Counter(dict.fromkeys(("total", *get_args(Section), *_GROUPS, "deleted_tests"), 0))
    listed, costs, is_finished, earlier = [], [], True, 0
    with board.read():
        reasons = WaitReasons(board)
        for card, is_in_period in pages.for_report(board.db, request.since or 0):
            found = _find(board, verdicts.as_evidenced(board, card), reasons)
            is_finished &= _is_finished(board, found)
            if not (is_in_period or found.need):
                earlier += bool(card.landed_commit) and not bases.is_undone(board.db, card)
                continue
            group = _group(board, found)
            counts.update({"total", _section(found), group, card.status})
            if found.judged and card.landed_commit and not evidence.reverted(board.db, card):
                counts["deleted_tests"] += len(found.judged.deleted_tests)
            costs += [] if card.cost_usd is None else [card.cost_usd]
            if request.limit is None or counts[group] <= request.limit:
                listed.append(_reported(board, found, group, reasons))
    cost = round(sum(costs), 6) if costs else None
    unverified = f"Left out: {count_of(earlier, 'card')} that landed earlier, still unverified."
    return Report(
        since=request.since,
        cards=listed,
        groups=[_grouped(name, counts[name], listed) for name in _GROUPS if counts[name]],
        repeated=_repeated(listed),
        notes=([unverified] if earlier else []) + onto.report_notes(board),
        counts=dict(counts),
        cost_usd=cost,
        totals=describe_totals(counts, cost, request.since),
        is_finished=is_finished,
    )


def build(board: Board, since: int | None = None) -> Report:
    tracking.follow(board)
    return report(board, ReportRequest(since=since))


def describe_totals(counts: Mapping[str, int], cost_usd: float | None, since: int | None) -> str:
    tallies = ", ".join(
        f"{count} {wording.tally.format(s='s' * (count != 1))}"
        for name, wording in _GROUPS.items()
        if (count := counts.get(name))
    )
    period = f"open, or finished since {format_time(since)}" if since else "all time"
    deleted = counts.get("deleted_tests")
    return (
        f"{count_of(counts['total'], 'card')}{tallies and ': '}{tallies} ({period})."
        + (f" {count_of(deleted, 'test')} deleted." if deleted else "")
        + ("" if cost_usd is None else f" Cost: ${cost_usd:.2f}.")
    )


def begin_night(board: Board) -> int:
    """Return when the night began. It goes on until a `run` ends, however often one is stopped."""
    if (start := _NIGHT_START.of(board.config.path).get(board.db)) is None:
        start = board.now()
        with suppress(StorageError), board.db.transaction():  # a full disk is reported elsewhere
            _NIGHT_START.of(board.config.path).put(board.db, start)
    return start


def end_night(board: Board) -> None:
    with board.db.transaction():
        _NIGHT_START.of(board.config.path).delete(board.db)


def _find(board: Board, card: Card, reasons: WaitReasons) -> _Found:
    return _Found(
        card=card,
        need=next_actions.next_action(board, card, reasons),
        judged=evidence.judgement(board.db, card),
        hand_in=evidence.latest_hand_in(board.db, card.id) if card.hand_in_id else None,
    )


def _section(found: _Found) -> Section:
    if found.need:
        return "needs_you"
    if found.card.status == "done":
        return "verified" if found.card.verified else "unproven"
    return "cancelled" if found.card.status == "cancelled" else "waiting"


def _group(board: Board, found: _Found) -> GroupName:
    card, judged = found.card, found.judged
    if found.need:
        return "question" if found.need.kind == "answer" else "decision"
    if card.status != "done":
        return "cancelled" if card.status == "cancelled" else "waiting"
    if (card.undoes and card.verified) or bases.is_undone(board.db, card):
        return "undone"
    if carried_tests.written_by(board, card):
        return "tests_first"
    if not card.landed_commit:
        return "no_change" if found.hand_in and found.hand_in.no_change else "nothing_landed"
    if not (card.verified and judged and is_proven(judged.proof)):
        return "not_proven"
    rating = ratings.view(board, card)
    signs = (
        judged.proof and judged.proof.untested,
        judged.edited_with_leave,
        judged.deleted_tests,
        judged.skipped_new_tests,
        judged.silenced,
        judged.ci_files,
        found.hand_in and found.hand_in.new_dependencies,
        rating and rating.rating != "met",
    )
    return "worth_reading" if any(signs) else "proven"


def _is_finished(board: Board, found: _Found) -> bool:
    if bases.is_undone(board.db, found.card):
        return True
    if _section(found) == "unproven" and carried_tests.written_by(board, found.card):
        return not carried_tests.unlanded(board, found.card)
    if _section(found) == "unproven":
        has_no_code = not found.card.is_code or bool(found.hand_in and found.hand_in.no_change)
        return has_no_code or _is_done_in_hermes(board, found.card)
    return _section(found) in ("verified", "cancelled")


def _is_done_in_hermes(board: Board, card: Card) -> bool:
    """Only an import seals a card as done with nothing handed in or landed."""
    if card.status != "done" or card.hand_in_id or card.landed_commit:
        return False
    return bool(evidence.sealer_of_done(board.db, card))


def _reported(board: Board, found: _Found, group: GroupName, reasons: WaitReasons) -> ReportedCard:
    card, need = found.card, found.need
    has_summary = found.hand_in and group != "no_change"  # whose reason quotes it
    run = runs.last_hand_off(board.db, card.id) if has_summary else None
    entry = ReportedCard(
        **views.fields_of(board, card, reasons),
        section=_section(found),
        group=group,
        summary=run.summary if run and run.outcome == "completed" else None,
        facts=[],
        commands=[f"kanproof {command}" for command in need.commands] if need else [],
        remarks=next_actions.notes_on(board, card),
        held_detail=landing.held_detail(board, card),
        done_in_hermes=_is_done_in_hermes(board, card),
    )
    entry.facts = _facts(entry, found.hand_in)
    return entry


def _facts(card: ReportedCard, hand_in: HandIn | None) -> list[str]:
    facts = []
    if card.reverted:
        facts.append("reverted")
    elif card.group in ("decision", "waiting") and card.status != "done":
        facts += [] if card.awaits_approval else [card.status]
    elif card.landed_commit and not card.verified:
        facts.append("not verified")
    if card.proof and not (card.reverted or card.undoes):
        facts.append(in_brief(card.proof))
    if hand_in and hand_in.files:
        lines = " +{} -{}".format(*hand_in.lines) if hand_in.lines else ""
        facts.append(count_of(len(hand_in.files), "file") + lines)
    if card.cost_usd is not None:
        facts.append(f"${card.cost_usd:.2f}")
    return facts


def _grouped(name: GroupName, count: int, listed: list[ReportedCard]) -> Group:
    alike: dict[tuple[str, ...], Entry] = {}
    for card in (card for card in listed if card.group == name):
        reason = card.reason or ""
        if card.awaits_approval:  # its commands follow, so the advice on them is left out
            reason = "Held: " + re.sub(_ADVICE, "", reason.removeprefix(REVIEW_REQUIRED)).strip()
        said = [text.replace(card.id, ANY_ID) for text in (reason, *card.commands)]
        key = tuple(said) if reason else (card.id,)
        if entry := alike.get(key):
            entry.cards.append(card.id)
            entry.reason, *entry.commands = said
        else:
            alike[key] = Entry(cards=[card.id], reason=reason or None, commands=card.commands)
    mark, heading, _ = _GROUPS[name]
    return Group(name=name, mark=mark, heading=heading, count=count, entries=list(alike.values()))


def _repeated(listed: list[ReportedCard]) -> dict[str, list[str]]:
    by_remark = defaultdict(list)
    for card in listed:
        for remark in dict.fromkeys(card.remarks):
            by_remark[remark].append(card.id)
    return {remark: ids for remark, ids in by_remark.items() if len(ids) > 1}
