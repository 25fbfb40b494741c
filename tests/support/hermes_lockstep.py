"""Gives one line of a script to Hermes and to Kanproof, and says where their answers differ.

A line is what follows `hermes kanban`, a `cron` command, or a tool's name and its JSON. It may
start with NAME=VALUE. @1 is the first card that the script has seen, %1 the first job, and
t_00000000 a card that does not exist.
"""

import json
import os
import re
import shlex
import time
from difflib import SequenceMatcher
from itertools import count
from unittest import mock

from kanproof.cli import parsing
from kanproof.mcp.toolbox import OwnAgent, Toolbox
from tests.support.project import Result, cli, spawn

# What a script would read of a verb's text. Any other text is for people, and is not compared.
PARSED_LINES = {
    **dict.fromkeys(("create", "swarm", "assign", "reassign", "link", "unlink", "edit"), ".+"),
    **dict.fromkeys(("claim", "heartbeat", "complete", "reclaim", "archive", "comment"), ".+"),
    **dict.fromkeys(("block", "unblock", "schedule", "promote", "attach", "attach-rm"), ".+"),
    "list": r"\S @.*|\(no .*",
    "show": r"Task .*|(?:status|assignee|tenant|parents|children): .*",
    "context": r"# .*",
    "log": "worker says .*",
    "boards show": "Current board: .*",
    **dict.fromkeys(("cron create", "cron update"), r"\w+ job: %\d+"),
}
_TIMES = re.compile(r".*_at|expires|now|oldest_ready_age_seconds")
_PROCESSES = ("lock", "pid", "worker_pid")
_UNORDERED = ("parents", "children")
_IDS = {"@": r"\bt_(?!0{8})[0-9a-f]{8}\b", "%": r"(?<![\w-])[0-9a-f]{12}\b"}


class Side:
    """Keeps one program's ids, by the order in which it first showed them."""

    def __init__(self):
        self.ids = {mark: [] for mark in _IDS}

    def spell(self, line):
        return re.sub(r"([@%])(\d+)", lambda m: self.ids[m[1]][int(m[2]) - 1], line)

    def normal(self, text):
        text = re.sub(r"(?<![\w:/])/(?:[\w.-]+/)+[\w.-]+", "PATH", text)
        for mark, pattern in _IDS.items():
            seen = self.ids[mark]
            seen += [i for i in dict.fromkeys(re.findall(pattern, text)) if i not in seen]
            for number, each in enumerate(seen, 1):
                text = text.replace(each, f"{mark}{number}")
        return text


class Lockstep:
    def __init__(self, hermes, root):
        self.hermes, self.as_processes = hermes, False
        self.their_env = {"HERMES_KANBAN_HOME": str(root)}
        self.theirs, self.ours = Side(), Side()
        # Hermes breaks ties within a second by its random ids, so each step gets its own second.
        self.seconds_ahead = count()

    def step(self, line):
        """Each mismatch, as `verb place: theirs != ours`."""
        env = {"HERMES_PROFILE": "agent", "SECONDS_AHEAD": str(next(self.seconds_ahead))}
        while setting := re.match(r"([A-Z_]+)=(\S+) (.*)", line):
            env[setting[1]], line = setting[2], setting[3]
        answer = self._tool if re.match(r"kanban_|cronjob ", line) else self._command
        name, theirs, ours = answer(self.theirs.spell(line), self.ours.spell(line), env)
        return [f"{name} {mismatch}" for mismatch in mismatches(theirs, ours, "")]

    def _tool(self, their_line, our_line, env):
        name, _, arguments = their_line.partition(" ")
        theirs = self.hermes.tool(name, json.loads(arguments), env | self.their_env)
        with mock.patch.dict(os.environ, env):
            ours = Toolbox(OwnAgent()).call(name, json.loads(our_line.partition(" ")[2])).text
        replies = (self.theirs.normal(json.dumps(theirs)), self.ours.normal(ours))
        return name, *_outcomes(*map(json.loads, replies))

    def _command(self, their_line, our_line, env):
        words = shlex.split(their_line)
        run = self.hermes.process if self.as_processes else self.hermes.command
        theirs = run(words if words[0] == "cron" else ["kanban", *words], env | self.their_env)
        with mock.patch.dict(os.environ, env):
            ours = self._our_command(shlex.split(our_line))
        verb = parsing.split(words)[0]
        if "--json" in words and (theirs.status or ours.status):
            return verb, {"status": theirs.status}, {"status": ours.status}
        as_json = "--json" in words
        told = (_told(self.theirs, theirs, verb, as_json), _told(self.ours, ours, verb, as_json))
        return verb, *told

    def _our_command(self, words):
        if self.as_processes:
            with spawn(*words) as started:
                out, err = started.communicate()
            return Result(started.returncode, out, err)
        if words[0] not in ("tail", "watch"):
            return cli(*words)
        with mock.patch.object(time, "sleep", side_effect=KeyboardInterrupt):
            return cli(*words)


def _outcomes(theirs, ours):
    """Where either refuses, that is all there is to compare."""
    refusals = [{"refused": "error" in reply} for reply in (theirs, ours)]
    return refusals if "error" in theirs | ours else (theirs, ours)


def _told(side, result, verb, as_json):
    out = side.normal(result.out)
    if as_json:
        return {"status": result.status, "json": json.loads(out)}
    lines = (" ".join(line.split()) for line in out.splitlines())
    parsed = (re.match(PARSED_LINES.get(verb, "(?!)"), line) for line in lines)
    return {"status": result.status, "lines": [line[0] for line in parsed if line]}


def mismatches(theirs, ours, place):
    """We must give all that Hermes does, and may give more keys."""
    key = place.rpartition(".")[2]
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for name, value in theirs.items():
            yield from mismatches(value, ours.get(name, "MISSING"), f"{place}.{name}")
        if key in ("by_status", "by_assignee", "counts"):
            yield from (f"{place}.{n}: 'MISSING' != {ours[n]}" for n in ours.keys() - theirs)
    elif key == "events" and isinstance(ours, list):
        yield from _event_mismatches(theirs, ours, place)
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        pair = map(sorted, (theirs, ours)) if key in _UNORDERED else (theirs, ours)
        for one, other in zip(*pair, strict=True):
            yield from mismatches(one, other, place)
    elif _TIMES.fullmatch(key) or key in _PROCESSES:
        if type(theirs) is not type(ours) or ours == "MISSING":
            yield f"{place}: {theirs!r} != {ours!r}"
    elif theirs != ours:
        yield f"{place}: {theirs!r} != {ours!r}"


def _event_mismatches(theirs, ours, place):
    kinds = ([event["kind"] for event in events] for events in (theirs, ours))
    for how, a, b, c, d in SequenceMatcher(None, *kinds, autojunk=False).get_opcodes():
        if how != "equal":
            yield from (f"{place}: {event['kind']!r} != 'MISSING'" for event in theirs[a:b])
            yield from (f"{place}: 'MISSING' != {event['kind']!r}" for event in ours[c:d])
            continue
        for one, other in zip(theirs[a:b], ours[c:d], strict=True):
            filled = (event | {"payload": event["payload"] or {}} for event in (one, other))
            yield from mismatches(*filled, f"{place}.{one['kind']}")
