import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanproof.board.runs import exits, turns
from kanproof.model.runs import ToolCall, Usage, WorkerExit
from kanproof.observe.trace_builder import build_traces
from kanproof.store import runs
from tests.support.boards import do
from tests.support.project import ask, cli


def start(harness, card_id, **facts):
    """A run whose worker has been spawned."""
    worker = harness.worker(card_id)
    exits.spawned(harness.system, runs.get(harness.system.db, worker.actor.run_id), 4242, **facts)
    return worker


def spans_of(harness, card_id):
    return build_traces(harness.person, harness.person.card(card_id)).spans


def outline(spans):
    """Each span's name, with its parent's."""
    names = {span.ids.span_id: span.name for span in spans}
    return [(span.name, names.get(span.parent_id)) for span in spans]


def test_a_turn_holds_its_tool_calls_and_tokens(harness):
    card = harness.create()
    harness.clock.now += 7
    worker = start(harness, card, agent="claude", model="sonnet")
    began = harness.clock.now
    harness.clock.now += 2.5
    do(worker, "complete", summary="Did it")
    calls = (
        ToolCall(name="Bash", started_at=began + 1, ended_at=began + 1.25, failed=True),
        ToolCall(name="Edit", started_at=began + 2, ended_at=began + 2),
    )
    usage = Usage(input_tokens=10, cached_tokens=90, output_tokens=5, cost_usd=0.25)
    ended = WorkerExit(kind="clean_exit", usage=usage, tool_calls=calls)
    turns.note_end(harness.system, runs.get(harness.system.db, worker.actor.run_id), 1, ended)
    harness.exit(worker)

    spans = spans_of(harness, card)

    assert outline(spans) == [
        ("kanban.claim", None),
        ("kanban.spawn", "kanban.claim"),
        ("kanban.complete", "invoke_agent builder"),
        ("invoke_agent builder", "kanban.claim"),
        ("execute_tool Bash", "invoke_agent builder"),
        ("execute_tool Edit", "invoke_agent builder"),
        ("kanban.worker_exit", "kanban.claim"),
    ]
    claim, spawn, _, turn, bash, edit, _ = spans
    assert (claim.facts["wait_seconds"], spawn.facts["worker_pid"]) == (7, 4242)
    assert turn.facts == {"outcome": "completed", "cost_usd": 0.25}
    assert turn.end_ns - turn.start_ns == 2_500_000_000
    assert turn.standard["gen_ai.usage.input_tokens"] == 100
    assert turn.standard["gen_ai.provider.name"] == "anthropic"
    assert (bash.status, bash.end_ns - bash.start_ns, edit.status) == ("error", 250e6, "unset")


def test_a_review_is_a_trace_that_links_to_the_work(harness):
    card = harness.create(require_qc=True, reviewer="critic")
    harness.work(card, summary="Done")
    do(harness.worker(card), "review", approve=True, score=0.5)

    work, _, _, review, verdict = spans_of(harness, card)

    assert (review.facts["purpose"], review.parent_id, review.follows) == (
        "review",
        None,
        work.ids,
    )
    assert verdict.parent_id == review.ids.span_id
    assert verdict.facts == {"event": "qc_rejected", "score": 0.5, "threshold": 0.7}


def test_a_lapsed_claim_is_stale(harness):
    card = harness.create(assignee="second")
    do(harness.person, "claim", task_id=card)
    harness.clock.now += 86400
    harness.dispatcher.update_cards()
    assert outline(spans_of(harness, card))[1:] == [("kanban.stale_claim", "kanban.claim")]


def test_what_a_person_does_to_an_unclaimed_card_is_a_root(harness):
    card = harness.create()
    do(harness.person, "block", task_id=card, reason="Later")
    do(harness.person, "unblock", task_id=card)
    assert outline(spans_of(harness, card)) == [
        ("kanban.block", None),
        ("kanban.unblock", "kanban.block"),
    ]


STEPS = {
    "complete": lambda worker: do(worker, "complete", summary="Done"),
    "block": lambda worker: do(worker, "block", reason="Why?"),
    "crash": lambda _: None,
}
BY_HAND = ("unblock", "reopen", "cancel", "complete", "block", "claim", "reclaim", "approve")


@settings(max_examples=25)
@given(st.lists(st.sampled_from([*STEPS, *(f"{name} by hand" for name in BY_HAND)]), max_size=10))
@pytest.mark.slow
def test_spans_once_told_never_change_and_each_trace_has_one_root(harness, steps):
    card, before = harness.create(check="true" if len(steps) % 2 else None), []
    for step in steps:
        harness.clock.now += 1.5
        if step not in STEPS:
            harness.refusal(step.split()[0], task_id=card)
        elif harness.card(card).status == "ready":
            worker = start(harness, card)
            STEPS[step](worker)
            harness.exit(worker, "nonzero_exit", code=1)
        spans = spans_of(harness, card)
        assert spans[: len(before)] == before
        before = spans
    harness.refusal("cancel", task_id=card)
    ids = [(span.ids.trace_id, span.ids.span_id) for span in before]
    assert len(set(ids)) == len(ids)
    roots = [span.ids.trace_id for span in before if span.parent_id is None]
    assert sorted(roots) == sorted({trace_id for trace_id, _ in ids})
    assert all((s.ids.trace_id, s.parent_id) in ids for s in before if s.parent_id)


def test_trace_draws_a_run_that_is_under_way_and_keeps_text_as_text(harness):
    card = harness.create("Mend \x1b[2Jit")
    assert "It has had no run" in cli("trace", card).out
    do(start(harness, card), "block", reason="Which\nport?\x1b[31m")

    drawn = cli("trace", card).out

    assert "\x1b" not in drawn
    rows = [line.strip() for line in drawn.splitlines()[3:]]
    assert [row.partition("  ")[0] for row in rows] == [
        "kanban.claim",
        "├ kanban.spawn",
        "└ kanban.block",
    ]
    assert '"Which port?"' in rows[2]
    (trace,) = ask("trace", card)["traces"]
    assert trace["trace_id"] in runs.get(harness.person.db, trace["run_id"]).trace_parent
