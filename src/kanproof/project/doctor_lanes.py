"""Whether lanes can start workers, and whether waiting cards have lanes."""

import os
import shutil
from collections.abc import Iterable, Iterator
from fnmatch import filter as matching

from kanproof.agents import readiness
from kanproof.agents.registry import adapter_for
from kanproof.board.cards.routing import unknown_lane
from kanproof.board.context import Board
from kanproof.board.runs.capacity import Capacity, describe_pause
from kanproof.model.errors import InvalidConfig
from kanproof.model.settings import Config, Lane
from kanproof.model.text import count_of
from kanproof.project.findings import Finding, from_refusal
from kanproof.store import cards, queue


def lanes(config: Config) -> Iterator[Finding]:
    if config.path and not config.lanes:
        fix = 'Add [lanes.builder] to kanproof.toml, with agent = "claude" or a `command`.'
        yield Finding("warning", "lanes", "There is no lane, so no card can start.", fix)
    for lane in config.lanes.values():
        topic = f"lane {lane.name}"
        if config.engine == "local":  # otherwise it is the nodes that need them
            yield from _program(topic, lane, config)
            yield from unset_variables(topic, lane.env)
        yield from _tools(topic, lane)
        for skill in lane.skills:
            if os.path.isabs(skill) and not os.path.exists(skill):
                fix = "Create it, or take it out of the lane's `skills`."
                yield Finding("error", topic, f"The skill {skill} does not exist.", fix)


def _program(topic: str, lane: Lane, config: Config) -> Iterator[Finding]:
    try:
        adapter = adapter_for(lane)
    except InvalidConfig as error:
        yield from_refusal("error", topic, error, "Correct the lane's `agent`.")
        return
    if found := shutil.which(adapter.program):
        yield Finding("ok", topic, found)
        if login := readiness.missing_login(lane):
            message = f"No key for {lane.agent} is set, and there is no login at {login}."
            fix = f"Log in with `{lane.agent}`, or export its key, unless it has another way in."
            yield Finding("warning", topic, message, fix)
    elif os.path.isabs(adapter.program) and os.path.isfile(adapter.program):
        yield Finding("error", topic, f"{adapter.program} is not executable.", "`chmod +x` it.")
    else:
        fix = "Install it, or correct the lane in kanproof.toml."
        yield Finding("error", topic, f"The program '{adapter.program}' was not found.", fix)
    if (lane.budget_usd or config.budget_usd) and not adapter.reports_cost:
        message = "It reports no cost, so `budget_usd` cannot stop it."
        yield Finding("warning", topic, message, "Bound it with `max_runtime` instead.")


def _tools(topic: str, lane: Lane) -> Iterator[Finding]:
    try:
        readiness.check_tools(lane)
    except InvalidConfig as error:
        yield from_refusal("error", topic, error, "Correct the lane's `tools`.")


def unset_variables(topic: str, granted: Iterable[str]) -> Iterator[Finding]:
    if unset := [name for name in granted if name[:1] != "!" and not matching(os.environ, name)]:
        message = f"`env` grants what is not set here: {', '.join(unset)}."
        yield Finding("warning", topic, message, "Export it where kanproof runs, or take it out.")


def holds(board: Board) -> Iterator[Finding]:
    """What the board knows that keeps lanes or ready cards waiting."""
    capacity = Capacity(board)
    for name, lane in board.config.lanes.items():
        if pause := capacity.pause(name):
            fix = f"Mend the cause, then run `kanproof lanes resume {name}`."
            yield Finding("warning", f"lane {name}", describe_pause(pause), fix)
        if (left := capacity.money_left(lane)) is not None and left <= 0:
            fix = "Wait, or raise `budget_usd`."
            yield Finding("warning", f"lane {name}", "The day's budget is spent.", fix)
    for status, assignee, number in cards.tally(board.db):
        wanted = assignee or board.config.default_lane
        if status == "ready" and wanted not in board.config.lanes:
            cause = unknown_lane(board.config, wanted) if wanted else "No lane is assigned."
            example = queue.ready_ids(board.db, assignee, 1)[0]
            mend = "add that lane" if wanted else "set `default_lane`"
            fix = f"Run `kanproof assign {example} LANE` and so on, or {mend} in kanproof.toml."
            message = f"{count_of(number, 'ready card')} cannot start. {cause}"
            yield Finding("warning", "cards", message, fix)
