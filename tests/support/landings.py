"""A repository, a board and a merge queue, with cards put in the queue as a finished run would."""

from kanproof.board import transitions
from kanproof.checks.execution import CheckContext, run_setup
from kanproof.landing import preflight
from kanproof.landing.queue import MergeQueue
from kanproof.model.evidence import HandIn
from kanproof.model.settings import Config, Landing
from kanproof.store import events, evidence
from tests.support import repos
from tests.support.boards import SYSTEM, Clock, do, open_board


class Queue:
    def __init__(self, repo, *, sandbox="off", **rules):
        self.repo = repo
        self.clock = Clock()
        self.config = Config(
            path=str(repo / "kanproof.toml"),
            repo=str(repo),
            sandbox=sandbox,
            landing=Landing(repo=str(repo), **rules),
        )
        self.person = open_board(self.config, clock=self.clock)
        self.board = self.person.acting_as(SYSTEM)
        self.tick = MergeQueue(self.board).tick

    def create(self, title="A change", **options):
        return do(self.person, "create", title=title, **options).id

    def workspace(self, card_id):
        """The card's workspace, prepared as for a run."""
        rules = self.config.landing

        def set_up(folder):
            log = self.board.paths.logs(card_id) / "setup.log"
            context = CheckContext(landing=rules, config=self.config, paths=self.board.paths)
            run_setup(context, folder, log)

        base = self.card(card_id).base
        return repos.start_work(self.repo, card_id, base=base, copy=rules.copy, set_up=set_up)

    def offer(self, files, card_id=None, **options):
        """Hand in these edits, as a new card's work or as another try of `card_id`."""
        card_id = card_id or self.create(**options)
        workspace = repos.start_work(self.repo, card_id, base=self.card(card_id).base)
        repos.write(workspace.path, files)
        pinned = repos.pin(workspace)
        hand_in = HandIn(
            run_id=None, commit=pinned.commit, base_commit=pinned.base_commit, files=pinned.files
        )
        return self.enqueue(card_id, hand_in)

    def enqueue(self, card_id, *facts):
        board = self.person
        with board.write():
            ids = [evidence.append(board.db, card_id, fact, board.now()) for fact in facts]
            card = self.card(card_id)
            transitions.move(board, card, "complete", "landing", "completed", hand_in_id=ids[0])
        return card_id

    def cancel(self, card_id):
        with self.person.another() as board, board.write():
            transitions.move(board, board.card(card_id), "cancel", "cancelled", "cancelled")

    def preflight(self, **options):
        preflight.ensure(self.board, **options)

    def card(self, card_id):
        return self.board.card(card_id)

    def facts(self, card_id, kind):
        return [f for f in evidence.of_card(self.board.db, card_id) if isinstance(f, kind)]

    def events(self, card_id):
        found = events.table.select(self.board.db, "WHERE card_id = ? ORDER BY id", (card_id,))
        return [event.kind for event in found]
