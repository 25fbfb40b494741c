"""Looking the cluster over: its nodes, their room, and which of them can take runs."""

import time

import msgspec
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.cluster import fitness
from kanproof.cluster.link import Link
from kanproof.model.cluster import ClusterError, Fitness, Needs, Node, Survey
from kanproof.store import runs

_FIT_SECONDS, _UNFIT_SECONDS = 300, 60  # the longest that a node's answer stands
_ANSWER_SECONDS = 60
_POLL_SECONDS = 0.1


class Surveyor:
    """For one thread. No look waits for a node, so a silent one holds up no other."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._answers: dict[str, tuple[Fitness, float]] = {}  # by node, with when it runs out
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
            asking = (fitness.answer, fitness.question(board), Needs(cpus=0), [node.id])
            ticket = self._link.call("submit", *asking)
            self._asked[node.id] = ticket, time.monotonic() + _ANSWER_SECONDS
        return replace(node, fitness=known)

    def _hear(self, node: Node) -> Fitness | None:
        ticket, deadline = self._asked[node.id]
        try:
            if results := self._link.call("collect", ticket):
                found = msgspec.json.decode(results[0], type=Fitness)
            elif time.monotonic() > deadline:
                self._link.call("cancel", ticket)
                found = Fitness(fault=f"did not answer in {_ANSWER_SECONDS} s")
            else:
                return None
        except ClusterError as error:
            found = Fitness(fault=f"could not be examined, and may lack this Kanproof ({error})")
        del self._asked[node.id]
        self._answers[node.id] = found, time.monotonic() + self._standing(node, found)
        return found

    def _standing(self, node: Node, found: Fitness) -> float:
        """Trouble is looked at again soon, and then ever less often: each look costs a process."""
        if not (found.fault or found.missing_programs):
            self._pauses.pop(node.id, None)
            return _FIT_SECONDS
        self._pauses[node.id] = min(2 * self._pauses.get(node.id, 1), _UNFIT_SECONDS)
        return self._pauses[node.id]
