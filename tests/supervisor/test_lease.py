"""A run on a shared board, with the local engine: on another machine, and when the server goes."""

import os
import subprocess
from contextlib import nullcontext

import pytest

from kanproof import api
from kanproof.board import notes
from kanproof.board.runs import exits
from kanproof.model.errors import StorageError
from kanproof.supervisor.client import RunClient
from kanproof.supervisor.lease import Lease
from kanproof.supervisor.server import RunServer
from kanproof.util.kernel import uptime
from tests.support.boards import Harness, do
from tests.support.project import (
    ask,
    card,
    cli,
    create,
    is_alive,
    processes_of,
    spawn,
    supervisor_of,
    wait_for,
)
from tests.support.relays import Relay
from tests.support.web import Caller, served

WORKS = """
    setsid sleep 600 &
    touch "$NOTES/$KANPROOF_TASK"
    await_file go
    kanproof complete --summary ok
"""


@pytest.fixture
def elsewhere(project, postgres, chosen_database, monkeypatch, tmp_path_factory):
    """Has another machine dispatch. Its way to the board is the relay."""
    url = postgres.new_board()
    monkeypatch.setenv("KANPROOF_DB", url)
    project.lane("only", WORKS, max_retries=1)
    with Relay(postgres.socket, postgres.root / f"relay-{os.urandom(4).hex()}") as relay:
        own = {
            "KANPROOF_HOME": str(tmp_path_factory.mktemp("elsewhere")),
            "KANPROOF_DB": url.replace(
                postgres.root.name, f"{postgres.root.name}/{relay.folder.name}"
            ),
        }

        def start_card():
            card_id = create()
            with spawn("dispatch", env=os.environ | own, stdout=subprocess.DEVNULL):
                wait_for((project.notes / card_id).exists)
            assert processes_of(card_id)
            return card_id

        yield start_card, relay


@pytest.mark.slow
def test_a_worker_is_gone_before_its_card_is_free(project, elsewhere):
    """One supervisor hangs on a silent database, and the other cannot even look at a clock."""
    project.set(lease=20)  # it must really lapse, as the keepers go by the kernel's clock
    start_card, relay = elsewhere
    cut_off, frozen = start_card(), start_card()
    supervisors = [supervisor_of(card_id) for card_id in (cut_off, frozen)]
    project.table("lanes.only", command=["no-such-agent"])  # so that this machine starts no retry
    supervisors[1].suspend()
    relay.go_silent()
    try:
        waiting = {cut_off, frozen}
        while waiting:
            for ended in wait_for(lambda: ask("dispatch")["exited"]):
                assert processes_of(ended["task_id"]) == []
                waiting.remove(ended["task_id"])
    finally:
        relay.mend()
        supervisors[1].resume()

    wait_for(lambda: not any(map(is_alive, supervisors)))
    for card_id in (cut_off, frozen):
        assert [run["outcome"] for run in ask("runs", card_id)] == ["reclaimed"]
        assert card(card_id)["status"] == "ready"


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["block", "archive", "reclaim", "cancel on the web"])
def test_stopping_a_card_waits_for_its_end_on_the_other_machine(elsewhere, verb):
    card_id = elsewhere[0]()

    if verb.endswith("web"):
        with api.open_board(api.read_config(None)) as board, served(board) as server:
            assert Caller(server.link("write")).post("cancel", task_id=card_id).status == 200
    else:
        assert cli(verb, card_id).status == 0

    assert processes_of(card_id) == []
    assert ask("runs", card_id)[0]["exit_kind"] == "stopped"


@pytest.mark.parametrize("was_saved", [False, True])
def test_a_call_that_the_server_drops_counts_once(
    postgres, chosen_database, monkeypatch, tmp_path, was_saved
):
    monkeypatch.setenv("KANPROOF_DB", postgres.new_board())
    cuts = ["SELECT pg_terminate_backend(pg_backend_pid())"]

    def comment(board, request):
        with board.write():
            notes.add_comment(board, board.card(None), request.body)
            if cuts and not was_saved:
                board.db.execute(cuts.pop())
        with board.read():
            board.card(None)
            if cuts:
                board.db.execute(cuts.pop())

    with Harness() as harness, harness.worker(card_id := harness.create()).another() as board:
        lease = Lease(board, exits.begin(harness.system, board.actor.run_id), uptime())
        client = RunClient(str(tmp_path / "socket"), "token")
        with RunServer(board, tmp_path / "socket", client.token, lease) as server:
            server.start({"comment": comment})
            with pytest.raises(StorageError) if was_saved else nullcontext():
                client.call("comment", {"body": "once"})

        assert [each.body for each in do(harness.person, "show", task_id=card_id).comments] == [
            "once"
        ]
