"""Whether a long backlog slows the board: 100,000 waiting cards against 1,000."""

from functools import partial

from benchmarks.ratios import compare, wall_seconds
from kanproof import api
from kanproof.dispatch.dispatcher import Dispatcher
from kanproof.dispatch.service import LandingLoop
from kanproof.model.cards import Draft, PlanEntry
from kanproof.model.lifecycle import DISPATCHER

CONFIG = '[lanes.builder]\ncommand = ["true"]\n'
NO_LANE = "absent"
WAYS_TO_WAIT = {
    "behind a parent": ("todo", {"parents": ["parent"]}),
    "with no usable lane": ("ready", {"assignee": NO_LANE}),
}


class Backlog:
    def __init__(self, lab, size, status, options):
        self.board = api.open_board(api.read_config(lab.config(CONFIG)))
        self.client = api.Client(self.board)
        drafts = {"parent": Draft(title="The parent", initial_status="blocked")}
        drafts |= {f"card-{n}": Draft(title=f"Card {n}", **options) for n in range(size)}
        entries = [PlanEntry(key=key, draft=draft, place=key) for key, draft in drafts.items()]
        self.client.call("load", entries=entries)
        assert self.client.call("stats")["by_status"][status] == size
        system = self.board.acting_as(DISPATCHER)
        self.dispatcher, self.integrator = Dispatcher(system), LandingLoop(system)

    def completion(self):
        card = self.client.create("One more", assignee=NO_LANE)
        return wall_seconds(lambda: self.client.call("complete", task_id=card["id"], summary="ok"))

    def daemon_pass(self):
        return wall_seconds(self._tick)

    def one_shot_pass(self):
        return wall_seconds(lambda: self._tick().note_skipped(self.board))

    def _tick(self):
        self.integrator.tick()
        done = self.dispatcher.tick()
        assert not done.spawned
        return done


def measure(lab):
    actions = {
        "Completing a card": Backlog.completion,
        "Idle pass of `daemon`": Backlog.daemon_pass,
        "Idle pass of `dispatch`": Backlog.one_shot_pass,
    }
    for way, waiting in WAYS_TO_WAIT.items():
        long, short = (
            Backlog(lab, size, *waiting) for size in (lab.size(100_000), lab.size(1_000))
        )
        with long.board, short.board:
            for name, action in actions.items():
                yield compare(
                    f"{name}, 100,000 {way}",
                    partial(action, long),
                    partial(action, short),
                    at_most=2,
                    rounds=lab.size(100),
                )
