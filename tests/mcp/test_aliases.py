"""kanban_attach_url, against a server of the test's own that is passed off as public."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from kanproof.mcp import aliases
from kanproof.mcp.toolbox import OwnAgent, Toolbox
from tests.support.project import ask, create

ANSWERS = {
    "/my%20notes.txt": (200, {"Content-Type": "text/x-notes; charset=utf-8"}, b"hello"),
    "/moved": (302, {"Location": "/my%20notes.txt"}, b""),
    "/wordy": (302, {"Location": "/my%20notes.txt", "Content-Length": "999999999"}, b""),
    "/to-a-file": (302, {"Location": "file:///no/such/file"}, b""),
    "/short": (200, {"Content-Length": "9"}, b"hello"),
    "/long": (200, {}, b"x" * 11),
    "/gone": (404, {}, b"no"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, headers, body = ANSWERS[self.path]
        self.send_response_only(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as started:
        started.asked, started.address = [], f"127.0.0.1:{started.server_port}"
        threading.Thread(target=started.serve_forever, args=(0.01,), daemon=True).start()
        yield started
        started.shutdown()


def attach(url):
    arguments = {"task_id": (card_id := create()), "url": url}
    reply = json.loads(Toolbox(OwnAgent()).call("kanban_attach_url", arguments).text)
    return reply, ask("attachments", card_id)


@pytest.mark.parametrize(
    ("path", "name"),
    [("/my%20notes.txt", "my notes.txt"), ("/moved", "moved"), ("/wordy", "wordy")],
)
def test_a_file_is_stored(server, monkeypatch, path, name):
    monkeypatch.setattr(aliases, "is_public", lambda address: True)
    reply, (stored,) = attach(f"http://{server.address}{path}")
    assert (reply["size"], stored["filename"], stored["content_type"]) == (5, name, "text/x-notes")
    assert Path(stored["stored_path"]).read_bytes() == b"hello"


@pytest.mark.parametrize(
    ("path", "told"),
    [("/gone", "404"), ("/short", "cut short"), ("/long", "limit"), ("/to-a-file", "302")],
)
def test_a_bad_answer_stores_nothing(server, monkeypatch, path, told):
    monkeypatch.setattr(aliases, "is_public", lambda address: True)
    monkeypatch.setattr(aliases, "ATTACHMENT_BYTES", 10)
    reply, stored = attach(f"http://{server.address}{path}")
    assert told in reply["error"]
    assert stored == []


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_this_machine_is_never_asked(server, scheme):
    assert attach(f"{scheme}://{server.address}/moved")[0]["code"] == "forbidden"
    assert server.asked == []


def test_a_closed_port_is_not_told_from_an_open_one():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert attach(f"http://127.0.0.1:{closed.getsockname()[1]}/")[0]["code"] == "forbidden"


def test_a_redirect_is_judged_afresh(server, monkeypatch):
    monkeypatch.setattr(aliases, "is_public", lambda address: not server.asked)
    assert attach(f"http://{server.address}/moved")[0]["code"] == "forbidden"
    assert server.asked == ["/moved"]


def test_which_addresses_are_public():
    """Only the text is judged: nothing connects."""
    inside = ("127.0.0.1", "10.1.2.3", "169.254.0.1", "100.64.0.1", "::1", "::ffff:10.1.2.3")
    assert not any(map(aliases.is_public, inside))
    assert aliases.is_public("11.0.0.1")
