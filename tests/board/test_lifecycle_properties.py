"""Whatever anyone does, in whatever order, the lifecycle's invariants hold."""

import os
import tempfile
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from kanproof.model.cards import FINISHED
from kanproof.model.errors import KanproofError
from kanproof.model.lifecycle import MOVES
from kanproof.store import cards, events, links, runs
from tests.support.boards import Harness, do, empty

INDEX = st.integers(0, 5)
OPTIONS = st.sampled_from(
    [
        {},
        {"require_qc": True},
        {"reviewer": "critic"},
        {"require_approval": True},
        {"triage": True},
        {"initial_status": "blocked"},
        {"idempotency_key": "k", "max_retries": 1},
    ]
)
ENDINGS = [
    ("complete", {"summary": "done"}),
    ("complete", {"created_cards": ["t_00000000"]}),
    ("block", {"reason": "stuck"}),
    ("block", {"reason": "later", "kind": "dependency"}),
    ("block", {"reason": "review-required: look"}),
    ("schedule", {"at": "in 1h"}),
    ("review", {"approve": True, "score": 0.9}),
    ("review", {"approve": True, "score": 0.1}),
]
PLAIN = "unblock promote reclaim cancel archive delete reopen approve claim heartbeat"
READS = "show runs context attachments log diff"
ON_A_CARD = [
    *ENDINGS,
    *((name, {}) for name in f"{PLAIN} {READS}".split()),
    ("promote", {"force": True}),
    ("assign", {"assignee": "second"}),
    ("reassign", {"assignee": "builder", "reclaim": True}),
    ("edit", {"priority": 3}),
    ("set_model", {"model": "big"}),
    ("comment", {"body": "hello"}),
    ("attach", {"filename": "a.txt", "content_base64": b"a"}),
]
ON_THE_BOARD = [
    *((name, {}) for name in ("list", "stats", "lanes", "events", "gc")),
    ("pause_lane", {"lane": "second"}),
    ("resume_lane", {"lane": "second"}),
    ("detach", {"attachment_id": 1}),
    ("load", {"entries": [{"key": "k", "place": "", "draft": {"title": "planned"}}]}),
    (
        "cronjob",
        {"action": "create", "schedule": "every 1h", "prompt": "p", "idempotency_key": "k"},
    ),
]


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = tempfile.TemporaryDirectory(dir=os.environ["HOME"])
        with mock.patch.dict(os.environ, KANPROOF_HOME=self.home.name):
            self.harness = Harness(max_parallel=2, max_runs=6)
        self.db = self.harness.person.db
        if self.db.is_shared:
            empty(self.db)  # of the last example's cards
        else:
            self.db.execute("PRAGMA synchronous = OFF")
        # The test is every supervisor, so nobody can wait for one.
        self.no_wait = mock.patch("kanproof.board.runs.stopping._STOP_TIMEOUT_SECONDS", -1)
        self.no_wait.start()
        self.ids, self.workers, self.outcomes, self.statuses = [], [], {}, {}
        self.cursor, self.forced = 0, set()

    def teardown(self):
        self.no_wait.stop()
        self.harness.__exit__()
        self.home.cleanup()

    def attempt(self, board, operation, **arguments):
        """A refusal changes no card."""
        before = cards.search(self.db, archived=True)
        try:
            return do(board, operation, **arguments)
        except KanproofError:
            assert cards.search(self.db, archived=True) == before

    def pick(self, index):
        return self.ids[index % len(self.ids)]

    @initialize(first=OPTIONS, second=OPTIONS)
    def begin(self, first, second):
        self.ids += [self.harness.create(**first), self.harness.create(**second)]
        self.dispatch(0)

    @rule(options=OPTIONS, parents=st.lists(INDEX, max_size=2))
    def create(self, options, parents):
        parent_ids = [self.pick(index) for index in parents]
        if made := self.attempt(
            self.harness.person, "create", title="t", parents=parent_ids, **options
        ):
            self.ids.append(made.id)

    @rule(verb=st.sampled_from(["link", "unlink"]), parent=INDEX, child=INDEX)
    def link(self, verb, parent, child):
        self.attempt(
            self.harness.person, verb, parent_id=self.pick(parent), child_id=self.pick(child)
        )

    @rule(who=st.sampled_from(["person", "agent"]), call=st.sampled_from(ON_A_CARD), card=INDEX)
    def steer(self, who, call, card):
        if call[1].get("force"):
            self.forced.add(self.pick(card))
        self.attempt(getattr(self.harness, who), call[0], task_id=self.pick(card), **call[1])

    @rule(call=st.sampled_from(ON_THE_BOARD))
    def manage(self, call):
        self.attempt(self.harness.person, call[0], **call[1])

    @rule(seconds=st.sampled_from([0, 0, 4000]))
    def dispatch(self, seconds):
        self.harness.clock.now += seconds
        done = self.harness.dispatcher.tick()
        self.ids += done.fired
        self.workers += [self.harness.worker(start.task_id) for start in done.spawned]

    @rule(call=st.sampled_from(ENDINGS * 3 + ON_A_CARD), worker=INDEX, exits=st.booleans())
    def work(self, call, worker, exits):
        if self.workers:
            board = self.workers[-1 - worker % min(len(self.workers), 3)]
            self.attempt(board, call[0], **call[1])
            if exits:
                self.end(board, "clean_exit")

    @rule(worker=INDEX, kind=st.sampled_from(["signaled", "timed_out", "rate_limited", "unknown"]))
    def die(self, worker, kind):
        if self.workers:
            self.end(self.workers[-1 - worker % len(self.workers)], kind)

    def end(self, worker, kind):
        if cards.exists(self.db, worker.actor.card_id):
            self.harness.exit(worker, kind)

    @invariant()
    def every_change_of_status_is_a_logged_move_of_the_table(self):
        for event in events.after(self.db, self.cursor, limit=10_000):
            self.cursor, payload = event.id, event.payload or {}
            assert event.actor
            if event.kind == "created":
                self.statuses[event.card_id] = payload["status"]
            elif "to_status" in payload:
                was, now = payload["from_status"], payload["to_status"]
                assert self.statuses[event.card_id] == was
                assert any(was in move.sources and now in move.targets for move in MOVES.values())
                self.statuses[event.card_id] = now
        for card in cards.search(self.db, archived=True):
            assert self.statuses[card.id] == card.status

    @invariant()
    def runs_agree_with_their_cards_and_end_once(self):
        assert len(runs.live(self.db)) <= 2
        for card in cards.search(self.db, archived=True):
            history = runs.of_card(self.db, card.id)
            open_ids = [run.id for run in history if run.is_open]
            assert open_ids == ([card.current_run_id] if card.current_run_id else [])
            assert card.status in ("running", "qc_review") or not open_ids
            assert card.status != "running" or open_ids
            for run in history:
                assert self.outcomes.get(run.id) in (None, run.outcome)
                self.outcomes[run.id] = run.outcome

    @invariant()
    def parents_gates_and_reasons_hold(self):
        for card in cards.search(self.db, archived=True):
            waits = links.has_open_parent(self.db, card.id)
            assert card.status != "todo" or waits
            assert card.status != "ready" or not waits or card.id in self.forced
            assert (card.status == "done") <= bool(card.completed_at) <= (card.status in FINISHED)
            assert not card.verified
            shown = do(self.harness.person, "show", task_id=card.id)
            assert shown.task.reason or card.status in ("running", "archived")
            if card.status == "done":
                passed = {fact["kind"] for fact in shown.evidence if fact.get("approved", True)}
                assert not card.require_qc or "review" in passed
                assert not card.require_approval or "approval" in passed


TestLifecycle = Lifecycle.TestCase
EXAMPLES = 12 if os.environ.get("KANPROOF_TEST_DB") == "postgres" else 25  # each costs more there
TestLifecycle.settings = settings(max_examples=EXAMPLES, stateful_step_count=40)
