"""The command line, the agents' tools and HTTP are views of the same operations."""

import json
import re

import pytest

from kanproof import api as python_api
from kanproof.board import operations
from kanproof.board.tools import TOOLS
from kanproof.cli import verbs
from kanproof.mcp.toolbox import OwnAgent, Toolbox
from kanproof.web import endpoints
from tests.support.project import ask, cli
from tests.support.web import Caller, served

SAME_EVERYWHERE = ("title", "body", "status", "priority", "reason", "block_kind", "assignee")
VERBS_NAMED_OTHERWISE = {
    "cronjob": "cron create",
    "detach": "attach-rm",
    "delete": "archive",
    "events": "watch",
    "pause_lane": "lanes pause",
    "resume_lane": "lanes resume",
    "subscribe": "notify-subscribe",
    "subscriptions": "notify-list",
    "unsubscribe": "notify-unsubscribe",
}


@pytest.fixture(params=["cli", "mcp", "http"])
def surface(request, project):
    """A function that calls an operation by one surface, and gives the JSON of its reply."""
    project.lane("builder", "true")

    def by_cli(name, **given):
        positional = ("title", "task_id", "parent_id", "child_id", "reason")
        if name == "comment":
            positional += ("body",)
        words = [given.pop(key) for key in positional if key in given]
        options = [word for key, value in given.items() for word in (f"--{key}", value)]
        return cli(name, *words, *options, "--json").json

    def by_mcp(name, **given):
        return json.loads(Toolbox(OwnAgent()).call(f"kanban_{name}", given).text)

    def by_http(name, **given):
        return (caller.get if name == "show" else caller.post)(name, **given).json

    if request.param != "http":
        yield by_cli if request.param == "cli" else by_mcp
        return
    with python_api.open_board(python_api.read_config(None)) as board, served(board) as server:
        caller = Caller(server.link("write"))
        yield by_http


def test_one_story_ends_the_same_by_any_surface(request, surface):
    def create(title, **options):
        reply = surface("create", title=title, assignee="builder", **options)
        return reply.get("id") or reply["task_id"]

    parent, child = create("Lex", body="*Tokens*", priority=3), create("Parse")
    surface("link", parent_id=parent, child_id=child)
    surface("comment", task_id=parent, body="A note")
    surface("block", task_id=parent, reason="Which grammar?", kind="needs_input")
    shown = surface("show", task_id=parent)
    assert [shown["task"][key] for key in SAME_EVERYWHERE] == [
        *("Lex", "*Tokens*", "blocked", 3, "Which grammar?", "needs_input", "builder")
    ]
    assert shown["task"] == ask("show", parent)["task"]
    assert [said["body"] for said in shown["comments"]] == ["A note", "BLOCKED: Which grammar?"]
    assert ask("show", child)["task"]["status"] == "todo"
    is_lifted = surface("unblock", task_id=parent)["ok"]
    assert is_lifted == (request.node.callspec.id != "mcp")  # an agent cannot answer for a person
    if not is_lifted:
        ask("unblock", parent)
    assert surface("complete", task_id=parent, summary="Lexed")["status"] == "done"
    assert ask("show", child)["task"]["status"] == "ready"

    assert surface("link", parent_id=child, child_id=parent) == {
        "ok": False,
        "code": "cycle",
        "error": f"{child} already waits for {parent}, so this would make a cycle.",
    }
    assert surface("unblock", task_id=child)["code"] == "refused"
    assert surface("show", task_id="t_ffffffffff")["code"] == "not_found"


def test_no_surface_has_a_change_that_another_lacks():
    on_http = {each.operation.name: each for each in endpoints.every()}
    for_people = {name for name in operations.NAMES if "person" in operations.find(name).roles}
    assert {name for name in for_people - set(on_http) if not name.startswith("tool")} == {"backup"}
    for name in {re.sub("^tool_", "", name) for name in for_people & set(TOOLS.values())}:
        assert name in on_http
    for name in (name for name, endpoint in on_http.items() if not endpoint.operation.reads):
        assert VERBS_NAMED_OTHERWISE.get(name, name.replace("_", "-")) in verbs.MODULES
