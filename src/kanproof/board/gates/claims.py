"""What a completion says it created is checked before it is believed."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from kanproof.board.cards import notes
from kanproof.board.context import Board
from kanproof.model import limits
from kanproof.model.cards import Card
from kanproof.model.claims import Artifact
from kanproof.model.errors import LimitExceeded, PhantomClaim
from kanproof.model.text import one_line, require_text
from kanproof.store import events
from kanproof.system import inside_files

REFUSED_EVENT = "completion_blocked_hallucination"


class Phantom(Struct, frozen=True):
    kind: str
    id: str
    cause: str


class Checked(Struct):
    verified: list[Artifact] = []
    advisory: list[Artifact] = []  # of kinds that nothing can check: recorded, never proof
    phantoms: list[Phantom] = []


def gather(card_ids: list[str], artifacts: list[Artifact], files: list[str]) -> list[Artifact]:
    listed = [
        *(Artifact("card", card_id) for card_id in card_ids),
        *artifacts,
        *(Artifact("file", path) for path in files),
    ]
    if len(listed) > limits.CLAIMS_PER_COMPLETION:
        raise LimitExceeded(
            f"A completion may claim {limits.CLAIMS_PER_COMPLETION} things at most."
        )
    return list(dict.fromkeys(map(_tidy, listed)))


def check(board: Board, card: Card, claimed: list[Artifact], summary: str | None) -> Checked:
    """Refuse the completion over any phantom, changing nothing but the event log."""
    if not claimed:
        return Checked()
    from kanproof.board.gates import verifiers

    checked = Checked()
    for artifact, finding in zip(claimed, verifiers.verify(board, card, claimed), strict=True):
        if isinstance(finding, str):
            checked.phantoms.append(Phantom(artifact.kind, artifact.id, finding))
        else:
            (checked.verified if finding else checked.advisory).append(artifact)
    if not checked.phantoms:
        return checked
    phantoms = msgspec.to_builtins(checked.phantoms)
    with board.write():
        board.emit(
            REFUSED_EVENT,
            card,
            phantom_artifacts=phantoms,
            phantom_cards=[p.id for p in checked.phantoms if p.kind == "card"],
            verified_cards=[a.id for a in checked.verified if a.kind == "card"],
            summary_preview=notes.preview(summary),
        )
    raise PhantomClaim(_refusal(card, checked.phantoms), phantoms=phantoms)


def as_payload(board: Board, card: Card, checked: Checked) -> dict[str, Any]:
    """For the event of an accepted completion, with the claims that were refused and dropped."""
    refused = {
        Artifact(phantom["kind"], phantom["id"]): None
        for event in events.of_kind(board.db, card.id, REFUSED_EVENT)
        for phantom in (event.payload or {})["phantom_artifacts"]
    }
    return {
        "verified_cards": [claim.id for claim in checked.verified if claim.kind == "card"],
        "verified_artifacts": checked.verified,
        "advisory_artifacts": checked.advisory,
        "dropped_claims": [claim for claim in refused if claim not in checked.verified],
    }


def read_files(card: Card, paths: list[str], database: str) -> dict[str, bytes]:
    """The files that a worker leaves for later cards, which cannot see its workspace."""
    # The board's own files hold hidden checks, and closing one would drop SQLite's locks on it.
    own = [database + suffix for suffix in ("", "-wal", "-shm")]
    workspace, contents, room = Path(str(card.workspace_path)), {}, limits.ATTACHMENT_BYTES
    for path in paths:
        content = inside_files.read(workspace, path.strip(), room + 1, never=own)
        if content is not None:
            contents[path], room = content, room - len(content)
        if room < 0:
            most = limits.spell_size(limits.ATTACHMENT_BYTES)
            raise LimitExceeded(f"The artifacts come to more than the limit of {most}.")
    return contents


def _tidy(artifact: Artifact) -> Artifact:
    return Artifact(
        require_text("An artifact's kind", artifact.kind, limits.NAME_BYTES).lower(),
        require_text("An artifact's id", artifact.id, limits.TITLE_BYTES),
    )


def _refusal(card: Card, phantoms: list[Phantom]) -> str:
    listed = "".join(f"\n- {p.kind} {one_line(p.id, 200)}: {p.cause}" for p in phantoms)
    return (
        f"Not completed: {card.id} is still {card.status}, and nothing has changed. "
        f"These claims do not hold:{listed}\n"
        "Either really create each one and retry with its real id, or drop the entry and retry, "
        "or block the card and say what stopped you."
    )
