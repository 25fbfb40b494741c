"""Finds the adapter for a lane: a built-in agent, an installed one, or a plain command."""

from importlib import import_module

from kanproof.agents.adapter import Account, Adapter, Assignment, Launch
from kanproof.agents.launching import BuiltInAgent
from kanproof.config.values import BUILT_IN_AGENTS, ENTRY_POINT_GROUP, NAMED_AGENTS
from kanproof.model.errors import InvalidConfig
from kanproof.model.settings import Lane
from kanproof.model.text import did_you_mean


class CommandAdapter:
    """Runs any program: the prompt goes to its stdin, and its output to the log."""

    reports_cost = False

    def __init__(self, argv: tuple[str, ...]) -> None:
        self.argv = argv
        self.program = argv[0]

    def start(self, assignment: Assignment) -> "CommandSession":
        argv = (*self.argv, *assignment.lane.args)
        return CommandSession(Launch(argv=argv, env=assignment.env, stdin=assignment.prompt))


class CommandSession:
    """A plain program has no events, so its output says nothing about the lane."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch

    def read(self, output: bytes) -> bytes:
        return output

    def hopeless(self) -> bool:
        return False

    def close(self, exit_code: int | None) -> Account:
        return Account()


def adapter_for(lane: Lane) -> Adapter:
    if lane.command is not None:
        return CommandAdapter(lane.command)
    return built_in_agent(lane) or _installed_adapter(lane)


def check_reports_cost(lane: Lane, model: str | None) -> None:
    """Refuse a lane that a budget applies to, if no budget could stop it."""
    if agent := built_in_agent(lane):
        why = agent.why_unpriced(lane, model)
    else:
        why = None if adapter_for(lane).reports_cost else "it reports no cost"
    if why:
        raise InvalidConfig(
            f"`budget_usd` cannot be enforced on lane {lane.name}: {why}. "
            "To run it with no budget, take `budget_usd` off that lane and its cards, and move "
            "one at the top of kanproof.toml into each of the other lanes."
        )


def built_in_agent(lane: Lane) -> BuiltInAgent | None:
    """These are not entry points, as reading those takes longer than most commands do."""
    if lane.acp_command:
        from kanproof.agents.acp import Acp

        return Acp(lane)
    if lane.agent not in BUILT_IN_AGENTS:
        return None
    module = import_module(f"kanproof.agents.{lane.agent}")
    agent: BuiltInAgent = getattr(module, lane.agent.capitalize())()
    return agent


def _installed_adapter(lane: Lane) -> Adapter:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINT_GROUP)
    name = lane.agent or ""
    if name not in installed.names:
        known = [*NAMED_AGENTS, *sorted(installed.names)]
        raise InvalidConfig(
            f"Lane '{lane.name}' names the unknown agent '{name}'.{did_you_mean(name, known)} "
            f"Use one of {', '.join(known)}, or give the lane a `command`."
        )
    try:
        adapter: Adapter = installed[name].load()()
    except (ImportError, AttributeError) as error:
        raise InvalidConfig(
            f"The adapter for '{name}' ({installed[name].value}) cannot be loaded: {error}. "
            "Reinstall the package that provides it."
        ) from error
    return adapter
