"""The settings from kanproof.toml, and the cluster resources that they are matched against.

Paths are absolute and durations are seconds.
"""

from typing import Literal

from msgspec import Struct

from kanproof.model.ci import Requirement
from kanproof.model.errors import KanproofError

Amounts = dict[str, float]  # by Ray's names for them: CPU, GPU, memory, and any custom ones


class ClusterError(KanproofError):
    """The cluster cannot be reached, or lost the work that it was given."""

    code = "cluster_failed"


class Needs(Struct, frozen=True, kw_only=True):
    """The resources reserved on a node. Ray counts them, but does not enforce them."""

    cpus: float = 1
    memory: int = 0  # bytes
    gpus: float = 0
    resources: Amounts = {}

    @property
    def amounts(self) -> Amounts:
        asked = {"CPU": self.cpus, "memory": self.memory, "GPU": self.gpus, **self.resources}
        return {name: amount for name, amount in asked.items() if amount}

    def times_within(self, offered: Amounts) -> int:
        # Ray counts in ten-thousandths. So must we, or 0.1 would go into 0.3 twice.
        return min(
            max(round(offered.get(name, 0) * 10_000), 0) // round(amount * 10_000)
            for name, amount in self.amounts.items()
        )

    def __str__(self) -> str:
        return ", ".join(
            f"{amount / 2**30:.3g} GiB of memory" if name == "memory" else f"{amount:g} {name}"
            for name, amount in self.amounts.items()
        )


class NodeHealth(Struct, frozen=True, kw_only=True):
    """What a node says of itself."""

    fault: str | None = None  # why it can take no run, worded to follow its name
    machine: str | None = None
    key_id: str = ""  # of its signing key
    missing_programs: tuple[str, ...] = ()
    unset_variables: tuple[str, ...] = ()


class Node(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    total: Amounts
    free: Amounts
    fitness: NodeHealth | None = None  # None while it is being asked


class Survey(Struct, frozen=True, kw_only=True):
    """One dispatcher's last look at the cluster. On the board, anyone can read it without Ray."""

    taken_at: int = 0
    fault: str | None = None  # why the cluster could not be seen
    nodes: tuple[Node, ...] = ()
    counted: tuple[int, ...] = ()  # the runs whose needs have been taken off `free` already

    @property
    def is_whole(self) -> bool:
        return all(node.fitness for node in self.nodes)


LaneRole = Literal["worker", "orchestrator", "reviewer", "examiner"]
SandboxMode = Literal["auto", "required", "off"]
NetworkSetting = tuple[str, ...] | Literal["open"]  # hosts to allow beyond the defaults
MergeWay = Literal["auto", "merge", "squash", "rebase", "manual"]

SITE_PATTERN = r"(?a)https?://([\w.-]+|\[::1\])(:\d+)?(/[\w./~%-]*)?"
HOST_PATTERN = (
    r"(?ai)(?P<name>(\*\.)?\w[\w.-]{0,253}|\[[0-9a-f.]*:[0-9a-f:.]+\])(:(?P<port>\d{1,5}))?"
)
REPO_PATTERN = r"(?a)(?!\.\.?/)[\w.-]+/(?!\.\.?$)[\w.-]+"  # OWNER/NAME

# Each forge has a module of this name in `forges`. Its token is looked for in these variables, in
# order. No worker or check may be given one of them.
FORGES: dict[str, tuple[str, ...]] = {
    "github": ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"),
    "gitea": ("GITEA_TOKEN",),
}


# The agents that are known by name and speak the Agent Client Protocol.
ACP_AGENTS: dict[str, tuple[str, ...]] = {
    "qwen": ("qwen", "--acp"),
    "kimi": ("kimi", "acp"),
    "copilot": ("copilot", "--acp"),
    "cursor": ("cursor-agent", "acp"),
    "vibe": ("vibe-acp",),
    "goose": ("goose", "acp"),
}


class Lane(Struct, frozen=True, kw_only=True):
    """A name and a way to start a worker: exactly one of `agent`, `acp` and `command`."""

    name: str
    agent: str | None = None
    acp: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = None
    complete_on_exit: bool = False
    ask_for_tests: bool | None = None  # None leaves it to `asks_for_tests`
    model: str | None = None
    description: str = ""
    role: LaneRole = "worker"
    max_parallel: int | None = None
    max_runtime: int = 2 * 3600
    max_retries: int | None = None
    exit_grace: int | None = None  # how long a worker may linger once it has reported
    budget_usd: float | None = None
    args: tuple[str, ...] = ()  # added to the agent's command line
    tools: tuple[str, ...] | None = None
    skills: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    network: NetworkSetting = ()
    max_memory: int | None = None  # in bytes; None stands for half of the machine's
    max_processes: int = 1024
    needs: Needs = Needs()  # of a node, where Ray places the runs

    @property
    def asks_for_tests(self) -> bool:
        """By default only agents are asked: a plain program would just do the same again."""
        wanted = self.command is None if self.ask_for_tests is None else self.ask_for_tests
        return wanted and self.role == "worker"

    @property
    def acp_command(self) -> tuple[str, ...] | None:
        return self.acp or ACP_AGENTS.get(self.agent or "")

    @property
    def program(self) -> str:
        argv = self.command or self.acp_command
        return argv[0] if argv else str(self.agent)


class Landing(Struct, frozen=True, kw_only=True):
    """The rules by which work reaches one repository's base branch."""

    repo: str
    base: str | None = None
    setup: str | None = None
    checks: dict[str, str] = {}
    timeout: int = 20 * 60
    env: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    copy: tuple[str, ...] = ()  # relative to `repo`
    network: NetworkSetting = ()
    max_memory: int | None = None  # in bytes; None stands for half of the machine's
    max_processes: int = 1024
    canary: bool | tuple[str, ...] = True
    parallel: int = 1
    protected: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    deploy: str | None = None
    fidelity: str | None = None  # the lane that rates landed work
    examiner: str | None = None  # the lane that writes each code card's tests first
    require_proof: bool = False
    forge: str = "local"  # or a key of FORGES
    remote: str | None = None  # set just where there is a forge; the base is then this remote's
    forge_url: str | None = None  # these two default to the remote's
    forge_repo: str | None = None
    required_checks: tuple[Requirement, ...] = ()  # none: those that the base's rules require
    merge: MergeWay = "auto"
    environment: Requirement | None = None  # where the forge must show a deploy
    forge_timeout: int = 2 * 3600  # how long `run` waits for CI, a deploy or an outage
    needs: Needs | None = None  # of a node, for the checks; None runs them where cards land


class Config(Struct, frozen=True, kw_only=True):
    """The default is what holds where there is no kanproof.toml."""

    path: str | None = None
    repo: str | None = None  # the git repository that holds the file
    board: str | None = None
    db: str | None = None
    max_parallel: int = 4
    max_runs: int = 20
    default_lane: str | None = None  # filled in where there is one lane
    sandbox: SandboxMode = "auto"
    engine: Literal["local", "ray"] = "local"
    ray_address: str | None = None  # None leaves it to $RAY_ADDRESS
    lease: int = 120  # how long a run on another machine may be silent
    budget_usd: float | None = None
    lanes: dict[str, Lane] = {}
    landing: Landing | None = None
    notify_urls: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def granted_to_lanes(self) -> list[str]:
        """The names, or globs, of the variables that any lane's worker may be given.

        One lane's `!` globs are left out, since another may be given what they withhold.
        """
        return [name for lane in self.lanes.values() for name in lane.env if name[:1] != "!"]

    @property
    def granted(self) -> list[str]:
        """The variables that any worker, set-up command or check may be given."""
        return [*(self.landing.env if self.landing else ()), *self.granted_to_lanes]
