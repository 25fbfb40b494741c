"""The loops of a long-lived dispatcher. Each sleeps until a write wakes it, or a second passes."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

from kanproof.board.context import Board
from kanproof.dispatch import startup
from kanproof.dispatch.dispatcher import Dispatcher
from kanproof.dispatch.engines import open_engine
from kanproof.dispatch.integration import Integrator
from kanproof.dispatch.passes import Pass
from kanproof.dispatch.post import Post
from kanproof.model.errors import StorageError, Unreachable
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT
from kanproof.store import events
from kanproof.system import wake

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
        self._post = Post(board, warn)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._integrate, name="integrator", daemon=True)
        self._crash: BaseException | None = None
        self._integrated_up_to: int | None = None
        self._last_warning: str | None = None

    def __enter__(self) -> Self:
        board = self._board
        startup.catch_up(board, self._warn)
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
        wake.nudge(self._board.places.wake)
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
            integrator = Integrator(board, self._stopping)
            while not self._stopping.is_set():
                self._integrate_once(board, integrator)
                listener.wait(self._interval)

    def _integrate_once(self, board: Board, integrator: Integrator) -> None:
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
