"""Boards for tests that call operations directly."""

from functools import cache

from kanproof.board import operations, registry
from kanproof.board.context import Board
from kanproof.board.runs import exits
from kanproof.dispatch.dispatcher import Dispatcher, Pass
from kanproof.model.errors import KanproofError
from kanproof.model.lifecycle import Actor
from kanproof.model.runs import WorkerExit
from kanproof.model.settings import Config, Lane
from kanproof.process.locks import Lock
from kanproof.store import runs, schema

PERSON = Actor("ada", "person")
SYSTEM = Actor("dispatcher", "system")

_shapes = cache(schema.table_shapes)


class Clock:
    def __init__(self, now=1_800_000_000):
        self.now = now

    def __call__(self):
        return self.now


def open_board(config=None, actor=PERSON, **options):
    config = config or Config()
    return Board(registry.locate(config), config, actor, **options)


def do(board, operation, **arguments):
    return operations.perform(board, operation, arguments)


def empty(db):
    """Make a used board on PostgreSQL as new, which is far quicker than making another."""
    with db.transaction():
        for table in _shapes():  # cards come before their tallies
            db.execute(f"DELETE FROM {table.name}")
        db.execute(
            "SELECT setval(CAST(oid AS regclass), 1, false) FROM pg_class WHERE relkind = 'S'"
        )


class _LockingEngine:
    """Holds each run's lock, as its supervisor would, and starts nothing."""

    def __init__(self):
        self.locks = {}

    def start(self, orders):
        self.locks[orders.run_id] = Lock.acquire(orders.paths.run(orders.run_id) / "lock")

    def reap(self):
        pass


def change_counter(db):
    """Differs whenever another connection has committed."""
    if db.is_shared:
        return db.number("SELECT sum(number) FROM kanproof_commits")
    return db.number("PRAGMA data_version")


class Harness:
    """A board with lanes and a clock, where the test plays supervisor and worker itself."""

    def __init__(self, lanes=None, **settings):
        lanes = {"builder": {}, "second": {}, "critic": {"role": "reviewer"}} | (lanes or {})
        made = {
            name: Lane(**{"name": name, "command": ("true",)} | own) for name, own in lanes.items()
        }
        self.clock = Clock()
        config = Config(**{"lanes": made, "default_lane": "builder"} | settings)
        self.person = open_board(config, clock=self.clock)
        self.agent = self.person.acting_as(Actor("assistant", "orchestrator"))
        self.system = self.person.acting_as(SYSTEM)
        self.engine = _LockingEngine()
        self.dispatcher = Dispatcher(self.system, self.engine)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.person.close()
        for lock in self.engine.locks.values():
            lock.release()

    def create(self, title="a card", **options):
        return do(self.person, "create", title=title, **options).id

    def card(self, card_id):
        return do(self.person, "show", task_id=card_id).task

    def events(self, card_id):
        return [event.kind for event in do(self.person, "show", task_id=card_id).events]

    def payload(self, card_id, kind):
        shown = do(self.person, "show", task_id=card_id)
        return [event.payload for event in shown.events if event.kind == kind][-1]

    def worker(self, card_id):
        """The board as the card's run sees it, after starting one if there is none."""
        if self.card(card_id).current_run_id is None:
            self.dispatcher.start_runs(Pass())
        run = runs.get(self.person.db, self.card(card_id).current_run_id)
        role = self.person.config.lanes[run.lane].role if run.purpose == "work" else "reviewer"
        return self.person.acting_as(Actor(run.lane, role, card_id, run.id))

    def exit(self, worker, kind="clean_exit", **facts):
        exits.record(self.system, worker.actor.run_id, WorkerExit(kind=kind, **facts))

    def work(self, card_id, **hand_off):
        """One whole run that completes the card."""
        worker = self.worker(card_id)
        reply = do(worker, "complete", **hand_off)
        self.exit(worker)
        return reply

    def refusal(self, operation, board=None, **arguments):
        """The error that the operation raises, or None."""
        try:
            do(board or self.person, operation, **arguments)
        except KanproofError as error:
            return error
        return None
