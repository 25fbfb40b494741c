"""The `codex_lane` operation: a worker delegates an edit to Codex, then accepts or rejects it."""

import os
import threading

from kanproof.board.context import Board
from kanproof.board.runs.lanes import Capacity, describe_pause
from kanproof.board.runs.turns import UNSETTLED, Delegate, Delegated, Result
from kanproof.git import diffs
from kanproof.git.command import readable
from kanproof.model.cards import Card
from kanproof.model.errors import InvalidInput, Refused
from kanproof.model.limits import COMMAND_BYTES, KIB
from kanproof.model.text import check_text, clip, printable, require_text
from kanproof.process import command
from kanproof.supervisor.codex_attempt import CodexAttempt, RunContext, save_workers_files
from kanproof.util.logs import read_log

_GIT_SECONDS = 300
_GIT = f"git -c core.hooksPath={os.devnull}"
# A cherry-pick of the worker's own that is under way is not ours to abort.
_CHERRY_PICK = f"""
if {_GIT} rev-parse --quiet --verify CHERRY_PICK_HEAD; then
    echo "A cherry-pick is under way."; exit 1
fi
{_GIT} cherry-pick --ff "$1" || {{ {_GIT} cherry-pick --abort 2>{os.devnull}; exit 1; }}
"""

_TASK_BYTES = 24 * KIB
_DIFF_BYTES, _OUTPUT_BYTES, _FILES_SHOWN = 32 * KIB, 2 * KIB, 200
_ADVICE: dict[Result, str] = {
    "running": "Codex is at work. Ask for the status again.",
    "ready": "The change is within its bounds, and passed. Read the diff, then accept or reject.",
    "accepted": "The change is on your branch. Test the whole before you complete.",
}
_NOT_APPLIED = (
    "Nothing of it is on your branch. Start again with a better prompt, or do it yourself."
)
_UNCHECKED = (
    "The change is within its bounds, but no check ran: the card has none, and you gave nothing "
    "to verify. Read the diff, then accept or reject."
)
_UNAVAILABLE = "Codex is not available, and no prompt will change that. Make the edit yourself."


class CodexHandler:
    """Runs one attempt at a time. Calls never overlap, but `close` may come during one."""

    def __init__(self, parent: RunContext) -> None:
        self._parent = parent
        self._attempt: CodexAttempt | None = None
        self._count = 0
        self._closed = False
        self._starting = threading.Lock()

    def serve(self, board: Board, request: Delegate) -> Delegated:
        board.check_run_is_open()
        if request.action == "start":
            self._start(board, request)
        if (attempt := self._attempt) is None:
            raise Refused("Codex has not been started in this run. The first action is start.")
        match request.action:
            case "status":
                attempt.wait(request.wait_seconds)
            case "accept":
                self._accept(board, attempt)
            case "reject":
                reason = require_text("The reason", request.reason, COMMAND_BYTES)
                _check_ready(attempt, "reject")
                attempt.finish(board, "rejected", reason)
            case "cancel":
                attempt.cancel()
                if attempt.record.result in UNSETTLED:
                    attempt.finish(board, "cancelled", "It was stopped before it was accepted.")
        return self._reply(attempt)

    def close(self) -> None:
        """Stop any attempt, and wait until its processes and checkout are gone."""
        with self._starting:
            self._closed = True
        if self._attempt:
            self._attempt.cancel()
            if self._attempt.record.result in UNSETTLED:
                self._attempt.checkout.unpin()

    def _start(self, board: Board, request: Delegate) -> None:
        request.paths = [_relative_glob(self._parent.card, path) for path in request.paths]
        _check_request(request)
        if self._attempt and (result := self._attempt.record.result) in UNSETTLED:
            raise Refused(f"The last edit is still {result}. Accept, reject or cancel it first.")
        if pause := Capacity(board).pause(self._parent.lane.name):
            raise Refused(f"{describe_pause(pause)} Make the edit yourself.")
        if self._attempt and (trouble := self._attempt.trouble):
            raise Refused(f"{trouble.detail} {_UNAVAILABLE}")
        start = save_workers_files(self._parent.workspace, self._copied_files(board)).commit
        with self._starting:
            if self._closed:
                raise Refused("This run is ending.")
            self._count += 1
            self._attempt = CodexAttempt(board, self._parent, request, start, self._count)

    def _accept(self, board: Board, attempt: CodexAttempt) -> None:
        if attempt.record.result == "accepted":  # the reply to the first call may have been lost
            return
        _check_ready(attempt, "accept")
        assert attempt.change is not None
        commit = _cherry_pick(self._parent, attempt.change.commit, self._copied_files(board))
        attempt.record.accepted_commits = [commit]
        attempt.finish(board, "accepted")

    def _copied_files(self, board: Board) -> tuple[str, ...]:
        landing = board.landing_for(self._parent.card)
        return landing.copy if landing else ()

    def _reply(self, attempt: CodexAttempt) -> Delegated:
        record, result = attempt.record, attempt.record.result
        change, diff = None if result == "running" else attempt.change, None
        if change and result == "ready":
            repo = self._parent.workspace.repo
            diff = diffs.as_text(repo, change.start, change.commit, limit=_DIFF_BYTES)
        output = read_log(attempt.log, _OUTPUT_BYTES).decode(errors="replace")
        return Delegated(
            result=result,
            message=_advice(attempt, result),
            branch=record.branch,
            turns=attempt.turns,
            files=[readable(path) for path in change.files[:_FILES_SHOWN]] if change else [],
            diff=diff,
            checks_passed=attempt.checks if result in ("ready", "accepted") else [],
            accepted_commits=record.accepted_commits,
            rejected_reason=record.rejected_reason,
            codex_output=printable(output).strip() or None,
        )


def _cherry_pick(parent: RunContext, commit: str, copy: tuple[str, ...]) -> str:
    """Put a commit on the worker's branch, and return the branch's new head.

    Git runs with the worker's rights, so the host reads the head for itself.
    """
    git = parent.as_worker((*command.shell(_CHERRY_PICK), "sh", commit))
    picked = command.run(git, timeout=_GIT_SECONDS)
    if not picked.succeeded:
        raise Refused(
            "The change does not go onto your branch as it stands, and nothing was changed. "
            "Commit your own edits and accept again; if it conflicts with them, reject it. "
            f"Git said: {clip(picked.tail.strip(), 2000)}"
        )
    return save_workers_files(parent.workspace, copy).parents[0]


def _advice(attempt: CodexAttempt, result: Result) -> str:
    if result == "ready" and not attempt.checks:
        return _UNCHECKED
    return _ADVICE.get(result, _UNAVAILABLE if attempt.trouble else _NOT_APPLIED)


def _relative_glob(card: Card, glob: str) -> str:
    """Make a full path relative to the workspace, since Codex works in another checkout."""
    if ".." in glob.split("/"):
        raise InvalidInput(f"Give '{glob}' from the top of the workspace, with no '..' in it.")
    for root in (str(card.workspace_path), str(card.repo)):
        for prefix in (root, os.path.realpath(root)):
            if f"{glob}/".startswith(f"{prefix}/"):
                return f".{glob.removeprefix(prefix)}"
    return glob


def _check_request(request: Delegate) -> None:
    require_text("The prompt for Codex", request.prompt, _TASK_BYTES)
    check_text("The acceptance criteria", request.acceptance, _TASK_BYTES)
    check_text("The list of paths", " ".join(request.paths), COMMAND_BYTES)
    check_text("The list of commands to verify", " ".join(request.verify), COMMAND_BYTES)
    if not any(path.strip("./ ") for path in request.paths):
        raise InvalidInput("Give the paths that Codex may change, as globs such as src/dates/**.")


def _check_ready(attempt: CodexAttempt, action: str) -> None:
    if (result := attempt.record.result) != "ready":
        raise Refused(f"There is nothing to {action}: it is {result}. {_advice(attempt, result)}")
    attempt.wait()
