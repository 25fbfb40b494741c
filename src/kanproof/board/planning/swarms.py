"""A swarm: workers in parallel, then one card that verifies and one that combines."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.cards import creation, skills
from kanproof.board.cards.placement import Placer
from kanproof.board.cards.routing import lane_name, vet_lanes
from kanproof.board.context import Board
from kanproof.board.gates.completion import Complete, complete
from kanproof.board.operations import Reply, Request, operation
from kanproof.model.actors import PERSON
from kanproof.model.cards import Card
from kanproof.model.drafts import Draft, Priority
from kanproof.model.errors import InvalidInput, LimitExceeded, Refused
from kanproof.model.limits import BODY_BYTES, CARDS_PER_RUN
from kanproof.model.text import one_line, require_text
from kanproof.store import cards, links, runs

_WORK = (
    "Your part of a swarm: {title}\n\nOthers do the rest in parallel, so keep to your part. "
    "Put your findings and evidence in the hand-off, which a verifier will check."
)
_VERIFY = (
    "Check each parent's result against the goal, and against the evidence that it gives. If they "
    "hold and together cover the goal, complete, saying what you checked. If not, block, saying "
    "exactly what is missing: nothing is combined until this card is done."
)
_COMBINE = (
    "Combine the verified results into the one answer that the goal asks for, and put it in your "
    "hand-off. They are in the hand-offs of these cards, which you can show: {workers}."
)


class Member(Struct, forbid_unknown_fields=True):
    assignee: str
    title: str
    skills: list[str] = []


class Swarm(Request, kw_only=True):
    goal: str
    workers: list[Member]
    verifier: str
    synthesizer: str
    workspace: str | None = None  # of the workers
    tenant: str | None = None
    priority: Priority = 0
    created_by: str | None = None
    idempotency_key: str | None = None


class Swarmed(Reply, kw_only=True):
    root_id: str
    worker_ids: list[str]
    verifier_id: str
    synthesizer_id: str
    reused: bool = False
    warnings: list[str] = []


@operation("swarm", PERSON)
def swarm(board: Board, request: Swarm) -> Swarmed:
    """Add the whole graph, or nothing. A repeated idempotency key returns the first."""
    made = _build(board, request)
    root, *workers, verifier, synthesizer = made
    warnings = vet_lanes(board, *dict.fromkeys(card.assignee for card in made))
    warnings += skills.warnings_for(board, [skill for card in workers for skill in card.skills])
    with board.write():
        key = root.idempotency_key
        if known := key and cards.by_idempotency_key(board.db, key):
            return _earlier(board, known)
        creation.insert(board, root)
        for worker in workers:
            _insert_after(board, worker, [root])
        _insert_after(board, verifier, workers)
        _insert_after(board, synthesizer, [verifier])
        layout: dict[str, Any] = {
            "worker_ids": [worker.id for worker in workers],
            "verifier_id": verifier.id,
            "synthesizer_id": synthesizer.id,
        }
        hand_off = Complete(task_id=root.id, summary="It is laid out.", metadata={"swarm": layout})
        complete(board, hand_off)
    return Swarmed(root_id=root.id, warnings=warnings, **layout)


def _build(board: Board, request: Swarm) -> list[Card]:
    """The root, the workers, the verifier and the synthesizer, in that order."""
    goal = require_text("The goal", request.goal, BODY_BYTES)
    if not request.workers:
        raise InvalidInput("A swarm needs at least one worker: --worker LANE:TITLE.")
    if len(request.workers) > CARDS_PER_RUN:
        raise LimitExceeded(f"A swarm may have at most {CARDS_PER_RUN} workers.")
    placer, made, name = Placer(board), list[Card](), one_line(goal, 80)
    shared = Draft(
        title=f"Swarm: {name}",
        workspace="scratch",
        tenant=request.tenant,
        priority=request.priority,
        created_by=request.created_by,
    )

    def add(lane: str, task: str, **own: object) -> None:
        if lane_name(lane) is None:
            raise InvalidInput("Each worker, the verifier and the synthesizer need a lane.")
        draft = replace(shared, assignee=lane, body=f"{task}\n\n## The goal\n\n{goal}", **own)
        made.append(creation.build(board, draft, placer))

    root = replace(shared, body=goal, idempotency_key=request.idempotency_key)
    made.append(creation.build(board, root, placer))
    for member in request.workers:
        own = {"title": member.title, "skills": member.skills, "workspace": request.workspace}
        add(member.assignee, _WORK.format(title=member.title), **own)
    workers = ", ".join(card.id for card in made[1:])
    add(request.verifier, _VERIFY, title=f"Verify: {name}")
    add(request.synthesizer, _COMBINE.format(workers=workers), title=f"Combine: {name}")
    return made


def _insert_after(board: Board, card: Card, parents: list[Card]) -> None:
    creation.insert(board, card, [parent.id for parent in parents], waits=True)
    for parent in parents:
        links.add(board.db, parent.id, card.id)


def _earlier(board: Board, root: Card) -> Swarmed:
    for run in runs.of_card(board.db, root.id):
        if isinstance(layout := (run.metadata or {}).get("swarm"), dict):
            return Swarmed(root_id=root.id, reused=True, **layout)
    raise Refused(f"{root.id} has that idempotency key, and is not a swarm. Use another key.")
