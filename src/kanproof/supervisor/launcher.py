"""Running an agent, from its first process to the end of its last, and saying how it ended."""

import selectors
import shutil
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from kanproof.agents import providers
from kanproof.agents.adapter import Launch, Session
from kanproof.board.context import Board
from kanproof.board.evidence.preflights import hidden_paths
from kanproof.board.runs import recovery
from kanproof.checks.indexes import Indexes
from kanproof.checks.network import network_for, with_network
from kanproof.checks.scripts import check_scripts, scripts_started_by
from kanproof.model.runs import RATE_LIMITED_EXIT, ExitKind, Run, Usage, WorkerExit
from kanproof.model.settings import Lane
from kanproof.model.text import one_line, printable
from kanproof.process.command import Command
from kanproof.process.locks import Lock
from kanproof.process.process_tree import Exit, ProcessTree
from kanproof.process.resources import Limits
from kanproof.sandbox.environment import copied_secrets, granted_secrets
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
    """Build the sandboxed command for a launch. It has its lane's grants and no hidden checks."""
    argv = lane.command or lane.acp
    scripts = scripts_started_by([*argv, *lane.args], board.paths) if argv else []
    scripts += [Path(it) for it in map(shutil.which, launch.argv[:1]) if it and it[0] == "/"]
    landing = board.config.landing
    agents_config = launch.env.get("XDG_CONFIG_HOME")
    rights = confine(
        board.config,
        board.paths,
        workdir=workdir,
        private=private,
        repo=repo,
        writable=[*own_folders, *launch.writable, *map(Path, lane.writable)],
        readable=[*readable, *launch.readable, *map(Path, lane.readable)],
        scripts=[*scripts, *check_scripts(board.config, board.paths)],
        agents_config=Path(agents_config) if agents_config else None,
        hidden=[*hidden_paths(board), *launch.hidden],
        workdir_writable=workdir_writable,
    )
    command = Command(
        argv=launch.argv,
        cwd=workdir,
        env=launch.env | rights.env,
        stdin=launch.stdin.encode(),
        sandbox=rights.sandbox,
        limits=Limits(lane.max_memory, lane.max_processes, f"[lanes.{lane.name}]", rights.own),
        secrets=(*granted_secrets(lane.env), *launch.secrets, *secrets, *copied_secrets(landing)),
    )
    packages = Indexes(board.paths, repo, (landing and landing.base) or "HEAD")
    provider = (*launch.hosts, *providers.named_by(launch.env))
    network = network_for(lane.network, launch.env, packages, provider, launch.optional_hosts)
    return with_network(command, network)


class AgentLauncher:
    """Starts a run's agents. Each holds the run's lock while it lives, and adds to its usage."""

    def __init__(self, run: Run, lock: Lock) -> None:
        self._marker, self._lock_fds = recovery.marker(run), [lock.fileno()]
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
        wait = partial(_wait_for_activity, watchdog)
        return self._run(session, command, log, self._marker, watchdog.stop_reason, wait, on_start)

    def run_helper(
        self, session: Session, command: Command, log: Path, cancelled: Callable[[], bool]
    ) -> WorkerExit:
        """Run a second agent, from any thread: a goal's reviewer, or Codex."""
        # Off Linux, the end of a tree kills all that share its marker, the worker included.
        marker = self._marker if sys.platform == "linux" else None
        return self._run(session, command, log, marker, lambda: "stopped" if cancelled() else None)

    def _run(
        self,
        session: Session,
        command: Command,
        log: Path,
        marker: str | None,
        must_stop: Callable[[], Stop | None],
        wait: Callable[[ProcessTree], object] = ProcessTree.ready,
        on_start: Callable[[int], None] | None = None,
    ) -> WorkerExit:
        def stop_reason() -> Stop | None:
            return must_stop() or ("stopped" if session.hopeless() else None)

        with CappedLog(log, secrets=command.secrets, append=True) as output:
            tree = ProcessTree(command, hold=self._lock_fds, marker=marker)
            try:
                with tree:
                    if on_start and tree.pid:
                        on_start(tree.pid)
                    stop = tree.relay(
                        lambda data: output.write(session.read(data)),
                        stop_reason,
                        wait,
                        session.launch.stop_notice,
                    )
            finally:
                ended = tree.wait()
                report = session.close(ended.code)
                self._used.extend(filter(None, [report.usage]))
        unreachable = sorted(tree.unreachable_hosts)
        stuck = report.stuck if stop else None
        limit = tree.overrun.phrase if tree.overrun else stuck and mask(stuck, command.secrets)
        return WorkerExit(
            kind="over_limit" if limit else stop or _exit_kind(ended),
            code=ended.signal if ended.code is None else ended.code,
            detail=limit or ended.error,
            changed_nothing=bool(stuck and not report.tool_calls),
            filled_disk=bool(tree.overrun and tree.overrun.filled_disk),
            trouble=None if tree.overrun else report.trouble,
            usage=report.usage,
            conversation_id=report.conversation_id,
            tool_calls=report.tool_calls,
            last_message=report.last_message and mask(report.last_message, command.secrets),
            last_error=report.last_error and mask(report.last_error, command.secrets),
            out_of_budget=report.out_of_budget,
            refused_hosts=tuple(mask(host, command.secrets) for host in tree.refused_hosts),
            unreachable_hosts=tuple(mask(host, command.secrets) for host in unreachable),
        )


def final_message(board: Board, run: Run, ended: WorkerExit) -> str:
    """Return an agent's last message, or the end of a plain program's output."""
    if ended.last_message is not None:
        return ended.last_message
    output = read_log(board.paths.run_log(run.card_id, run.id), _LAST_OUTPUT_BYTES)
    return printable(output.decode(errors="replace")).strip()


def quote_last_line(text: str) -> str:
    """Pass over lines with no words, such as the fence that ends a block of code."""
    worded = [line for line in text.splitlines() if any(map(str.isalnum, line))]
    return f"It last said: {one_line(worded[-1] if worded else text, 300)}"


def _wait_for_activity(watchdog: Watchdog, tree: ProcessTree) -> None:
    """Wait until there is output, the board changes, or the watchdog is due."""
    with selectors.DefaultSelector() as selector:
        selector.register(tree.fileno(), selectors.EVENT_READ)
        selector.register(watchdog.listener.fileno(), selectors.EVENT_READ, watchdog)
        if any(key.data is watchdog for key, _ in selector.select(watchdog.seconds_to_next_poll())):
            watchdog.on_wakeup()


def _exit_kind(ended: Exit) -> ExitKind:
    if ended.error is not None:
        return "spawn_failed"
    if ended.code is None:
        return "signaled"
    kinds: dict[int, ExitKind] = {0: "clean_exit", RATE_LIMITED_EXIT: "rate_limited"}
    return kinds.get(ended.code, "nonzero_exit")
