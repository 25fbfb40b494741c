from concurrent.futures import ThreadPoolExecutor

from tests.support.boards import do
from tests.support.landings import Queue
from tests.support.repos import make_repo, write


def test_several_collectors_at_once_remove_each_workspace_once(tmp_path):
    queue = Queue(make_repo(tmp_path / "repo"), checks={"tests": "true"})
    for _ in range(3):
        card_id = queue.create()
        write(do(queue.person, "claim", task_id=card_id).workspace, {card_id: "x\n"})
        do(queue.person, "complete", task_id=card_id)
    assert len(queue.tick()) == 3

    def collect(_):
        with queue.person.another() as board:
            return do(board, "gc").workspaces

    with queue.person, ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(collect, range(4))) == 3
