"""No more workspaces are set up at once than the machine has cores."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kanproof.checks.execution import CheckContext, run_setup
from kanproof.model.errors import KanproofError
from tests.support import repos
from tests.support.landings import Queue
from tests.support.project import wait_for


def test_a_third_workspace_waits_on_two_cores_and_can_be_cancelled(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    setup = "touch begun; until test -e ../go; do sleep 0.05; done"
    queue = Queue(repos.make_repo(tmp_path / "app", {"a": ""}), setup=setup)
    config, paths = queue.config, queue.board.paths

    def set_up(name, cancelled=lambda: False):
        (tmp_path / name).mkdir()
        context = CheckContext(
            landing=config.landing, config=config, paths=paths, cancelled=cancelled
        )
        run_setup(context, tmp_path / name, tmp_path / f"{name}.log")

    def begun():
        return {file.parent.name for file in tmp_path.glob("*/begun")}

    is_waiting, answers = threading.Event(), iter([False, False, True])
    with ThreadPoolExecutor(3) as pool:
        try:
            jobs = [pool.submit(set_up, name) for name in "ab"]
            wait_for(lambda: begun() == {"a", "b"})
            jobs.append(pool.submit(set_up, "c", is_waiting.set))
            is_waiting.wait()
            with pytest.raises(KanproofError, match="Set-up was cancelled"):
                set_up("d", lambda: next(answers, True))
            assert begun() == {"a", "b"}
        finally:
            (tmp_path / "go").touch()
    assert [job.result() for job in jobs] == [None] * 3
    assert begun() == {"a", "b", "c"}
