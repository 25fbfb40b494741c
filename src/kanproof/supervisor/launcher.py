"""Running an agent, from its first process to the end of its last, and saying how it ended."""

import selectors
import sys
from collections.abc import Callable
from pathlib import Path

from kanproof.agents.adapter import Session
from kanproof.board.context import Board
from kanproof.board.runs import recovery
from kanproof.model.runs import RATE_LIMITED_EXIT, ExitKind, Run, Usage, WorkerExit
from kanproof.model.text import one_line, printable
from kanproof.process.command import Command
from kanproof.process.locks import Lock
from kanproof.process.process_tree import Exit, ProcessTree
from kanproof.supervisor.watchdog import Stop, Watchdog
from kanproof.util.logs import CappedLog, read_log
from kanproof.util.secrets import mask

_OnOutput = Callable[[bytes], object]

_LAST_OUTPUT_BYTES = 2000


class AgentLauncher:
    """Starts a run's agents. Each holds the run's lock until it is gone, and counts to its cost."""

    def __init__(self, run: Run, lock: Lock) -> None:
        self._marker, self._hold = recovery.marker(run), [lock.fileno()]
        self._used: list[Usage] = []

    @property
    def usage(self) -> Usage | None:
        return Usage.total(self._used)

    def turn(
        self,
        session: Session,
        command: Command,
        log: Path,
        watchdog: Watchdog,
        on_start: Callable[[int], None],
    ) -> WorkerExit:
        """Run the run's own agent, and say how it ended."""

        def stop_reason() -> Stop | None:
            return watchdog.verdict() or ("stopped" if session.hopeless() else None)

        def relay(tree: ProcessTree, on_output: _OnOutput) -> Stop | None:
            if tree.pid:
                on_start(tree.pid)
            return tree.relay(on_output, stop_reason, lambda: _wait(tree, watchdog))

        return self._follow(session, command, log, self._marker, relay)

    def errand(
        self, session: Session, command: Command, log: Path, cancelled: Callable[[], bool]
    ) -> WorkerExit:
        """Run another agent beside it, from any thread: a goal's judge, or Codex."""

        def stop_reason() -> Stop | None:
            return "stopped" if cancelled() or session.hopeless() else None

        def relay(tree: ProcessTree, on_output: _OnOutput) -> Stop | None:
            return tree.relay(on_output, stop_reason)

        # Off Linux, the end of a tree kills all that share its marker, the worker included.
        marker = self._marker if sys.platform == "linux" else None
        return self._follow(session, command, log, marker, relay)

    def _follow(
        self,
        session: Session,
        command: Command,
        log: Path,
        marker: str | None,
        relay: Callable[[ProcessTree, _OnOutput], Stop | None],
    ) -> WorkerExit:
        with CappedLog(log, secrets=command.secrets, append=True) as output:
            tree = ProcessTree(command, hold=self._hold, marker=marker)
            try:
                with tree:
                    stop = relay(tree, lambda chunk: output.write(session.read(chunk)))
            finally:
                ended = tree.wait()
                account = session.close(ended.code)
                self._used.extend(filter(None, [account.usage]))
        return WorkerExit(
            kind=stop or _kind(ended),
            code=ended.signal if ended.code is None else ended.code,
            detail=ended.error,
            trouble=account.trouble,
            usage=account.usage,
            conversation_id=account.conversation_id,
            tool_calls=account.tool_calls,
            last_message=account.last_message and mask(account.last_message, command.secrets),
            last_error=account.last_error and mask(account.last_error, command.secrets),
            out_of_budget=account.out_of_budget,
        )


def _wait(tree: ProcessTree, watchdog: Watchdog) -> None:
    """Until there is output, the board changes, or the watchdog is due."""
    with selectors.DefaultSelector() as selector:
        selector.register(tree.fileno(), selectors.EVENT_READ)
        selector.register(watchdog.listener.fileno(), selectors.EVENT_READ, watchdog)
        if any(key.data is watchdog for key, _ in selector.select(watchdog.until_next_look())):
            watchdog.nudged()


def _kind(ended: Exit) -> ExitKind:
    if ended.error is not None:
        return "spawn_failed"
    if ended.code is None:
        return "signaled"
    kinds: dict[int, ExitKind] = {0: "clean_exit", RATE_LIMITED_EXIT: "rate_limited"}
    return kinds.get(ended.code, "nonzero_exit")


def final_message(board: Board, run: Run, ended: WorkerExit) -> str:
    """An agent's last message, or how a plain program's output ended."""
    if ended.last_message is not None:
        return ended.last_message
    output = read_log(board.places.run_log(run.card_id, run.id), _LAST_OUTPUT_BYTES)
    return printable(output.decode(errors="replace")).strip()


def as_clue(words: str) -> str:
    return f"It last said: {one_line(words.splitlines()[-1], 300)}"
