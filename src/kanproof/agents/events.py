"""What all agents that print a JSON event per line have in common."""

from abc import ABC, abstractmethod
from collections import deque
from typing import Any

import msgspec

from kanproof.agents.adapter import Account, Assignment, Launch
from kanproof.agents.board_server import has_connected
from kanproof.agents.lines import Lines
from kanproof.agents.logins import Login
from kanproof.agents.transcript import Transcript
from kanproof.agents.usage import since
from kanproof.model.runs import LaneTrouble, TroubleKind, Usage
from kanproof.model.text import one_line
from kanproof.system.environment import granted_secrets

Event = dict[str, Any]

# 403 is left out: it also answers a request that only this card made.
TROUBLE_BY_STATUS: dict[object, TroubleKind] = {
    401: "login",
    402: "usage_limit",
    429: "usage_limit",
}
NO_BOARD = "The agent started without the board's tools."
_STRAY_LINES = 3  # a CLI that fails before its first event says why in plain text


class EventSession(ABC):
    """Subclasses tell it what each event means."""

    def __init__(self, assignment: Assignment, launch: Launch, login: Login | None = None) -> None:
        self.assignment = assignment
        self.launch = launch
        self.log = Transcript(launch.secrets + granted_secrets(assignment.lane.env))
        self.usage: Usage | None = None
        self._login = login
        self._lines = Lines()
        self.conversation_id: str | None = None
        self._trouble: LaneTrouble | None = None
        self._hopeless = False
        self._answered = False
        self.out_of_budget = False
        self.last_error: str | None = None
        self._strays: deque[str] = deque(maxlen=_STRAY_LINES)

    @abstractmethod
    def on_event(self, event: Event) -> None: ...

    def on_text(self, line: str) -> None:
        """A line that is no event, such as a warning on stderr."""
        self.log.printed(line)
        self._strays.extend(filter(None, [line.strip()]))

    def read(self, output: bytes) -> bytes:
        for line in self._lines.feed(output):
            try:
                event = msgspec.json.decode(line, type=Event)
            except (msgspec.DecodeError, RecursionError):
                self.on_text(line)
            else:
                self.on_event(event)
        return self.log.take()

    def hopeless(self) -> bool:
        if self._login:
            self._login.sync()
        return self._hopeless

    def close(self, exit_code: int | None) -> Account:
        if self._login:
            self._login.sync()
        error = self.last_error or " ".join(self._strays)
        # A fault that the agent got over is no fault. Some exit 0 on one, so that proves nothing.
        return Account(
            usage=self.usage,
            conversation_id=self.conversation_id,
            trouble=self._trouble,
            tool_calls=tuple(self.log.calls),
            last_message=self.log.last_said,
            last_error=one_line(self.log.clean(error), 300) or None,
            out_of_budget=self.out_of_budget,
        )

    def began(self, conversation_id: str) -> None:
        if conversation_id == self.conversation_id:
            return
        self.conversation_id = conversation_id
        if conversation_id == self.assignment.resume:
            self.log.note(f"Resumed conversation {conversation_id}")
        else:
            gone = f"; {self.assignment.resume} is gone" if self.assignment.resume else ""
            self.log.note(f"New conversation {conversation_id}{gone}")

    def answered(self) -> None:
        """The model has replied: earlier faults are over, and the board should be connected."""
        self.last_error = None
        self._strays.clear()
        if not self._hopeless:
            self._trouble = None
        if not self._answered and not has_connected(self.assignment):
            self.troubled("no_board", NO_BOARD, hopeless=True)
        self._answered = True

    def troubled(
        self, kind: TroubleKind, detail: str, *, until: int | None = None, hopeless: bool = False
    ) -> None:
        if self._hopeless:
            return
        detail = one_line(self.log.clean(detail), 300)
        self._trouble = LaneTrouble(kind=kind, detail=detail, until=until)
        self._hopeless = hopeless
        self.log.note(detail)

    def request_failed(self, status: object, message: str, *, until: int | None = None) -> None:
        """A call to the model failed. Only the latest failure counts."""
        if isinstance(status, int) and status in TROUBLE_BY_STATUS:
            self.troubled(TROUBLE_BY_STATUS[status], message, until=until)
        else:
            self._trouble = self._trouble if self._hopeless else None
            self.failed(message)

    def failed(self, message: str) -> None:
        """The CLI has reported an error."""
        self.last_error = message
        self.log.note(message)

    def add_usage(self, more: Usage) -> None:
        self.usage = Usage.total([self.usage or Usage(), more])

    def set_total(self, total: Usage) -> None:
        """For an agent that counts from the start of the conversation, across resumes."""
        resumed = self.conversation_id == self.assignment.resume
        self.usage = since(total, self.assignment.spent if resumed else None)
        self.log.used(self.usage)
