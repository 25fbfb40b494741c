"""Time zones, and what a wall-clock time means on the days when clocks change."""

import time
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from kanproof.model.errors import InvalidInput
from kanproof.model.text import one_line

_MINUTE = timedelta(minutes=1)


def zone_name(written: str | None) -> str:
    """The IANA name of the zone that is written, in any letter case, or else of this machine's."""
    if written is None:
        return _machine_zone()
    wanted = written.strip().lower().replace(" ", "_")
    if wanted in _names():
        return _names()[wanted]
    from difflib import get_close_matches

    spellings = _names() | {key.rpartition("/")[2]: name for key, name in _names().items()}
    # Etc/GMT+2 is two hours behind UTC: never what someone who writes an offset means.
    near = (
        [] if any(map(str.isdigit, wanted)) else get_close_matches(wanted[:60], spellings, 1, 0.8)
    )
    advice = f"Did you mean '{spellings[near[0]]}'?" if near else "Name one such as Europe/Berlin."
    raise InvalidInput(f"'{one_line(written, 60)}' is not a time zone. {advice}")


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}


def _machine_zone() -> str:
    import tzlocal

    try:
        name = tzlocal.get_localzone_name()
    except LookupError:  # the machine's settings contradict each other
        name = None
    if name:
        return name
    if time.timezone == 0 and not time.daylight:
        return "UTC"
    raise InvalidInput("This machine's time zone has no name. Give one, as in --tz Europe/Berlin.")


def wall_clock(moment: float, zone: str) -> datetime:
    return datetime.fromtimestamp(moment, ZoneInfo(zone)).replace(tzinfo=None, fold=0)


def moment_of(wall: datetime, zone: str) -> int:
    """When clocks in the zone first show `wall`.

    A time that they skip counts as the nearest one of the same day: just after the jump, or,
    where the jump ends at midnight, just before it.
    """
    tzinfo = ZoneInfo(zone)
    for step in (_MINUTE, -_MINUTE):
        near = wall.replace(tzinfo=tzinfo)
        while near.date() == wall.date():
            if near.astimezone(UTC).astimezone(tzinfo) == near:
                return int(near.timestamp())
            near += step
    return int(wall.replace(tzinfo=tzinfo).timestamp())  # the zone skipped the whole day


def format_moment(moment: float, zone: str) -> str:
    return datetime.fromtimestamp(int(moment), ZoneInfo(zone)).isoformat()
