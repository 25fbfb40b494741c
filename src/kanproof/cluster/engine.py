"""Ray as an engine: one detached actor for each run. The board stays the only truth."""

import os
import threading
import time
from contextlib import suppress
from typing import Self

import msgspec

from kanproof.board.context import Board
from kanproof.board.runs import exits, room, starts
from kanproof.cluster.link import Link
from kanproof.cluster.surveyor import Surveyor
from kanproof.model.cluster import ClusterError, Survey
from kanproof.model.errors import InvalidConfig, StorageError
from kanproof.model.runs import Run
from kanproof.store import memos, runs
from kanproof.worker.orders import Orders

_LOOK_SECONDS = 0.5
_LINGER_SECONDS = 10  # before the actor of a run that is over is killed
_DIED = "Its actor died first. The node's supervisors.log, or Ray's logs, may say why."


class RayEngine:
    """A thread of its own watches the cluster, so that no pass of the dispatcher waits for Ray."""

    def __init__(self, board: Board) -> None:
        if not board.places.is_shared:
            raise InvalidConfig(room.NEEDS_POSTGRES)
        self._board = board
        self._link = Link(board.config, board.places)
        self._space = _namespace(board)
        self._surveyor = Surveyor(self._link)
        self._saved: Survey | None = None
        self._saved_at = 0.0
        self._over_since: dict[str, float] = {}
        self._silent: set[int] = set()
        self._closing = threading.Event()
        self._crash: BaseException | None = None

    def __enter__(self) -> Self:
        """Waits for a first look, so that nothing is decided by an old one."""
        try:
            self._save(self._board, self._surveyor.look_well(self._board))
        except BaseException:
            self._link.__exit__()
            raise
        threading.Thread(target=self._watch, name="cluster", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._link.__exit__()

    def start(self, orders: Orders) -> None:
        board = self._board
        lane = board.config.lanes[str(runs.get(board.db, orders.run_id).lane)]
        nodes = [node.id for node in room.nodes_for(room.last_survey(board) or Survey(), lane)]
        if not nodes:
            raise ClusterError("The last node that could serve its lane has just gone.")
        name, sent = self._name(orders.run_id), msgspec.json.encode(orders)
        self._link.call("place", self._space, name, sent, lane.needs, nodes)
        starts.note_placed(board, orders.run_id)

    def reap(self) -> None:
        if self._crash:
            raise self._crash

    def _watch(self) -> None:
        try:
            while not self._closing.is_set():
                with suppress(StorageError), self._board.another() as board:
                    while not self._closing.wait(_LOOK_SECONDS):
                        self._tend(board)
        except BaseException as error:  # raised again by `reap`, so that it is not lost here
            self._crash = error

    def _tend(self, board: Board) -> None:
        live = runs.live(board.db)  # before the actors, so that one just placed is not missed
        self._doubt_the_silent(live, board.now())
        survey = self._surveyor.look(board)
        if self._closing.is_set():
            return  # it may have seen no more than our own hanging up
        self._save(board, survey)
        with suppress(ClusterError):  # the next survey tells of it
            actors = set(self._link.call("actors", self._space))
            for run in filter(starts.is_placed, live):
                if self._name(run.id) not in actors:
                    self._give_up_launch(board, run.id)
            self._clear(actors - {self._name(run.id) for run in live})

    def _doubt_the_silent(self, live: list[Run], now: int) -> None:
        """So that a node that is cut off gets no more runs, least of all its own run's retry."""
        silent = {
            run.id: run.machine
            for run in live
            if run.began_at and run.lease_expires_at - now < run.lease_seconds / 2
        }
        for run_id in silent.keys() - self._silent:
            self._surveyor.doubt(silent[run_id])
        self._silent = set(silent)

    def _give_up_launch(self, board: Board, run_id: int) -> None:
        """Ray does not say where it died. The nodes are asked again before its card is free."""
        if runs.get(board.db, run_id).began_at is None:
            self._surveyor.doubt()
            self._save(board, self._surveyor.look(board))
            exits.abandon_launch(board, run_id, _DIED)

    def _clear(self, over: set[str]) -> None:
        """An actor ends by itself, unless it is frozen, cut off, or still waiting for a node."""
        now = time.monotonic()
        self._over_since = {name: self._over_since.get(name, now) for name in over}
        for name, since in self._over_since.items():
            if now - since > _LINGER_SECONDS:
                self._link.call("kill", self._space, name)

    def _save(self, board: Board, survey: Survey) -> None:
        if survey != self._saved or time.monotonic() - self._saved_at > room.REFRESH_SECONDS:
            room.save_survey(board, survey)
            self._saved, self._saved_at = survey, time.monotonic()

    def _name(self, run_id: int) -> str:
        return f"{self._board.places.name}/run-{run_id}"


def _namespace(board: Board) -> str:
    """Boards of one name may share a cluster, and one board may go by several addresses."""
    with board.db.transaction():
        space = memos.get(board.db, "ray_namespace", str) or f"kanproof-{os.urandom(6).hex()}"
        memos.put(board.db, "ray_namespace", space)
    return space
