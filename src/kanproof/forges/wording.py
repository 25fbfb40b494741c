"""What we write on a forge. There, text can mention people, close issues and switch CI off."""

import re

from kanproof.model.cards import TRAILER
from kanproof.model.limits import KIB
from kanproof.model.text import clip, one_line, printable

_GAP = "\u200b"  # it has no width, and ends a name or a reference
_LIVE_SIGNS = r"(?i)(@|[#!](?=\d)|&(?=#?\w+;)|GH-(?=\d)|/(?:issues|pulls?)/(?=\d))"
_SKIPS_CI = r"(?i)(\[)(?=(?:skip|ci|no|actions)[ _-])"
_DRAFT_MARK = r"(?i)^(?=\[?WIP)"  # Gitea will not merge such a title
_SUMMARY_BYTES = 16 * KIB


def inert(text: str) -> str:
    """It reads the same, and does nothing, even once a squash has made it a commit message."""
    return re.sub(_SKIPS_CI, rf"\1{_GAP}", re.sub(_LIVE_SIGNS, rf"\1{_GAP}", printable(text)))


def headline(title: str) -> str:
    return re.sub(_DRAFT_MARK, _GAP, inert(one_line(title, 200)))[:250]


def description(card_id: str, summary: str | None, closes: str | None) -> str:
    parts = [f"Closes {closes}" if closes else None]
    if summary:
        quoted = inert(clip(summary.strip(), _SUMMARY_BYTES))
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", quoted))])
        parts += ["The agent's own account, which nothing has checked:"]
        parts += [f"{fence}text\n{quoted}\n{fence}"]
    return "\n\n".join(filter(None, [*parts, f"{TRAILER}: {card_id}"]))
