"""Whether a node can take runs, as a task on that node finds out."""

import os
from fnmatch import filter as matching
from importlib.metadata import version

import msgspec

from kanproof.board.context import Board
from kanproof.board.runs.capacity import missing_program
from kanproof.model.actors import Actor
from kanproof.model.cluster import Fitness
from kanproof.model.errors import KanproofError
from kanproof.model.settings import Config
from kanproof.model.text import one_line
from kanproof.system.machines import machine_id, own_places
from kanproof.system.places import Places
from kanproof.system.sandbox import containment
from kanproof.worker.orders import Orders

Question = tuple[str, bytes]


def question(board: Board) -> Question:
    """Plain values, since the node's version may have other records than ours."""
    return version("kanproof"), msgspec.json.encode((board.places, Orders.settings(board)))


def answer(asked: Question) -> bytes:
    return msgspec.json.encode(_examine(*asked))


def _examine(wanted: str, settings: bytes) -> Fitness:
    # First of all: a newer version would migrate the board by opening it.
    if (own := version("kanproof")) != wanted:
        return Fitness(fault=f"has Kanproof {own}, and the dispatcher {wanted}")
    theirs, config = msgspec.json.decode(settings, type=tuple[Places, Config])
    try:
        places = own_places(theirs)
        containment(config.sandbox)
        Board(places, config, Actor("node", "system")).close()
    except (KanproofError, OSError) as error:
        return Fitness(fault=f"cannot work: {one_line(str(error), 300).rstrip('.')}")
    lanes = config.lanes.values()
    granted = set(config.granted_to_lanes)
    return Fitness(
        machine=machine_id(places.home),
        missing_programs=tuple(sorted({it for it in map(missing_program, lanes) if it})),
        unset_variables=tuple(sorted(name for name in granted if not matching(os.environ, name))),
    )
