"""Ray as an engine: one detached actor for each run. The board stays the only truth.

A monitor keeps a survey of the nodes on the board: their room, and which can take runs.
"""

import os
import threading
import time
from contextlib import suppress
from typing import Self

import msgspec
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.runs import exits, starts
from kanproof.cluster import capacity, ray_tasks
from kanproof.cluster.ray_client import RayClient
from kanproof.model.errors import InvalidConfig, StorageError
from kanproof.model.runs import Run
from kanproof.model.settings import ClusterError, Needs, Node, NodeHealth, Survey
from kanproof.store import keys, memos, runs
from kanproof.supervisor.fork_server import RunSpec

_FIT_SECONDS, _UNFIT_SECONDS = 300, 60  # the longest that a node's answer stands
_ANSWER_SECONDS = 60
_POLL_SECONDS = 0.1


class NodeMonitor:
    """For one thread. No look waits for a node, so a silent one holds up no other."""

    def __init__(self, link: RayClient) -> None:
        self._link = link
        self._answers: dict[str, tuple[NodeHealth, float]] = {}  # by node, with when it runs out
        self._asked: dict[str, tuple[str, float]] = {}  # the ticket, likewise
        self._pauses: dict[str, int] = {}

    def look(self, board: Board) -> Survey:
        # Read first: by the time a run has begun, Ray has long counted it.
        begun = tuple(run.id for run in runs.live(board.db) if run.began_at is not None)
        try:
            nodes = tuple(self._with_fitness(board, node) for node in self._link.call("nodes"))
        except ClusterError as error:
            self._asked.clear()
            return Survey(fault=str(error))
        return Survey(nodes=nodes, counted=begun)

    def look_well(self, board: Board) -> Survey:
        """Once every node has answered, or has had its time."""
        while not (survey := self.look(board)).is_whole:
            time.sleep(_POLL_SECONDS)
        return survey

    def doubt(self, machine: str | None = None) -> None:
        """Place nothing more on that machine, or on any, until it has answered again."""
        self._answers = {
            node_id: (found, until)
            for node_id, (found, until) in self._answers.items()
            if found.fault or machine not in (None, found.machine)
        }

    def _with_fitness(self, board: Board, node: Node) -> Node:
        known, stands_until = self._answers.get(node.id, (None, 0.0))
        if node.id in self._asked:
            known = self._hear(node) or known
        elif time.monotonic() > stands_until:
            asking = (
                ray_tasks.check_health,
                ray_tasks.health_request(board),
                Needs(cpus=0),
                [node.id],
            )
            ticket = self._link.call("submit", *asking)
            self._asked[node.id] = ticket, time.monotonic() + _ANSWER_SECONDS
        return replace(node, fitness=known)

    def _hear(self, node: Node) -> NodeHealth | None:
        ticket, deadline = self._asked[node.id]
        try:
            if results := self._link.call("collect", ticket):
                found = msgspec.json.decode(results[0], type=NodeHealth)
            elif time.monotonic() > deadline:
                self._link.call("cancel", ticket)
                found = NodeHealth(fault=f"did not answer in {_ANSWER_SECONDS} s")
            else:
                return None
        except ClusterError as error:
            found = NodeHealth(fault=f"could not be examined, and may lack this Kanproof ({error})")
        del self._asked[node.id]
        self._answers[node.id] = found, time.monotonic() + self._standing(node, found)
        return found

    def _standing(self, node: Node, found: NodeHealth) -> float:
        """Trouble is looked at again soon, and then ever less often: each look costs a process."""
        if not (found.fault or found.missing_programs):
            self._pauses.pop(node.id, None)
            return _FIT_SECONDS
        self._pauses[node.id] = min(2 * self._pauses.get(node.id, 1), _UNFIT_SECONDS)
        return self._pauses[node.id]


_LOOK_SECONDS = 0.5
_LINGER_SECONDS = 10  # before the actor of a run that is over is killed
_DIED = "Its actor died first. The node's supervisors.log, or Ray's logs, may say why."


class RayEngine:
    """A thread of its own watches the cluster, so that no pass of the dispatcher waits for Ray."""

    def __init__(self, board: Board) -> None:
        if not board.paths.is_shared:
            raise InvalidConfig(capacity.NEEDS_POSTGRES)
        self._board = board
        self._link = RayClient(board.config, board.paths)
        self._space = _namespace(board)
        self._surveyor = NodeMonitor(self._link)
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

    def start(self, orders: RunSpec) -> None:
        board = self._board
        run = runs.get(board.db, orders.run_id)
        lane = board.config.lanes[str(run.lane)]
        nodes = [
            node.id for node in capacity.nodes_for(capacity.last_survey(board) or Survey(), lane)
        ]
        if not nodes:
            raise ClusterError("The last node that could serve its lane has just gone.")
        sent = msgspec.json.encode(replace(orders, deputy=key_for(board, run)))
        self._link.call("place", self._space, self._name(run.id), sent, lane.needs, nodes)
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
        if survey != self._saved or time.monotonic() - self._saved_at > capacity.REFRESH_SECONDS:
            capacity.save_survey(board, survey)
            self._saved, self._saved_at = survey, time.monotonic()

    def _name(self, run_id: int) -> str:
        return f"{self._board.paths.name}/run-{run_id}"


def key_for(board: Board, run: Run) -> keys.DelegatedKey:
    role = board.config.lanes[str(run.lane)].role
    return keys.delegate(run.card_id, may_review=role == "orchestrator")


def _namespace(board: Board) -> str:
    """Boards of one name may share a cluster, and one board may go by several addresses."""
    with board.db.transaction():
        memo = memos.Memo("ray_namespace", str)
        space = memo.get(board.db) or f"kanproof-{os.urandom(6).hex()}"
        memo.put(board.db, space)
    return space
