"""All that a supervisor is told. It reads no config file, which may change under it."""

import subprocess

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.model.runs import Run
from kanproof.model.settings import Config
from kanproof.store import keys
from kanproof.system.daemons import spawn_detached
from kanproof.system.locks import Lock
from kanproof.system.machines import own_places
from kanproof.system.places import Places
from kanproof.system.trees import own_command


class Orders(Struct, frozen=True):
    """They hold secrets, so they go by stdin or inside a call, and never into a log."""

    places: Places
    config: Config
    run_id: int
    deputy: keys.Deputy | None = None  # a key for this run alone, for a node to seal with
    lock: int | None = None  # the descriptor of the run's lock, where its starter took that for it
    dies_with: int | None = None  # the pid of a starter that it must not outlive

    @staticmethod
    def of(board: Board, run: Run) -> "Orders":
        deputy = None
        if board.config.engine == "ray":
            role = board.config.lanes[str(run.lane)].role
            deputy = keys.deputise(run.card_id, may_review=role == "orchestrator")
        return Orders(board.places, Orders.settings(board), run.id, deputy)

    @staticmethod
    def settings(board: Board) -> Config:
        """Without the secrets that no supervisor needs."""
        return replace(board.config, notify_urls=(), db=None)

    def here(self) -> "Orders":
        """As a node carries them out: in its own state folder."""
        return replace(self, places=own_places(self.places))

    def start_supervisor(self) -> "subprocess.Popen[bytes]":
        """It holds the run's lock from birth, so a slow start is never taken for a death."""
        with Lock.acquire(self.places.run_lock(self.run_id)) as lock:
            return spawn_detached(
                own_command("kanproof.worker"),
                stdin=msgspec.json.encode(replace(self, lock=lock.fileno())),
                stderr=self.places.supervisors_log,
                pass_fds=[lock.fileno()],
            )
