"""`kanproof serve`, as a process."""

import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from kanproof.checks.indexes import Indexes
from kanproof.checks.network import network_for, with_network
from kanproof.process.process_tree import ProcessTree
from kanproof.sandbox.backends import select_backend
from kanproof.web.auth import token_file
from tests.support.netns import inside_network
from tests.support.programs import missing
from tests.support.project import cli, wait_for
from tests.support.sandboxes import BACKENDS, PATIENCE, Site, require_sandbox
from tests.support.web import Caller, next_event, serving


@pytest.mark.parametrize(
    "stop", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_it_works_the_board_and_stops_cleanly_with_a_stream_open(project, stop):
    project.lane("builder", "kanproof complete --summary ok")
    with serving() as process:
        assert process.link.startswith("http://127.0.0.1:")
        assert cli("serve", "--link").out == f"{process.link}\n"
        api = Caller(process.link)
        with api.open("GET", "/api/stream") as stream:
            api.post("create", title="a")
            wait_for(lambda: next_event(stream)["kind"] == "worker_exited")
            assert api.get("summary").json["unproven"] == 1
            process.send_signal(stop)
            assert process.wait() == 0
            stream.read()  # which fails unless the stream was ended in good order
        said = process.stdout.read() + process.stderr.read()
    assert api.token not in said
    assert "Traceback" not in said
    assert "No server on this machine" in cli("serve", "--link").err


def test_a_killed_servers_link_is_not_given(harness):
    Path(harness.person.paths.state, "web-links-0").write_text("http://old http://older")
    assert cli("serve", "--link", "--json").json["code"] == "not_found"


@pytest.mark.slow
def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        before = signal.getsignal(signal.SIGTERM)
        result = cli("serve", "--port", taken.getsockname()[1])
        signal.signal(signal.SIGTERM, before)
    assert (result.status, result.out) == (1, "")
    assert "Address already in use. Give another --host or --port" in result.err


@pytest.mark.slow
def test_a_worker_cannot_read_the_token(project, harness):
    if select_backend("auto").name == "none":
        missing("this system has no sandbox")
    path = token_file(harness.person.paths)
    # Not in the lane's command: a file that is named there is opened to its workers.
    (project.notes / "where").write_text(str(path))
    project.lane(
        "builder", 'cat "$(cat "$NOTES/where")" > "$NOTES/seen" 2>&1; true', complete_on_exit=True
    )
    with serving() as process:
        api = Caller(process.link)
        api.post("create", title="a")
        wait_for(lambda: api.get("summary").json["unproven"])
    assert path.read_text().strip() == api.token
    assert project.note("seen").startswith(f"cat: {path}: ")


LISTENER = """
import contextlib, select, socket, sys
held = []
for family, host in ((2, "127.0.0.1"), (2, "0.0.0.0"), (10, "::"), (10, "::1")):
    with contextlib.suppress(OSError):
        held.append(socket.create_server((host, int(sys.argv[1])), family=family))
print(len(held), flush=True)
select.select([], [], [])
"""


def answers(port):
    for host in ("127.0.0.1", "::1"):
        with suppress(OSError), socket.create_connection((host, port), PATIENCE):
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stopped_servers_port_is_out_of_reach_unless_the_network_is_open(
    project, tmp_path_factory, monkeypatch, backend
):
    with inside_network():
        with serving("--port", 7420):
            assert answers(7420)
        monkeypatch.setenv("KANPROOF_SANDBOX", backend)
        require_sandbox()
        site = Site(tmp_path_factory.mktemp("site"), backend)
        plain = site.command((sys.executable, "-ISc", LISTENER, "7420"))
        for setting, is_reached in (((), False), (("localhost:7420",), False), ("open", True)):
            network = network_for(setting, plain.env, Indexes(site.paths, None, "HEAD"))
            with ProcessTree(with_network(plain, network)) as worker:
                assert worker.ready(PATIENCE)
                assert worker.read().strip().isdigit()
                assert answers(7420) == is_reached, setting
