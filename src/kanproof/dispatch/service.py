"""The loops of a long-lived dispatcher. Each sleeps until a write wakes it, or a second passes.

The slow duties, which run commands: the preflight, landing, deploys and receipts.

All of a dispatcher's duties, once and on one thread, for a caller that does not stay.
"""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Self

from kanproof.board import verdicts
from kanproof.board.context import Board
from kanproof.board.proof.preflights import preflight_problem
from kanproof.board.runs import workspaces
from kanproof.checks.execution import CheckExecutor
from kanproof.dispatch.courier_process import CourierProcess
from kanproof.dispatch.dispatcher import Dispatcher, Pass, catch_up, forged_cards, wants_preflight
from kanproof.dispatch.engines import open_engine
from kanproof.landing import preflight
from kanproof.landing.attempts import TROUBLE
from kanproof.landing.deploy import deploy_awaited
from kanproof.landing.queue import MergeQueue
from kanproof.model.errors import PreflightFailed, StorageError, Unreachable
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT
from kanproof.process import wakeup
from kanproof.receipts.signer import ReceiptSigner
from kanproof.store import events


class LandingLoop:
    def __init__(self, board: Board, stopping: threading.Event | None = None) -> None:
        self._board = board
        self._stopping = stopping or threading.Event()
        self._notary = ReceiptSigner(board)
        self._lander = MergeQueue(board, stopping=self._stopping, on_settled=self._follow_up)
        self._tidied: set[tuple[str, str | None]] = set()  # each card, and the commit it landed
        self._rollouts = _watch_for_rollouts(board)
        self.failure: PreflightFailed | None = None

    def tick(self) -> list[str]:
        """Gives the cards that the queue moved. A failed preflight is left in `failure`."""
        board = self._board
        self.failure = None
        verdicts.check_for_forgeries(board, forged_cards(board))
        if preflight_problem(board) and wants_preflight(board):
            try:
                preflight.ensure(board, cancelled=self._stopping.is_set)
            except PreflightFailed as failure:
                self.failure = failure
        with _place_for_checks(board) as executor:
            moved = self._lander.tick(executor)
        rules = board.config.landing
        if not (rules and board.repos.elsewhere(rules.repo)):
            deploy_awaited(board, self._stopping)
            self._rollouts()
        self._follow_up()
        return moved

    def _follow_up(self) -> None:
        """Sign what has landed, and free its disk space. What cannot be removed is left to `gc`."""
        self._notary.tick()
        for card_id in workspaces.clones_here(self._board):
            card = workspaces.landed_and_idle(self._board, card_id)
            if card and (card.id, card.landed_commit) not in self._tidied:
                self._tidied.add((card.id, card.landed_commit))
                with suppress(*TROUBLE):
                    workspaces.remove_landed(self._board, card.id)


def _place_for_checks(board: Board) -> AbstractContextManager[CheckExecutor | None]:
    rules = board.config.landing
    if board.config.engine != "ray" or not (rules and rules.needs):
        return nullcontext()
    from kanproof.cluster.remote_checks import on_cluster

    return on_cluster(board)


def _watch_for_rollouts(board: Board) -> Callable[[], None]:
    rules = board.config.landing
    if rules is None or rules.environment is None:
        return lambda: None
    from kanproof.landing.pulls.poller import DeploymentPoller  # HTTP is slow to import

    return DeploymentPoller(board, rules).tick


POLL_SECONDS = 1.0  # for what sends no nudge: a killed supervisor, and the passing of time
# After an outage, supervisors get this long to say how their runs ended, before any is given up.
_REGROUPING_SECONDS = 5.0


class Service:
    """The caller's thread dispatches, by `step` and `rest`. Another runs checks and lands."""

    def __init__(
        self,
        board: Board,
        *,
        warn: Callable[[str], None],
        failure_limit: int = DEFAULT_FAILURE_LIMIT,
        interval: float = POLL_SECONDS,
        first: Callable[[], None] | None = None,
    ) -> None:
        """`first` is done on entering, before either loop begins."""
        self._first = first
        self._board = board
        self._warn = warn
        self._interval = interval
        self._failure_limit = failure_limit
        self._rescue_from = 0.0
        self._post = CourierProcess(board, warn)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._integrate, name="integrator", daemon=True)
        self._crash: BaseException | None = None
        self._integrated_up_to: int | None = None
        self._last_warning: str | None = None

    def __enter__(self) -> Self:
        board = self._board
        catch_up(board, self._warn)
        with ExitStack() as stack:
            engine = stack.enter_context(open_engine(board, self._first))
            self._dispatcher = Dispatcher(board, engine, failure_limit=self._failure_limit)
            stack.enter_context(self._post)
            self._listener = stack.enter_context(board.listener())
            self._thread.start()
            self._opened = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """Checks under way are ended, and run again next time. Workers go on."""
        self._stopping.set()
        wakeup.notify(self._board.paths.wake)
        self._thread.join()
        self._opened.close()

    def step(self) -> Pass | None:
        """One pass, or None while the board cannot be written: a full disk, or an outage."""
        if self._crash:
            raise self._crash
        try:
            done = self._dispatcher.tick(rescuing=time.monotonic() >= self._rescue_from)
            self._post.count(done)
            self._post.tick()
        except (StorageError, OSError) as error:
            self._warn_once(str(error))
            if isinstance(error, Unreachable):
                self._rescue_from = time.monotonic() + self._interval + _REGROUPING_SECONDS
            return None
        return done

    def rest(self, longest: float | None = None) -> None:
        self._listener.wait(min(self._interval, longest or self._interval))

    def has_integrated(self, event_id: int) -> bool:
        """Whether the other thread has done all it could with the board as of this event."""
        return self._integrated_up_to == event_id

    def _integrate(self) -> None:
        try:
            while not self._stopping.is_set():
                with suppress(Unreachable), self._board.another() as board:  # `step` tells of it
                    self._keep_integrating(board)
        except BaseException as error:  # raised again by `step`, so that it is not lost here
            self._crash = error

    def _keep_integrating(self, board: Board) -> None:
        with board.listener() as listener:
            integrator = LandingLoop(board, self._stopping)
            while not self._stopping.is_set():
                self._integrate_once(board, integrator)
                listener.wait(self._interval)

    def _integrate_once(self, board: Board, integrator: LandingLoop) -> None:
        try:
            seen = events.last_id(board.db)
            integrator.tick()
        except (StorageError, OSError) as error:
            self._warn_once(str(error))
            return
        self._integrated_up_to = seen
        if integrator.failure:
            self._warn_once(str(integrator.failure))

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            self._last_warning = message
            self._warn(message)


def one_pass(board: Board, dispatcher: Dispatcher) -> Pass:
    """Landing comes before starting, so that the children it releases start in the same pass."""
    warnings: list[str] = []
    recovered = catch_up(board, warnings.append)
    done, integrator = dispatcher.tidy(), LandingLoop(board)
    done.warnings += warnings
    with CourierProcess(board, done.warnings.append) as post:
        done.landing_moved = recovered + integrator.tick()
        done.warnings += [str(integrator.failure)] if integrator.failure else []
        dispatcher.start_runs(done)
        done.note_skipped(board)
        post.count(done)
    return done
