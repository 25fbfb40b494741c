"""The readable log of a conversation, the same for every agent."""

import textwrap
import time

import msgspec

from kanproof.model.limits import KIB
from kanproof.model.runs import ToolCall, Usage
from kanproof.model.text import clip, one_line, printable
from kanproof.system.masks import mask

SPEECH_BYTES = 16 * KIB
TOOL_BYTES = 2 * KIB
CALLS_KEPT = 500


class Transcript:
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
        """By the model."""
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
