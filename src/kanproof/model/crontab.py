"""Five-field cron expressions, and the phrases that stand for them."""

import re
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from kanproof.model.errors import InvalidInput
from kanproof.model.text import did_you_mean
from kanproof.model.zones import moment_of, wall_clock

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


def as_expression(text: str) -> str | None:
    """The expression that lower-case `text` stands for; None if it is another kind of schedule."""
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


def check_expression(expression: str) -> None:
    try:
        CronSim(expression, datetime.min)
    except CronSimError as error:
        raise InvalidInput(
            f"'{expression}' can never fire: {str(error).lower()}. The fields are minute (0-59), "
            "hour (0-23), a day that the month has, month (1-12, JAN) and weekday (0-7, MON)."
        ) from None


def firings(expression: str, zone: str, after: float) -> Iterator[int]:
    """Firings from about `after` on. Near a change of clocks, the first may lie before it."""
    minute, hour, *_ = expression.split()
    if minute.startswith("*") or hour.startswith("*"):
        # As in cron, a job that runs all day follows real time: a repeated hour fires twice.
        start = datetime.fromtimestamp(after, ZoneInfo(zone))
        return (int(moment.timestamp()) for moment in CronSim(expression, start))
    # Given a zone, cronsim would move a skipped 23:30 into the next day.
    return (moment_of(wall, zone) for wall in CronSim(expression, wall_clock(after, zone)))
