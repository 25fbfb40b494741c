"""Every stated limit, and how sizes and durations are written. docs/limits.md lists the limits."""

import re

from kanproof.model.errors import InvalidInput, LimitExceeded

KIB = 1024
MIB = 1024 * KIB

NAME_BYTES = 256
BRANCH_PART_BYTES = 250  # between slashes: git's lock file for it must have a name
TITLE_BYTES = 2 * KIB
COMMAND_BYTES = 16 * KIB
BODY_BYTES = 2 * MIB
NOTE_BYTES = 256 * KIB  # a comment, summary, reason, or metadata as JSON
METADATA_DEPTH = 32
ATTACHMENT_BYTES = 25 * MIB
REQUEST_BYTES = 40 * MIB  # the largest attachment, as base64
LOG_BYTES = 8 * MIB
REPORT_BYTES = 64 * MIB  # a check's JUnit XML
PATCH_BYTES = 256 * MIB  # a piped diff
PROMPT_BYTES = 96 * KIB
GUIDE_CHARACTERS = 5120
SKILL_BYTES = 32 * KIB  # all of a run's skills together
CONFIG_BYTES = 1 * MIB
PLAN_BYTES = 64 * MIB
BLOB_BYTES = 2048 * MIB  # what is sent between machines at once
HAND_IN_BYTES = 1024 * MIB  # new and changed files, those in Git LFS aside
WARM_CACHE_BYTES = 5120 * MIB  # one snapshot of package and build caches
WHOLE_FILE_BYTES = 8 * MIB  # a tracked file past this is never held in memory
SPEC_BYTES = 4 * MIB  # the documents beside one plan
SPEC_FILES = 100
PLAN_CARDS = 100_000
LONGEST_DURATION = 366 * 86400

CLAIMS_PER_COMPLETION = 200
CARDS_PER_RUN = 100
JOBS_PER_RUN = 10
FOLLOW_UP_DEPTH = 8  # cards made by workers of cards made by workers...
GOAL_TURNS = 20  # unless the card says
SEND_BACKS = 3
QC_REJECTIONS = 3


_UNITS = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,6})?) *([a-z]*) *"


def format_size(size: int) -> str:
    for unit, name in ((1024 * MIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size} bytes"


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise LimitExceeded(f"{what} is over the limit of {format_size(limit)}.", limit=limit)


def parse_duration(value: str | float) -> int:
    """Seconds in `90`, `"30m"`, `"1.5 Hours"` or `"1h30m"`."""
    text = str(value).strip().lower()
    parts = re.findall(_PART, text)
    units = [unit for _, unit in parts]
    if (
        not parts
        or re.sub(_PART, "", text)
        or any(unit not in _UNITS for unit in units)
        or ("" in units and len(parts) > 1)
    ):
        raise InvalidInput(f"'{value}' is not a duration. Write seconds, or 90s, 30m, 2h or 1d.")
    seconds = round(sum(float(amount) * _UNITS[unit] for amount, unit in parts))
    if not 1 <= seconds <= LONGEST_DURATION:
        raise InvalidInput(f"'{value}' is not between a second and a year.")
    return seconds


def format_duration(seconds: float) -> str:
    """The two largest units: `45s`, `30m`, `2h5m`."""
    left = max(round(seconds), 0)
    parts = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        amount, left = divmod(left, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts[:2]) or "0s"
