"""A served board, for tests of the HTTP layer."""

import contextlib
import http.client
import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from kanproof.web.app import WebServer, listen
from kanproof.web.auth import Tokens
from tests.support.programs import missing
from tests.support.project import KANPROOF

TOOLS = Path(os.environ.get("KANPROOF_TEST_TOOLS", "/var/tmp/kanproof-tools"), "bin")


def tool(name):
    if not (TOOLS / name).exists():
        missing(f"{name} is not installed; .ci/install-browser installs it")
    return TOOLS / name


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Caller:
    """Plain HTTP, with no client library to tidy up what a test sends."""

    def __init__(self, link):
        parts = urlsplit(link)
        self.host, self.token = parts.netloc, parts.query.removeprefix("token=")
        self.bearer = {"Authorization": f"Bearer {self.token}"}

    def send(self, method, path, body=None, headers=None):
        with self.open(method, path, body, headers) as response:
            return Answer(response.status, response.headers, response.read())

    @contextlib.contextmanager
    def open(self, method, path, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection(self.host, timeout=60)) as connection:
            connection.request(method, path, body, self.bearer if headers is None else headers)
            with connection.getresponse() as response:
                yield response

    def get(self, operation, **query):
        return self.send("GET", f"/api/{operation}?{urlencode(query, doseq=True)}")

    def post(self, operation, **arguments):
        return self.send("POST", f"/api/{operation}", json.dumps(arguments))


def next_event(stream):
    while not (line := stream.readline()).startswith(b"data: "):
        assert line, "the stream ended"
    return json.loads(line.removeprefix(b"data: "))


@contextlib.contextmanager
def served(board, listener=None, **options):
    """The server alone, in this process, with no dispatcher."""
    with (
        listener or listen("127.0.0.1", 0) as socket,
        WebServer(board, socket, Tokens(board.paths), **options) as server,
    ):
        yield server


@contextlib.contextmanager
def serving(*options, enter=()):
    """`kanproof serve` as a process, with its sign-in link as `.link`."""
    argv = [*enter, *KANPROOF, "serve", "--port", "0", *map(str, options)]
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, **piped) as process:
        try:
            process.link = process.stdout.readline().strip()
            assert process.link, process.stderr.read()
            yield process
        finally:
            process.terminate()
            process.wait(60)
