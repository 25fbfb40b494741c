"""examples/local_agent.py, in the sandbox, with replies like those that a small model gave."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.project import ask, cli, create

AGENT = Path(__file__).parents[2] / "examples/local_agent.py"
TOO_LONG = {"error": {"message": "request (4200 tokens) exceeds the available context size"}}
DONE = {"action": "complete", "summary": "-- it works"}
LOOK = {"action": "run", "command": "cat app.sh"}

# By a card's title. A text is sent as it is, and the last reply is repeated.
REPLIES = {
    "Recovers": [
        '{"action": "write", "path": "cut sh',
        {"action": "dance"},
        DONE,
        {"action": "write", "path": "docs/a.txt", "text": "café"},
        DONE,
    ],
    "Loops": [LOOK],
    "Wanders": [{"action": "run", "command": f"echo {step}"} for step in range(9)],
    "Overflows": [LOOK, TOO_LONG],
    "Asks": [{"action": "block", "question": "--which port?"}],
}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        _, card, *turns = request["messages"]
        replies = REPLIES[card["content"].splitlines()[0].split()[-1]]
        reply = replies[min(len(turns) // 2, len(replies) - 1)]
        text = reply if isinstance(reply, str) else json.dumps(reply)
        answer = TOO_LONG if reply is TOO_LONG else {"choices": [{"message": {"content": text}}]}
        self.send_response(400 if reply is TOO_LONG else 200)
        self.end_headers()
        self.wfile.write(json.dumps(answer, indent=1).encode())

    def log_message(self, *arguments):
        pass


@pytest.mark.slow
def test_each_card_of_a_weak_model_ends_with_its_own_reason(project, monkeypatch):
    project.repo()
    command = [sys.executable, str(AGENT), "--max-steps", "6"]
    project.table("lanes.local", command=command, env=["MODEL_URL"], max_retries=1)
    ids = {title: create(title) for title in REPLIES}

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("MODEL_URL", f"http://localhost:{server.server_port}/v1")
        _, cards = project.run("--no-wait")
        server.shutdown()

    assert cards["Recovers"]["verified"]
    assert project.git("show", "main:docs/a.txt") == "café"
    log = cli("log", ids["Recovers"]).out
    assert (log.count("could not be carried out"), log.count("nothing to hand in")) == (2, 1)
    assert cards["Loops"]["reason"].endswith("gave the same reply 3 times in a row.")
    assert cards["Wanders"]["reason"].endswith("had not finished after 6 steps.")
    assert "exceeds the available context size" in cards["Overflows"]["reason"]
    assert (cards["Asks"]["group"], cards["Asks"]["reason"]) == ("question", "--which port?")
    assert not ask("lanes")[0]["paused"]

    for title in ("Loops", "Wanders", "Overflows"):
        ask("unblock", ids[title])
    _, cards = project.run("--no-wait")  # the server has gone

    assert {cards[title]["status"] for title in ("Loops", "Wanders", "Overflows")} == {"ready"}
    assert "No answer from the model's server" in ask("lanes")[0]["reason"]
