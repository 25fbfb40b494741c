"""A dispatcher's two loops, dispatching and landing. Each sleeps until a write or a timeout."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Self

from kanproof.board import verdicts
from kanproof.board.context import Board
from kanproof.board.evidence.preflights import preflight_problem
from kanproof.board.evidence.pulls import PullCloser
from kanproof.board.runs import workspaces
from kanproof.checks.execution import CheckExecutor
from kanproof.dispatch.catch_up import catch_up
from kanproof.dispatch.config_watch import ConfigWatch
from kanproof.dispatch.courier_process import CourierProcess
from kanproof.dispatch.dispatcher import Dispatcher, Pass, forged_cards, wants_preflight
from kanproof.dispatch.engines import open_engine
from kanproof.landing import preflight, ticks
from kanproof.landing.attempts import RECOVERABLE_ERRORS
from kanproof.landing.deploy import deploy_awaited
from kanproof.landing.queue import MergeQueue
from kanproof.model.errors import PreflightFailed, StorageError, Unreachable
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT
from kanproof.process import wakeup
from kanproof.receipts.signer import ReceiptSigner
from kanproof.store import events, runs

POLL_SECONDS = 1.0  # for what sends no wake-up: a killed supervisor, and the passing of time
# After an outage, supervisors get this long to say how their runs ended, before any is given up.
_OUTAGE_GRACE_SECONDS = 5.0


class LandingLoop:
    """Does the slow duties, which run commands: the preflight, landing, deploys and receipts."""

    def __init__(self, board: Board, stopping: threading.Event | None = None) -> None:
        self._board = board
        self._stopping = stopping or threading.Event()
        self._signer = ReceiptSigner(board)
        self._queue = MergeQueue(board, stopping=self._stopping, on_outcome=self._sign_and_clean_up)
        self._cleaned: set[tuple[str, str | None]] = set()  # each card, and the commit it landed
        self._cleaned_as_of: tuple[int, dict[str, int]] | None = None
        self._poll_deployments = _deployment_poller(board)
        self._pull_closer = PullCloser(board)
        self.failure: PreflightFailed | None = None

    def tick(self) -> list[str]:
        """Return the cards that the queue moved. A failed preflight is left in `failure`."""
        board = self._board
        self.failure = None
        verdicts.check_for_forgeries(board, forged_cards(board))
        if preflight_problem(board) and wants_preflight(board):
            try:
                preflight.ensure(board, cancelled=self._stopping.is_set)
            except PreflightFailed as failure:
                self.failure = failure
        with _check_executor(board) as executor:
            moved = self._queue.tick(executor)
        landing = board.config.landing
        if not (landing and board.repos.elsewhere(landing.repo)):
            deploy_awaited(board, self._stopping)
            self._poll_deployments()
            self._pull_closer.tick()
        ticks.in_files(board)  # of cards that were done without passing through the queue
        self._sign_and_clean_up()
        return moved

    def _sign_and_clean_up(self) -> None:
        """Sign what has landed, and free its disk space. What cannot be removed is left to `gc`."""
        self._signer.tick()
        state = events.last_id(self._board.db), runs.live_by_lane(self._board.db)
        if state == self._cleaned_as_of:  # no card has landed, and no run has ended
            return
        for card_id in workspaces.clones_here(self._board):
            card = workspaces.landed_and_idle(self._board, card_id)
            if card and (card.id, card.landed_commit) not in self._cleaned:
                self._cleaned.add((card.id, card.landed_commit))
                with suppress(*RECOVERABLE_ERRORS):
                    workspaces.remove_landed(self._board, card.id)
        self._cleaned_as_of = state


class Service:
    """The caller's thread dispatches, by `step` and `rest`. Another runs checks and lands."""

    def __init__(
        self,
        board: Board,
        *,
        warn: Callable[[str], None],
        failure_limit: int = DEFAULT_FAILURE_LIMIT,
        interval: float = POLL_SECONDS,
        prepare: Callable[[], None] | None = None,
        config_watch: ConfigWatch | None = None,
    ) -> None:
        """`prepare` is called on entering, before either loop begins."""
        self._prepare = prepare
        self._config_watch = config_watch
        self._board = board
        self._warn = warn
        self._interval = interval
        self._failure_limit = failure_limit
        self._close_lost_from = 0.0
        self._courier = CourierProcess(board, warn)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._landing_thread, name="landing", daemon=True)
        self._crash: BaseException | None = None
        self._landed_up_to: int | None = None
        self._last_warning: str | None = None

    def __enter__(self) -> Self:
        board = self._board
        catch_up(board, self._warn)
        with ExitStack() as stack:
            engine = stack.enter_context(open_engine(board, self._prepare))
            self._dispatcher = Dispatcher(board, engine, failure_limit=self._failure_limit)
            stack.enter_context(self._courier)
            self._listener = stack.enter_context(board.listener())
            self._thread.start()
            self._opened = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """Stop both loops. Checks under way run again next time, and workers go on."""
        self._stopping.set()
        wakeup.notify(self._board.paths.wake)
        self._thread.join()
        self._opened.close()

    def step(self) -> Pass | None:
        """Make one pass. Return None if the board cannot be written: a full disk, or an outage."""
        if self._crash:
            raise self._crash
        try:
            if self._config_watch and (config := self._config_watch.changed()):
                self._board.config = config
                self._courier.restart()
            result = self._dispatcher.tick(close_lost=time.monotonic() >= self._close_lost_from)
            self._courier.count(result)
            self._courier.tick()
        except (StorageError, OSError) as error:
            self._warn_once(str(error))
            if isinstance(error, Unreachable):
                self._close_lost_from = time.monotonic() + self._interval + _OUTAGE_GRACE_SECONDS
            return None
        return result

    def rest(self, longest: float | None = None) -> None:
        self._listener.wait(min(self._interval, longest or self._interval))

    def has_landed_up_to(self, event_id: int) -> bool:
        """Whether the landing thread has done all it could with the board as of this event."""
        return self._landed_up_to == event_id

    def _landing_thread(self) -> None:
        try:
            while not self._stopping.is_set():
                with suppress(Unreachable), self._board.another() as board:  # `step` reports it
                    self._keep_landing(board)
        except BaseException as error:  # raised again by `step`, so that it is not lost here
            self._crash = error

    def _keep_landing(self, board: Board) -> None:
        with board.listener() as listener:
            landing_loop = LandingLoop(board, self._stopping)
            while not self._stopping.is_set():
                board.config = self._board.config
                self._land_once(board, landing_loop)
                listener.wait(self._interval)

    def _land_once(self, board: Board, landing_loop: LandingLoop) -> None:
        try:
            seen = events.last_id(board.db)
            landing_loop.tick()
        except (StorageError, OSError) as error:
            self._warn_once(str(error))
            return
        self._landed_up_to = seen
        if landing_loop.failure:
            self._warn_once(str(landing_loop.failure))

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            self._last_warning = message
            self._warn(message)


def one_pass(board: Board, dispatcher: Dispatcher) -> Pass:
    """Do each duty once, on this thread, for a caller that then exits.

    Landing comes before starting, so that the children it releases start in the same pass.
    """
    warnings: list[str] = []
    recovered = catch_up(board, warnings.append)
    result, landing_loop = dispatcher.update_cards(), LandingLoop(board)
    result.warnings += warnings
    with CourierProcess(board, result.warnings.append) as courier:
        result.landing_moved = recovered + landing_loop.tick()
        result.warnings += [str(landing_loop.failure)] if landing_loop.failure else []
        dispatcher.start_runs(result)
        result.note_skipped(board)
        courier.count(result)
    return result


def _check_executor(board: Board) -> AbstractContextManager[CheckExecutor | None]:
    landing = board.config.landing
    if board.config.engine != "ray" or not (landing and landing.needs):
        return nullcontext()
    from kanproof.cluster.remote_checks import on_cluster

    return on_cluster(board)


def _deployment_poller(board: Board) -> Callable[[], None]:
    landing = board.config.landing
    if landing is None or landing.environment is None:
        return lambda: None
    from kanproof.landing.pulls.poller import DeploymentPoller  # HTTP is slow to import

    return DeploymentPoller(board, landing).tick
