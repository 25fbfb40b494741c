"""Parses schedules, times and time zones, and works out when a job fires.

Moments are seconds since the epoch, and the caller says what time it is.
"""

import re
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from kanproof.model.cards import Schedule
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import NAME_BYTES, parse_duration
from kanproof.model.text import did_you_mean, one_line, require_text

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAYS = "monday|tuesday|wednesday|thursday|friday|saturday|sunday"
_MONTHS = "january|february|march|april|june|july|august|september|october|november|december"
_DAYS = {
    **{spelling: day[:3] for day in _WEEKDAYS.split("|") for spelling in (day, day[:3])},
    "day": "*",
    "daily": "*",
    "weekday": "1-5",
    "weekend": "0,6",
}
_DAYS_AND_TIME = r"(?:every )?([a-z]+?)s? (?:at )?([0-9]{1,2})(?::([0-9]{2}))? ?(am|pm)?"

_SHORTEST_INTERVAL = 60
_MINUTE = timedelta(minutes=1)
_DAY = 86400
_YEARS = range(1970, 9000)
_END_OF_TIME = datetime(_YEARS.stop, 1, 1, tzinfo=UTC).timestamp()  # well before datetime overflows
_TIMES = "an ISO time such as 2030-01-31T09:00, or 'in 2h'"
_SCHEDULES = f"'every 30m', a cron expression such as '0 9 * * MON-FRI', '@daily', {_TIMES}"


def parse_schedule(text: str, *, tz: str | None, now: float) -> Schedule:
    """A schedule that fires at least once after `now`."""
    words, zone = _normalized("The schedule", text), zone_name(tz)
    if expression := _as_cron_expression(words):
        _check_cron_expression(expression)
        schedule = Schedule(kind="cron", text=one_line(text), tz=zone, expression=expression)
        if next_firing(schedule, now) is None:
            raise InvalidInput(f"'{words}' can never fire: no date matches all of its fields.")
        return schedule
    if words.startswith("every "):
        return _interval(words, zone, int(now))
    if _is_duration(words):
        raise InvalidInput(
            f"'{words}' could mean two things. "
            f"Write 'every {words}' to repeat, or 'in {words}' to fire once."
        )
    moment = _future(words, zone, now, forms=_SCHEDULES)
    return Schedule(kind="once", text=format_moment(moment, zone), tz=zone, start=moment)


def parse_time(text: str, tz: str | None, now: float) -> int:
    """A moment after `now`: an ISO time, or `in 2h`."""
    words = _normalized("The time", text)
    if _is_duration(words):
        raise InvalidInput(f"'{words}' is a length of time, not a time. Write 'in {words}'.")
    return _future(words, zone_name(tz), now, forms=_TIMES)


def parse_iso(text: str, tz: str | None, forms: str = "an ISO time, as 2030-01-31T09:00") -> int:
    """Parse an ISO time, past or future. One without an offset is in the zone `tz`."""
    try:
        written = datetime.fromisoformat(re.sub(r" ?(UTC|Z)$", "Z", text.strip().upper()))
    except ValueError:
        raise InvalidInput(f"'{one_line(text, 80)}' is not understood. Write {forms}.") from None
    if written.year not in _YEARS:
        raise InvalidInput(f"'{text}' is not between the years {_YEARS.start} and {_YEARS.stop}.")
    return int(written.timestamp()) if written.tzinfo else _moment_of(written, zone_name(tz))


def next_firing(schedule: Schedule, after: float) -> int | None:
    """The first firing later than `after`, if there is one."""
    return next((moment for moment in _firings_from(schedule, int(after)) if moment > after), None)


def firings(schedule: Schedule, after: float) -> Iterator[int]:
    while after < _END_OF_TIME and (moment := next_firing(schedule, after)) is not None:
        yield moment
        after = moment


def zone_name(written: str | None) -> str:
    """The IANA name of the zone that is written, in any letter case, or else of this machine's."""
    if written is None:
        return _machine_zone()
    names, wanted = _zone_names(), written.strip().lower().replace(" ", "_")
    if wanted in names:
        return names[wanted]
    from difflib import get_close_matches

    spellings = names | {key.rpartition("/")[2]: name for key, name in names.items()}
    # Etc/GMT+2 is two hours behind UTC: never what someone who writes an offset means.
    near = (
        [] if any(map(str.isdigit, wanted)) else get_close_matches(wanted[:60], spellings, 1, 0.8)
    )
    advice = f"Did you mean '{spellings[near[0]]}'?" if near else "Name one such as Europe/Berlin."
    raise InvalidInput(f"'{one_line(written, 60)}' is not a time zone. {advice}")


def format_moment(moment: float, zone: str) -> str:
    return datetime.fromtimestamp(int(moment), ZoneInfo(zone)).isoformat()


def _firings_from(schedule: Schedule, after: int) -> Iterable[int]:
    """Firings in order, from a little before `after` at the latest."""
    if schedule.kind == "once":
        return [schedule.start]
    if schedule.kind == "cron":
        return _cron_firings(schedule.expression, schedule.tz, after)
    steps = count(max((after - schedule.start) // schedule.seconds, 1))
    if schedule.kind == "interval":
        return (schedule.start + step * schedule.seconds for step in steps)
    wall, period = _wall_clock(schedule.start, schedule.tz), timedelta(seconds=schedule.seconds)
    return (_moment_of(wall + step * period, schedule.tz) for step in steps)


def _normalized(what: str, text: str) -> str:
    return one_line(require_text(what, text, 4 * NAME_BYTES)).lower()


def _is_duration(words: str) -> bool:
    return re.fullmatch(r"(?:[0-9.]++ ?[smhdw][a-z]*+ ?)+", words) is not None


def _parse_seconds(words: str) -> int:
    """Seconds in `30m`, `hour` or `an hour`."""
    if not words[-1].isalpha():
        raise InvalidInput(f"'{words}' has no unit. Write, say, 30m, 2h or 1d.")
    try:
        return parse_duration(re.sub(r"^(?:an? )?(?=[a-z])", "1 ", words))
    except InvalidInput:
        raise InvalidInput(
            f"'{words}' is not a length of time from a second to a year. Write {_SCHEDULES}."
        ) from None


def _interval(words: str, zone: str, start: int) -> Schedule:
    seconds = _parse_seconds(words.removeprefix("every "))
    if seconds < _SHORTEST_INTERVAL:
        raise InvalidInput(
            f"'{words}' is too often. The shortest interval is a minute: 'every 1m'."
        )
    # Days are counted on the calendar, so that the job keeps its time of day; hours are not.
    in_days = seconds % _DAY == 0 and re.search(r"[0-9 ](d|days?|w|weeks?)$", words)
    kind: Literal["days", "interval"] = "days" if in_days else "interval"
    return Schedule(kind=kind, text=words, tz=zone, start=start, seconds=seconds)


def _future(words: str, zone: str, now: float, forms: str) -> int:
    if words.startswith("in "):
        return int(now) + _parse_seconds(words.removeprefix("in "))
    moment = parse_iso(words, zone, forms)
    if moment <= now:
        raise InvalidInput(
            f"{format_moment(moment, zone)} is in the past: it is now {format_moment(now, zone)}. "
            "Give a later time, or check the time zone."
        )
    return moment


def _as_cron_expression(text: str) -> str | None:
    """Return the cron expression that lower-case `text` means, or None if it means none."""
    if text in _NICKNAMES:
        return _NICKNAMES[text]
    if text.startswith("@"):
        advice = did_you_mean(text, _NICKNAMES) or f" Choose from {', '.join(_NICKNAMES)}."
        raise InvalidInput(f"'{text}' is not a schedule.{advice}")
    if (phrase := re.fullmatch(_DAYS_AND_TIME, text)) and phrase[1] in _DAYS:
        return _from_phrase(phrase)
    fields = text.split()
    if len(fields) < 3 or not re.fullmatch(r"[0-9*,/-]+", fields[0]) or ":" in text:
        return None
    if len(fields) != 5:
        raise InvalidInput(
            f"'{text}' has {len(fields)} fields, and a cron expression has five: "
            "minute, hour, day, month and weekday. A time zone is given apart, as --tz."
        )
    short = re.sub(f"{_WEEKDAYS}|{_MONTHS}", lambda name: name[0][:3], text)
    return re.sub(r"(?<!sun)-sun", "-7", short)  # Sunday is 0, so mon-sun would run backwards


def _from_phrase(phrase: re.Match[str]) -> str:
    days, hour, minute, half = phrase[1], int(phrase[2]), int(phrase[3] or 0), phrase[4]
    if minute > 59 or not (1 <= hour <= 12 if half else hour <= 23):
        raise InvalidInput(f"'{phrase[0]}' has no such time of day. Write 9am, 9:30pm or 21:30.")
    if half:
        hour = hour % 12 + (12 if half == "pm" else 0)
    return f"{minute} {hour} * * {_DAYS[days]}"


def _check_cron_expression(expression: str) -> None:
    try:
        CronSim(expression, datetime.min)
    except CronSimError as error:
        raise InvalidInput(
            f"'{expression}' can never fire: {str(error).lower()}. The fields are minute (0-59), "
            "hour (0-23), a day that the month has, month (1-12, JAN) and weekday (0-7, MON)."
        ) from None


def _cron_firings(expression: str, zone: str, after: float) -> Iterator[int]:
    """Firings from about `after` on. Near a change of clocks, the first may lie before it."""
    minute, hour, *_ = expression.split()
    if minute.startswith("*") or hour.startswith("*"):
        # As in cron, a job that runs all day follows real time: a repeated hour fires twice.
        start = datetime.fromtimestamp(after, ZoneInfo(zone))
        return (int(moment.timestamp()) for moment in CronSim(expression, start))
    # Given a zone, cronsim would move a skipped 23:30 into the next day.
    return (_moment_of(wall, zone) for wall in CronSim(expression, _wall_clock(after, zone)))


@cache
def _zone_names() -> dict[str, str]:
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


def _wall_clock(moment: float, zone: str) -> datetime:
    return datetime.fromtimestamp(moment, ZoneInfo(zone)).replace(tzinfo=None, fold=0)


def _moment_of(wall: datetime, zone: str) -> int:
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
