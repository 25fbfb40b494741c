"""An audit: every verdict worked out again from evidence and git. It changes nothing."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.model.cards import TRAILER, Card
from kanproof.model.errors import GitError
from kanproof.model.text import one_line
from kanproof.receipts import notes, trust
from kanproof.receipts.board_audit import BoardAudit, deleted
from kanproof.receipts.envelopes import Opened
from kanproof.receipts.findings import Finding, finding
from kanproof.receipts.repo_audit import RepoAudit
from kanproof.repo.git import Git

Rerun = Callable[[Path, Opened], Iterable[Finding]]


class Audit(Struct, kw_only=True):
    ok: bool
    findings: list[Finding]  # those that fail it come first
    cards: int  # how many of each were examined
    receipts: int


def audit(
    board: Board | None,
    repos: Collection[Path],
    *,
    keys: Collection[str] = (),
    rerun: Rerun | None = None,
    own_board: bool = False,
) -> Audit:
    """Examine the board, if there is one, the repositories that it landed in, and `repos`.

    Where no key at all is trusted, as after a restore on a new machine, an `own_board`'s are.
    """
    on_board, trusted = BoardAudit(board) if board else None, {*keys} | trust.trusted()
    adopted = on_board.signers if on_board and own_board and not trusted else set()
    auditor = _Auditor(on_board, trusted | adopted, rerun)
    found = dict.fromkeys([*auditor.examine(repos), *map(_adopted, sorted(adopted))])
    findings = sorted(found, key=lambda each: not each.fails)
    return Audit(
        ok=not any(each.fails for each in findings),
        findings=findings,
        cards=len(auditor.cards),
        receipts=len(auditor.proved),
    )


class _Auditor:
    def __init__(self, on_board: BoardAudit | None, trusted: set[str], rerun: Rerun | None) -> None:
        self._on_board, self._trusted, self._rerun = on_board, trusted, rerun
        self.cards = on_board.cards if on_board else {}
        self._landed = on_board.landed if on_board else []
        self.proved: set[str] = set()

    def examine(self, named: Collection[Path]) -> Iterator[Finding]:
        if self._on_board:
            yield from self._on_board.findings
            yield from map(_untrusted, sorted(self._on_board.signers - self._trusted))
        for repo in dict.fromkeys([*named, *(Path(str(card.repo)) for card in self._landed)]):
            try:
                yield from self._repository(RepoAudit(repo, self._remote_of(repo)))
            except GitError as error:
                yield finding("unreadable", f"{repo} cannot be audited. {one_line(str(error))}")

    def _remote_of(self, repo: Path) -> str | None:
        rules = self._on_board.rules if self._on_board else None
        return rules.remote if rules and Path(rules.repo) == repo else None

    def _repository(self, repo: RepoAudit) -> Iterator[Finding]:
        own = [card for card in self._landed if Path(str(card.repo)) == repo.repo]
        signed = [each for each in repo.sound if each.key_id in self._trusted]
        yield from repo.findings
        yield from map(_untrusted, sorted({each.key_id for each in repo.sound} - self._trusted))
        by_base: dict[str, set[str]] = defaultdict(set)
        for card in own:
            by_base[str(card.base)].add(str(card.landed_commit))
        for said in (each.statement.predicate for each in signed):
            by_base[said.base].add(said.landed)
        for base, landed in by_base.items():
            repo.follow(base, landed, self._on_board.last_seen_as if self._on_board else {})
        for card in own:
            yield from self._card_in_git(repo, card)
        for each in signed:
            yield from self._receipt_in_git(repo, each)
        if not (repo.notes or self.cards):
            message = f"{repo.repo} has no receipts. In a clone, {notes.HOW_TO_FETCH} brings them."
            yield finding("note_missing" if _has_landings(repo.repo) else "pending", message)
        for base in sorted(by_base):
            yield from repo.without_receipt(base, signed)

    def _card_in_git(self, repo: RepoAudit, card: Card) -> Iterator[Finding]:
        assert self._on_board is not None
        base, commit = str(card.base), str(card.landed_commit)
        yield from repo.what_became_of(base, card.id, commit)
        stored, note = self._on_board.receipts.get(card.id), repo.notes.get(commit)
        if stored is None or note == stored.envelope.encode():
            return
        fix = f"`kanproof receipt {card.id} --write-note` writes it from the board."
        if note is not None:
            yield finding("note_differs", f"Its note is not its receipt. {fix}", card.id, commit)
        else:
            soon = not stored.noted and self._on_board.is_fresh(card)
            message = f"Its receipt is not in git's notes. {fix}"
            yield finding("pending" if soon else "note_missing", message, card.id, commit)

    def _receipt_in_git(self, repo: RepoAudit, receipt: Opened) -> Iterator[Finding]:
        said = receipt.statement.predicate
        about = said.card.id, said.landed
        card, is_held = self.cards.get(said.card.id), repo.holds(said.base, said.landed)
        if self._on_board and self._on_board.has_lost(said.card.id):
            yield deleted(*about)
        if card is None or card.landed_commit == said.landed:
            yield from repo.what_became_of(said.base, *about)
        elif not is_held:
            why = repo.why_not_held(said.base, said.landed)
            yield finding("withdrawn", f"{why} The card no longer claims it.", *about)
        if not is_held or said.landed in self.proved:
            return
        self.proved.add(said.landed)
        if self._rerun and repo.has_commit(said.landed):
            yield from self._rerun(repo.repo, receipt)
        elif self._rerun:
            yield finding("not_rerun", "Not run again, as git has pruned its commit.", *about)


def _untrusted(key_id: str) -> Finding:
    message = "Something is signed by a key that is not trusted here."
    return finding("untrusted_key", f"{message} {trust.how_to_trust(key_id)}")


def _adopted(key_id: str) -> Finding:
    message = "This machine has no key, so the board's own word was taken for its key."
    return finding("key_from_board", f"{message} {trust.how_to_trust(key_id)}")


def _has_landings(repo: Path) -> bool:
    merges = ("--all", "--merges", "--max-count=1", f"--grep={TRAILER}: ")
    return bool(Git(repo).text("rev-list", *merges))
