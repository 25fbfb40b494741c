"""All that users' scripts, agents and programs may rely on, a line for each name."""

import inspect

import kanproof
from kanproof.board import operations
from kanproof.board.tools import TOOLS
from kanproof.cli import parsing, verbs
from kanproof.mcp.toolbox import Toolbox
from kanproof.web import endpoints
from kanproof.web.app import WebApp
from kanproof.web.auth import Sessions, Tokens
from tests.support.boards import open_board


def current():
    return sorted({*_commands(), *_operations(), *_tools(), *_routes(), *_python()})


def _with_parts(name, parts):
    return [name, *(f"{name} {part}" for part in parts)]


def _commands():
    yield from (f"option {name}" for each in parsing.GLOBAL_OPTIONS for name in each.names)
    yield from (f"command {alias}" for alias in verbs.ALIASES)
    for name in verbs.MODULES:
        yield f"command {name}"
        for argument in verbs.find(name).arguments:
            choices = argument.options.get("choices") or ()
            flags = [spelling for spelling in argument.names if spelling.startswith("-")]
            for flag in flags:
                yield from _with_parts(f"command {name} {flag}", choices)
            yield from () if flags else _with_parts(f"command {name}", choices)


def _operations():
    for name in operations.NAMES:
        yield from _with_parts(f"operation {name}", operations.find(name).request.__struct_fields__)


class _AnyRole:
    def offered(self):
        return TOOLS


def _tools():
    for name, tool in Toolbox(_AnyRole()).tools.items():
        yield from _with_parts(f"tool {name}", tool.schema.get("properties", ()))


def _routes():
    yield from (f"route {each.method} {each.path}" for each in endpoints.every())
    with open_board() as board:
        site = WebApp(board, Sessions(Tokens(board.paths), 0)).app([])
    yield from (f"route {route.path}" for route in site._app.routes)


def _python():
    for name in kanproof.__all__:
        public = getattr(kanproof, name)
        yield from _signature(name, public)
        for member, value in vars(public).items() if inspect.isclass(public) else ():
            yield from () if member.startswith("_") else _signature(f"{name}.{member}", value)


def _signature(name, value):
    parameters = inspect.signature(value).parameters.values() if inspect.isfunction(value) else ()
    named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return _with_parts(f"python {name}", (p.name for p in named if p.name != "self"))
