import pytest

from kanproof.landing.queue import MergeQueue
from tests.support.boards import SYSTEM
from tests.support.by_hand import SHELL_TESTS
from tests.support.machines import Machines
from tests.support.repos import commit, files_in, write


@pytest.mark.slow
def test_tests_written_on_one_node_reach_the_next_and_land_at_home(repo):
    commit(repo, {"tests/old_test.sh": "true\n"})
    with Machines(repo, checks=SHELL_TESTS) as machines:
        land = MergeQueue(machines.home.acting_as(SYSTEM)).tick
        author = machines.create()
        child = machines.create(parents=[author])
        worker, folder = machines.start(machines.one, author)
        write(folder, {"tests/new_test.sh": "test -f new.txt\n"})
        machines.do(worker, "complete")
        assert land() == [author]

        worker, folder = machines.start(machines.two, child)
        write(folder, {"new.txt": ""})
        machines.interrupt(worker)
        worker, folder = machines.start(machines.one, child)
        assert (folder / "tests/new_test.sh").exists()
        machines.do(worker, "complete")
        assert "new_test" not in machines.do(machines.two, "diff", task_id=child).diff
        assert land() == [child]
        assert machines.home.card(child).verified
        assert {"new.txt", "tests/new_test.sh"} <= files_in(repo, "main")
