"""What kanproof.toml says, once read: paths are absolute and durations are seconds."""

from typing import Literal

from msgspec import Struct

from kanproof.model.ci import Requirement
from kanproof.model.cluster import Needs

LaneRole = Literal["worker", "orchestrator", "reviewer"]
SandboxMode = Literal["auto", "required", "off"]
ForgeKind = Literal["github", "gitea"]
MergeWay = Literal["auto", "merge", "squash", "rebase", "manual"]

SITE_PATTERN = r"(?a)https?://([\w.-]+|\[::1\])(:\d+)?(/[\w./~%-]*)?"
REPO_PATTERN = r"(?a)(?!\.\.?/)[\w.-]+/(?!\.\.?$)[\w.-]+"  # OWNER/NAME

# Where a forge's token is looked for, in order. No worker or check may be given one of these.
TOKEN_VARIABLES: dict[ForgeKind, tuple[str, ...]] = {
    "github": ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"),
    "gitea": ("GITEA_TOKEN",),
}


class Lane(Struct, frozen=True, kw_only=True):
    """A name and a way to start a worker: exactly one of `agent` and `command`."""

    name: str
    agent: str | None = None
    command: tuple[str, ...] | None = None
    complete_on_exit: bool = False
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
    writable: tuple[str, ...] = ()
    needs: Needs = Needs()  # of a node, where Ray places the runs

    @property
    def program(self) -> str:
        return self.command[0] if self.command else str(self.agent)


class Landing(Struct, frozen=True, kw_only=True):
    """The rules by which work reaches one repository's base branch."""

    repo: str
    base: str | None = None
    setup: str | None = None
    checks: dict[str, str] = {}
    timeout: int = 20 * 60
    env: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    copy: tuple[str, ...] = ()  # relative to `repo`
    canary: bool | tuple[str, ...] = True
    parallel: int = 1
    protected: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    deploy: str | None = None
    fidelity: str | None = None  # the lane that rates landed work
    forge: Literal["local"] | ForgeKind = "local"
    remote: str | None = None  # set just where there is a forge; the base is then this remote's
    forge_url: str | None = None  # these two default to the remote's
    forge_repo: str | None = None
    required_checks: tuple[Requirement, ...] = ()  # none: those that the base's rules require
    merge: MergeWay = "auto"
    environment: Requirement | None = None  # where the forge must show a deploy
    forge_timeout: int = 2 * 3600  # how long `run` waits for CI, a deploy or an outage
    needs: Needs | None = None  # of a node, for the checks; None keeps them with the lander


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
        """Those, and the ones that set-up and checks are given."""
        return [*(self.landing.env if self.landing else ()), *self.granted_to_lanes]
