"""Runs under Hermes's own Python, and answers one line of JSON with another.

Commands go through Hermes's real entry point, but share this process: starting one costs 0.4 s.
"""

import argparse
import ast
import contextlib
import inspect
import io
import json
import os
import re
import sys
import time
from pathlib import Path
from unittest import mock

import hermes_cli.cron
import hermes_cli.main
from hermes_cli import config, kanban, kanban_db
from hermes_cli.subcommands.cron import build_cron_parser
from tools import cronjob_tools, kanban_tools
from tools.registry import registry

argparse._ = str  # looking for translations of its help is half of a command's cost
real_time = time.time
time.time = lambda: real_time() + int(os.environ.get("SECONDS_AHEAD", "0"))


def command(words, env):
    """`status` is what the handler meant. The entry point drops it, and exits with 0."""
    out, err, meant = io.StringIO(), io.StringIO(), []

    def noting(handler):
        return lambda args: meant.append(handler(args) or 0)

    with (
        mock.patch.dict(os.environ, env),
        mock.patch.object(sys, "argv", ["hermes", *words]),
        mock.patch.object(kanban, "kanban_command", noting(kanban.kanban_command)),
        mock.patch.object(hermes_cli.cron, "cron_command", noting(hermes_cli.cron.cron_command)),
        mock.patch.object(time, "sleep", interrupt if {"tail", "watch"} & {*words} else time.sleep),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            hermes_cli.main.main()
        except SystemExit as stop:
            meant.append(stop.code)
    return {"status": meant[-1], "out": out.getvalue(), "err": err.getvalue()}


def interrupt(seconds):
    raise KeyboardInterrupt


def tool(name, arguments, env):
    with mock.patch.dict(os.environ, env):
        return json.loads(registry.dispatch(name, arguments))


def surface():
    """All that Hermes offers, read from its parsers, schemas and source."""
    commands = argparse.ArgumentParser().add_subparsers()
    kanban.build_parser(commands)
    build_cron_parser(commands, cmd_cron=None)
    tools = [n for n in registry.get_all_tool_names() if n.startswith("kanban_") or n == "cronjob"]
    root = Path(kanban.__file__).parents[1]
    sources = [*root.glob("hermes_cli/kanban*.py"), Path(kanban_tools.__file__)]
    others = [*root.glob("gateway/kanban*.py"), *root.glob("agent/kanban*.py")]
    text = "".join(path.read_text() for path in (*sources, *others))
    return {
        "verbs": [verb for name, p in commands.choices.items() for verb in verbs_under([name], p)],
        "tools": {name: registry.get_schema(name)["parameters"] for name in tools},
        "unlisted_cronjob_arguments": re.findall(
            r'args\.get\("(\w+)"', inspect.getsource(cronjob_tools)
        ),
        "variables": sorted(set(re.findall(r'"(HERMES_KANBAN_[A-Z_]+|HERMES_BIN)"', text))),
        "settings": sorted(
            {*config.DEFAULT_CONFIG["kanban"], *re.findall(r'kanban_cfg\.get\(\s*"(\w+)"', text)}
        ),
        "events": sorted({*events_in(ast.parse(inspect.getsource(kanban_db)))}),
    }


def verbs_under(path, parser, inherited=()):
    """Aliases count as verbs. A verb also takes the options of the commands above it."""
    actions = [a for a in parser._actions if not isinstance(a, argparse._HelpAction)]
    below = [a for a in actions if isinstance(a, argparse._SubParsersAction)]
    own = [*inherited, *(described(action) for action in actions if action not in below)]
    if not below:
        yield {"path": path, "arguments": own}
    for name, child in below[0].choices.items() if below else ():
        yield from verbs_under([*path, name], child, own)


def described(action):
    return {
        "names": action.option_strings,
        "dest": action.dest,
        "nargs": action.nargs,
        "required": action.required,
        "choices": action.choices and list(action.choices),
    }


def events_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "_append_event":
            yield from [node.args[2].value] if isinstance(node.args[2], ast.Constant) else ()


if __name__ == "__main__":
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(globals()[name](*arguments)), flush=True)
