"""What an agent CLI must provide to serve as a lane."""

from pathlib import Path
from typing import Protocol

from msgspec import Struct

from kanproof.model.runs import LaneTrouble, ToolCall, Usage
from kanproof.model.settings import Lane
from kanproof.sandbox.policy import Host


class Assignment(Struct, frozen=True, kw_only=True):
    """One start of an agent."""

    lane: Lane
    model: str | None
    prompt: str
    guide: str  # the standing rules and skills, for the system prompt
    workspace: Path
    private: Path  # writable, and gone after the run
    state: Path  # writable, and kept between the runs of this card
    env: dict[str, str]  # allow-listed already
    board_server: tuple[str, ...] | None  # starts `kanproof mcp` for this run; needs no env
    board_tools: tuple[str, ...]
    resume: str | None = None  # the conversation to carry on
    spent: Usage | None = None  # what that conversation has used so far
    budget_usd: float | None = None  # what is left to spend
    secrets: tuple[str, ...] = ()  # from the `copy` files, to mask before any text is cut
    is_review_copy: bool = False  # `workspace` is a checkout that is thrown away afterwards
    contained: bool = False  # our sandbox is in force, so the agent's own may be unable to start


class Launch(Struct, frozen=True, kw_only=True):
    argv: tuple[str, ...]
    env: dict[str, str]  # the whole environment
    stdin: str
    readable: tuple[Path, ...] = ()  # the user's settings for it
    hidden: tuple[Path, ...] = ()  # files in its workspace that it must not read
    writable: tuple[Path, ...] = ()  # the agent's own state, such as ~/.claude
    secrets: tuple[str, ...] = ()  # values in `env` to mask in the log
    hosts: tuple[Host, ...] = ()  # its model provider's
    optional_hosts: tuple[str, ...] = ()  # such as its telemetry's; they are refused in silence
    stop_notice: float = 0  # seconds by which its TERM comes before that of its descendants


class Account(Struct, frozen=True, kw_only=True):
    """What the agent's own events say of one start. Never read from what the model wrote."""

    usage: Usage | None = None
    conversation_id: str | None = None
    trouble: LaneTrouble | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    last_message: str | None = None  # the model's, only to be quoted; None leaves that to the log
    last_error: str | None = None  # the CLI's own, unless it got over it
    out_of_budget: bool = False  # it stopped itself at the assignment's `budget_usd`
    stuck: str | None = None  # why it was hopeless, with no `trouble`; follows "It was stopped"


class Session(Protocol):
    """Follows one start of an agent."""

    launch: Launch

    def read(self, output: bytes) -> bytes:
        """Take the next piece of output (stdout and stderr as one), and give what to log."""

    def hopeless(self) -> bool:
        """Whether its events show that waiting is pointless, as after a failed login."""

    def close(self, exit_code: int | None) -> Account:
        """Called once its processes are gone. `exit_code` is None if a signal ended it."""


class Adapter(Protocol):
    """Registered under the `kanproof.agents` entry point group."""

    program: str
    reports_cost: bool

    def start(self, assignment: Assignment) -> Session: ...
