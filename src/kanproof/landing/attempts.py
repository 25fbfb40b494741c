"""One try at landing one card."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.proof.hidden_checks import hidden_paths
from kanproof.judge.rulebook import Rulebook
from kanproof.landing.decisions import Block, Outcome, Wait
from kanproof.landing.trials import Elsewhere, Interrupted, Rig
from kanproof.model.cards import Card
from kanproof.model.errors import GitError, KanproofError, Unreachable
from kanproof.model.evidence import Candidate, Suite
from kanproof.model.settings import Landing
from kanproof.model.text import one_line

# Faults of the machine or the repository, which are a reason to wait and no reason to crash.
TROUBLE = (KanproofError, OSError)

_LOOK_AGAIN = 0.2


def waiting_on(trouble: Exception) -> Wait:
    """An outage is over by the time it could be recorded, so the whole pass is made again."""
    if isinstance(trouble, Unreachable):
        raise trouble
    cut_short = isinstance(trouble, ChildProcessError)
    return Wait(
        one_line(str(trouble)),
        may_pass=True,
        cut_short=cut_short,
        git_failed=isinstance(trouble, GitError),
    )


class Attempt:
    """Its outcome is known at once, or is worked out in a thread."""

    def __init__(self, card: Card, onto: str | None = None) -> None:
        self.card = card
        self.onto = onto
        self.candidate: Candidate | None = None
        self.suites: tuple[Suite, ...] = ()  # those that judge whatever is built on the candidate
        self.is_repeat = False  # its candidate has been tested and recorded before
        self.future: Future[Outcome] = Future()
        self._called_off = threading.Event()

    def decide(self, outcome: Outcome) -> None:
        self.future.set_result(outcome)

    def start(
        self,
        board: Board,
        rules: Landing,
        book: Rulebook,
        bench: Path,
        job: Callable[[Rig], Outcome],
        elsewhere: Elsewhere | None = None,
    ) -> None:
        rig = Rig(
            landing=rules,
            config=board.config,
            places=board.places,
            bench=bench,
            logs=board.places.logs(self.card.id),
            cancelled=self._called_off.is_set,
            book=book,
            hidden=tuple(hidden_paths(board)),
            hidden_check=self.card.hidden_check,
            base=self.candidate.onto if self.candidate else None,
            elsewhere=elsewhere,
        )
        thread = ThreadPoolExecutor(1, "checks")
        self.future = thread.submit(job, rig)
        thread.shutdown(wait=False)

    def outcome(self) -> Outcome:
        try:
            return self.future.result()
        except Exception as error:
            return self.failed_with(error)

    def failed_with(self, error: Exception) -> Outcome:
        """Whatever goes wrong with one card, the cards behind it go on."""
        if isinstance(error, TROUBLE):
            return Outcome(waiting_on(error))
        what = "ran out of memory" if isinstance(error, MemoryError) else f"failed ({error!r})"
        again = f"`kanproof unblock {self.card.id}` runs it again."
        return Outcome(Block(f"Kanproof {one_line(what, 300)} while judging its work. {again}"))

    def wait_for(self, ahead: "Attempt | None") -> None:
        while ahead and not wait([ahead.future], _LOOK_AGAIN).done:
            if self._called_off.is_set():
                raise Interrupted

    def call_off(self) -> None:
        self._called_off.set()
