"""Following an agent that prints a JSON event per line: its log, its usage and its faults."""

import textwrap
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import Any

import msgspec

from kanproof.agents.adapter import Account, Assignment, Launch
from kanproof.agents.config_dirs import Login
from kanproof.agents.launching import has_connected
from kanproof.agents.prices import priced
from kanproof.model.limits import KIB, MIB
from kanproof.model.runs import LaneTrouble, ToolCall, TroubleKind, Usage
from kanproof.model.text import clip, one_line, printable
from kanproof.sandbox.environment import granted_secrets
from kanproof.util.secrets import mask

LINE_BYTES = 8 * MIB
SPEECH_BYTES = 16 * KIB
TOOL_BYTES = 2 * KIB
CALLS_KEPT = 500

Event = dict[str, Any]

# 403 is left out: it also answers a request that only this card made.
TROUBLE_BY_STATUS: dict[int, TroubleKind] = {
    401: "login",
    402: "usage_limit",
    429: "usage_limit",
    **dict.fromkeys((500, 502, 503, 504, 529), "outage"),
}
NO_BOARD = "The agent started without the board's tools."
_TEXT_LINES_KEPT = 3  # a CLI that fails before its first event says why in plain text


class LineSplitter:
    """Cuts a stream into lines, in bounded memory."""

    def __init__(self, limit: int = LINE_BYTES) -> None:
        self._limit = limit
        self._line = bytearray()
        self._size = 0

    def feed(self, data: bytes) -> Iterator[str]:
        """The lines that `data` completes. One over the limit is replaced by a note."""
        *endings, rest = data.split(b"\n")
        for ending in endings:
            self._add(ending)
            yield self._take()
        self._add(rest)

    def _add(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= self._limit:
            self._line += piece

    def _take(self) -> str:
        if self._size > self._limit:
            line = f"[left out: a line of {self._size} bytes]"
        else:
            line = self._line.decode(errors="replace").removesuffix("\r")
        self._line.clear()
        self._size = 0
        return line


def usage_since(total: Usage, earlier: Usage | None) -> Usage:
    """This start's share of a conversation's total. A total that fell was counted afresh."""
    if earlier is None:
        return total
    cost = total.cost_usd
    share = Usage(
        input_tokens=total.input_tokens - earlier.input_tokens,
        cached_tokens=total.cached_tokens - earlier.cached_tokens,
        output_tokens=total.output_tokens - earlier.output_tokens,
        cost_usd=None if cost is None else round(cost - (earlier.cost_usd or 0), 9),
    )
    least = min(share.input_tokens, share.cached_tokens, share.output_tokens, share.cost_usd or 0)
    return total if least < 0 else share


def sum_tokens(fields: object, *names: str) -> int:
    """The sum of some token counts, any of which may be missing or null."""
    values = [fields.get(name) for name in names] if isinstance(fields, dict) else []
    return sum(value for value in values if isinstance(value, int))


class Transcript:
    """The readable log of a conversation, the same for every agent."""

    def __init__(self, secrets: tuple[str, ...]) -> None:
        self._secrets = secrets
        self._entries: list[str] = []
        self.last_said = ""
        self.calls: list[ToolCall] = []
        self._unanswered: list[tuple[object, ToolCall]] = []

    def take(self) -> bytes:
        """What was added since the last call."""
        text, self._entries = "".join(self._entries), []
        return text.encode()

    def said(self, text: str) -> None:
        """Log what the model said."""
        self.remember(text)
        self.printed(text)

    def remember(self, text: str) -> None:
        self.last_said = clip(self.clean(text), SPEECH_BYTES).strip() or self.last_said

    def printed(self, text: str) -> None:
        self._add("", text, SPEECH_BYTES)

    def called(self, tool: object, arguments: object, *, call_id: object = None) -> None:
        """A call that is never answered ends where it began."""
        if len(self.calls) < CALLS_KEPT:
            name, now = one_line(self.clean(str(tool)), 100), time.time()
            self.calls.append(ToolCall(name=name, started_at=now, ended_at=now))
            self._unanswered.append((call_id, self.calls[-1]))
        self._add("> ", f"{tool} {_as_text(arguments)}", TOOL_BYTES)

    def returned(self, result: object, *, failed: bool = False, call_id: object = None) -> None:
        for place, (waiting, call) in enumerate(self._unanswered):
            if waiting == call_id:
                call.ended_at, call.failed = time.time(), failed
                del self._unanswered[place]
                break
        self._add("  ! " if failed else "  | ", _as_text(result), TOOL_BYTES)

    def note(self, text: str) -> None:
        self._add("-- ", text, TOOL_BYTES)

    def used(self, usage: Usage) -> None:
        cost = "" if usage.cost_usd is None else f", ${usage.cost_usd:.4f}"
        self.note(
            f"{usage.input_tokens} tokens in, {usage.cached_tokens} cached, "
            f"{usage.output_tokens} out{cost}"
        )

    def clean(self, text: str) -> str:
        """Mask before any cut, which could leave half a secret that no later mask would find."""
        return mask(printable(text.encode(errors="replace").decode()), self._secrets)

    def _add(self, prefix: str, text: str, size: int) -> None:
        if text := clip(self.clean(text), size).rstrip():
            self._entries.append(textwrap.indent(text, prefix) + "\n")


def _as_text(value: object) -> str:
    match value:
        case None:
            return ""
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case list(blocks):
            return "\n".join(map(_as_text, blocks))
        case _:
            return msgspec.json.encode(value).decode()


class EventSession(ABC):
    """Subclasses tell it what each event means."""

    def __init__(self, assignment: Assignment, launch: Launch, login: Login | None = None) -> None:
        self.assignment = assignment
        self.launch = launch
        granted = granted_secrets(assignment.lane.env)
        self.log = Transcript((*launch.secrets, *assignment.secrets, *granted))
        self.usage: Usage | None = None
        self._login = login
        self._lines = LineSplitter()
        self.conversation_id: str | None = None
        self._trouble: LaneTrouble | None = None
        self._hopeless = False
        self._answered = False
        self.out_of_budget = False
        self.stuck: str | None = None
        self.last_error: str | None = None
        self._text_lines: deque[str] = deque(maxlen=_TEXT_LINES_KEPT)

    @abstractmethod
    def on_event(self, event: Event) -> None: ...

    def on_text(self, line: str) -> None:
        """A line that is no event, such as a warning on stderr."""
        self.log.printed(line)
        self._text_lines.extend(filter(None, [line.strip()]))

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
        return self._hopeless or self.stuck is not None

    def close(self, exit_code: int | None) -> Account:
        if self._login:
            self._login.sync()
        error = self.last_error or " ".join(self._text_lines)
        # A fault that the agent got over is no fault. Some exit 0 on one, so that proves nothing.
        return Account(
            usage=self.usage,
            conversation_id=self.conversation_id,
            trouble=self._trouble,
            tool_calls=tuple(self.log.calls),
            last_message=self.log.last_said,
            last_error=one_line(self.log.clean(error), 300) or None,
            out_of_budget=self.out_of_budget,
            stuck=self.stuck and one_line(self.log.clean(self.stuck), 300),
        )

    def on_conversation(self, conversation_id: str) -> None:
        if conversation_id == self.conversation_id:
            return
        self.conversation_id = conversation_id
        if conversation_id == self.assignment.resume:
            self.log.note(f"Resumed conversation {conversation_id}")
        else:
            gone = f"; {self.assignment.resume} is gone" if self.assignment.resume else ""
            self.log.note(f"New conversation {conversation_id}{gone}")

    def on_answer(self) -> None:
        """The model has replied: earlier faults are over, and the board should be connected."""
        self.last_error = None
        self._text_lines.clear()
        if not self._hopeless:
            self._trouble = None
        if not self._answered and not has_connected(self.assignment):
            self.set_trouble("no_board", NO_BOARD, hopeless=True)
        self._answered = True

    def set_trouble(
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
            self.set_trouble(TROUBLE_BY_STATUS[status], message, until=until)
        else:
            self._trouble = self._trouble if self._hopeless else None
            self.set_error(message)

    def set_error(self, message: str) -> None:
        """The CLI has reported an error."""
        self.last_error = message
        self.log.note(message)

    def add_usage(self, more: Usage) -> None:
        self.usage = Usage.total([self.usage or Usage(), more])

    def set_total(self, total: Usage, *, price_as: str | None = None) -> None:
        """For an agent that counts from the start of the conversation, across resumes."""
        resumed = self.conversation_id == self.assignment.resume
        share = usage_since(total, self.assignment.spent if resumed else None)
        self.usage = priced(share, price_as)
        self.log.used(self.usage)

    def require_price(self, usage: Usage, model: object) -> None:
        """Pause the lane if a budget applies that these tokens would slip past."""
        has_budget = self.assignment.budget_usd is not None
        if has_budget and usage.output_tokens and usage.cost_usd is None:
            advice = "Set another `model`, or take the budget away."
            why = f"No price is known for {model}, so `budget_usd` cannot be enforced. {advice}"
            self.set_trouble("unpriced", why, hopeless=True)
