"""A process that adds its share of the cards, and then writes to them until it is killed.

Each write that the board acknowledges gets a line in the journal: what, the card, and a proof.
"""

import hashlib
import json
import random
import sys
import time

import kanproof
from kanproof.model.errors import GitError, StorageError

_BUSY = ("ready", "running", "landing")
_CARDS_PER_GC = 30
_MAX_BUSY = 10  # cards are added as others finish, so that adding goes on all night


class Writer:
    def __init__(self, journal, backlog, seed):
        self.journal, self.backlog, self.seed = journal, backlog, seed
        self.rng = random.Random(seed)
        self.made, self.is_adding = [], True
        self.next_gc = self.rng.randrange(5, 9)

    def write(self, board):
        counts = board.call("stats")["by_status"]
        has_room = sum(counts.get(status, 0) for status in _BUSY) < _MAX_BUSY
        self.is_adding = not self.made or (has_room and len(self.made) < len(self.backlog))
        if len(self.made) >= self.next_gc:  # gc races with the removal of landed workspaces
            self.next_gc += _CARDS_PER_GC
            board.call("gc", event_retention_days=36_500, log_retention_days=36_500)
        elif self.is_adding:
            self.create(board)
        elif self.rng.random() < 0.5:
            self.comment(board)
        else:
            self.attach(board)

    def create(self, board):
        kind, parents, check = self.backlog[len(self.made)]
        key = f"{self.seed}-{len(self.made)}"
        card = board.create(
            key,
            assignee=kind,
            workspace="scratch" if kind in ("writes", "asks") else "worktree",
            parents=[self.made[index] for index in parents],
            check=check,
            idempotency_key=key,
        )
        self.made.append(card["id"])
        self.note("create", card["id"], key)

    def comment(self, board):
        card, text = self.pick(), self.rng.randbytes(12).hex()
        board.call("comment", task_id=card, body=text)
        self.note("comment", card, text)

    def attach(self, board):
        card, content = self.pick(), self.rng.randbytes(self.rng.randrange(1, 8192))
        digest = hashlib.sha256(content).hexdigest()
        board.call("attach", task_id=card, filename=digest, content_base64=content)
        self.note("attach", card, digest)
        board.call("attachments", task_id=card)  # which needs room, even where the board does not

    def pick(self):
        return self.rng.choice(self.made[-8:])

    def note(self, *words):
        print(*words, file=self.journal, flush=True)


def main(journal, backlog, seed):
    with open(journal, "a") as opened, open(backlog) as planned:
        writer = Writer(opened, json.load(planned), seed)
        while True:
            try:
                with kanproof.connect() as board:
                    for _ in range(10):
                        time.sleep(0.4 if writer.is_adding else 1)
                        writer.write(board)
            except (StorageError, GitError):
                writer.note("refused", "-", "-")


if __name__ == "__main__":
    main(*sys.argv[1:])
