"""What a forge's CI says of one commit, and the rule for when that is green."""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct

from kanproof.model.text import first_few, one_line

# From worst to best. A stalled check has ended, and neither passed nor failed.
Colour = Literal["red", "pending", "stalled", "green"]
_WORST_FIRST: tuple[Colour, ...] = get_args(Colour)
_RED = ("failure", "error", "timed_out")
_PENDING = ("pending", "queued", "in_progress", "waiting", "requested")
NOT_STARTED = "not_started"  # the forge could not run it, so it says nothing of the commit


class Requirement(Struct, frozen=True):
    """A check or an environment, by name. `by` is the one account or app id that may report it."""

    name: str
    by: str | None = None


class CiReport(Struct, frozen=True, kw_only=True):
    """One status, or one attempt at a check."""

    id: int  # a later one from the same source has a greater id
    name: str
    state: str  # the forge's own word, whatever it is
    by: tuple[str, ...]  # every name that its poster goes by, in lower case
    source: str  # "status", "check", or the workflow that made it
    trigger: str = ""  # the event that started the workflow
    url: str = ""
    detail: str = ""

    @property
    def colour(self) -> Colour:
        if self.state == "success":
            return "green"
        return "red" if self.state in _RED else "pending" if self.state in _PENDING else "stalled"

    def answers(self, wanted: Requirement) -> bool:
        return self.name == wanted.name and (wanted.by is None or wanted.by in self.by)


class Standing(Struct, frozen=True):
    """How one requirement stands, and the report that decides it. None: nothing has reported."""

    wanted: Requirement
    report: CiReport | None

    @property
    def colour(self) -> Colour:
        return self.report.colour if self.report else "pending"

    def __str__(self) -> str:
        state = self.report.state.replace("_", " ") if self.report else "not reported"
        by = f" by {self.wanted.by}" if self.wanted.by and not self.report else ""
        return one_line(f"{self.wanted.name} ({state}{by})", 120)


def standings(required: Sequence[Requirement], reports: Sequence[CiReport]) -> list[Standing]:
    """Match each requirement to its report. Of several with one name, the worst decides."""
    latest = current(reports)
    return [
        Standing(wanted, min((r for r in latest if r.answers(wanted)), key=_rank, default=None))
        for wanted in required
    ]


def colour_of(found: Sequence[Standing]) -> Colour:
    """Return the worst colour. With no requirements nothing is proved, so it is not green."""
    return min((each.colour for each in found), key=_WORST_FIRST.index, default="stalled")


def format_standings(found: Sequence[Standing], most: int = 4) -> str:
    """List the requirements that decide the overall colour."""
    colour = colour_of(found)
    return first_few([each for each in found if each.colour == colour], most)


def current(reports: Sequence[CiReport]) -> list[CiReport]:
    """The newest of each name from each source."""
    jobs: dict[object, dict[str, CiReport]] = {}
    for report in sorted(reports, key=lambda each: each.id):
        jobs.setdefault((report.name, report.by, report.source), {})[report.trigger] = report
    return [report for by_trigger in jobs.values() for report in _furthest_run(by_trigger)]


def _furthest_run(by_trigger: dict[str, CiReport]) -> Iterator[CiReport]:
    """Of a push's run and a pull request's, one often skips, or is cancelled by the other."""
    begun = [report for report in by_trigger.values() if report.state != "skipped"]
    ran = [report for report in begun if report.state != "cancelled"]
    yield from ran or begun or by_trigger.values()


def _rank(report: CiReport) -> int:
    return _WORST_FIRST.index(report.colour)
