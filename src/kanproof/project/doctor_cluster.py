"""Whether the Ray cluster can be reached, and has a node for each lane."""

from collections.abc import Iterator

from kanproof.board.context import Board
from kanproof.board.runs import room
from kanproof.cluster.link import Link
from kanproof.cluster.surveyor import Surveyor
from kanproof.model.cluster import Survey
from kanproof.model.errors import InvalidConfig
from kanproof.model.settings import Lane
from kanproof.model.text import count_of
from kanproof.project.findings import Finding, from_refusal


def cluster(board: Board) -> Iterator[Finding]:
    if board.config.engine != "ray":
        return
    if not board.places.is_shared:
        raise InvalidConfig(room.NEEDS_POSTGRES)
    with Link(board.config, board.places) as link:
        survey = Surveyor(link).look_well(board)
    if survey.fault:
        yield from_refusal("error", "cluster", survey.fault, "Start it.")
        return
    yield Finding(
        "ok", "cluster", f"Ray at {link.address} has {count_of(len(survey.nodes), 'node')}"
    )
    for node in survey.nodes:
        if node.fitness and node.fitness.fault:
            message = f"{node.name} {node.fitness.fault}."
            yield Finding("warning", "cluster", message, "Mend it; it gets no runs until then.")
    for lane in board.config.lanes.values():
        yield from _lane(survey, lane)


def _lane(survey: Survey, lane: Lane) -> Iterator[Finding]:
    topic = f"lane {lane.name}"
    if fault := room.fault(survey, lane):
        yield from_refusal("error", topic, fault, "Change the lane.")
        return
    nodes = room.nodes_for(survey, lane)
    runs = count_of(sum(lane.needs.times_within(node.total) for node in nodes), "run")
    yield Finding("ok", topic, f"{count_of(len(nodes), 'node')} can serve it, with room for {runs}")
    for node in nodes:
        assert node.fitness
        if unset := [name for name in lane.env if name in node.fitness.unset_variables]:
            message = f"`env` grants what is not set on {node.name}: {', '.join(unset)}."
            yield Finding("warning", topic, message, "Export it there, before `ray start`.")
