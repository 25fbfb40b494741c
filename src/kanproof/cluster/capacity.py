"""The cluster's free capacity, according to the survey that a dispatcher stored on the board."""

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.runs import starts
from kanproof.model.settings import Lane, Needs, Node, Survey
from kanproof.store import memos, runs

NEEDS_POSTGRES = (
    'engine = "ray" needs a board that every node can reach, and this one is a SQLite file. '
    'Set db = "postgresql://..." in kanproof.toml, or engine = "local".'
)
REFRESH_SECONDS = 60  # a survey is saved when it changes, and this often besides
_SURVEYS = memos.Memo("cluster", dict[str, Survey])
_KEPT_SECONDS = 5 * REFRESH_SECONDS
_NODES_NAMED = 3


def save_survey(board: Board, survey: Survey) -> None:
    """Store this machine's survey. Each has its own, as one may be cut off from the cluster."""
    with board.write():
        now = board.now()
        kept = {by: it for by, it in _surveys(board).items() if it.taken_at > now - _KEPT_SECONDS}
        kept[str(starts.machine(board))] = replace(survey, taken_at=now)
        _SURVEYS.put(board.db, kept)


def last_survey(board: Board) -> Survey | None:
    surveys = _surveys(board)
    latest = max(surveys.values(), key=lambda survey: survey.taken_at, default=None)
    return surveys.get(str(starts.machine(board)), latest)


def fit_nodes(board: Board, needs: Needs) -> list[str]:
    """Return the ids of the healthy nodes that are large enough."""
    nodes = (last_survey(board) or Survey()).nodes
    return [node.id for node in nodes if _is_healthy(node) and needs.times_within(node.total)]


def nodes_for(survey: Survey, lane: Lane) -> list[Node]:
    """Return the nodes that could serve the lane if they were idle."""
    return [
        node
        for node in survey.nodes
        if _is_healthy(node) and not _why_node_cannot_serve(node, lane)
    ]


def why_no_node_can_serve(survey: Survey, lane: Lane) -> str | None:
    """Say why no node can serve the lane, even after other runs have ended."""
    if survey.fault or not all(_why_node_cannot_serve(node, lane) for node in survey.nodes):
        return survey.fault
    each = [f"{node.name} {_why_node_cannot_serve(node, lane)}" for node in survey.nodes]
    others = f"; and {len(each) - _NODES_NAMED} more" if len(each) > _NODES_NAMED else ""
    return (
        f"No node of the cluster can serve lane {lane.name}, which asks for {lane.needs}: "
        f"{'; '.join(each[:_NODES_NAMED])}{others}. Add or fix a node, or change the lane."
    )


class ClusterCapacity:
    """Counts each node's free resources. It is valid for one transaction or dispatcher pass."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self.survey = last_survey(board)
        self._seen = self.survey or Survey()
        self._free = {node.id: dict(node.free) for node in self._seen.nodes}
        counted = set(self._seen.counted)
        for run in runs.live(board.db):
            if run.id not in counted and (lane := board.config.lanes.get(run.lane or "")):
                self.take(lane)

    def fault(self, lane: Lane) -> str | None:
        if not self._board.paths.is_shared:
            return NEEDS_POSTGRES
        return why_no_node_can_serve(self.survey, lane) if self.survey else None

    def crowding(self, lane: Lane) -> str:
        if not nodes_for(self._seen, lane):
            return "It is waiting for a dispatcher to examine the cluster's nodes."
        return f"The cluster is full: no node has {lane.needs} free for lane {lane.name}."

    def slots(self, lane: Lane) -> int:
        able = nodes_for(self._seen, lane)
        return sum(lane.needs.times_within(self._free[node.id]) for node in able)

    def take(self, lane: Lane) -> None:
        """Reserve a run's resources on some node. Ray may choose another; the run then waits."""
        for node in nodes_for(self._seen, lane):
            if lane.needs.times_within(free := self._free[node.id]):
                for name, amount in lane.needs.amounts.items():
                    free[name] -= amount
                return

    def can_fit(self, needs: Needs) -> bool:
        return bool(fit_nodes(self._board, needs))


def _is_healthy(node: Node) -> bool:
    return node.fitness is not None and node.fitness.fault is None


def _surveys(board: Board) -> dict[str, Survey]:
    return _SURVEYS.get(board.db) or {}


def _why_node_cannot_serve(node: Node, lane: Lane) -> str | None:
    """Say why a node cannot serve a lane, in words that follow the node's name."""
    if lacking := [
        name for name, amount in lane.needs.amounts.items() if node.total.get(name, 0) < amount
    ]:
        return f"has too little {' and '.join(lacking)}"
    if node.fitness and lane.program in node.fitness.missing_programs:
        return f"has no '{lane.program}'"
    return node.fitness.fault if node.fitness else None
