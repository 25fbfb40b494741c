"""The lifecycle table: every way a card's status may change, and who may change it."""

from typing import Literal

from msgspec import Struct

from kanproof.model.cards import STATUSES, Card, Status
from kanproof.model.errors import Forbidden, Refused

# An orchestrator outside a run is a person's own agent. "system" is Kanproof's loops.
Role = Literal["person", "orchestrator", "worker", "reviewer", "system"]
Roles = frozenset[Role]

PERSON: Roles = frozenset({"person"})
SYSTEM: Roles = frozenset({"system"})
PLANNERS: Roles = frozenset({"person", "orchestrator"})
DOERS: Roles = PLANNERS | {"worker"}
ANYONE: Roles = DOERS | {"reviewer", "system"}


class Actor(Struct, frozen=True):
    name: str
    role: Role
    card_id: str | None = None
    run_id: int | None = None

    @property
    def in_run(self) -> bool:
        return self.run_id is not None


DISPATCHER = Actor("dispatcher", "system")


class Move(Struct, frozen=True):
    sources: tuple[Status, ...]
    targets: tuple[Status, ...]
    roles: Roles


_QUEUE: tuple[Status, ...] = ("ready", "todo")
_WAITING: tuple[Status, ...] = ("triage", "todo", "scheduled", "ready")
_OPEN: tuple[Status, ...] = (*_WAITING, "running", "blocked", "qc_review", "landing")
_ACCEPTED: tuple[Status, ...] = ("landing", "done")

MOVES: dict[str, Move] = {
    "release": Move(("todo",), ("ready",), ANYONE),
    "wait": Move(("ready",), ("todo",), ANYONE),
    "promote": Move(("triage", "todo", "scheduled", "blocked"), _QUEUE, PLANNERS),
    "set aside": Move(("todo", "ready", "blocked"), ("triage",), PERSON),
    "claim": Move(("ready",), ("running",), PERSON | SYSTEM),
    "complete": Move(("running", "ready", "blocked"), ("qc_review", "blocked", *_ACCEPTED), DOERS),
    "block": Move(
        (*_WAITING, "running", "qc_review", "landing"), ("blocked", "todo"), DOERS | SYSTEM
    ),
    "unblock": Move(("blocked", "scheduled"), _QUEUE, PLANNERS),
    "schedule": Move((*_WAITING, "running", "blocked"), ("scheduled",), DOERS | SYSTEM),
    "wake": Move(("scheduled",), _QUEUE, SYSTEM),
    "requeue": Move(("running",), _QUEUE, PERSON | SYSTEM),
    "give up": Move(_QUEUE, ("blocked",), SYSTEM),
    "give back": Move(("blocked",), _QUEUE, SYSTEM),  # its failures were its lane's
    "review": Move(("qc_review",), (*_QUEUE, "blocked", *_ACCEPTED), PLANNERS | {"reviewer"}),
    "approve": Move(("blocked",), ("qc_review", *_ACCEPTED), PERSON),
    "land": Move(("landing",), ("done",), SYSTEM),
    "recover": Move((*_OPEN, "done"), ("done",), SYSTEM),  # git has a landing that we missed
    "send back": Move(("landing",), (*_QUEUE, "blocked"), SYSTEM),
    "fall back": Move(
        ("ready", "running", "qc_review", "landing"), ("landing",), SYSTEM | {"worker", "reviewer"}
    ),
    "impound": Move(STATUSES, ("blocked",), SYSTEM),  # its row was edited by hand
    "cancel": Move(_OPEN, ("cancelled",), PERSON),
    "archive": Move((*_OPEN, "done", "cancelled"), ("archived",), PERSON),
    "reopen": Move(("done", "cancelled", "archived"), _QUEUE, PERSON),
}

_NEXT_STEPS: dict[Status, str] = {
    "triage": "`kanproof promote {id}` queues it",
    "todo": "it waits for its parents; see `kanproof show {id}`",
    "scheduled": "`kanproof unblock {id}` wakes it now",
    "ready": "it is waiting for a worker",
    "running": "`kanproof reclaim {id}` stops its worker",
    "blocked": "`kanproof unblock {id}` lifts the block",
    "qc_review": "`kanproof review {id}` gives the verdict",
    "landing": "the landing queue has it",
    "done": "`kanproof reopen {id}` starts it again",
    "cancelled": "`kanproof reopen {id}` starts it again",
    "archived": "`kanproof reopen {id}` starts it again",
}


def wrong_status(verb: str, card: Card) -> Refused:
    next_step = _NEXT_STEPS[card.status].format(id=card.id)
    return Refused(f"Cannot {verb} {card.id}, which is {card.status}: {next_step}.")


def check_move(name: str, card: Card, actor: Actor) -> None:
    """Refuse a move that the table does not allow from here, or by this actor."""
    move = MOVES[name]
    if actor.role not in move.roles:
        raise Forbidden(f"The {actor.role} role may not {name} a card.")
    if card.status not in move.sources:
        raise wrong_status(name, card)
    if card.moving_base_to and actor.role != "system":
        raise Refused(
            f"{card.id} is being put on its base right now. Try again in a moment; "
            "if no dispatcher is running, `kanproof dispatch` settles it."
        )
    if card.needs_person and actor.role not in PERSON | SYSTEM:
        raise Forbidden(f"Only a person may move {card.id}: {card.reason}")
