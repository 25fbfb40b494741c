from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo, available_timezones

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanproof.model.errors import InvalidInput, KanproofError
from kanproof.model.schedules import (
    firings,
    format_moment,
    next_firing,
    parse_iso,
    parse_schedule,
    parse_time,
    zone_name,
)

NOW = int(datetime(2030, 1, 1, 12, tzinfo=UTC).timestamp())  # a Tuesday


def preview(text, tz="UTC", start="2030-01-01T12:00Z", count=2):
    now = parse_iso(start, tz)
    schedule = parse_schedule(text, tz=tz, now=now)
    return [format_moment(moment, schedule.tz) for moment in islice(firings(schedule, now), count)]


@pytest.mark.parametrize("spell", [str, str.upper, lambda text: f"  {text.title()} \n"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("every 30m", ["01-01T12:30", "01-01T13:00"]),
        ("every  1 minute", ["01-01T12:01", "01-01T12:02"]),
        ("every hour", ["01-01T13:00", "01-01T14:00"]),
        ("every 1h30m", ["01-01T13:30", "01-01T15:00"]),
        ("every day", ["01-02T12:00", "01-03T12:00"]),
        ("every 2 weeks", ["01-15T12:00", "01-29T12:00"]),
        ("in 2h", ["01-01T14:00"]),
        ("in an hour", ["01-01T13:00"]),
        ("0 9 * * mon-fri", ["01-02T09:00", "01-03T09:00"]),
        ("0 9 * * sat-sun", ["01-05T09:00", "01-06T09:00"]),
        ("0 9 * february monday", ["02-04T09:00", "02-11T09:00"]),
        ("*/20 * * * *", ["01-01T12:20", "01-01T12:40"]),
        ("0 0 l * *", ["01-31T00:00", "02-28T00:00"]),
        ("@daily", ["01-02T00:00", "01-03T00:00"]),
        ("@monthly", ["02-01T00:00", "03-01T00:00"]),
        ("every monday 9am", ["01-07T09:00", "01-14T09:00"]),
        ("weekdays at 12:30pm", ["01-01T12:30", "01-02T12:30"]),
        ("daily at 12am", ["01-02T00:00", "01-03T00:00"]),
        ("2030-06-01t09:00", ["06-01T09:00"]),
        ("2030-06-01 09:00", ["06-01T09:00"]),
        ("2030-06-01 09:00:00z", ["06-01T09:00"]),
        ("2030-06-01 09:00 utc", ["06-01T09:00"]),
        ("2030-06-01t09:00+02:00", ["06-01T07:00"]),
    ],
)
def test_spellings(text, expected, spell):
    assert preview(spell(text)) == [f"2030-{moment}:00+00:00" for moment in expected]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("30m", "'every 30m' to repeat, or 'in 30m'"),
        ("2 Hours", "'every 2 hours' to repeat"),
        ("every 59s", "shortest interval is a minute"),
        ("every 0m", "not a length of time"),
        ("every 90", "no unit"),
        ("every blue moon", "not a length of time"),
        ("@dayly", "Did you mean '@daily'"),
        ("* * * * * *", "has 6 fields"),
        ("0 9 * *", "has 4 fields"),
        ("61 * * * *", "bad minute"),
        ("0 0 31 2 *", "can never fire"),
        ("0 0 */31 2 1#3", "can never fire"),
        ("daily at 13pm", "no such time"),
        ("2029-12-31T09:00", "in the past"),
        ("2030-02-30T09:00", "not understood"),
        ("9999-12-31T23:59", "between the years"),
        ("soon", "'every 30m'"),
        (" ", "blank"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_schedule(text, tz="UTC", now=NOW)


@given(st.lists(st.sampled_from([*"0159*/-,:#@lwt. é٣", " ", " ", "every ", "in ", "mon", "m"])))
def test_any_text_fires_later_or_is_refused(parts):
    try:
        schedule = parse_schedule("".join(parts), tz="Europe/Berlin", now=NOW)
    except KanproofError:
        return
    assert next_firing(schedule, NOW) > NOW


def test_zones_are_stored_by_their_proper_name():
    assert zone_name(" america/new york") == "America/New_York"
    assert zone_name("utc") == "UTC"
    assert preview("2030-06-01 09:00", "ASIA/TOKYO") == ["2030-06-01T09:00:00+09:00"]


@pytest.mark.parametrize(
    ("zone", "advice"),
    [
        ("Berlin", "'Europe/Berlin'\\?"),
        ("Europe/Pariss", "'Europe/Paris'\\?"),
        ("GMT+2", "Name one"),
        ("../../etc", "Name one"),
    ],
)
def test_unknown_zones(zone, advice):
    with pytest.raises(InvalidInput, match=advice):
        zone_name(zone)


def test_the_default_zone_is_the_machines(monkeypatch):
    import tzlocal

    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Kolkata")
        tzlocal.reload_localzone()
        stored = parse_schedule("@daily", tz=None, now=NOW).tz
    tzlocal.reload_localzone()
    assert stored == "Asia/Kolkata"


@pytest.mark.parametrize(
    ("text", "zone", "start", "expected"),
    [
        ("30 2 * * *", "Europe/Berlin", "2030-03-30T12:00", ["31T03:00:00+02", "01T02:30:00+02"]),
        ("30 2 * * *", "Europe/Berlin", "2030-10-26T12:00", ["27T02:30:00+02", "28T02:30:00+01"]),
        ("30 2 * * *", "Europe/Berlin", "2030-10-27T01:10Z", ["28T02:30:00+01", "29T02:30:00+01"]),
        ("30 23 * * *", "America/Nuuk", "2030-03-30T12:00", ["30T22:59:00-02", "31T23:30:00-01"]),
        ("@hourly", "Europe/Berlin", "2030-10-27T01:30", ["27T02:00:00+02", "27T02:00:00+01"]),
        ("every day", "Europe/Berlin", "2030-03-30T09:00", ["31T09:00:00+02", "01T09:00:00+02"]),
        ("every 24h", "Europe/Berlin", "2030-03-30T09:00", ["31T10:00:00+02", "01T10:00:00+02"]),
    ],
)
def test_when_clocks_change(text, zone, start, expected):
    assert [moment[8:-3] for moment in preview(text, zone, start)] == expected


def changes_of_clock(zone, year):
    days = [datetime(year, 1, 1, 12, tzinfo=ZoneInfo(zone)) + timedelta(n) for n in range(365)]
    return [b.date() for a, b in pairwise(days) if a.utcoffset() != b.utcoffset()]


AWKWARD = ["America/Nuuk", "America/Havana", "America/Santiago", "Australia/Lord_Howe"]


@settings(max_examples=200)
@given(
    zone=st.sampled_from(AWKWARD) | st.sampled_from(sorted(available_timezones() - {"localtime"})),
    year=st.integers(2024, 2035),
    hour=st.sampled_from([23, 0, 1, 2, 3, 12]),
    minute=st.integers(0, 59),
    as_cron=st.booleans(),
    asked_late=st.integers(0, 4 * 3600),
)
def test_a_daily_job_fires_once_on_every_calendar_day(
    zone, year, hour, minute, as_cron, asked_late
):
    for change in changes_of_clock(zone, year) or [date(year, 6, 1)]:
        day = change - timedelta(3)
        now = parse_iso(f"{day}T{hour:02}:{minute:02}", zone)
        text = f"{minute} {hour} * * *" if as_cron else "every day"
        schedule = parse_schedule(text, tz=zone, now=now)
        for later in range(1, 6):
            now = next_firing(schedule, now + asked_late)
            assert datetime.fromtimestamp(now, ZoneInfo(zone)).date() == day + timedelta(later)


def test_a_time_to_wake_a_card():
    assert parse_time("In 2H", None, NOW) == NOW + 7200
    assert parse_time("2030-01-01 14:00", "Europe/Berlin", NOW) == NOW + 3600
    for text, cause in ("2h", "Write 'in 2h'"), ("2020-01-01", "past"), ("@daily", "ISO time"):
        with pytest.raises(InvalidInput, match=cause):
            parse_time(text, "UTC", NOW)
