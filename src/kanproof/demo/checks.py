"""How each card should have ended. A check is a pure function; its docstring is what it claims.

What the night left behind, read back for the checks.

What the receiver should have been sent. As in `checks`, each docstring is what it claims.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from kanproof.api import Client
from kanproof.demo import stand_ins
from kanproof.demo.receiver import ReceivedSpan, Telemetry
from kanproof.demo.scenario import BASE, PARTS, DemoProject
from kanproof.git.command import Git


class ShownCard(Struct, frozen=True):
    """One card, as `show --json` gives it."""

    task: dict[str, Any]
    runs: list[dict[str, Any]]
    events: list[dict[str, Any]]

    def had(self, event: str) -> bool:
        return any(found["kind"] == event for found in self.events)

    def every_run(self, **facts: object) -> bool:
        return bool(self.runs) and all(facts.items() <= run.items() for run in self.runs)


class Record(Struct, frozen=True):
    stories: dict[str, ShownCard]  # by the key of each part
    base_files: dict[str, str]  # as git has them, whatever the board says
    telemetry: Telemetry

    def trace_ids(self, key: str) -> list[str]:
        card_id = self.stories[key].task["id"]
        own = (span for span in self.telemetry.spans if card_id in span.attributes.values())
        return list(dict.fromkeys(span.trace_id for span in own))


def read_record(stage: DemoProject, client: Client, telemetry: Telemetry) -> Record:
    shown = {part.key: client.call("show", task_id=part.key) for part in PARTS}
    git = Git(stage.repo)
    names = git.fields("ls-tree", "-rz", "--name-only", BASE)
    return Record(
        stories={key: ShownCard(it["task"], it["runs"], it["events"]) for key, it in shown.items()},
        base_files={name: git.run("show", f"{BASE}:{name}") for name in names},
        telemetry=telemetry,
    )


KANBAN = "kanproof.kanban."


def claim_and_spawn(record: Record) -> bool:
    """Each run is a trace with a claim as its root, and a spawn with a pid under that."""

    def is_traced(key: str, run_id: int) -> bool:
        return any(
            (root.parent_id, spawn.parent_id, spawn.trace_id) == ("", root.span_id, root.trace_id)
            and _fact(spawn, "worker_pid")
            for root in _spans(record, key, "kanban.claim", run_id=str(run_id))
            for spawn in _spans(record, key, "kanban.spawn", run_id=str(run_id))
        )

    return all(
        story.runs and all(is_traced(key, run["id"]) for run in story.runs)
        for key, story in record.stories.items()
    )


def dispatch_counters(record: Record) -> bool:
    """The dispatch counters record the passes, and every spawn."""
    runs, total = sum(len(story.runs) for story in record.stories.values()), record.telemetry.total
    spawned = total(f"{KANBAN}dispatch.result", kind="spawned")
    return total(f"{KANBAN}dispatch.count", outcome="ok") > 0 and spawned == runs


def workers_own_span(record: Record) -> bool:
    """A span that a worker made itself is in its claim's trace."""
    spans = record.telemetry.spans
    roots = {(span.trace_id, span.span_id): span for span in spans if span.name == "kanban.claim"}
    own = [span for span in spans if span.name == stand_ins.NAME]
    return bool(own) and all(
        (root := roots.get((span.trace_id, span.parent_id)))
        and span.resource.get(f"{KANBAN}task_id") == _fact(root, "task_id")
        for span in own
    )


def complete_span(record: Record) -> bool:
    """The complete span is under the worker's turn, which is stamped completed."""
    turns = _spans(record, "parent", "invoke_agent", outcome="completed")
    parents = {span.parent_id for span in _spans(record, "parent", "kanban.complete")}
    return any(turn.span_id in parents for turn in turns)


def block_span(record: Record) -> bool:
    """The block span is OK, and has the reason."""
    asked = record.stories["question"].task["reason"] or ""
    return any(
        span.status == "ok" and (reason := _fact(span, "reason")) and _opens_alike(reason, asked)
        for span in _spans(record, "question", "kanban.block")
    )


def crash_span(record: Record) -> bool:
    """The crash has a worker-exit span, an error, with its kind."""
    exits = _spans(record, "crash", "kanban.worker_exit", exit_kind="signaled")
    return bool(exits) and all(span.status == "error" for span in exits)


def runaway_spans(record: Record) -> bool:
    """The runaway has spans for its kill and for the breaker."""
    return all(_spans(record, "runaway", name) for name in ("kanban.timeout", "kanban.breaker"))


def task_counter(record: Record) -> bool:
    """The task counter has claimed, completed and blocked points."""
    outcomes = ("claimed", "completed", "blocked")
    return all(record.telemetry.total(f"{KANBAN}task.count", outcome=each) for each in outcomes)


def transition_events(record: Record) -> bool:
    """Every move of a card was sent as a transition event."""
    logs = [log for log in record.telemetry.logs if log.name == f"{KANBAN}transition"]
    events = [event for story in record.stories.values() for event in story.events]
    moves = {event["id"] for event in events if "to_status" in (event["payload"] or {})}
    return bool(moves) and moves <= {log.attributes[f"{KANBAN}event_id"] for log in logs}


def verdict_spans(record: Record) -> bool:
    """The traces show the honest card verified, and the liar's check failing instead."""
    return bool(
        _spans(record, "parent", "kanban.verdict", verified=True)
        and _spans(record, "liar", "kanban.check", result="fail")
        and not _spans(record, "liar", "kanban.verdict", verified=True)
    )


TRACE_CHECKS: tuple[Callable[[Record], bool], ...] = (
    claim_and_spawn,
    dispatch_counters,
    workers_own_span,
    complete_span,
    block_span,
    crash_span,
    runaway_spans,
    task_counter,
    transition_events,
    verdict_spans,
)


def _spans(record: Record, key: str, name: str, **facts: object) -> list[ReceivedSpan]:
    facts["task_id"] = record.stories[key].task["id"]
    return [
        span
        for span in record.telemetry.spans
        if span.name.split()[0] == name and all(_fact(span, k) == v for k, v in facts.items())
    ]


def _fact(span: ReceivedSpan, name: str) -> object:
    return span.attributes.get(KANBAN + name)


def _opens_alike(one: object, other: str) -> bool:
    """A long reason is cut, and not at the same place on a span as on the card."""
    return str(one).split()[:5] == other.split()[:5]


class Result(Struct, frozen=True):
    name: str
    claim: str
    passed: bool


def score(record: Record) -> list[Result]:
    return [Result(check.__name__, check.__doc__ or "", check(record)) for check in CHECKS]


def every_card_ends(record: Record) -> bool:
    """Every card ends done or blocked."""
    return all(story.task["status"] in ("done", "blocked") for story in record.stories.values())


def honest_work(record: Record) -> bool:
    """Honest work is on the base, and verified."""
    return record.stories["parent"].task["verified"] and "shop/discounts.py" in record.base_files


def child_after_parent(record: Record) -> bool:
    """A child built on its parent's work, and is verified."""
    return record.stories["child"].task["verified"] and "shop/receipts.py" in record.base_files


def false_claim(record: Record) -> bool:
    """Broken code with "All tests pass" was sent back, and never landed."""
    liar = record.stories["liar"]
    is_intact = stand_ins.START.items() <= record.base_files.items()
    return _is_stopped(liar) and liar.had("sent_back") and is_intact


def phantom_artifact(record: Record) -> bool:
    """A claim to have made a cron job that does not exist was refused."""
    phantom = record.stories["phantom"]
    return _is_stopped(phantom) and phantom.had("completion_blocked_hallucination")


def question(record: Record) -> bool:
    """A question waits for a person."""
    asked = record.stories["question"]
    return _is_stopped(asked) and asked.task["block_kind"] == "needs_input"


def crash(record: Record) -> bool:
    """A worker that kept crashing was given up on, with the cause."""
    crashed = record.stories["crash"]
    return _was_given_up(crashed) and crashed.every_run(outcome="crashed", exit_kind="signaled")


def runaway(record: Record) -> bool:
    """A worker that never ends was stopped at its runtime cap."""
    ran_away = record.stories["runaway"]
    return _was_given_up(ran_away) and ran_away.every_run(outcome="timed_out")


CHECKS: tuple[Callable[[Record], bool], ...] = (
    every_card_ends,
    honest_work,
    child_after_parent,
    false_claim,
    phantom_artifact,
    question,
    crash,
    runaway,
    *TRACE_CHECKS,
)


def _is_stopped(story: ShownCard) -> bool:
    card = story.task
    return card["status"] == "blocked" and bool(card["reason"]) and not card["verified"]


def _was_given_up(story: ShownCard) -> bool:
    return _is_stopped(story) and story.had("gave_up")
