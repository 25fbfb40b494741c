"""Finds in git the landings that a board has missed, so that no card lands twice.

A board cannot tell that it was restored from a backup, so every dispatcher looks.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.board.evidence import landing, pulls, tracking
from kanproof.board.verdicts import record_verdict
from kanproof.git.bases import tracking_ref
from kanproof.git.command import Git
from kanproof.git.locate import HEADS, is_repo, read_ref
from kanproof.model.cards import FINISHED, TRAILER, Card
from kanproof.model.evidence import Candidate, Evidence, HandIn, Landed, Proposed
from kanproof.receipts import signer
from kanproof.receipts.statements import BadReceipt
from kanproof.store import bases, cards, evidence, receipts

if TYPE_CHECKING:
    from kanproof.receipts.statements import SignedStatement


def recover(board: Board, repo: str) -> list[str]:
    """Record the landings that git shows and the board lacks. Return those cards' ids."""
    found = []
    for receipt, envelope in unknown_receipts(board, repo):
        with board.write():
            card = cards.get(board.db, receipt.statement.predicate.card.id)
            if card and card.repo == repo and _import_receipt(board, card, receipt, envelope):
                found.append(card.id)
    for card_id, landings in _landings_by_card(board, repo).items():
        if (card := cards.get(board.db, card_id)) and _has_missed(board, card, landings):
            with board.write():
                if _has_missed(board, card := board.card(card_id), landings):
                    why = f"It has no receipt; in a clone, {signer.HOW_TO_FETCH} brings them."
                    _record_unproved(board, card, landings[0], why)
                    found.append(card_id)
    return list(dict.fromkeys(found))


def hold_doubtful(board: Board, since: int) -> list[str]:
    """Block the ready cards that may have landed after `since`. Return their ids.

    A rebase drops the merge that names a card, and a fresh clone has no receipts.
    """
    held = []
    why = (
        "It may have landed since the backup: its base has new commits, and git has no receipts. "
        f"In a clone, {signer.HOW_TO_FETCH} brings them. If it has not landed, unblock it."
    )
    for sample in bases.one_card_per_base(board.db):
        repo = Path(str(sample.repo))
        if not is_repo(repo) or read_ref(repo, signer.REF):
            continue
        options = ("-1", "--first-parent", "--no-merges", "--ignore-missing")
        if Git(repo).text(
            "rev-list", *options, f"--max-age={since + 1}", f"{HEADS}{sample.base}", "--"
        ):
            with board.write():
                for card in bases.sharing_base_with(board.db, sample):
                    if card.status == "ready":
                        transitions.block_for_person(board, card, why)
                        held.append(card.id)
    return held


def unknown_receipts(board: Board, repo: str) -> list[tuple["SignedStatement", str]]:
    """List the receipts in git's notes that the board lacks, oldest first, with envelopes."""
    found, known = [], bases.commits_with_receipts(board.db, repo)
    for commit, note in signer.read_notes(Path(repo), excluding=known).items():
        from kanproof.receipts.statements import open_envelope  # slow to import, and seldom needed

        with suppress(BadReceipt):  # `audit` reports it
            receipt = open_envelope(note)
            if receipt.statement.predicate.landed == commit and receipt.statement.predicate.facts():
                found.append((receipt, note.decode()))
    return sorted(found, key=lambda each: each[0].statement.predicate.landed_at)


def _import_receipt(board: Board, card: Card, receipt: "SignedStatement", envelope: str) -> bool:
    """Record a receipt's landing. Its evidence gets our seal, so its signer must be trusted."""
    from kanproof.receipts import trust

    predicate = receipt.statement.predicate
    landed = Landed(commit=predicate.landed, base=predicate.base)
    is_trusted = receipt.key_id in trust.trusted()
    if card.status in FINISHED and card.status != "done":
        return False
    if landed in bases.landings_of(board.db, card.id):  # only its proof can be new
        lacks_proof = not (card.verified or receipts.of_card(board.db, card))
        if not (is_trusted and lacks_proof and card.landed_commit == predicate.landed):
            return False
    elif not is_trusted and _is_in_queue(board, card, predicate.landed):
        return False
    if is_trusted:
        _record(board, card, landed, predicate.facts())
        signer.store_receipt(board, card, envelope)
    else:
        why = (
            "Its receipt is signed by a key that is not trusted here. If that key is yours, run "
            f"`kanproof key --trust {receipt.key_id}`, and then `kanproof dispatch`."
        )
        _record_unproved(board, card, landed, why)
    return True


def _has_missed(board: Board, card: Card, landings: list[Landed]) -> bool:
    """Whether git shows more landings than the board. A rebase changes ids, so they are counted."""
    if card.status in FINISHED or _is_in_queue(board, card, landings[0].commit):
        return False
    history = evidence.of_card(board.db, card.id)
    if pulls.all_of(history, Proposed):  # its forge says what became of it
        return False
    return len(landings) > len(pulls.all_of(history, Landed))


def _is_in_queue(board: Board, card: Card, commit: str) -> bool:
    """Whether the merge queue tested that commit, and so will record the landing itself."""
    tried = pulls.all_of(evidence.of_hand_in(board.db, card), Candidate)
    return card.status == "landing" and commit in (candidate.commit for candidate in tried)


def _landings_by_card(board: Board, repo: str) -> dict[str, list[Landed]]:
    """Find each card's landings, newest first, on the bases of cards that have yet to land."""
    config = board.config.landing
    remote = config.remote if config and config.repo == repo else None
    branches = {str(card.base) for card in bases.one_card_per_base(board.db) if card.repo == repo}
    if branches and config and config.repo == repo and config.base:
        branches.add(config.base)
    found: dict[str, list[Landed]] = defaultdict(list)
    log_format = f"--format=%H %(trailers:key={TRAILER},valueonly,separator=%x20)"
    options = ("--first-parent", "--ignore-missing", "--no-commit-header", f"--grep={TRAILER}: ")
    for base in sorted(branches):
        # A worker can write the trailer too, but never in a merge on the base's own line.
        where = (tracking_ref(remote, base),) if remote else ("--merges", HEADS + base)
        for line in (
            Git(Path(repo)).text("rev-list", *options, log_format, *where, "--").splitlines()
        ):
            commit, *named = line.split()
            if named and all(each.commit != commit for each in found[named[-1]]):
                found[named[-1]].append(Landed(commit=commit, base=base))
    return found


def _record_unproved(board: Board, card: Card, landed: Landed, why: str) -> None:
    _record(board, card, landed, [HandIn(run_id=None, commit=landed.commit), landed])
    board.change(
        card, reason=f"Git shows that it landed, but this board has no record of it. {why}"
    )


def _record(board: Board, card: Card, landed: Landed, facts: Sequence[Evidence]) -> None:
    """Store the facts as the card's evidence, mark it done, and record the checker's verdict."""
    hand_in_id = evidence.append(board.db, card.id, facts[0], board.now())
    pulls.record(board, card, *facts[1:])
    board.change(card, needs_person=False)  # whatever it waited for was given before it landed
    transitions.move(
        board,
        card,
        "recover",
        "done",
        "landed",
        {"commit": landed.commit, "base": landed.base, "recovered": True},
        hand_in_id=hand_in_id,
        landed_commit=landed.commit,
        base=landed.base,
    )
    record_verdict(board, card)
    landing.pass_on_judgement(board, card)
    tracking.note_landing(board, card, None)  # its work may have left the base since
