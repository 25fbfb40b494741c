"""The `codex_lane` operation, as one run's supervisor serves it.

Putting an accepted change on the worker's branch. Git runs there with the worker's rights.
"""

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
from kanproof.process import command as process_command
from kanproof.supervisor.codex_attempt import CodexAttempt, RunContext, save_workers_files
from kanproof.util.logs import read_log

_SECONDS = 300
_GIT = f"git -c core.hooksPath={os.devnull}"
# A cherry-pick of the worker's own that is under way is not ours to abort.
_PICK = f"""
if {_GIT} rev-parse --quiet --verify CHERRY_PICK_HEAD; then
    echo "A cherry-pick is under way."; exit 1
fi
{_GIT} cherry-pick --ff "$1" || {{ {_GIT} cherry-pick --abort 2>{os.devnull}; exit 1; }}
"""


def adopt(host: RunContext, commit: str, copy: tuple[str, ...]) -> str:
    """The commit as it is on the branch, which the host reads for itself."""
    command = host.as_worker((*process_command.shell(_PICK), "sh", commit))
    picked = process_command.run(command, timeout=_SECONDS)
    if not picked.succeeded:
        raise Refused(
            "The change does not go onto your branch as it stands, and nothing was changed. "
            "Commit your own edits and accept again; if it conflicts with them, reject it. "
            f"Git said: {clip(picked.tail.strip(), 2000)}"
        )
    return save_workers_files(host.workspace, copy).parents[0]


_TASK_BYTES = 24 * KIB
_DIFF_BYTES, _OUTPUT_BYTES, _FILES_SHOWN = 32 * KIB, 2 * KIB, 200
_NEXT: dict[Result, str] = {
    "running": "Codex is at work. Ask for the status again.",
    "ready": "The change is within its bounds, and passed. Read the diff, then accept or reject.",
    "accepted": "The change is on your branch. Test the whole before you complete.",
}
_OVER = "Nothing of it is on your branch. Start again with a better prompt, or do it yourself."
_UNCHECKED = (
    "The change is within its bounds, but no check ran: the card has none, and you gave nothing "
    "to verify. Read the diff, then accept or reject."
)
_UNAVAILABLE = "Codex is not available, and no prompt will change that. Make the edit yourself."


class CodexHandler:
    """One attempt at a time. Its calls come one at a time too, but `close` may come at any."""

    def __init__(self, host: RunContext) -> None:
        self._host = host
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
                attempt.settle(board, "rejected", reason)
            case "cancel":
                attempt.cancel()
                if attempt.record.result in UNSETTLED:
                    attempt.settle(board, "cancelled", "It was stopped before it was accepted.")
        return self._reply(attempt)

    def close(self) -> None:
        """Returns once Codex's processes and checkout are gone."""
        with self._starting:
            self._closed = True
        if self._attempt:
            self._attempt.cancel()
            if self._attempt.record.result in UNSETTLED:
                self._attempt.checkout.unpin()

    def _start(self, board: Board, order: Delegate) -> None:
        order.paths = [_within(self._host.card, path) for path in order.paths]
        _check_order(order)
        if self._attempt and (result := self._attempt.record.result) in UNSETTLED:
            raise Refused(f"The last edit is still {result}. Accept, reject or cancel it first.")
        if pause := Capacity(board).pause(self._host.lane.name):
            raise Refused(f"{describe_pause(pause)} Make the edit yourself.")
        if self._attempt and (trouble := self._attempt.trouble):
            raise Refused(f"{trouble.detail} {_UNAVAILABLE}")
        start = save_workers_files(self._host.workspace, self._copied(board)).commit
        with self._starting:
            if self._closed:
                raise Refused("This run is ending.")
            self._count += 1
            self._attempt = CodexAttempt(board, self._host, order, start, self._count)

    def _accept(self, board: Board, attempt: CodexAttempt) -> None:
        if attempt.record.result == "accepted":  # the reply to the first call may have been lost
            return
        _check_ready(attempt, "accept")
        assert attempt.change is not None
        commit = adopt(self._host, attempt.change.commit, self._copied(board))
        attempt.record.accepted_commits = [commit]
        attempt.settle(board, "accepted")

    def _copied(self, board: Board) -> tuple[str, ...]:
        rules = board.landing_for(self._host.card)
        return rules.copy if rules else ()

    def _reply(self, attempt: CodexAttempt) -> Delegated:
        record, result = attempt.record, attempt.record.result
        change, diff = None if result == "running" else attempt.change, None
        if change and result == "ready":
            repo = self._host.workspace.repo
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


def _advice(attempt: CodexAttempt, result: Result) -> str:
    if result == "ready" and not attempt.checks:
        return _UNCHECKED
    return _NEXT.get(result, _UNAVAILABLE if attempt.trouble else _OVER)


def _within(card: Card, glob: str) -> str:
    """Codex has a checkout of its own, so a full path means the same place in that."""
    if ".." in glob.split("/"):
        raise InvalidInput(f"Give '{glob}' from the top of the workspace, with no '..' in it.")
    for root in (str(card.workspace_path), str(card.repo)):
        for spelling in (root, os.path.realpath(root)):
            if f"{glob}/".startswith(f"{spelling}/"):
                return f".{glob.removeprefix(spelling)}"
    return glob


def _check_order(order: Delegate) -> None:
    require_text("The prompt for Codex", order.prompt, _TASK_BYTES)
    check_text("The acceptance criteria", order.acceptance, _TASK_BYTES)
    check_text("The list of paths", " ".join(order.paths), COMMAND_BYTES)
    check_text("The list of commands to verify", " ".join(order.verify), COMMAND_BYTES)
    if not any(path.strip("./ ") for path in order.paths):
        raise InvalidInput("Give the paths that Codex may change, as globs such as src/dates/**.")


def _check_ready(attempt: CodexAttempt, action: str) -> None:
    if (result := attempt.record.result) != "ready":
        raise Refused(f"There is nothing to {action}: it is {result}. {_advice(attempt, result)}")
    attempt.wait()
