"""One queue's library, in a process of its own, since each needs its own packages.

    python libraries.py NAME FILE

It prints how its database is synced. Then for each line `ACTION COUNT`, it does that so many
times, and prints the mean seconds that one took.
"""

import sys
import time
from collections import deque
from pathlib import Path


class Kanproof:
    def __init__(self, path):
        import kanproof

        self._board = kanproof.connect(db=path)

    def pragma(self, name):
        return self._board._backend.db.value(f"PRAGMA {name}")

    def create(self):
        return self._board.create("A card")["id"]

    def work(self, card):
        self._board.call("claim", task_id=card)
        assert self._board.call("complete", task_id=card, summary="Done")["status"] == "done"


class Hermes:
    def __init__(self, path):
        from hermes_cli import kanban_db

        self._kanban, self._connection = kanban_db, kanban_db.connect(path)

    def pragma(self, name):
        return self._connection.execute(f"PRAGMA {name}").fetchone()[0]

    def create(self):
        return self._kanban.create_task(self._connection, title="A card")

    def work(self, card):
        assert self._kanban.claim_task(self._connection, card)
        assert self._kanban.complete_task(self._connection, card, summary="Done")


class Huey:
    def __init__(self, path):
        from huey import SqliteHuey

        self._huey = SqliteHuey(filename=str(path), fsync=True)
        self._task = self._huey.task(name="card")(lambda title: "Done")

    def pragma(self, name):
        return self._huey.storage.conn.execute(f"PRAGMA {name}").fetchone()[0]

    def create(self):
        return self._task("A card")

    def work(self, _):
        """Taking the task is one commit, and storing its result another."""
        assert self._huey.execute(self._huey.dequeue()) == "Done"


def main(name, path):
    queue = {"Kanproof": Kanproof, "Hermes": Hermes, "huey": Huey}[name](Path(path))
    print(queue.pragma("journal_mode"), queue.pragma("synchronous"), flush=True)
    waiting = deque()
    actions = {
        "create": lambda: waiting.append(queue.create()),
        "work": lambda: queue.work(waiting.popleft()),
    }
    for action, count in map(str.split, sys.stdin):
        began = time.perf_counter()
        for _ in range(int(count)):
            actions[action]()
        print((time.perf_counter() - began) / int(count), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
