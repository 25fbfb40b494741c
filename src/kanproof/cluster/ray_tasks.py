"""What Ray places for a run: a shell around the ordinary supervisor, which dies with it.

Whether a node can take runs, as a task on that node finds out.
"""

import os
import threading
from fnmatch import filter as matching
from importlib.metadata import version

import msgspec
import ray
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.runs.lanes import missing_program
from kanproof.model.errors import KanproofError
from kanproof.model.lifecycle import Actor
from kanproof.model.settings import Config, NodeHealth
from kanproof.model.text import one_line
from kanproof.sandbox.backends import select_backend
from kanproof.supervisor.fork_server import RunSpec
from kanproof.util.paths import BoardPaths, machine_id, own_paths
from kanproof.util.untrusted_folders import remove_path


class RunActor:
    """It starts work by itself. A call would be lost if its dispatcher died before Ray got here."""

    def __init__(self, sent: bytes) -> None:
        orders = msgspec.json.decode(sent, type=RunSpec).here()
        self._folder = orders.paths.run(orders.run_id)
        # From this thread, which is the process's first and last.
        self._supervisor = replace(orders, dies_with=os.getpid()).start_supervisor()
        threading.Thread(target=self._end_with_it, daemon=True).start()

    def _end_with_it(self) -> None:
        try:
            self._supervisor.wait()
            remove_path(self._folder)  # which one that was killed has left
        finally:
            ray.kill(ray.get_runtime_context().current_actor)


Question = tuple[str, bytes]


def health_request(board: Board) -> Question:
    """Plain values, since the node's version may have other records than ours."""
    return version("kanproof"), msgspec.json.encode((board.paths, RunSpec.settings(board)))


def check_health(asked: Question) -> bytes:
    return msgspec.json.encode(_examine(*asked))


def _examine(wanted: str, settings: bytes) -> NodeHealth:
    # First of all: a newer version would migrate the board by opening it.
    if (own := version("kanproof")) != wanted:
        return NodeHealth(fault=f"has Kanproof {own}, and the dispatcher {wanted}")
    theirs, config = msgspec.json.decode(settings, type=tuple[BoardPaths, Config])
    try:
        places = own_paths(theirs)
        select_backend(config.sandbox)
        Board(places, config, Actor("node", "system")).close()
    except (KanproofError, OSError) as error:
        return NodeHealth(fault=f"cannot work: {one_line(str(error), 300).rstrip('.')}")
    lanes = config.lanes.values()
    granted = set(config.granted_to_lanes)
    return NodeHealth(
        machine=machine_id(places.home),
        missing_programs=tuple(sorted({it for it in map(missing_program, lanes) if it})),
        unset_variables=tuple(sorted(name for name in granted if not matching(os.environ, name))),
    )
