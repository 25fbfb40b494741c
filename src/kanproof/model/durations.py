"""Lengths of time as people write them."""

import re

from kanproof.model.errors import InvalidInput
from kanproof.model.limits import LONGEST_DURATION

_UNITS = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,6})?) *([a-z]*) *"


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


def spell_duration(seconds: float) -> str:
    """The two largest units: `45s`, `30m`, `2h5m`."""
    left = max(round(seconds), 0)
    parts = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        amount, left = divmod(left, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts[:2]) or "0s"
