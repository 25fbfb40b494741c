"""The board's operations as tools, apart from any protocol."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from kanproof.board import operations
from kanproof.board.tools import TOOLS
from kanproof.mcp.callers import Caller
from kanproof.mcp.leniency import defaults_for, mend
from kanproof.mcp.respellings import RESPELLINGS
from kanproof.mcp.results import bounded
from kanproof.mcp.schemas import Schema, input_schema
from kanproof.model.errors import Forbidden, InvalidInput, KanproofError, NotFound
from kanproof.model.text import did_you_mean


class Tool(Struct, frozen=True):
    name: str
    description: str
    schema: Schema


class Answer(Struct, frozen=True):
    text: str  # a JSON object
    failed: bool


class Toolbox:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self.tools = {name: _describe(name) for name in caller.offered()}

    def call(self, name: str, arguments: Mapping[str, Any]) -> Answer:
        try:
            return Answer(bounded(self._perform(name, arguments)), failed=False)
        except KanproofError as error:
            hermes = {"success": False} if name == "cronjob" else {}
            return Answer(bounded(error.to_json() | hermes), failed=True)

    def _perform(self, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        if name in TOOLS and name not in self.tools:
            raise Forbidden(f"Your role may not use {name}. You have {', '.join(self.tools)}.")
        if name not in self.tools:
            raise NotFound(f"There is no tool '{name}'.{did_you_mean(name, self.tools)}")
        mended = defaults_for(name) | mend(arguments, self.tools[name].schema)
        board = mended.pop("board", None)
        if not isinstance(board, str | None):
            raise InvalidInput("`board` is the name of a board. Usually it is left out.")
        if name in RESPELLINGS:
            mended = operations.parse(name, RESPELLINGS[name], mended).arguments()
        try:
            result: dict[str, Any] = self._caller.call(TOOLS[name], mended, board)
        except InvalidInput as error:  # the agent knows the tool, not the operation behind it
            operation = TOOLS[name].removeprefix("tool_")
            message = str(error).replace(f"for {operation}:", f"for {name}:")
            raise InvalidInput(message, **error.details) from None
        return {"ok": True} | result


def _describe(name: str) -> Tool:
    if respelling := RESPELLINGS.get(name):
        return Tool(name, str(respelling.__doc__), input_schema(respelling))
    declared = operations.find(TOOLS[name])
    return Tool(name, declared.description, input_schema(declared.request))
