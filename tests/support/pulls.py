"""A landing queue whose base is on the stand-in for GitHub."""

import tempfile

from msgspec.structs import replace

from kanproof.dispatch.service import LandingLoop
from kanproof.model.evidence import HandIn
from tests.support import repos
from tests.support.landings import Queue


class PullQueue(Queue):
    def __init__(self, github, repo, **rules):
        super().__init__(repo, **rules)
        self.github = github
        self.restart()

    def restart(self):
        self.tick = LandingLoop(self.board).tick

    def look(self, card_id, seconds=301):
        """The card, after a pause long enough for every pull request to be due a look."""
        self.clock.now += seconds
        self.tick()
        return self.card(card_id)

    def offer(self, files, card_id=None, **options):
        card_id = card_id or self.create(**options)
        workspace = replace(repos.workspace_of(self.repo, card_id), remote="origin")
        repos.prepare(workspace)
        repos.write(workspace.path, files)
        pinned = repos.pin(workspace)
        hand_in = HandIn(
            run_id=None, commit=pinned.commit, base_commit=pinned.base_commit, files=pinned.files
        )
        return self.enqueue(card_id, hand_in)

    def propose(self, files=None, **options):
        """Gives a card that waits for CI, and the head of its pull request."""
        card_id = self.offer(files or {"app.txt": "two\n"}, **options)
        assert self.look(card_id).awaits_forge, self.card(card_id).reason
        return card_id, self.github.pulls[len(self.github.pulls)]["head"]

    def push_as_colleague(self, files, branch="main"):
        clone = tempfile.mkdtemp(dir=self.repo.parent)
        repos.git(self.repo.parent, "clone", "--quiet", "-b", branch, self.github.bare, clone)
        commit = repos.commit(clone, files)
        repos.git(clone, "push", "--quiet")
        self.github.follow_branches()
        return commit
