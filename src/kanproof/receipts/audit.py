"""The audit, which works out every verdict again from evidence and git, and changes nothing."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board import verdicts
from kanproof.board.context import Board
from kanproof.board.evidence import tracking
from kanproof.board.evidence.preflights import hidden_paths
from kanproof.checks.execution import CheckContext, run_uncached
from kanproof.checks.flaky import FlakyTests
from kanproof.checks.results import describe_failure, last_output_line, result_of
from kanproof.checks.shared_checkouts import SharedCheckouts
from kanproof.git import mirrors, tracing
from kanproof.git.command import Git, readable
from kanproof.landing.attempts import RECOVERABLE_ERRORS
from kanproof.model import checker
from kanproof.model.cards import TRAILER, Card
from kanproof.model.checker import last_judgement, latest_candidate
from kanproof.model.errors import GitError
from kanproof.model.evidence import (
    HIDDEN_CHECK,
    WITHHELD,
    Candidate,
    Check,
    Evidence,
    HandIn,
    Landed,
    Located,
    Reverted,
)
from kanproof.model.settings import Config, Landing
from kanproof.model.text import one_line
from kanproof.receipts import issuing, regrading, signer, statements, trust
from kanproof.receipts.signer import SIGNED
from kanproof.receipts.statements import BadReceipt, Predicate, SignedStatement, Statement
from kanproof.sandbox.backends import select_backend
from kanproof.store import cards, events, evidence, receipts
from kanproof.store.receipts import StoredReceipt
from kanproof.util.paths import BoardPaths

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
    "proof_differs",
    # These are only reported.
    "commit_without_receipt",
    "pending",
    "withdrawn",
    "reverted",
    "moved",
    "key_from_board",
    "not_rerun",
]
_KINDS: tuple[Kind, ...] = get_args(Kind)
_INFORMATIONAL = _KINDS[_KINDS.index("commit_without_receipt") :]

# A dispatcher signs within a second or so, and an audit may fall in between.
_SIGNING_SECONDS = 60

_MAX_LISTED = 1000
_LOG_FORMAT = "--format=%H %s"


class AuditFinding(Struct, frozen=True):
    kind: Kind
    fails: bool
    message: str
    task_id: str | None
    commit: str | None


class Rerunner(Struct, frozen=True):
    """Runs a receipt's checks again on the commit that landed, and measures its proof again.

    The commands come from the receipt. `config` gives the sandbox, `env`, `copy` and so on.
    """

    config: Config
    config_was_named: bool
    paths: BoardPaths
    board: Board | None  # which alone has the hidden checks
    announce: Callable[[str], None]

    def __call__(self, repo: Path, receipt: SignedStatement) -> Iterator[AuditFinding]:
        # The kanproof.toml that comes with a stranger's clone must not switch the sandbox off.
        is_ours = self.config_was_named or receipt.key_id in trust.own()
        rerunner = self if is_ours else replace(self, config=Config())
        return rerunner._rerun(repo, receipt.statement.predicate)

    def _rerun(self, repo: Path, predicate: Predicate) -> Iterator[AuditFinding]:
        about, (candidate, _) = (
            (predicate.card.id, predicate.landed),
            latest_candidate(predicate.facts()),
        )
        assert candidate is not None
        card = cards.get(self.board.db, predicate.card.id) if self.board else None
        hidden_check = card.hidden_check if card else None
        checks = _runnable_checks(candidate, hidden_check)
        if skipped := [one_line(check.name) for check in candidate.checks if check not in checks]:
            message = f"Not run again, as the receipt withholds a command: {', '.join(skipped)}."
            yield _finding("not_rerun", message, *about)
        if not checks:
            return
        sandbox = select_backend(self.config.sandbox).name
        self.announce(
            f"Checking {predicate.card.id} again on {predicate.landed[:12]} (sandbox: {sandbox})"
        )
        try:
            landing = self._landing(repo, candidate)
            for kind, message in self._run_checks(landing, predicate, checks, hidden_check):
                yield _finding(kind, message, *about)
        except RECOVERABLE_ERRORS as error:
            yield _finding("rerun_failed", one_line(str(error)), *about)

    def _landing(self, repo: Path, candidate: Candidate) -> Landing:
        landing = self.config.landing
        if landing is None or Path(landing.repo) != repo:
            landing = Landing(repo=str(repo))
        checks = {check.name: check.command for check in candidate.checks}
        return replace(landing, setup=candidate.setup, checks=checks)

    def _run_checks(
        self,
        landing: Landing,
        predicate: Predicate,
        checks: Sequence[Check],
        hidden_check: str | None,
    ) -> Iterator[tuple[Kind, str]]:
        candidate, _ = latest_candidate(predicate.facts())
        judged = last_judgement(predicate.facts())
        assert candidate is not None
        assert judged is not None  # or the receipt would not have verified
        context = CheckContext(
            landing=landing,
            config=self.config,
            paths=self.paths,
            hidden=tuple(hidden_paths(self.board)) if self.board else (),
            hidden_check=hidden_check,
        ).with_rules_of(predicate.landed)
        with SharedCheckouts(predicate.landed) as shared:
            context = replace(context, executor=shared)
            flaky = FlakyTests(context, candidate.onto, judged.flaky_tests, judged.known_failures)
            runs = run_uncached(flaky.settling_context(), predicate.landed, checks)
            results = (result_of(run, run, judged.known_failures) for run in runs.values())
            failures = [result for result in results if result.result != "pass"]
            for result in failures:
                ending = f"when run again{last_output_line(result)}"
                yield "rerun_failed", f"{describe_failure(result)} {ending}."
            is_whole = not failures and len(checks) == len(candidate.checks)
            if not (is_whole and judged.proof) or judged.proof.grade == "unknown":
                return
            proof = regrading.measure(context, predicate.facts(), predicate.landed, runs)
        if proof.grade == "unknown":
            yield "not_rerun", f"Its proof was not measured again. {proof.reason}"
        else:
            for message in regrading.overstatements(judged.proof, proof):
                yield "proof_differs", message


class Audit(Struct, kw_only=True):
    ok: bool
    findings: list[AuditFinding]  # those that fail it come first
    cards: int  # how many of each were examined
    receipts: int


class BoardAudit:
    """Checks every status and verdict on a board, and each verified card's receipt."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self.landing = board.config.landing
        self.findings: list[AuditFinding] = []
        self.signers: set[str] = set()
        self.landed: list[Card] = []  # those with nothing forged
        self.receipts: dict[str, StoredReceipt] = {}  # by card; only those that match their card
        with board.read():
            self.cards = {card.id: card for card in cards.search(board.db, archived=True)}
            for card in self.cards.values():
                self.findings += self._examine(card)
            for card_id, commit in receipts.of_lost_cards(board.db).items():
                self.findings.append(_deleted(card_id, commit))
            self.last_seen_as = tracking.last_seen_as(board, self.landed)
            self.undos = tracking.undos(board)

    def has_lost(self, card_id: str) -> bool:
        """Whether a card that git has a receipt for was this board's, and not another's.

        Its logs show that, whatever else went with its row: only `archive --rm` removes them.
        """
        return card_id not in self.cards and self._board.paths.logs(card_id).is_dir()

    def is_fresh(self, card: Card) -> bool:
        return self._board.now() - card.updated_at < _SIGNING_SECONDS

    def _examine(self, card: Card) -> Iterator[AuditFinding]:
        board = self._board
        if forgery := verdicts.forgery(board, card):
            yield _finding("board_edited", forgery, card.id, card.landed_commit)
            return
        if alert := verdicts.open_alert(board, card):
            yield _finding("alert", alert, card.id, card.landed_commit)
        self.signers |= issuing.sealers(board, card)
        if card.landed_commit:
            self.landed.append(card)
        if card.verified:
            yield from self._examine_receipt(card)

    def _examine_receipt(self, card: Card) -> Iterator[AuditFinding]:
        db, about = self._board.db, (card.id, card.landed_commit)
        if (stored := receipts.of_card(db, card)) is None:
            signings = [event.payload for event in events.of_kind(db, card.id, SIGNED)]
            is_pending = self.is_fresh(card) and {"commit": card.landed_commit} not in signings
            message = "It is verified, but has no receipt; `kanproof dispatch` signs it."
            yield _finding("pending" if is_pending else "no_receipt", message, *about)
            return
        try:
            signed = statements.open_envelope(stored.envelope)
        except BadReceipt as error:
            yield _finding("bad_receipt", f"Its receipt on the board {error}.", *about)
            return
        self.signers.add(signed.key_id)
        predicate = signed.statement.predicate
        is_its_own = (predicate.card.id, predicate.landed, predicate.base) == (*about, card.base)
        is_sealed = predicate.seal_digest in map(issuing.seal_digest, evidence.chain(db, card))
        if is_its_own and (
            is_sealed or _was_recovered_from(predicate, evidence.of_hand_in(db, card))
        ):
            self.receipts[card.id] = stored
        else:
            message = "Its receipt on the board was signed for other evidence than the card has."
            yield _finding("bad_receipt", message, *about)


class RepoAudit:
    """Checks a repository's receipts, using nothing but its notes and its history."""

    def __init__(self, repo: Path, landing: Landing | None) -> None:
        self.repo = repo
        self._landing = (
            landing if landing and Path(landing.repo) == repo else Landing(repo=str(repo))
        )
        self._git = Git(repo)
        self._tips: dict[str, tracing.Tip | None] = {}  # by base
        self._locations: dict[str, dict[str, tracing.Location]] = {}  # by base and landed commit
        self.notes = signer.read_notes(repo)
        self.findings: list[AuditFinding] = []
        self.undos: dict[str, tuple[str, ...]] = {}
        self.valid: list[SignedStatement] = []  # consistent receipts, whoever signed them
        for commit, note in self.notes.items():
            try:
                signed = statements.open_envelope(note)
                _check_statement(signed.statement, commit)
                self.valid.append(signed)
                if reverts := signed.statement.predicate.evidence[0].get("reverts"):
                    self.undos[commit] = tuple(reverts)
            except BadReceipt as error:
                message = f"The note on {commit[:12]} {error}."
                self.findings.append(_finding("bad_receipt", message, None, commit))

    @cached_property
    def _on_forge(self) -> set[str]:
        facts = (fact for each in self.valid for fact in each.statement.predicate.evidence)
        return {fact["base"] for fact in facts if fact["kind"] == "merged"}

    def follow(self, base: str, landed: Collection[str], last_seen_as: Mapping[str, str]) -> None:
        """Locate the work that landed on the base. Call this before asking about that work."""
        remote = self._landing.remote or ("origin" if base in self._on_forge else None)
        self._tips[base], self._locations[base] = tracing.search(
            self.repo,
            base,
            landed,
            last_seen_as,
            remote=remote,
            current_base=self._landing.base,
            undos=self.undos,
        )

    def holds(self, base: str, commit: str) -> bool:
        return self._locations[base][commit].commit is not None

    def has_commit(self, commit: str) -> bool:
        return bool(mirrors.present(self._git, [commit]))

    def location_findings(self, base: str, card_id: str, commit: str) -> Iterator[AuditFinding]:
        """Report work that has been lost, reverted or moved since it landed."""
        tip, location = self._tips[base], self._locations[base][commit]
        if tip is None or location.commit is None:
            yield _finding("left_base", self.explain_missing(base, commit), card_id, commit)
        elif isinstance(now := location.as_fact(tip.branch), Reverted):
            yield _finding("reverted", checker.describe_reverted(now), card_id, commit)
        elif now != Located(branch=base, commit=commit):
            yield _finding("moved", checker.describe_located(now, base, commit), card_id, commit)

    def explain_missing(self, base: str, commit: str) -> str:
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

    def without_receipt(
        self, base: str, receipts: Collection[SignedStatement]
    ) -> Iterator[AuditFinding]:
        """Report the base's commits that have no receipt, back to where the first receipt began."""
        if (tip := self._tips[base]) is None or tip.branch != base:
            return
        predicate = [each.statement.predicate for each in receipts]
        began = {p.landed: _built_on(p.facts()[0]) for p in predicate if p.base == base}
        listing = self._git.run(
            "rev-list", "--first-parent", "--no-commit-header", _LOG_FORMAT, tip.commit
        )
        line = [entry.partition(" ")[::2] for entry in listing.split("\n")[:-1]]
        # Work that was built on carried tests began at a commit that is on no branch.
        merges = (latest_candidate(p.facts())[0] for p in predicate if p.base == base)
        ends = {*began.values(), *(merge.onto for merge in merges if merge)}
        end = max((at for at, (commit, _) in enumerate(line) if commit in ends), default=len(line))
        # Work that landed on another branch may have been merged into this one.
        proved = {self._locations[p.base][p.landed].commit for p in predicate}
        proved |= {p.landed for p in predicate}
        unproved = [(commit, subject) for commit, subject in line[:end] if commit not in proved]
        for commit, subject in unproved[:_MAX_LISTED]:
            message = f"{commit[:12]} on {base} has no receipt: {one_line(readable(subject), 100)}"
            yield _finding("commit_without_receipt", message, None, commit)
        if more := unproved[_MAX_LISTED:]:
            yield _finding("commit_without_receipt", f"So do {len(more)} older commits on {base}.")


def audit(
    board: Board | None,
    repos: Collection[Path],
    *,
    keys: Collection[str] = (),
    rerun: Rerunner | None = None,
    own_board: bool = False,
) -> Audit:
    """Examine the board, if there is one, the repositories that it landed in, and `repos`.

    If no key is trusted, as after a restore on a new machine, the keys of an `own_board` are used.
    """
    on_board, trusted = BoardAudit(board) if board else None, {*keys} | trust.trusted()
    adopted = on_board.signers if on_board and own_board and not trusted else set()
    auditor = _Auditor(on_board, trusted | adopted, rerun)
    found = dict.fromkeys([*auditor.examine(repos), *map(_adopted_key, sorted(adopted))])
    findings = sorted(found, key=lambda each: not each.fails)
    return Audit(
        ok=not any(each.fails for each in findings),
        findings=findings,
        cards=len(auditor.cards),
        receipts=len(auditor.proved),
    )


def _finding(
    kind: Kind, message: str, task_id: str | None = None, commit: str | None = None
) -> AuditFinding:
    return AuditFinding(kind, kind not in _INFORMATIONAL, message, task_id, commit)


def _deleted(card_id: str, commit: str) -> AuditFinding:
    message = "It was verified, and its row has been deleted. A backup will have it."
    return _finding("board_edited", message, card_id, commit)


def _is_same_receipt(note: bytes, envelope: str) -> bool:
    """Someone may have added a signature to the note."""
    try:
        return note == envelope.encode() or (
            statements.open_envelope(note) == statements.open_envelope(envelope)
        )
    except BadReceipt:
        return False


def _was_recovered_from(predicate: Predicate, facts: list[Evidence]) -> bool:
    """Whether the evidence was restored from this receipt, and so has new seals."""
    try:
        return facts[: len(predicate.evidence)] == predicate.facts()
    except BadReceipt:
        return False


def _check_statement(statement: Statement, commit: str) -> None:
    predicate = statement.predicate
    if {statement.subject[0].digest.git_commit, predicate.landed} != {commit}:
        raise BadReceipt("is the receipt of another commit")
    facts = predicate.facts()
    if not (verdict := checker.verdict(facts)).verified:
        raise BadReceipt(f"holds evidence that does not verify it ({verdict.reason})")
    if not any(
        isinstance(f, Landed) and (f.commit, f.base) == (commit, predicate.base) for f in facts
    ):
        raise BadReceipt("holds the evidence of another commit")


def _built_on(hand_in: object) -> str | None:
    return hand_in.base_commit if isinstance(hand_in, HandIn) else None


def _runnable_checks(candidate: Candidate, hidden_check: str | None) -> list[Check]:
    if (candidate.setup or "").startswith(WITHHELD):
        return []
    return [
        check
        for check in candidate.checks
        if not check.command.startswith(WITHHELD) or (check.name == HIDDEN_CHECK and hidden_check)
    ]


class _Auditor:
    def __init__(
        self, on_board: BoardAudit | None, trusted: set[str], rerun: Rerunner | None
    ) -> None:
        self._on_board, self._trusted, self._rerun = on_board, trusted, rerun
        self.cards = on_board.cards if on_board else {}
        self._landed = on_board.landed if on_board else []
        self.proved: set[str] = set()

    def examine(self, named: Collection[Path]) -> Iterator[AuditFinding]:
        if self._on_board:
            yield from self._on_board.findings
            yield from map(_untrusted_key, sorted(self._on_board.signers - self._trusted))
        for repo in dict.fromkeys([*named, *(Path(str(card.repo)) for card in self._landed)]):
            try:
                landing = self._on_board.landing if self._on_board else None
                yield from self._examine_repo(RepoAudit(repo, landing))
            except GitError as error:
                yield _finding("unreadable", f"{repo} cannot be audited. {one_line(str(error))}")

    def _examine_repo(self, repo: RepoAudit) -> Iterator[AuditFinding]:
        own = [card for card in self._landed if Path(str(card.repo)) == repo.repo]
        signed = [each for each in repo.valid if each.key_id in self._trusted]
        yield from repo.findings
        yield from map(_untrusted_key, sorted({each.key_id for each in repo.valid} - self._trusted))
        by_base: dict[str, set[str]] = defaultdict(set)
        for card in own:
            by_base[str(card.base)].add(str(card.landed_commit))
        for predicate in (each.statement.predicate for each in signed):
            by_base[predicate.base].add(predicate.landed)
        repo.undos |= self._on_board.undos if self._on_board else {}
        for base, landed in by_base.items():
            repo.follow(base, landed, self._on_board.last_seen_as if self._on_board else {})
        for card in own:
            yield from self._card_in_git(repo, card)
        for each in signed:
            yield from self._receipt_in_git(repo, each)
        if not (repo.notes or self.cards):
            message = f"{repo.repo} has no receipts. In a clone, {signer.HOW_TO_FETCH} brings them."
            yield _finding("note_missing" if _has_landings(repo.repo) else "pending", message)
        for base in sorted(by_base):
            yield from repo.without_receipt(base, signed)

    def _card_in_git(self, repo: RepoAudit, card: Card) -> Iterator[AuditFinding]:
        assert self._on_board is not None
        base, commit = str(card.base), str(card.landed_commit)
        yield from repo.location_findings(base, card.id, commit)
        stored, note = self._on_board.receipts.get(card.id), repo.notes.get(commit)
        if stored is None or (note and _is_same_receipt(note, stored.envelope)):
            return
        fix = f"`kanproof receipt {card.id} --write-note` writes it from the board."
        if note is not None:
            yield _finding("note_differs", f"Its note is not its receipt. {fix}", card.id, commit)
        else:
            is_pending = not stored.noted and self._on_board.is_fresh(card)
            message = f"Its receipt is not in git's notes. {fix}"
            yield _finding("pending" if is_pending else "note_missing", message, card.id, commit)

    def _receipt_in_git(self, repo: RepoAudit, receipt: SignedStatement) -> Iterator[AuditFinding]:
        predicate = receipt.statement.predicate
        about = predicate.card.id, predicate.landed
        card, is_held = (
            self.cards.get(predicate.card.id),
            repo.holds(predicate.base, predicate.landed),
        )
        if self._on_board and self._on_board.has_lost(predicate.card.id):
            yield _deleted(*about)
        if card is None or card.landed_commit == predicate.landed:
            yield from repo.location_findings(predicate.base, *about)
        elif not is_held:
            why = repo.explain_missing(predicate.base, predicate.landed)
            yield _finding("withdrawn", f"{why} The card no longer claims it.", *about)
        if not is_held or predicate.landed in self.proved:
            return
        self.proved.add(predicate.landed)
        if self._rerun and repo.has_commit(predicate.landed):
            yield from self._rerun(repo.repo, receipt)
        elif self._rerun:
            yield _finding("not_rerun", "Not run again, as git has pruned its commit.", *about)


def _untrusted_key(key_id: str) -> AuditFinding:
    message = "Something is signed by a key that is not trusted here."
    return _finding("untrusted_key", f"{message} {trust.how_to_trust(key_id)}")


def _adopted_key(key_id: str) -> AuditFinding:
    message = "This machine has no key, so the board's own word was taken for its key."
    return _finding("key_from_board", f"{message} {trust.how_to_trust(key_id)}")


def _has_landings(repo: Path) -> bool:
    merges = ("--all", "--merges", "--max-count=1", f"--grep={TRAILER}: ")
    return bool(Git(repo).text("rev-list", *merges))
