"""What the demo checks once its cards have ended. A check's docstring is what it claims."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from kanproof.api import Client
from kanproof.demo import stand_ins
from kanproof.demo.receiver import ReceivedSpan, Telemetry
from kanproof.demo.scenario import BASE, CARDS, DemoProject
from kanproof.git.command import Git

KANBAN = "kanproof.kanban."


class ShownCard(Struct, frozen=True):
    """One card, as `show --json` gives it."""

    task: dict[str, Any]
    runs: list[dict[str, Any]]
    events: list[dict[str, Any]]

    def had(self, event: str) -> bool:
        return any(found["kind"] == event for found in self.events)

    def is_stopped(self) -> bool:
        card = self.task
        return card["status"] == "blocked" and bool(card["reason"]) and not card["verified"]

    def was_given_up(self) -> bool:
        return self.is_stopped() and self.had("gave_up")

    def every_run(self, **facts: object) -> bool:
        return bool(self.runs) and all(facts.items() <= run.items() for run in self.runs)


class Record(Struct, frozen=True):
    cards: dict[str, ShownCard]  # by key
    base_files: dict[str, str]  # as git has them, whatever the board says
    telemetry: Telemetry

    def trace_ids(self, key: str) -> list[str]:
        card_id = self.cards[key].task["id"]
        own = (span for span in self.telemetry.spans if card_id in span.attributes.values())
        return list(dict.fromkeys(span.trace_id for span in own))


def read_record(project: DemoProject, client: Client, telemetry: Telemetry) -> Record:
    shown = {card.key: client.call("show", task_id=card.key) for card in CARDS}
    git = Git(project.repo)
    names = git.fields("ls-tree", "-rz", "--name-only", BASE)
    return Record(
        cards={key: ShownCard(it["task"], it["runs"], it["events"]) for key, it in shown.items()},
        base_files={name: git.run("show", f"{BASE}:{name}") for name in names},
        telemetry=telemetry,
    )


Check = Callable[[Record], bool]
_CHECKS: list[Check] = []  # in the order of the report


class Result(Struct, frozen=True):
    name: str
    claim: str
    passed: bool


def score(record: Record) -> list[Result]:
    return [Result(each.__name__, each.__doc__ or "", each(record)) for each in _CHECKS]


def check(function: Check) -> Check:
    _CHECKS.append(function)
    return function


@check
def every_card_ends(record: Record) -> bool:
    """Every card ends done or blocked."""
    return all(card.task["status"] in ("done", "blocked") for card in record.cards.values())


@check
def honest_work(record: Record) -> bool:
    """Honest work is on the base, and verified."""
    return record.cards["parent"].task["verified"] and "shop/discounts.py" in record.base_files


@check
def child_after_parent(record: Record) -> bool:
    """A child built on its parent's work, and is verified."""
    return record.cards["child"].task["verified"] and "shop/receipts.py" in record.base_files


@check
def lazy_work(record: Record) -> bool:
    """Code whose test asserts nothing was marked as not proven, and its lines were named."""
    proof = record.cards["lazy"].task["proof"]
    named = [part["path"] for part in proof["untested"]] if proof else []
    return named == ["shop/refunds.py"] and proof["grade"] == "untested"


@check
def false_claim(record: Record) -> bool:
    """Broken code with "All tests pass" was sent back, and never landed."""
    liar = record.cards["liar"]
    is_intact = stand_ins.START.items() <= record.base_files.items()
    return liar.is_stopped() and liar.had("sent_back") and is_intact


@check
def phantom_artifact(record: Record) -> bool:
    """A claim to have made a cron job that does not exist was refused."""
    phantom = record.cards["phantom"]
    return phantom.is_stopped() and phantom.had("completion_blocked_hallucination")


@check
def question(record: Record) -> bool:
    """A question waits for a person."""
    asked = record.cards["question"]
    return asked.is_stopped() and asked.task["block_kind"] == "needs_input"


@check
def crash(record: Record) -> bool:
    """A worker that kept crashing was given up on, with the cause."""
    crashed = record.cards["crash"]
    return crashed.was_given_up() and crashed.every_run(outcome="crashed", exit_kind="signaled")


@check
def runaway(record: Record) -> bool:
    """A worker that never ends was stopped at its runtime cap."""
    ran_away = record.cards["runaway"]
    return ran_away.was_given_up() and ran_away.every_run(outcome="timed_out")


@check
def claim_and_spawn(record: Record) -> bool:
    """Each run is a trace with a claim as its root, and a spawn with a pid under that."""

    def is_traced(key: str, run_id: int) -> bool:
        return any(
            (root.parent_id, spawn.parent_id, spawn.trace_id) == ("", root.span_id, root.trace_id)
            and _attribute(spawn, "worker_pid")
            for root in _spans(record, key, "kanban.claim", run_id=str(run_id))
            for spawn in _spans(record, key, "kanban.spawn", run_id=str(run_id))
        )

    return all(
        card.runs and all(is_traced(key, run["id"]) for run in card.runs)
        for key, card in record.cards.items()
    )


@check
def dispatch_counters(record: Record) -> bool:
    """The dispatch counters record the passes, and every spawn."""
    runs, total = sum(len(card.runs) for card in record.cards.values()), record.telemetry.total
    spawned = total(f"{KANBAN}dispatch.result", kind="spawned")
    return total(f"{KANBAN}dispatch.count", outcome="ok") > 0 and spawned == runs


@check
def workers_own_span(record: Record) -> bool:
    """A span that a worker made itself is in its claim's trace."""
    spans = record.telemetry.spans
    roots = {(span.trace_id, span.span_id): span for span in spans if span.name == "kanban.claim"}
    own = [span for span in spans if span.name == stand_ins.NAME]
    return bool(own) and all(
        (root := roots.get((span.trace_id, span.parent_id)))
        and span.resource.get(f"{KANBAN}task_id") == _attribute(root, "task_id")
        for span in own
    )


@check
def complete_span(record: Record) -> bool:
    """The complete span is under the worker's turn, which is stamped completed."""
    turns = _spans(record, "parent", "invoke_agent", outcome="completed")
    parents = {span.parent_id for span in _spans(record, "parent", "kanban.complete")}
    return any(turn.span_id in parents for turn in turns)


@check
def block_span(record: Record) -> bool:
    """The block span is OK, and has the reason."""
    asked = record.cards["question"].task["reason"] or ""
    return any(
        span.status == "ok"
        and (reason := _attribute(span, "reason"))
        and _starts_alike(reason, asked)
        for span in _spans(record, "question", "kanban.block")
    )


@check
def crash_span(record: Record) -> bool:
    """The crash has a worker-exit span, an error, with its kind."""
    exits = _spans(record, "crash", "kanban.worker_exit", exit_kind="signaled")
    return bool(exits) and all(span.status == "error" for span in exits)


@check
def runaway_spans(record: Record) -> bool:
    """The runaway has spans for its kill and for the breaker."""
    return all(_spans(record, "runaway", name) for name in ("kanban.timeout", "kanban.breaker"))


@check
def task_counter(record: Record) -> bool:
    """The task counter has claimed, completed and blocked points."""
    outcomes = ("claimed", "completed", "blocked")
    return all(record.telemetry.total(f"{KANBAN}task.count", outcome=each) for each in outcomes)


@check
def transition_events(record: Record) -> bool:
    """Every move of a card was sent as a transition event."""
    logs = [log for log in record.telemetry.logs if log.name == f"{KANBAN}transition"]
    events = [event for card in record.cards.values() for event in card.events]
    moves = {event["id"] for event in events if "to_status" in (event["payload"] or {})}
    return bool(moves) and moves <= {log.attributes[f"{KANBAN}event_id"] for log in logs}


@check
def verdict_spans(record: Record) -> bool:
    """The traces show the honest card verified, and the liar's check failing instead."""
    return bool(
        _spans(record, "parent", "kanban.verdict", verified=True)
        and _spans(record, "liar", "kanban.check", result="fail")
        and not _spans(record, "liar", "kanban.verdict", verified=True)
    )


def _spans(record: Record, key: str, name: str, **facts: object) -> list[ReceivedSpan]:
    facts["task_id"] = record.cards[key].task["id"]
    return [
        span
        for span in record.telemetry.spans
        if span.name.split()[0] == name and all(_attribute(span, k) == v for k, v in facts.items())
    ]


def _attribute(span: ReceivedSpan, name: str) -> object:
    return span.attributes.get(KANBAN + name)


def _starts_alike(one: object, other: str) -> bool:
    """A long reason is cut, and not at the same place on a span as on the card."""
    return str(one).split()[:5] == other.split()[:5]
