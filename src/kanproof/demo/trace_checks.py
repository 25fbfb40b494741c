"""What the receiver should have been sent. As in `checks`, each docstring is what it claims."""

from collections.abc import Callable

from kanproof.demo import own_span
from kanproof.demo.receiver import ReceivedSpan
from kanproof.demo.record import Record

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
    own = [span for span in spans if span.name == own_span.NAME]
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
