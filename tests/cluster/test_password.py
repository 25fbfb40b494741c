"""Ray encrypts nothing, so none of the three things that go through it holds the password."""

import pickle
from types import SimpleNamespace
from unittest.mock import Mock, patch

from msgspec.structs import replace

from kanproof.cluster import capacity, engine
from kanproof.model.settings import Lane, Needs
from kanproof.store import runs
from kanproof.supervisor.fork_server import RunSpec
from tests.cluster.test_remote_checks import hand_in, land
from tests.support.machines import Machines

PASSWORD = "made-up-password"


def test_no_run_check_or_health_request_holds_it(repo):
    with Machines(repo, checks={"any": "true"}, needs=Needs()) as machines:
        board, client = machines.home, Mock()
        run = runs.last_hand_off(board.db, hand_in(machines, assignee="builder"))
        board.paths = replace(board.paths, password=PASSWORD)
        sent = [engine._health_request(board)]

        def keep(board, request, cancelled):
            sent.append(request)
            raise ChildProcessError("The node died.")

        land(machines, keep)
        lanes = {"builder": Lane(name="builder", command=("true",))}
        board.config = replace(board.config, lanes=lanes)
        placer = Mock(_board=board, _client=client, _namespace="", _name=str)
        with patch.object(
            capacity, "nodes_for", return_value=[SimpleNamespace(id="far", fitness=None)]
        ):
            engine.RayEngine.start(placer, RunSpec.of(board, run))
        sent.append(client.call.call_args.args)

    assert [PASSWORD.encode() in pickle.dumps(each) for each in sent] == [False] * 3
