"""`kanproof serve`, as a process."""

import signal
import socket
from pathlib import Path

import pytest

from kanproof.sandbox.backends import select_backend
from kanproof.web.auth import token_file
from tests.support.programs import missing
from tests.support.project import cli, wait_for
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
