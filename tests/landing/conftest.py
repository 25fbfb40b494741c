import pytest

from tests.support.landings import Queue
from tests.support.repos import make_repo

# Every name that a file in calls/ holds must be a line of defs.txt.
CHECK_SCRIPT = """#!/bin/sh
for name in $(cat calls/*); do
    grep -qx "$name" defs.txt || { echo "undefined: $name"; exit 1; }
done
"""


@pytest.fixture
def repo(tmp_path):
    files = {"defs.txt": "greet\n", "calls/first": "greet\n", "check.sh": CHECK_SCRIPT}
    return make_repo(tmp_path / "project", files)


@pytest.fixture
def make_queue():
    made = []

    def make(repo, **rules):
        made.append(Queue(repo, **rules))
        return made[-1]

    yield make
    for queue in made:
        queue.board.close()


@pytest.fixture
def queue(repo, make_queue):
    return make_queue(repo, checks={"tests": "./check.sh"})
