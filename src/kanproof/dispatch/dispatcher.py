"""One pass: rescue lost runs, wake what is due, and start the next cards."""

from kanproof.board.context import Board
from kanproof.board.cron import firing
from kanproof.board.proof import following
from kanproof.board.runs import exits, rescue, starts, upkeep
from kanproof.board.travel import supply
from kanproof.dispatch import selection
from kanproof.dispatch.engines import Engine, LocalEngine, launch
from kanproof.dispatch.passes import Pass, Spawned
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT, Run


class Dispatcher:
    """It keeps nothing that matters, so any number may run and any may be killed."""

    def __init__(
        self,
        board: Board,
        engine: Engine | None = None,
        *,
        failure_limit: int = DEFAULT_FAILURE_LIMIT,
    ) -> None:
        self._board = board
        self._engine = engine or LocalEngine()
        self._failure_limit = failure_limit

    def tick(self, *, rescuing: bool = True) -> Pass:
        done = self.tidy(rescuing=rescuing)
        self.start_runs(done)
        return done

    def tidy(self, *, rescuing: bool = True) -> Pass:
        board = self._board
        self._engine.reap()
        following.follow(board)
        if rescuing:
            rescue.settle_lost_runs(board)
        done = Pass(promoted=upkeep.wake_scheduled(board), fired=firing.fire_due(board))
        for run in upkeep.take_ended_runs(board):
            done.note_exit(run)
            if upkeep.was_last_straw(board, run):
                done.auto_blocked.append(run.card_id)
        return done

    def start_runs(self, done: Pass) -> None:
        board = self._board
        while self._has_picks():
            # Picked again under the write lock, so that the caps hold across dispatchers.
            with board.write():
                claimed = [self._claim(pick, done) for pick in selection.pick(board)]
            for run in filter(None, claimed):
                launch(self._engine, board, run)
            if all(claimed):
                break
        supply.answer(board)

    def rehearse(self) -> Pass:
        """What a pass would start. It changes nothing."""
        with self._board.read():
            picks = selection.pick(self._board)
        return Pass(spawned=[_spawned(pick) for pick in picks])

    def _has_picks(self) -> bool:
        with self._board.read():
            return bool(selection.pick(self._board))

    def _claim(self, pick: selection.Pick, done: Pass) -> Run | None:
        board, card = self._board, pick.card
        if why := starts.exhaustion(board, card):
            exits.give_up(board, card, why)
            done.auto_blocked.append(card.id)
            return None
        if pick.purpose != "work":
            run = starts.open_side_run(board, card, pick.lane, pick.purpose, self._failure_limit)
        else:
            if card.assignee is None:
                done.auto_assigned_default.append(card.id)
            run = starts.claim_for_lane(board, card, pick.lane, self._failure_limit)
        done.spawned.append(_spawned(pick, run.id))
        return run


def _spawned(pick: selection.Pick, run_id: int | None = None) -> Spawned:
    card = pick.card
    return Spawned(
        task_id=card.id, assignee=pick.lane.name, workspace=card.workspace_path, run_id=run_id
    )
