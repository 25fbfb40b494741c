"""An audit: every verdict worked out again from evidence and git. It changes nothing.

What an audit finds.

The board's half of an audit: every status and verdict, and each verified card's receipt.

The repository's half of an audit, which needs nothing but its notes and its history.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct

from kanproof.board import verdicts
from kanproof.board.context import Board
from kanproof.board.proof import tracking
from kanproof.git import mirrors, tracing
from kanproof.git.command import Git, readable
from kanproof.model import checker
from kanproof.model.cards import TRAILER, Card
from kanproof.model.errors import GitError
from kanproof.model.evidence import Evidence, HandIn, Landed, Located, Reverted
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.receipts import issuing, signer, statements, trust
from kanproof.receipts.signer import SIGNED
from kanproof.receipts.statements import BadReceipt, Opened, Predicate, Statement
from kanproof.store import cards, events, evidence, receipts
from kanproof.store.receipts import StoredReceipt

Kind = Literal[
    # These fail an audit.
    "board_edited",
    "alert",
    "no_receipt",
    "bad_receipt",
    "untrusted_key",
    "note_missing",
    "note_differs",
    "left_base",
    "unreadable",
    "rerun_failed",
    # These are only told.
    "commit_without_receipt",
    "pending",
    "withdrawn",
    "reverted",
    "moved",
    "key_from_board",
    "not_rerun",
]
_KINDS: tuple[Kind, ...] = get_args(Kind)
_ONLY_TOLD = _KINDS[_KINDS.index("commit_without_receipt") :]


class AuditFinding(Struct, frozen=True):
    kind: Kind
    fails: bool
    message: str
    task_id: str | None
    commit: str | None


def finding(
    kind: Kind, message: str, task_id: str | None = None, commit: str | None = None
) -> AuditFinding:
    return AuditFinding(kind, kind not in _ONLY_TOLD, message, task_id, commit)


# A dispatcher signs within a second or so, and an audit may fall in between.
SIGNING_SECONDS = 60


def deleted(card_id: str, commit: str) -> AuditFinding:
    message = "It was verified, and its row has been deleted. A backup will have it."
    return finding("board_edited", message, card_id, commit)


def _was_recovered_from(said: Predicate, facts: list[Evidence]) -> bool:
    """After a restore, a card's evidence is its receipt's, under new seals."""
    try:
        return facts[: len(said.evidence)] == said.facts()
    except BadReceipt:
        return False


class BoardAudit:
    def __init__(self, board: Board) -> None:
        self._board = board
        self.rules = board.config.landing
        self.findings: list[AuditFinding] = []
        self.signers: set[str] = set()
        self.landed: list[Card] = []  # those with nothing forged
        self.receipts: dict[str, StoredReceipt] = {}  # by card; those that bear out their card
        with board.read():
            self.cards = {card.id: card for card in cards.search(board.db, archived=True)}
            for card in self.cards.values():
                self.findings += self._examine(card)
            for card_id, commit in receipts.of_lost_cards(board.db).items():
                self.findings.append(deleted(card_id, commit))
            self.last_seen_as = tracking.last_seen_as(board, self.landed)

    def has_lost(self, card_id: str) -> bool:
        """Whether a card that git has a receipt for was this board's, and not another's.

        Its logs show that, whatever else went with its row: only `archive --rm` removes them.
        """
        return card_id not in self.cards and self._board.paths.logs(card_id).is_dir()

    def is_fresh(self, card: Card) -> bool:
        return self._board.now() - card.updated_at < SIGNING_SECONDS

    def _examine(self, card: Card) -> Iterator[AuditFinding]:
        board = self._board
        if what := verdicts.forgery(board, card):
            yield finding("board_edited", what, card.id, card.landed_commit)
            return
        if alert := verdicts.open_alert(board, card):
            yield finding("alert", alert, card.id, card.landed_commit)
        self.signers |= issuing.sealers(board, card)
        if card.landed_commit:
            self.landed.append(card)
        if card.verified:
            yield from self._examine_receipt(card)

    def _examine_receipt(self, card: Card) -> Iterator[AuditFinding]:
        db, about = self._board.db, (card.id, card.landed_commit)
        if (stored := receipts.of_card(db, card)) is None:
            signed = [event.payload for event in events.of_kind(db, card.id, SIGNED)]
            soon = self.is_fresh(card) and {"commit": card.landed_commit} not in signed
            message = "It is verified, but has no receipt; `kanproof dispatch` signs it."
            yield finding("pending" if soon else "no_receipt", message, *about)
            return
        try:
            opened = statements.open_envelope(stored.envelope)
        except BadReceipt as fault:
            yield finding("bad_receipt", f"Its receipt on the board {fault}.", *about)
            return
        self.signers.add(opened.key_id)
        said = opened.statement.predicate
        is_its_own = (said.card.id, said.landed, said.base) == (*about, card.base)
        is_sealed = said.seal_digest in map(issuing.seal_digest, evidence.chain(db, card))
        if is_its_own and (is_sealed or _was_recovered_from(said, evidence.of_hand_in(db, card))):
            self.receipts[card.id] = stored
        else:
            message = "Its receipt on the board was signed for other evidence than the card has."
            yield finding("bad_receipt", message, *about)


MOST_LISTED = 1000
_LINE = "--format=%H %s"


class RepoAudit:
    def __init__(self, repo: Path, rules: Landing | None) -> None:
        self.repo = repo
        self._rules = rules if rules and Path(rules.repo) == repo else Landing(repo=str(repo))
        self._git = Git(repo)
        self._tips: dict[str, tracing.Tip | None] = {}  # by base
        self._fates: dict[str, dict[str, tracing.Location]] = {}  # by base and landed commit
        self.notes = signer.read_notes(repo)
        self.findings: list[AuditFinding] = []
        self.sound: list[Opened] = []  # those that bear themselves out, whoever signed them
        for commit, note in self.notes.items():
            try:
                opened = statements.open_envelope(note)
                _check(opened.statement, commit)
                self.sound.append(opened)
            except BadReceipt as fault:
                message = f"The note on {commit[:12]} {fault}."
                self.findings.append(finding("bad_receipt", message, None, commit))

    @cached_property
    def _on_forge(self) -> set[str]:
        facts = (fact for each in self.sound for fact in each.statement.predicate.evidence)
        return {fact["base"] for fact in facts if fact["kind"] == "merged"}

    def follow(self, base: str, landed: Collection[str], last_seen_as: Mapping[str, str]) -> None:
        """Look for the work that landed on the base. Call it before asking after any of it."""
        remote = self._rules.remote or ("origin" if base in self._on_forge else None)
        self._tips[base], self._fates[base] = tracing.search(
            self.repo, base, landed, last_seen_as, remote=remote, current_base=self._rules.base
        )

    def holds(self, base: str, commit: str) -> bool:
        return self._fates[base][commit].commit is not None

    def has_commit(self, commit: str) -> bool:
        return bool(mirrors.present(self._git, [commit]))

    def what_became_of(self, base: str, card_id: str, commit: str) -> Iterator[AuditFinding]:
        """Nothing, for work that is still as and where it landed."""
        tip, fate = self._tips[base], self._fates[base][commit]
        if tip is None or fate.commit is None:
            yield finding("left_base", self.why_not_held(base, commit), card_id, commit)
        elif isinstance(now := fate.as_fact(tip.branch), Reverted):
            yield finding("reverted", checker.spell_reverted(now), card_id, commit)
        elif now != Located(branch=base, commit=commit):
            yield finding("moved", checker.spell_located(now, base, commit), card_id, commit)

    def why_not_held(self, base: str, commit: str) -> str:
        if (tip := self._tips[base]) is None or tip.branch != base:
            return f"{self.repo} has no branch {base}, and no other has the work of {commit[:12]}."
        if self._git.text("rev-parse", "--is-shallow-repository") == "true":
            return (
                f"{commit[:12]} is not in this shallow clone; `git fetch --unshallow` deepens it."
            )
        gone = f"{commit[:12]} landed on {base}, and is no longer there in {self.repo}."
        if self.has_commit(commit):
            return gone
        return f"{gone} If it was rebased, fetch that commit so that its work can be followed."

    def without_receipt(self, base: str, receipts: Collection[Opened]) -> Iterator[AuditFinding]:
        """The base's own line of commits, back to where its first receipt's work began."""
        if (tip := self._tips[base]) is None or tip.branch != base:
            return
        said = [each.statement.predicate for each in receipts]
        began = {p.landed: _built_on(p.facts()[0]) for p in said if p.base == base}
        listing = self._git.run(
            "rev-list", "--first-parent", "--no-commit-header", _LINE, tip.commit
        )
        line = [entry.partition(" ")[::2] for entry in listing.split("\n")[:-1]]
        ends = set(began.values())
        end = max((at for at, (commit, _) in enumerate(line) if commit in ends), default=len(line))
        proved = {self._fates[base][landed].commit for landed in began}
        unproved = [(commit, subject) for commit, subject in line[:end] if commit not in proved]
        for commit, subject in unproved[:MOST_LISTED]:
            message = f"{commit[:12]} on {base} has no receipt: {one_line(readable(subject), 100)}"
            yield finding("commit_without_receipt", message, None, commit)
        if more := unproved[MOST_LISTED:]:
            yield finding("commit_without_receipt", f"So do {len(more)} older commits on {base}.")


def _check(statement: Statement, commit: str) -> None:
    said = statement.predicate
    if {statement.subject[0].digest.git_commit, said.landed} != {commit}:
        raise BadReceipt("is the receipt of another commit")
    facts = said.facts()
    if not (verdict := checker.verdict(facts)).verified:
        raise BadReceipt(f"holds evidence that does not verify it ({verdict.reason})")
    if not any(isinstance(f, Landed) and (f.commit, f.base) == (commit, said.base) for f in facts):
        raise BadReceipt("holds the evidence of another commit")


def _built_on(hand_in: object) -> str | None:
    return hand_in.base_commit if isinstance(hand_in, HandIn) else None


Rerun = Callable[[Path, Opened], Iterable[AuditFinding]]


class Audit(Struct, kw_only=True):
    ok: bool
    findings: list[AuditFinding]  # those that fail it come first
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

    def examine(self, named: Collection[Path]) -> Iterator[AuditFinding]:
        if self._on_board:
            yield from self._on_board.findings
            yield from map(_untrusted, sorted(self._on_board.signers - self._trusted))
        for repo in dict.fromkeys([*named, *(Path(str(card.repo)) for card in self._landed)]):
            try:
                rules = self._on_board.rules if self._on_board else None
                yield from self._repository(RepoAudit(repo, rules))
            except GitError as error:
                yield finding("unreadable", f"{repo} cannot be audited. {one_line(str(error))}")

    def _repository(self, repo: RepoAudit) -> Iterator[AuditFinding]:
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
            message = f"{repo.repo} has no receipts. In a clone, {signer.HOW_TO_FETCH} brings them."
            yield finding("note_missing" if _has_landings(repo.repo) else "pending", message)
        for base in sorted(by_base):
            yield from repo.without_receipt(base, signed)

    def _card_in_git(self, repo: RepoAudit, card: Card) -> Iterator[AuditFinding]:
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

    def _receipt_in_git(self, repo: RepoAudit, receipt: Opened) -> Iterator[AuditFinding]:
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


def _untrusted(key_id: str) -> AuditFinding:
    message = "Something is signed by a key that is not trusted here."
    return finding("untrusted_key", f"{message} {trust.how_to_trust(key_id)}")


def _adopted(key_id: str) -> AuditFinding:
    message = "This machine has no key, so the board's own word was taken for its key."
    return finding("key_from_board", f"{message} {trust.how_to_trust(key_id)}")


def _has_landings(repo: Path) -> bool:
    merges = ("--all", "--merges", "--max-count=1", f"--grep={TRAILER}: ")
    return bool(Git(repo).text("rev-list", *merges))
