"""Runs the operator's deploy command in a fresh checkout of the base's tip.

The command runs unsandboxed, with the operator's rights, and its scripts come from the commit that
it deploys. So a deploy stops if an agent has changed one of them without approval.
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
from kanproof.board.evidence import deploys
from kanproof.git import bases, workspaces
from kanproof.git.checkouts import Checkout
from kanproof.git.command import Git, readable, some_of
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.trees import tree_of
from kanproof.landing.attempts import RECOVERABLE_ERRORS, LockedWorkDir
from kanproof.model.cards import TRAILER, Card
from kanproof.model.checker import approved_findings
from kanproof.model.errors import GitError, InvalidInput, StorageError
from kanproof.model.evidence import Deployed
from kanproof.model.limits import format_duration
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.process import command as process_command
from kanproof.process.command import Command, Finished
from kanproof.sandbox.environment import (
    copied_secrets,
    granted_secrets,
    likely_secrets,
)
from kanproof.store import cards, evidence
from kanproof.util.globs import Globs

_MERGES = ("--merges", "--topo-order", "--ignore-missing", "--no-commit-header")
_WITH_CARD = f"--format=%H %(trailers:key={TRAILER},valueonly,separator=%x20)"

_MOST_INTERRUPTIONS = 3  # a deploy that takes its dispatcher down with it must not do so for ever
_LOCK_POLL = 0.1
_RETRY = "`kanproof deploy` tries again, and so does a new commit on the base."


class _ScriptEdit(Struct, frozen=True):
    card_id: str
    commit: str
    files: list[str]


def scripts_of(repo: Path, commit: str, command: str) -> set[str]:
    """Return the repository paths that the command would run at this commit, existing or not."""
    tree = tree_of(Git(repo), commit)
    command_files = CommandFiles(tree, [command])
    named = {
        *command_files.started,
        *command_files.named,
        *command_files.scripts,
        *command_files.goals,
    }
    if command_files.package_scripts:
        named |= {path for path in tree if posixpath.basename(path) == "package.json"}
    named |= set(map(tree.follow, named))
    return {path for path in named if path and not path.startswith(("/", ".."))}


def accept_edits(board: Board, named: str) -> None:
    """Record that a person has accepted the script edits up to the commit `named`."""
    assert board.config.landing is not None
    repo = Path(board.config.landing.repo)
    rev_parse = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{named}^{{commit}}")
    commit = Git(repo).text(*rev_parse, accept=(0, 1))
    held = [base for base in deploys.awaiting(board) if commit and bases.holds(repo, base, commit)]
    if not held:
        raise InvalidInput(
            f"'{named}' is not a commit on a base that waits for a deploy. "
            "`kanproof report` gives the one to accept."
        )
    for base in held:
        deploys.accept(board, base, commit)


def deploy_awaited(board: Board, stopping: threading.Event) -> None:
    """Run one deploy for each base on which landed cards await one."""
    for base in deploys.awaiting(board):
        assert board.config.landing is not None
        if work_dir := _wait_for_lock(board, board.config.landing, stopping):
            try:
                _Deployer(board, board.config.landing, base, work_dir, stopping).attempt()
            finally:
                work_dir.release()


class _Deployer:
    def __init__(
        self,
        board: Board,
        landing: Landing,
        base: str,
        work_dir: LockedWorkDir,
        stopping: threading.Event,
    ) -> None:
        self._board, self._landing, self._base = board, landing, base
        self._work_dir, self._stopping = work_dir, stopping
        self._repo, self._command = Path(landing.repo), str(landing.deploy)
        # Read again now that the lock is ours: its last owner may have deployed them.
        self._cards = deploys.awaiting(board).get(base, [])

    def attempt(self) -> None:
        board, tip = self._board, self._tip()
        if not self._cards or deploys.state_of(board, self._base).stopped_at == self._at(tip):
            return
        try:
            reason = self._deploy(tip or bases.tip(self._repo, self._base))
        except StorageError:
            raise  # the intent stays on record, as after a crash
        except RECOVERABLE_ERRORS as error:
            reason = f"Its deploy could not be started. {one_line(str(error))} {_RETRY}"
        except Exception as error:  # other cards must go on landing
            reason = f"Kanproof failed ({one_line(repr(error), 300)}) while deploying it. {_RETRY}"
        if reason:
            deploys.stop(board, self._base, self._cards, self._at(tip), reason)

    def _deploy(self, tip: str) -> str | None:
        """Deploy `tip`. Return the reason if any card is left waiting."""
        board = self._board
        standing = deploys.state_of(board, self._base)
        if standing.unended >= _MOST_INTERRUPTIONS:
            return f"Its deploy was interrupted {standing.unended} times in a row. {_RETRY}"
        gone = f"Its commit is no longer on {self._base}, so no deploy can contain it."
        contained = [card for card in self._cards if self._contains(tip, card)]
        if not contained:
            return gone
        if reason := self._unapproved_reason(tip, standing.accepted):
            return reason
        log = Path(board.paths.state, "logs", "deploys", f"{board.now()}-{tip[:12]}.log")
        finished = self._run(tip, contained, log)
        with board.db.transaction():
            for card in contained:
                board.sync.send_log(card.id, log, DEPLOY_PREFIX)
        if finished.cancelled:
            return None
        if not finished.succeeded:
            ending = _how_it_ended(finished)
            return f"The deploy of {tip[:12]} {ending}; its output is in {log}. {_RETRY}"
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

    def _unapproved_reason(self, tip: str, accepted: str | None) -> str | None:
        edits = _unapproved_edits(self._board, self._repo, tip, self._command, accepted)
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
        folder, landing = self._work_dir.folder, self._landing
        checkout = Checkout(self._repo, folder / "files" / self._repo.name, folder / "index")
        scripts = scripts_of(self._repo, tip, self._command)  # the operator's may be untracked
        workspaces.fill(checkout, tip, copy=[*landing.copy, *scripts])
        facts = {
            "KANPROOF_COMMIT": tip,
            "KANPROOF_BASE": self._base,
            "KANPROOF_CARDS": " ".join(card.id for card in cards),
        }
        command = Command(
            argv=process_command.shell(self._command),
            cwd=checkout.folder,
            env=dict(os.environ) | facts,
            secrets=self._secrets(),
        )
        log.parent.mkdir(parents=True, exist_ok=True)
        deploys.begin(self._board, self._base, cards, tip)
        # Its processes share the lock, so the next deploy starts only once they are gone.
        hold, stop = (self._work_dir.lock.fileno(),), self._must_stop
        return process_command.run(
            command, timeout=landing.timeout, log=log, cancelled=stop, hold=hold
        )

    def _secrets(self) -> tuple[str, ...]:
        """Return the values to mask in the log, from the environment and any copied `.env`."""
        granted = granted_secrets(self._board.config.granted)
        return (*granted, *likely_secrets(os.environ), *copied_secrets(self._landing))

    def _must_stop(self) -> bool:
        return self._stopping.is_set() or not self._work_dir.leader_lock.is_sure

    def _at(self, tip: str | None) -> tuple[str, str]:
        return tip or "", self._command

    def _tip(self) -> str | None:
        with suppress(*RECOVERABLE_ERRORS):  # asking again raises the reason
            return bases.tip(self._repo, self._base)
        return None

    def _contains(self, tip: str, card: Card) -> bool:
        with suppress(GitError):  # a commit that has left the base may have been pruned
            commit = evidence.commit_now(self._board.db, card)
            return commit is not None and Git(self._repo).contains(tip, commit)
        return False


def _unapproved_edits(
    board: Board, repo: Path, commit: str, command: str, accepted: str | None
) -> list[_ScriptEdit]:
    """Return the cards' merges since `accepted` that changed a deploy script without approval.

    Merges are found by their git trailer, so reopened cards and those of other boards count too.
    """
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
            edits.append(_ScriptEdit(card_id, merge, files))
    return edits


def _is_allowed(board: Board, card_id: str, merge: str, path: str) -> bool:
    """Whether the card's author allowed edits to this file, or a person approved this one."""
    card = cards.get(board.db, card_id)
    if card is None or card.landed_commit != merge or verdicts.forgery(board, card):
        return False
    approved = approved_findings(evidence.of_hand_in(board.db, card))
    return path in Globs(card.may_edit) or any(each.subject == readable(path) for each in approved)


def _wait_for_lock(
    board: Board, landing: Landing, stopping: threading.Event
) -> LockedWorkDir | None:
    """Wait for any other process's deploy, since `run` must not end before it does."""
    while not stopping.is_set():
        if work_dir := LockedWorkDir.try_hold(board, "deploy", landing.repo):
            return work_dir
        stopping.wait(_LOCK_POLL)
    return None


def _how_it_ended(finished: Finished) -> str:
    if finished.timed_out:
        return f"was stopped after {format_duration(finished.seconds)}"
    if finished.exit.code is not None:
        return f"failed with status {finished.exit.code}"
    return f"was killed by signal {finished.exit.signal}" if finished.exit.signal else "never began"
