"""The real server process, driven by the official client."""

import json
import os
import sys
from importlib.metadata import version

import anyio
import pytest
from mcp import Client, StdioServerParameters

from kanproof.board.runs import starts
from kanproof.board.tools import TOOLS
from kanproof.mcp.server import build
from kanproof.mcp.toolbox import OwnAgent, Toolbox
from kanproof.model.lifecycle import Actor
from kanproof.model.settings import Config, Lane
from kanproof.process.process_tree import own_command
from kanproof.store import evidence
from kanproof.supervisor.server import RunServer
from tests.support.boards import SYSTEM, do, open_board

NO_CHANGE = {"no_change": "true"}


def converse(argv, calls, **env):
    """Gives the tools' names and each call's result."""

    async def talk():
        server = StdioServerParameters(command=argv[0], args=argv[1:], env=os.environ | env)
        async with Client(server) as client:
            tools = [tool.name for tool in (await client.list_tools()).tools]
            answers = [await client.call_tool(name, arguments) for name, arguments in calls]
        results = [json.loads(answer.content[0].text) for answer in answers]
        assert [not answer.is_error for answer in answers] == [result["ok"] for result in results]
        return tools, results

    return anyio.run(talk)


@pytest.mark.slow
def test_a_persons_agent_plans_and_steers_the_board(tmp_path):
    config = tmp_path / "kanproof.toml"
    config.write_text('[lanes.builder]\ncommand = ["true"]\n')
    tools, (created, refused, listed) = converse(
        [sys.executable, "-m", "kanproof", "mcp", "--config", str(config)],
        [
            ("kanban_create", {"title": "Plan", "assignee": "builder", "triage": "true"}),
            ("kanban_create", {"title": "Plan", "colour": "red"}),
            ("kanban_list", None),
        ],
    )
    assert set(tools) == set(TOOLS) - {"codex_lane", "kanban_rate"}
    assert created["status"] == "triage"
    assert refused["code"] == "invalid_input"
    assert [(row["id"], row["created_by"]) for row in listed["tasks"]] == [
        (created["task_id"], "agent")
    ]


@pytest.mark.slow
def test_a_worker_acts_only_as_its_own_run(tmp_path):
    lane = Lane(name="builder", command=("true",))
    board = open_board(Config(lanes={"builder": lane}), SYSTEM)
    with open_board(board.config) as person:
        own, other = (do(person, "create", title=title, assignee="builder").id for title in "AB")
    with board, board.write():
        run = starts.claim_for_lane(board, board.card(own), lane)
    socket, mark = tmp_path / "socket", tmp_path / "mark"
    worker = open_board(board.config, Actor("builder", "worker", own, run.id))
    with worker, RunServer(worker, socket, "token") as server:
        server.start({})
        tools, results = converse(
            [*own_command("kanproof.mcp"), str(socket), "token"],
            [
                ("kanban_show", {"task_id": "", "board": "default"}),
                ("kanban_show", {"board": "other"}),
                ("kanban_list", {}),
                ("kanban_complete", {"task_id": other, "summary": "Not mine."}),
                ("kanban_complete", {"summary": "Done.", "metadata": '{"tests": 3}'} | NO_CHANGE),
                ("kanban_comment", {"body": "One more thing."}),
            ],
            KANPROOF_BOARD="default",
            KANPROOF_MCP_MARK=str(mark),
        )
    assert mark.exists()
    assert "kanban_complete" in tools
    assert not {"kanban_list", "kanban_unblock", "kanban_review"} & set(tools)
    assert results[0]["task"]["id"] == own
    codes = [result.get("code") for result in results]
    assert codes == [None, "forbidden", "forbidden", "forbidden", None, "stale_run"]
    with open_board(board.config) as person:
        assert evidence.no_change(person.db, person.card(own)) == "Done."


def test_the_server_gives_its_version_and_says_what_each_tool_may_do():
    async def talk():
        async with Client(build(Toolbox(OwnAgent()))) as client:
            return client.server_info.version, (await client.list_tools()).tools

    given, tools = anyio.run(talk)
    hints = {tool.name.removeprefix("kanban_"): tool.annotations for tool in tools}
    assert given == version("kanproof")
    reading = {name for name, hint in hints.items() if hint.read_only_hint}
    assert reading == {"show", "list", "attachments", "lanes"}
    assert (hints["comment"].destructive_hint, hints["cronjob"].destructive_hint) == (False, True)
    assert (hints["show"].open_world_hint, hints["attach_url"].open_world_hint) == (False, True)
