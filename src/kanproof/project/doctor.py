"""Finds what would stop a night's work, and suggests fixes. It runs the checks, but no agent."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from fnmatch import filter as matching
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from kanproof.agents.registry import adapter_for, built_in_agent, check_reports_cost
from kanproof.board import bases as board_bases
from kanproof.board.bases import default_base, is_gone
from kanproof.board.card_options import unknown_lane
from kanproof.board.context import Board
from kanproof.board.runs.lanes import Capacity, describe_pause
from kanproof.git import bases, commits
from kanproof.git.command import Git, check_version, some_of
from kanproof.git.locate import HEADS, resolve_base
from kanproof.landing import preflight
from kanproof.landing.pulls import merging
from kanproof.landing.pulls.context import ForgeSnapshot
from kanproof.model.cards import FINISHED
from kanproof.model.ci import Requirement
from kanproof.model.errors import InvalidConfig, KanproofError, Outage, Refused
from kanproof.model.lifecycle import Actor
from kanproof.model.limits import MIB, format_size
from kanproof.model.settings import Config, Landing, Lane, Survey
from kanproof.model.text import count_of, did_you_mean, first_few, one_line
from kanproof.sandbox.backends import passed_over, select_backend
from kanproof.sandbox.environment import unmatched_copies
from kanproof.store import cards, queue
from kanproof.store.bases import one_card_per_base, sharing_base_with
from kanproof.util.paths import BoardPaths, kanproof_home

Level = Literal["ok", "warning", "error"]

_CROWDED = 0.8  # the share of a server's connections in use
_LOW_SPACE = 1024 * MIB  # a few workspaces, with what set-up installs in them
_NO_SPACE = 32 * MIB


class Diagnosis(Struct, frozen=True):
    """One finding. An error keeps cards from being done. A warning may cost time, or proof."""

    level: Level
    topic: str
    message: str
    fix: str | None = None


def examine(
    load: Callable[[], Config], locate: Callable[[Config], BoardPaths], *, run_checks: bool = True
) -> list[Diagnosis]:
    """Run every check. It loads the config and finds the board itself, to report failures too."""
    try:
        config = load()
    except KanproofError as error:
        broken = _from_error("error", "config", error, "Correct that line.")
        return [broken, *_git(needed=False)]
    groundwork = [
        *_git(needed=config.landing is not None),
        *_catching("repo", _repository(config), "Run `git status` there."),
        *_catching("forge", _forge(config), "Correct [landing] in kanproof.toml."),
        *_catching("sandbox", _sandbox(config), "Install bubblewrap."),
    ]
    # After such an error the checks would only fail for the same reason.
    can_run = all(finding.level != "error" for finding in groundwork)
    board = _board(config, locate, run_checks=run_checks and can_run)
    return [
        *_config(config),
        *groundwork,
        *lanes(config),
        *_state_folder(config),
        *_catching("board", board, "Name another with --db or --board."),
    ]


def _from_error(level: Level, topic: str, error: object, default_fix: str) -> Diagnosis:
    """Split an error's message into its first sentence, the cause, and the rest, the fix."""
    cause, *fix = re.split(r"(?<=\.) (?=[A-Z`])|\n", str(error), maxsplit=1)
    return Diagnosis(level, topic, cause, fix[0] if fix else default_fix)


def lanes(config: Config) -> Iterator[Diagnosis]:
    if config.path and not config.lanes:
        fix = 'Add [lanes.builder] to kanproof.toml, with agent = "claude" or a `command`.'
        yield Diagnosis("error", "lanes", "There is no lane, so no card can start.", fix)
    for lane in config.lanes.values():
        topic = f"lane {lane.name}"
        if config.engine == "local":  # otherwise it is the nodes that need them
            yield from _program(topic, lane, config)
            yield from _unset_variables(topic, lane.env)
        yield from _tools(topic, lane)
        for skill in lane.skills:
            if os.path.isabs(skill) and not os.path.exists(skill):
                fix = "Create it, or take it out of the lane's `skills`."
                yield Diagnosis("error", topic, f"The skill {skill} does not exist.", fix)


def _program(topic: str, lane: Lane, config: Config) -> Iterator[Diagnosis]:
    try:
        adapter = adapter_for(lane)
    except InvalidConfig as error:
        yield _from_error("error", topic, error, "Correct the lane's `agent`.")
        return
    if found := shutil.which(adapter.program):
        yield Diagnosis("ok", topic, found)
        if (agent := built_in_agent(lane)) and (login := agent.missing_login(lane)):
            message = f"No key for {lane.program} is set, and there is no login at {login}."
            fix = f"Log in with `{lane.program}`, or export its key, unless it has another way in."
            yield Diagnosis("warning", topic, message, fix)
        elif agent and (doubt := agent.login_warning()):
            yield _from_error("warning", topic, doubt, "Log in again.")
    elif os.path.isabs(adapter.program) and os.path.isfile(adapter.program):
        yield Diagnosis("error", topic, f"{adapter.program} is not executable.", "`chmod +x` it.")
    else:
        fix = "Install it, or correct the lane in kanproof.toml."
        yield Diagnosis("error", topic, f"The program '{adapter.program}' was not found.", fix)
    try:
        if lane.budget_usd or config.budget_usd:
            check_reports_cost(lane, lane.model)
    except InvalidConfig as error:
        yield _from_error("error", topic, error, "Until then its runs are refused.")


def _tools(topic: str, lane: Lane) -> Iterator[Diagnosis]:
    try:
        if agent := built_in_agent(lane):
            agent.check_tools(lane)
    except InvalidConfig as error:
        yield _from_error("error", topic, error, "Correct the lane's `tools`.")


def _unset_variables(topic: str, granted: Iterable[str]) -> Iterator[Diagnosis]:
    if unset := [name for name in granted if name[:1] != "!" and not matching(os.environ, name)]:
        message = f"`env` grants what is not set here: {', '.join(unset)}."
        yield Diagnosis("warning", topic, message, "Export it where kanproof runs, or take it out.")


def _stalled_lanes(board: Board) -> Iterator[Diagnosis]:
    """Find paused lanes, spent budgets, and ready cards that have no lane."""
    capacity = Capacity(board)
    for name, lane in board.config.lanes.items():
        if pause := capacity.pause(name):
            fix = f"Fix the cause, then run `kanproof lanes resume {name}`."
            yield Diagnosis("warning", f"lane {name}", describe_pause(pause), fix)
        if (left := capacity.money_left(lane)) is not None and left <= 0:
            fix = "Wait, or raise `budget_usd`."
            yield Diagnosis("warning", f"lane {name}", "The day's budget is spent.", fix)
    for status, assignee, number in cards.tally(board.db):
        wanted = assignee or board.config.default_lane
        if status == "ready" and wanted not in board.config.lanes:
            cause = unknown_lane(board.config, wanted) if wanted else "No lane is assigned."
            example = queue.ready_ids(board.db, assignee, 1)[0]
            remedy = "add that lane" if wanted else "set `default_lane`"
            fix = f"Run `kanproof assign {example} LANE` and so on, or {remedy} in kanproof.toml."
            message = f"{count_of(number, 'ready card')} cannot start. {cause}"
            yield Diagnosis("warning", "cards", message, fix)


def _repository(config: Config) -> Iterator[Diagnosis]:
    if config.landing is None:
        if config.repo:
            message = "There is no [landing] table, so cards work in scratch folders, not on code."
            fix = 'Add [landing] to kanproof.toml, with checks = { tests = "..." }.'
            yield Diagnosis("warning", "repo", message, fix)
        return
    yield from _landing_settings(config.landing)
    repo = Path(config.landing.repo)
    base = resolve_base(repo, config.landing.base)
    if problem := commits.signing_problem(Git(repo)):
        yield Diagnosis("error", "repo", problem, "Try `git commit -S` in this shell.")
    if config.landing.remote is None:
        yield Diagnosis("ok", "repo", f"work lands on {base} in {repo}")
        yield from _work_in_progress(repo, base)


def _landing_settings(landing: Landing) -> Iterator[Diagnosis]:
    if not (landing.checks or landing.remote):
        message = "There are no checks, so a card without its own waits for `kanproof approve`."
        fix = 'Set checks = { tests = "..." } under [landing].'
        yield Diagnosis("warning", "checks", message, fix)
    yield from _unset_variables("checks", landing.env)
    for message in unmatched_copies(landing):
        yield Diagnosis("warning", "checks", message, "Create it, or take it out of `copy`.")


def _work_in_progress(repo: Path, base: str) -> Iterator[Diagnosis]:
    try:
        holder = bases.check_movable(repo, base)
    except Refused as error:
        yield _from_error("warning", "repo", error, "Run `git status` there.")
        return
    if holder is None:
        return
    entries = Git(holder.folder).fields("status", "-z", "--no-renames", "--untracked-files=no")
    if changed := [entry[3:] for entry in entries]:
        message = (
            f"You have uncommitted changes to {some_of(changed)}. Workers will not see them, and "
            "a card that changes the same file will wait."
        )
        yield Diagnosis("warning", "repo", message, "Commit or stash them.")


def _other_bases(board: Board) -> Iterator[Diagnosis]:
    """Find the cards that will land on a branch other than the configured base."""
    landing = board.config.landing
    if not (landing and (usual := default_base(board, landing.repo))):
        return
    for sample in one_card_per_base(board.db):
        if sample.repo != landing.repo or (base := board_bases.due(board, sample)[0]) == usual:
            continue
        alike = sharing_base_with(board.db, sample)
        if not (ids := first_few([card.id for card in alike if card.status not in FINISHED], 5)):
            continue
        if is_gone(board, sample):
            fix = "Give each another, with `kanproof edit ID --base BRANCH`."
            yield Diagnosis("warning", "repo", f"The base of {ids} is {base}, which is gone.", fix)
        else:
            yield Diagnosis("ok", "repo", f"{ids} will land on {base} instead")


def _preflight(board: Board, run_checks: bool) -> Iterator[Diagnosis]:
    landing = board.config.landing
    if not (landing and (landing.setup or landing.checks)):
        return
    if not run_checks:
        fix = "Correct any error above, and run `kanproof doctor` without --skip-checks."
        yield Diagnosis("warning", "checks", "They were not tried.", fix)
        return
    if board.repos.elsewhere(landing.repo):
        message = "They were not tried, as the repository is on another machine."
        yield Diagnosis("warning", "checks", message, "Run `kanproof doctor` there.")
        return
    outcome = preflight.try_again(board, landing)
    if outcome.failure:
        failed = _from_error("error", "checks", outcome.failure, "Fix that.")
        logs = board.paths.logs("preflight")
        yield replace(failed, fix=f"{failed.fix} Their output is in {logs}.")
    elif outcome.is_red:
        message = "They fail on the base, and --allow-red-base was given."
        yield Diagnosis("warning", "checks", message, "Fix the base, or let the cards do so.")
    else:
        yield Diagnosis("ok", "checks", f"they pass on the base, at {str(outcome.commit)[:10]}")


def _forge(config: Config) -> Iterator[Diagnosis]:
    if not (config.landing and config.landing.remote):
        return
    try:
        snapshot, required = merging.examine(config.landing)
        site = snapshot.forge.address.site
        yield Diagnosis(
            "ok", "forge", f"pull requests go to {snapshot.base} of {site}/{snapshot.forge.name}"
        )
        yield from _required_checks(snapshot, required)
        for caution in merging.cautions(snapshot):
            yield Diagnosis("warning", "forge", caution, "Meet that rule, or change it there.")
    except Outage as outage:
        yield Diagnosis("warning", "forge", str(outage), "Cards will wait until it answers.")
        return
    if ahead := int(
        snapshot.git.text("rev-list", "--count", f"{snapshot.tip}..{HEADS}{snapshot.base}")
    ):
        message = f"Your {snapshot.base} has {count_of(ahead, 'commit')} that the forge's has not."
        yield Diagnosis("warning", "forge", message, "Push, or workers will not see that work.")


def _required_checks(
    snapshot: ForgeSnapshot, required: tuple[Requirement, ...]
) -> Iterator[Diagnosis]:
    names = ", ".join(wanted.name for wanted in required)
    yield Diagnosis("ok", "forge", one_line(f"CI must pass: {names}", 400))
    # The forge vouches for the names in its own rules. Some checks run only on pull requests.
    seen = snapshot.forge.reports(snapshot.tip) if snapshot.config.required_checks else []
    for wanted in snapshot.config.required_checks:
        if not any(report.answers(wanted) for report in seen):
            hint = did_you_mean(wanted.name, {report.name for report in seen} - {wanted.name})
            fix = f"If it runs on pull requests alone, all is well; else correct its name.{hint}"
            message = f"The check '{wanted.name}' has not reported on the tip of {snapshot.base}."
            yield Diagnosis("warning", "forge", one_line(message), one_line(fix))


def _server(board: Board) -> Iterator[Diagnosis]:
    if not board.paths.is_shared:
        return
    from kanproof.store import postgres
    from kanproof.util import postgres_url

    for name in postgres.safeguards_off(board.db):
        message = f"Its {name} is off, so a crash of the server can lose what was saved."
        yield Diagnosis("warning", "server", message, f"Set {name} = on in postgresql.conf.")
    used, most = postgres.connections(board.db)
    message = f"{used} of its {most} connections are in use."
    if used > most * _CROWDED:
        yield Diagnosis("warning", "server", message, "Raise max_connections in postgresql.conf.")
    else:
        yield Diagnosis("ok", "server", message)
    named = board.config.db
    if named and "://" in named and postgres_url.split(named)[1]:
        message = "It holds the board's password, which workers can read if it is ever committed."
        yield Diagnosis("warning", "config", message, "Move the password to ~/.pgpass.")


def _cluster(board: Board) -> Iterator[Diagnosis]:
    if board.config.engine != "ray":
        return
    from kanproof.cluster.capacity import NEEDS_POSTGRES
    from kanproof.cluster.engine import NodeMonitor
    from kanproof.cluster.ray_client import RayClient

    if not board.paths.is_shared:
        raise InvalidConfig(NEEDS_POSTGRES)
    with RayClient(board.config, board.paths) as client:
        survey = NodeMonitor(client).full_survey(board)
    if survey.fault:
        yield _from_error("error", "cluster", survey.fault, "Start it.")
        return
    yield Diagnosis(
        "ok", "cluster", f"Ray at {client.address} has {count_of(len(survey.nodes), 'node')}"
    )
    for node in survey.nodes:
        if node.fitness and node.fitness.fault:
            message = f"{node.name} {node.fitness.fault}."
            yield Diagnosis("warning", "cluster", message, "Fix it; it gets no runs until then.")
    for lane in board.config.lanes.values():
        yield from _nodes_for_lane(survey, lane)


def _nodes_for_lane(survey: Survey, lane: Lane) -> Iterator[Diagnosis]:
    from kanproof.cluster import capacity

    topic = f"lane {lane.name}"
    if fault := capacity.why_no_node_can_serve(survey, lane):
        yield _from_error("error", topic, fault, "Change the lane.")
        return
    nodes = capacity.nodes_for(survey, lane)
    runs = count_of(sum(lane.needs.times_within(node.total) for node in nodes), "run")
    yield Diagnosis(
        "ok", topic, f"{count_of(len(nodes), 'node')} can serve it, with room for {runs}"
    )
    for node in nodes:
        assert node.fitness
        if unset := [name for name in lane.env if name in node.fitness.unset_variables]:
            message = f"`env` grants what is not set on {node.name}: {', '.join(unset)}."
            yield Diagnosis("warning", topic, message, "Export it there, before `ray start`.")


def _catching(topic: str, findings: Iterable[Diagnosis], default_fix: str) -> Iterator[Diagnosis]:
    try:
        yield from findings
    except KanproofError as error:
        yield _from_error("error", topic, error, default_fix)


def _config(config: Config) -> Iterator[Diagnosis]:
    if config.path is None:
        message = "There is no kanproof.toml here or above, so no card can start."
        yield Diagnosis("error", "config", message, "Run `kanproof init` in your project.")
        return
    yield Diagnosis("ok", "config", config.path)
    for warning in config.warnings:
        yield Diagnosis("warning", "config", warning, "Remove it.")


def _git(*, needed: bool) -> Iterator[Diagnosis]:
    try:
        check_version()
    except KanproofError as error:
        yield _from_error("error" if needed else "warning", "git", error, "Install git.")
    else:
        yield Diagnosis("ok", "git", str(shutil.which("git")))


def _sandbox(config: Config) -> Iterator[Diagnosis]:
    found = select_backend(config.sandbox)
    if found.name == "none":
        fix = 'Set sandbox = "auto" in kanproof.toml.'
        yield Diagnosis("warning", "sandbox", found.limits, fix)
    elif failed := passed_over():
        better, reason = next(iter(failed.items()))
        weaker = f"{found.name}, as {better.name} does not work ({reason}). {found.limits}"
        yield Diagnosis("warning", "sandbox", weaker, better.cure)
    else:
        yield Diagnosis("ok", "sandbox", f"{found.name}. {found.limits}")


def _state_folder(config: Config) -> Iterator[Diagnosis]:
    home = kanproof_home()
    if config.repo and home.is_relative_to(config.repo):
        message = f"{home} is inside your repository, so workspaces would lie among its files."
        yield Diagnosis("warning", "state", message, "Set KANPROOF_HOME to a folder outside it.")
    free = shutil.disk_usage(next(filter(os.path.exists, (home, *home.parents)))).free
    if free >= _LOW_SPACE:
        yield Diagnosis("ok", "state", f"{home}, with {free / _LOW_SPACE:.1f} GiB free")
        return
    level: Level = "error" if free < _NO_SPACE else "warning"
    fix = "Free some space (`kanproof gc` may help), or set KANPROOF_HOME to a larger disk."
    yield Diagnosis(level, "state", f"Only {format_size(free)} is free for {home}.", fix)


def _board(
    config: Config, locate: Callable[[Config], BoardPaths], *, run_checks: bool
) -> Iterator[Diagnosis]:
    with Board(locate(config), config, Actor("doctor", "system")) as board:
        path = board.paths.database
        if problems := board.db.integrity_problems():
            message = f"{path} is damaged: {'; '.join(problems[:3])}."
            yield Diagnosis("error", "board", message, "Run `kanproof restore BACKUP`.")
            return
        yield Diagnosis("ok", "board", f"{board.paths.name}, at {path}, is intact")
        yield from _server(board)
        with board.read():
            yield from _stalled_lanes(board)
            yield from _other_bases(board)
        yield from _catching("checks", _preflight(board, run_checks), "Fix that.")
        yield from _catching("cluster", _cluster(board), "Correct kanproof.toml.")
