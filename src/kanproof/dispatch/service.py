"""The loops of a long-lived dispatcher. Each sleeps until a write wakes it, or a second passes."""

import threading
from collections.abc import Callable
from typing import Self

from kanproof.board.context import Board
from kanproof.dispatch.dispatcher import Dispatcher
from kanproof.dispatch.integration import Integrator
from kanproof.dispatch.passes import Pass
from kanproof.dispatch.post import Post
from kanproof.model.errors import StorageError
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT
from kanproof.store import events
from kanproof.system import wake

POLL_SECONDS = 1.0  # for what sends no nudge: a killed supervisor, and the passing of time


class Service:
    """The caller's thread dispatches, by `step` and `rest`. Another runs checks and lands."""

    def __init__(
        self,
        board: Board,
        *,
        warn: Callable[[str], None],
        failure_limit: int = DEFAULT_FAILURE_LIMIT,
        interval: float = POLL_SECONDS,
    ) -> None:
        self._board = board
        self._warn = warn
        self._interval = interval
        self._dispatcher = Dispatcher(board, failure_limit=failure_limit)
        self._post = Post(board, warn)
        self._stopping = threading.Event()
        self._listener = wake.Listener(board.places.wake)
        self._thread = threading.Thread(target=self._integrate, name="integrator", daemon=True)
        self._crash: BaseException | None = None
        self._integrated_up_to: int | None = None
        self._last_warning: str | None = None

    def __enter__(self) -> Self:
        self._post.__enter__()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Checks under way are ended, and run again next time. Workers go on."""
        self._stopping.set()
        wake.nudge(self._board.places.wake)
        self._thread.join()
        self._listener.close()
        self._post.__exit__()

    def step(self) -> Pass | None:
        """One pass, or None while the board cannot be written, as on a full disk."""
        if self._crash:
            raise self._crash
        try:
            done = self._dispatcher.tick()
        except StorageError as error:
            self._warn_once(str(error))
            return None
        self._post.count(done)
        self._post.tick()
        return done

    def rest(self, longest: float | None = None) -> None:
        self._listener.wait(min(self._interval, longest or self._interval))

    def has_integrated(self, event_id: int) -> bool:
        """Whether the other thread has done all it could with the board as of this event."""
        return self._integrated_up_to == event_id

    def _integrate(self) -> None:
        try:
            with self._board.another() as board, wake.Listener(board.places.wake) as listener:
                integrator = Integrator(board, self._stopping)
                while not self._stopping.is_set():
                    self._integrate_once(board, integrator)
                    listener.wait(self._interval)
        except BaseException as error:  # raised again by `step`, so that it is not lost here
            self._crash = error

    def _integrate_once(self, board: Board, integrator: Integrator) -> None:
        try:
            seen = events.last_id(board.db)
            integrator.tick()
        except StorageError as error:
            self._warn_once(str(error))
            return
        self._integrated_up_to = seen
        if integrator.failure:
            self._warn_once(str(integrator.failure))

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            self._last_warning = message
            self._warn(message)
