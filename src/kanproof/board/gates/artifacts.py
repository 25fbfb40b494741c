"""Checking the artifacts that a completion says it created.

Other packages add kinds of artifact through an entry point.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from kanproof.board import notes
from kanproof.board.context import Board
from kanproof.model import limits
from kanproof.model.cards import Artifact, Card, Claim
from kanproof.model.errors import KanproofError, LimitExceeded, PhantomClaim
from kanproof.model.events import EventKind
from kanproof.model.text import one_line, require_text
from kanproof.store import cards, events, links

REFUSED_EVENT: EventKind = "completion_blocked_hallucination"

ENTRY_POINT_GROUP = "kanproof.verifiers"
TIMEOUT_SECONDS = 15.0
_NOT_ITS_OWN = "it exists, but this card's work did not create it"

# True: it exists. A string: why not. False: nothing can check this kind.
Finding = bool | str


class MissingArtifact(Struct, frozen=True):
    kind: str
    id: str
    cause: str


class CheckedClaims(Struct):
    verified: list[Artifact] = []
    advisory: list[Artifact] = []  # of kinds that nothing can check: recorded, never proof
    phantoms: list[MissingArtifact] = []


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
    return list(dict.fromkeys(map(_normalize, listed)))


def check(board: Board, card: Card, claimed: list[Artifact], summary: str | None) -> CheckedClaims:
    """Refuse the completion if any artifact is missing. Only the event log changes."""
    if not claimed:
        return CheckedClaims()

    checked = CheckedClaims()
    from_plugins = _ask_plugins(card, [item for item in claimed if item.kind not in BUILT_IN])
    for artifact in claimed:
        finding = from_plugins.get(artifact) or _built_in(board, card, artifact)
        if isinstance(finding, str):
            checked.phantoms.append(MissingArtifact(artifact.kind, artifact.id, finding))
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


def as_payload(board: Board, card: Card, checked: CheckedClaims) -> dict[str, Any]:
    """Describe an accepted completion's claims for its event, with those dropped on a retry."""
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
    """Read the files that a worker leaves for later cards, which cannot see its workspace."""
    from kanproof.util import untrusted_folders

    # The board's own files hold hidden checks, and closing one would drop SQLite's locks on it.
    own = [database + suffix for suffix in ("", "-wal", "-shm")]
    workspace, contents, room = Path(str(card.workspace_path)), {}, limits.ATTACHMENT_BYTES
    for path in paths:
        content = untrusted_folders.read_inside(workspace, path.strip(), room + 1, never=own)
        if content is not None:
            contents[path], room = content, room - len(content)
        if room < 0:
            most = limits.format_size(limits.ATTACHMENT_BYTES)
            raise LimitExceeded(f"The artifacts come to more than the limit of {most}.")
    return contents


def _normalize(artifact: Artifact) -> Artifact:
    return Artifact(
        require_text("An artifact's kind", artifact.kind, limits.NAME_BYTES).lower(),
        require_text("An artifact's id", artifact.id, limits.TITLE_BYTES),
    )


def _refusal(card: Card, phantoms: list[MissingArtifact]) -> str:
    listed = "".join(f"\n- {p.kind} {one_line(p.id, 200)}: {p.cause}" for p in phantoms)
    return (
        f"Not completed: {card.id} is still {card.status}, and nothing has changed. "
        f"These claims do not hold:{listed}\n"
        "Either really create each one and retry with its real id, or drop the entry and retry, "
        "or block the card and say what stopped you."
    )


def _built_in(board: Board, card: Card, item: Artifact) -> Finding:
    if item.kind not in BUILT_IN:
        return False
    try:
        return BUILT_IN[item.kind](board, card, item.id)
    except (KanproofError, OSError) as error:
        return f"could not check it: {one_line(str(error), 200)}"


def _card(board: Board, card: Card, claimed_id: str) -> Finding:
    claimed = cards.get(board.db, claimed_id)
    if claimed is None:
        return "there is no such card"
    if cards.maker_of(board.db, claimed.id) == card.id:
        return True
    # Work done by hand has no run to show for itself.
    by_hand = not board.actor.in_run and claimed.created_by_run is None and claimed.id != card.id
    if by_hand and (
        claimed.created_by in (card.id, card.assignee or card.id)
        or card.id in links.parent_ids(board.db, claimed.id)
    ):
        return True
    return _NOT_ITS_OWN


def _cron(board: Board, card: Card, job_id: str) -> Finding:
    from kanproof.store import jobs

    job = jobs.get(board.db, job_id)
    if job is None:
        return "there is no cron job with this id"
    by_hand = not board.actor.in_run and job.created_by_card is None
    if job.created_by_card == card.id or (by_hand and job.created_at >= card.created_at):
        return True
    return _NOT_ITS_OWN


def _file(board: Board, card: Card, path: str) -> Finding:
    from kanproof.util import untrusted_folders

    if card.workspace_path is None:
        return "the card has no workspace yet"
    inside = untrusted_folders.locate_inside(Path(card.workspace_path), path)
    if inside is None:
        return "it is not inside the workspace"
    return (
        os.path.exists(Path(card.workspace_path, inside))
        or "there is no such file in the workspace"
    )


def _commit(board: Board, card: Card, commit: str) -> Finding:
    from kanproof.board.runs import workspaces

    return workspaces.holds_commit(board, card, commit) or "it is not a commit of this card's work"


def _pull_request(board: Board, card: Card, named: str) -> Finding:
    """It shows only that one exists. The queue never takes a card's pull request from a claim."""
    landing = board.config.landing
    if landing is None or landing.remote is None:
        return False
    if board.repos.elsewhere(landing.repo) and not (landing.forge_url and landing.forge_repo):
        return "this machine can check it only with `forge_url` and `forge_repo` under [landing]"
    from kanproof.board.evidence import pulls
    from kanproof.forges import base, registry

    found = base.find_pull(registry.connect(landing), named)
    if isinstance(found, str):
        return found
    is_its_own = not card.is_code or found.branch == pulls.branch_of(card)
    return is_its_own or "it exists, but is not from this card's branch"


def _ask_plugins(card: Card, claimed: list[Artifact]) -> dict[Artifact, Finding]:
    """Run the plugins' verifiers at once, in threads that are abandoned at one deadline."""
    if not claimed:
        return {}
    from importlib.metadata import entry_points  # slow to import, and seldom needed
    from threading import Thread

    plugins = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    no_answer = f"could not check it: no answer in {TIMEOUT_SECONDS:g} seconds"
    findings: dict[Artifact, Finding] = {
        item: no_answer for item in claimed if item.kind in plugins
    }

    def ask(item: Artifact) -> None:
        claim = Claim(item.kind, item.id, card.id, card.workspace_path)
        findings[item] = _run_verifier(plugins[item.kind].load, claim)

    threads = [Thread(target=ask, args=(item,), daemon=True) for item in findings]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + TIMEOUT_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return dict(findings)  # a copy, so that a late answer changes nothing


def _run_verifier(load: Callable[[], Callable[[Claim], object]], claim: Claim) -> Finding:
    try:
        answer = load()(claim)
    except BaseException as error:  # another package's code: however it fails, we refuse
        return f"could not check it: {one_line(repr(error), 200)}"
    if isinstance(answer, bool):
        return answer or "it does not exist"
    if isinstance(answer, str) and answer.strip():
        return one_line(answer, 400)
    return f"could not check it: its verifier gave a {type(answer).__name__}"


BUILT_IN: dict[str, Callable[[Board, Card, str], Finding]] = {
    "card": _card,
    "cron": _cron,
    "file": _file,
    "commit": _commit,
    "pr": _pull_request,
}
