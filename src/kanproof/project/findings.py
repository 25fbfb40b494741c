"""What `doctor` has to say about one thing."""

import re
from typing import Literal

from msgspec import Struct

Level = Literal["ok", "warning", "error"]


class Finding(Struct, frozen=True):
    """An error keeps cards from being done. A warning may cost time, or proof."""

    level: Level
    topic: str
    message: str
    fix: str | None = None


def from_refusal(level: Level, topic: str, refusal: object, usual_fix: str) -> Finding:
    """A refusal states its cause and then, where it knows one, the fix."""
    cause, *fix = re.split(r"(?<=\.) (?=[A-Z`])|\n", str(refusal), maxsplit=1)
    return Finding(level, topic, cause, fix[0] if fix else usual_fix)
