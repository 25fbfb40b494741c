"""Serves a toolbox over stdio, with the official SDK."""

import os
from importlib.metadata import version
from pathlib import Path

import anyio
import anyio.to_thread
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from kanproof.agents.launching import MARK_VARIABLE
from kanproof.mcp.toolbox import Tool, Toolbox

# A client takes a tool to be destructive and to reach outside, unless it is told otherwise.
_ONLY_ADD = ("kanban_comment", "kanban_heartbeat", "kanban_attach", "kanban_attach_url")
_REACH_OUTSIDE = ("kanban_attach_url", "kanban_create", "cronjob", "codex_lane")


def serve(toolbox: Toolbox) -> None:
    """Returns when the client closes stdin."""
    anyio.run(_run, build(toolbox))


def build(toolbox: Toolbox) -> Server[object]:
    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        if mark := os.environ.get(MARK_VARIABLE):
            Path(mark).touch()
        return types.ListToolsResult(tools=[_listed(tool) for tool in toolbox.tools.values()])

    async def call_tool(
        context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        answer = await anyio.to_thread.run_sync(toolbox.call, params.name, params.arguments or {})
        content = types.TextContent(type="text", text=answer.text)
        return types.CallToolResult(content=[content], is_error=answer.failed)

    return Server(
        "kanproof",
        version=version("kanproof"),
        # Codex shows its model these words, but not the tools' names.
        instructions=f"A kanban board for coding agents. Tools: {', '.join(toolbox.tools)}.",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _listed(tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=tool.reads,
        destructive_hint=not (tool.reads or tool.name in _ONLY_ADD),
        open_world_hint=tool.name in _REACH_OUTSIDE,
    )
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=tool.schema, annotations=hints
    )


async def _run(server: Server[object]) -> None:
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())
