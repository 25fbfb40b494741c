"""Machines that share a board and nothing else, played in one process."""

from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.runs import starts, workspaces
from kanproof.cluster import base_sync, uploader
from kanproof.model.lifecycle import Actor
from kanproof.model.settings import Config, Landing
from kanproof.store import runs
from tests.support.boards import do, open_board


class Machines:
    """`home` has the repository. While another machine acts, the repository is out of sight."""

    def __init__(self, repo, **landing):
        self.repo = repo
        rules = Landing(**{"repo": str(repo), "checks": {"any": "true"}} | landing)
        self.home = open_board(Config(engine="ray", landing=rules))
        self.one, self.two = map(self._node, ("one", "two"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.home.close()

    def create(self, **options):
        return do(self.home, "create", title="a card", **options).id

    def start(self, board, card_id):
        """Begin a run there. Gives the board as its worker has it, and the workspace."""
        with board.write():
            card = board.card(card_id)
            run = starts.claim_by_hand(board, card, 3600)
        if card.is_code:
            base_sync.refresh(self.home, str(self.repo))
        with self.on(board):
            ready = workspaces.prepare(board, card, run)
        return board.acting_as(Actor("builder", "worker", card_id, run.id)), ready.path

    def do(self, board, operation, **arguments):
        with self.on(board):
            return do(board, operation, **arguments)

    def interrupt(self, worker):
        """The run ends with its work unfinished, and the card is ready again."""
        run = self.home.card(worker.actor.card_id).current_run_id
        with self.on(worker):
            uploader.upload_unfinished(worker, runs.get(worker.db, run))
        do(self.home, "reclaim", task_id=worker.actor.card_id)

    @contextmanager
    def on(self, board):
        if board.paths == self.home.paths:
            yield
            return
        away = self.repo.rename(self.repo.with_name("out-of-sight"))
        try:
            yield
        finally:
            away.rename(self.repo)

    def _node(self, name):
        home = self.home
        state = Path(home.paths.home).with_name(name)
        state.mkdir()
        places = replace(home.paths, home=str(state), state=str(state))
        return Board(places, home.config, home.actor, db=home.db)
