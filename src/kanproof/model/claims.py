"""What a completion says that its work created."""

from msgspec import Struct


class Artifact(Struct, frozen=True, forbid_unknown_fields=True):
    kind: str
    id: str


class Claim(Struct, frozen=True):
    """What a verifier is asked: whether the artifact `id`, of this `kind`, exists."""

    kind: str
    id: str
    card_id: str
    workspace: str | None
