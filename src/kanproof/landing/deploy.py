"""Running the operator's deploy command, unconfined, in a fresh checkout of the base's tip.

Which files the deploy command runs, and whether an agent has changed one unseen.

The command has the operator's rights, and its scripts come from the commit that it deploys.
"""

import os
import posixpath
import threading
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kanproof.board import verdicts
from kanproof.board.cards.reading import DEPLOY_PREFIX
from kanproof.board.context import Board
from kanproof.board.proof import deploys
from kanproof.git import bases, workspaces
from kanproof.git.checkouts import Checkout
from kanproof.git.command import Git, readable, some_of
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.trees import tree_of
from kanproof.landing.attempts import TROUBLE, LockedWorkDir
from kanproof.model.cards import TRAILER, Card
from kanproof.model.checker import approved_findings
from kanproof.model.errors import GitError, InvalidInput, StorageError
from kanproof.model.evidence import Deployed
from kanproof.model.limits import CONFIG_BYTES, format_duration
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.process import command as process_command
from kanproof.process.command import Command, Finished
from kanproof.sandbox.environment import granted_secrets, likely_secrets, parse_env_file
from kanproof.store import cards, evidence
from kanproof.util.globs import Globs

_MERGES = ("--merges", "--topo-order", "--ignore-missing", "--no-commit-header")
_WITH_CARD = f"--format=%H %(trailers:key={TRAILER},valueonly,separator=%x20)"


class ScriptEdit(Struct, frozen=True):
    card_id: str
    commit: str
    files: list[str]


def scripts_of(repo: Path, commit: str, command: str) -> set[str]:
    """Paths in the repository that the command would run at this commit, there or not."""
    tree = tree_of(Git(repo), commit)
    reach = CommandFiles(tree, [command])
    named = {*reach.started, *reach.named, *reach.scripts, *reach.goals}
    if reach.package_scripts:
        named |= {path for path in tree if posixpath.basename(path) == "package.json"}
    named |= set(map(tree.follow, named))
    return {path for path in named if path and not path.startswith(("/", ".."))}


def unseen_edits(
    board: Board, repo: Path, commit: str, command: str, accepted: str | None
) -> list[ScriptEdit]:
    """Git says which merges are cards', so those of any board count, reopened or not."""
    git, now = Git(repo), scripts_of(repo, commit, command)
    since = [f"^{accepted}"] if accepted else []
    edits = []
    for line in git.text("rev-list", *_MERGES, _WITH_CARD, commit, *since).splitlines():
        merge, _, card_id = line.strip().partition(" ")
        if not card_id:
            continue
        scripts = {path.lower() for path in now | scripts_of(repo, f"{merge}^", command)}
        changed = git.fields("diff-tree", "-r", "-z", "--name-only", f"{merge}^", merge)
        touched = [path for path in changed if path.lower() in scripts]
        if files := [path for path in touched if not _is_allowed(board, card_id, merge, path)]:
            edits.append(ScriptEdit(card_id, merge, files))
    return edits


def accept_edits(board: Board, named: str) -> None:
    """A person has read the edits up to this commit. Later ones still need them."""
    assert board.config.landing is not None
    repo = Path(board.config.landing.repo)
    finding = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{named}^{{commit}}")
    commit = Git(repo).text(*finding, accept=(0, 1))
    held = [base for base in deploys.awaiting(board) if commit and bases.holds(repo, base, commit)]
    if not held:
        raise InvalidInput(
            f"'{named}' is not a commit on a base that waits for a deploy. "
            "`kanproof report` gives the one to accept."
        )
    for base in held:
        deploys.accept(board, base, commit)


def _is_allowed(board: Board, card_id: str, merge: str, path: str) -> bool:
    """By the card's author up front, or by a person who was told of this very file."""
    card = cards.get(board.db, card_id)
    if card is None or card.landed_commit != merge or verdicts.forgery(board, card):
        return False
    approved = approved_findings(evidence.of_hand_in(board.db, card))
    return path in Globs(card.may_edit) or any(each.subject == readable(path) for each in approved)


MOST_UNENDED = 3  # a deploy that takes its dispatcher down with it must not do so for ever
_BENCH_POLL = 0.1
_RETRY = "`kanproof deploy` tries again, and so does a new commit on the base."


def deploy_awaited(board: Board, stopping: threading.Event) -> None:
    """Give the cards that await a deploy one between them, base by base."""
    for base in deploys.awaiting(board):
        assert board.config.landing is not None
        if bench := _wait_for_bench(board, board.config.landing, stopping):
            try:
                _Deployer(board, board.config.landing, base, bench, stopping).attempt()
            finally:
                bench.release()


def _wait_for_bench(
    board: Board, rules: Landing, stopping: threading.Event
) -> LockedWorkDir | None:
    """Another process's deploy is waited out, since `run` must not end before it does."""
    while not stopping.is_set():
        if bench := LockedWorkDir.try_hold(board, "deploy", rules.repo):
            return bench
        stopping.wait(_BENCH_POLL)
    return None


class _Deployer:
    def __init__(
        self,
        board: Board,
        rules: Landing,
        base: str,
        bench: LockedWorkDir,
        stopping: threading.Event,
    ) -> None:
        self._board, self._rules, self._base = board, rules, base
        self._bench, self._stopping = bench, stopping
        self._repo, self._command = Path(rules.repo), str(rules.deploy)
        # Read again now that the bench is ours: its last owner may have deployed them.
        self._cards = deploys.awaiting(board).get(base, [])

    def attempt(self) -> None:
        board, tip = self._board, self._tip()
        if not self._cards or deploys.standing(board, self._base).stopped_at == self._at(tip):
            return
        try:
            why = self._deploy(tip or bases.tip(self._repo, self._base))
        except StorageError:
            raise  # the intent stays on record, as after a crash
        except TROUBLE as trouble:
            why = f"Its deploy could not be started. {one_line(str(trouble))} {_RETRY}"
        except Exception as error:  # other cards must go on landing
            why = f"Kanproof failed ({one_line(repr(error), 300)}) while deploying it. {_RETRY}"
        if why:
            deploys.stop(board, self._base, self._cards, self._at(tip), why)

    def _deploy(self, tip: str) -> str | None:
        """Gives the reason for any cards that are left waiting."""
        board = self._board
        standing = deploys.standing(board, self._base)
        if standing.unended >= MOST_UNENDED:
            return f"Its deploy was interrupted {standing.unended} times in a row. {_RETRY}"
        gone = f"Its commit is no longer on {self._base}, so no deploy can contain it."
        contained = [card for card in self._cards if self._contains(tip, card)]
        if not contained:
            return gone
        if why := self._unseen(tip, standing.accepted):
            return why
        log = Path(board.paths.state, "logs", "deploys", f"{board.now()}-{tip[:12]}.log")
        finished = self._run(tip, contained, log)
        with board.db.transaction():
            for card in contained:
                board.sync.send_log(card.id, log, DEPLOY_PREFIX)
        if finished.cancelled:
            return None
        if not finished.succeeded:
            return f"The deploy of {tip[:12]} {_how(finished)}; its output is in {log}. {_RETRY}"
        deployed = Deployed(
            landed=tip,
            commit=tip,
            deploy_command=self._command,
            seconds=round(finished.seconds, 3),
            log=log.name,
            log_digest=finished.log_digest,
        )
        deploys.succeed(board, self._base, contained, deployed)
        return gone if len(contained) < len(self._cards) else None

    def _unseen(self, tip: str, accepted: str | None) -> str | None:
        edits = unseen_edits(self._board, self._repo, tip, self._command, accepted)
        if not edits:
            return None
        files = sorted({path for edit in edits for path in edit.files})
        merges = " ".join(edit.commit[:12] for edit in edits)
        return (
            f"It is not deployed: an agent changed {some_of(files)}, which the deploy would run "
            f"with your rights. Read `git show --first-parent {merges}`, undo what you must, and "
            f"then run `kanproof deploy --accept {edits[0].commit[:12]}`."
        )

    def _run(self, tip: str, cards: list[Card], log: Path) -> Finished:
        folder, rules = self._bench.folder, self._rules
        checkout = Checkout(self._repo, folder / "files" / self._repo.name, folder / "index")
        scripts = scripts_of(self._repo, tip, self._command)  # the operator's may be untracked
        workspaces.fill(checkout, tip, copy=[*rules.copy, *scripts])
        facts = {
            "KANPROOF_COMMIT": tip,
            "KANPROOF_BASE": self._base,
            "KANPROOF_CARDS": " ".join(card.id for card in cards),
        }
        command = Command(
            argv=process_command.shell(self._command),
            cwd=checkout.folder,
            env=dict(os.environ) | facts,
            secrets=self._secrets(checkout.folder),
        )
        log.parent.mkdir(parents=True, exist_ok=True)
        deploys.begin(self._board, self._base, cards, tip)
        # Its processes share the lock, so the next deploy starts only once they are gone.
        hold, stop = (self._bench.lock.fileno(),), self._must_stop
        return process_command.run(
            command, timeout=rules.timeout, log=log, cancelled=stop, hold=hold
        )

    def _secrets(self, checkout: Path) -> tuple[str, ...]:
        """A deploy has the operator's whole environment, and may read a copied `.env` too."""
        secrets = [*granted_secrets(self._board.config.granted), *likely_secrets(os.environ)]
        for name in self._rules.copy:
            if (file := checkout / name).is_file() and file.stat().st_size <= CONFIG_BYTES:
                secrets += likely_secrets(parse_env_file(os.fsdecode(file.read_bytes())))
        return tuple(secrets)

    def _must_stop(self) -> bool:
        return self._stopping.is_set() or not self._bench.leader_lock.is_sure

    def _at(self, tip: str | None) -> tuple[str, str]:
        return tip or "", self._command

    def _tip(self) -> str | None:
        with suppress(*TROUBLE):  # asking again raises the reason
            return bases.tip(self._repo, self._base)
        return None

    def _contains(self, tip: str, card: Card) -> bool:
        with suppress(GitError):  # a commit that has left the base may have been pruned
            commit = evidence.commit_now(self._board.db, card)
            return commit is not None and Git(self._repo).contains(tip, commit)
        return False


def _how(finished: Finished) -> str:
    if finished.timed_out:
        return f"was stopped after {format_duration(finished.seconds)}"
    if finished.exit.code is not None:
        return f"failed with status {finished.exit.code}"
    return f"was killed by signal {finished.exit.signal}" if finished.exit.signal else "never began"
