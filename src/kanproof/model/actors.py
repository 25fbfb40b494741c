"""Who is asking."""

from typing import Literal

from msgspec import Struct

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
