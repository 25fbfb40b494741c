"""`run --agent` and `--check`, where a config already exists."""

from msgspec.structs import replace

from kanproof.inputs.agent_names import known_agent
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import COMMAND_BYTES
from kanproof.model.settings import Config, Landing, Lane
from kanproof.model.text import require_text


def with_agent(config: Config, typed: str) -> Config:
    """Cards that name no lane go to one with this agent."""
    agent = known_agent(typed)
    fitting = [
        n for n, lane in config.lanes.items() if (lane.agent, lane.role) == (agent, "worker")
    ]
    if config.default_lane in fitting:
        return config
    if fitting:
        return replace(config, default_lane=fitting[0])
    name = agent if agent not in config.lanes else f"{agent}-worker"
    lanes = config.lanes | {name: Lane(name=name, agent=agent)}
    return replace(config, lanes=lanes, default_lane=name)


def with_check(config: Config, typed: str) -> Config:
    """The check is added. A flag never switches off one that the config requires."""
    check = require_text("--check", typed, COMMAND_BYTES)
    if config.repo is None:
        raise InvalidInput("--check needs a git repository, for the work to land in.")
    landing = config.landing or Landing(repo=config.repo)
    if check in landing.checks.values():
        return config
    return replace(config, landing=replace(landing, checks=landing.checks | {"--check": check}))
