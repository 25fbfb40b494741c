"""A scripted model that speaks the Anthropic, OpenAI and Gemini protocols on loopback.

    model.play(Call("kanban_show"), Shell("echo hi > a.txt"), Call("kanban_complete", summary="x"))

Each request from an agent takes the next step. A step may be a function of the request. Once the
steps run out the model says "Done.", which ends the agent's turn.
"""

import json
import re
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import models_wire


class Call:
    """Call a tool. Board tools go by their bare names, whatever prefix the agent gives them."""

    def __init__(self, tool, /, **arguments):
        self.tool, self.arguments = tool, arguments


@dataclass
class Shell:
    """Run a command with the agent's own shell tool."""

    command: str


@dataclass
class Say:
    text: str


@dataclass
class Fail:
    """An HTTP error. It answers every retry too, until the script is replaced."""

    status: int
    error: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    wire: type

    @property
    def text(self):
        """Everything that the agent sent."""
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def last_reply(self):
        """The JSON that the latest board tool gave, out of whatever the agent wraps it in."""
        text = self.results[-1]
        while not (found := re.search(r'\{"(ok|success|task)":', text)):
            assert '\\"' in text, f"no reply from the board in: {text}"
            text = re.sub(r'\\(["\\])', r"\1", text)
        return json.JSONDecoder().raw_decode(text, found.start())[0]

    @property
    def tools(self):
        return self.wire.tools(self.body)

    @property
    def results(self):
        """The text of each tool result in the conversation, oldest first."""
        return self.wire.results(self.body)


class Model:
    def __init__(self, listener):
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.requests = []  # those that offered tools; an agent's side questions are left out
        self.routes = {}  # the end of another path -> function(body) -> JSON or Fail
        self.tls = None  # an SSLContext with which to answer as a proxy for https addresses
        self._scripts = {}
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(None, Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket = listener
        self._server.model = self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def play(self, *steps, when=""):
        """Set the script for requests that hold the text `when`. The first match is used."""
        self._scripts[when] = deque(steps)

    def next_step(self, request):
        if not request.tools:
            return Say("A side answer.")
        with self._lock:
            self.requests.append(request)
            text = request.text
            steps = next((steps for when, steps in self._scripts.items() if when in text), None)
            if not steps:
                return Say("Done.")
            step = steps[0] if isinstance(steps[0], Fail) else steps.popleft()
        return step(request) if callable(step) else step


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        tls = self.server.model.tls
        if tls is None:
            return self.reply(502)
        self.send_response(200)
        self.end_headers()
        with tls.wrap_socket(self.connection, server_side=True) as tunnel:
            Handler(tunnel, self.client_address, self.server)
        self.close_connection = True
        return None

    def do_GET(self):
        self.route(b"")

    def do_POST(self):
        content = self.content()
        wire = models_wire.for_path(self.path)
        if wire is None:
            return self.route(content)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, json.loads(content), wire)
        match self.server.model.next_step(request):
            case Fail(status, error, headers):
                error = {"message": f"Scripted {status}", **error}
                return self.reply(status, json.dumps(wire.error(status, error)), headers=headers)
            case Say(text):
                events = wire.say(text)
            case Shell(command):
                events = wire.call(request.body, *wire.shell(request.tools, command))
            case Call(tool=tool, arguments=arguments):
                events = wire.call(request.body, tool, arguments)
        return self.reply(200, wire.stream(events), "text/event-stream")

    def content(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        content = b""
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return content

    def route(self, content):
        for ending, respond in self.server.model.routes.items():
            if self.path.partition("?")[0].endswith(ending):
                answer = respond(content)
                if isinstance(answer, Fail):
                    return self.reply(answer.status, json.dumps(answer.error))
                return self.reply(200, json.dumps(answer))
        # 426 makes Codex give up on WebSockets at once.
        return self.reply(426 if "Upgrade" in self.headers else 404)

    def reply(self, status, text="{}", kind="application/json", headers=None):
        content = text.encode()
        self.send_response(status)
        fixed = {"Content-Type": kind, "Content-Length": len(content)}
        for name, value in {**fixed, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        try:
            super().handle()
        except OSError:  # the agent was stopped, or hung up on a connection it no longer needs
            self.close_connection = True

    def log_message(self, *arguments):
        pass
