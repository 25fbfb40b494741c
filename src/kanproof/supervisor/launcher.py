"""Running an agent, from its first process to the end of its last, and saying how it ended."""

import selectors
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from kanproof.agents.adapter import Launch, Session
from kanproof.board.context import Board
from kanproof.board.proof.preflights import hidden_paths
from kanproof.board.runs import recovery
from kanproof.model.runs import RATE_LIMITED_EXIT, ExitKind, Run, Usage, WorkerExit
from kanproof.model.settings import Lane
from kanproof.model.text import one_line, printable
from kanproof.process.command import Command
from kanproof.process.locks import Lock
from kanproof.process.process_tree import Exit, ProcessTree
from kanproof.sandbox.environment import granted_secrets
from kanproof.sandbox.rights import confine
from kanproof.supervisor.watchdog import Stop, Watchdog
from kanproof.util.logs import CappedLog, read_log
from kanproof.util.secrets import mask

_LAST_OUTPUT_BYTES = 2000


def agent_command(
    board: Board,
    lane: Lane,
    launch: Launch,
    *,
    workdir: Path,
    private: Path,
    repo: Path | None,
    own_folders: Iterable[Path],
    secrets: Iterable[str],
    readable: Iterable[Path] = (),
    workdir_writable: bool = True,
) -> Command:
    """A launch in the sandbox, with its lane's grants, and with no sight of hidden checks."""
    rights = confine(
        board.config,
        board.paths,
        workdir=workdir,
        private=private,
        repo=repo,
        writable=[*own_folders, *launch.writable, *map(Path, lane.writable)],
        readable=readable,
        hidden=hidden_paths(board),
        workdir_writable=workdir_writable,
    )
    return Command(
        argv=launch.argv,
        cwd=workdir,
        env=launch.env | rights.env,
        stdin=launch.stdin.encode(),
        sandbox=rights.sandbox,
        secrets=(*granted_secrets(lane.env), *launch.secrets, *secrets),
    )


class AgentLauncher:
    """Starts a run's agents. Each holds the run's lock until it is gone, and counts to its cost."""

    def __init__(self, run: Run, lock: Lock) -> None:
        self._marker, self._hold = recovery.marker(run), [lock.fileno()]
        self._used: list[Usage] = []

    @property
    def usage(self) -> Usage | None:
        return Usage.total(self._used)

    def run_turn(
        self,
        session: Session,
        command: Command,
        log: Path,
        watchdog: Watchdog,
        on_start: Callable[[int], None],
    ) -> WorkerExit:
        """Run the run's own agent."""
        wait = partial(_wait, watchdog)
        return self._run(session, command, log, self._marker, watchdog.verdict, wait, on_start)

    def run_helper(
        self, session: Session, command: Command, log: Path, cancelled: Callable[[], bool]
    ) -> WorkerExit:
        """Run another agent beside it, from any thread: a goal's judge, or Codex."""
        # Off Linux, the end of a tree kills all that share its marker, the worker included.
        marker = self._marker if sys.platform == "linux" else None
        return self._run(session, command, log, marker, lambda: "stopped" if cancelled() else None)

    def _run(
        self,
        session: Session,
        command: Command,
        log: Path,
        marker: str | None,
        verdict: Callable[[], Stop | None],
        wait: Callable[[ProcessTree], object] = ProcessTree.ready,
        on_start: Callable[[int], None] | None = None,
    ) -> WorkerExit:
        def stop_reason() -> Stop | None:
            return verdict() or ("stopped" if session.hopeless() else None)

        with CappedLog(log, secrets=command.secrets, append=True) as output:
            tree = ProcessTree(command, hold=self._hold, marker=marker)
            try:
                with tree:
                    if on_start and tree.pid:
                        on_start(tree.pid)
                    stop = tree.relay(
                        lambda data: output.write(session.read(data)), stop_reason, wait
                    )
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


def _wait(watchdog: Watchdog, tree: ProcessTree) -> None:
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
    output = read_log(board.paths.run_log(run.card_id, run.id), _LAST_OUTPUT_BYTES)
    return printable(output.decode(errors="replace")).strip()


def as_clue(words: str) -> str:
    return f"It last said: {one_line(words.splitlines()[-1], 300)}"
