"""What a benchmark yields, and timing things in turn, so that other load falls on each alike."""

import resource
import subprocess
import time
from statistics import median
from typing import NamedTuple

HEADING = "| Measure | Kanproof | Baseline | Ratio | At most |\n|---|--:|--:|--:|---|"


class Ratio(NamedTuple):
    name: str
    ours: float
    baseline: float
    at_most: float | None = None  # None where it is only for information
    unit: str = "s"

    @property
    def value(self):
        return self.ours / self.baseline

    def row(self):
        amounts = (_amount(self.ours, self.unit), _amount(self.baseline, self.unit))
        return _row(self, *amounts, f"{self.value:.2f}", limit_unit="")


class Figure(NamedTuple):
    """An amount that is held against a limit, with no baseline."""

    name: str
    value: float
    unit: str  # "s" is shown as ms where that reads better
    at_most: float | None = None

    def row(self):
        return _row(self, _amount(self.value, self.unit), "", "", limit_unit=self.unit)


def is_met(result):
    return result.at_most is None or result.value <= result.at_most


def compare(name, subject, baseline, *, at_most, rounds):
    """Both are called with nothing, and give seconds."""
    return Ratio(name, *in_turn(subject, baseline, rounds=rounds), at_most)


def in_turn(*contenders, rounds):
    """The median of what each gives. One more round goes first, to warm up."""
    samples = [[contender() for contender in contenders] for _ in range(rounds + 1)][1:]
    return [median(each) for each in zip(*samples, strict=True)]


def wall_seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def cpu_seconds(argv, cwd):
    """User and system time of a command, and of all that it waited for."""
    before = children_seconds()
    subprocess.run(argv, cwd=cwd, check=True, stdout=subprocess.DEVNULL)
    return children_seconds() - before


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _row(result, *cells, limit_unit):
    target = ""
    if result.at_most is not None:
        target = f"{_amount(result.at_most, limit_unit)}, {'met' if is_met(result) else 'MISSED'}"
    return f"| {' | '.join((result.name, *cells, target))} |"


def _amount(value, unit):
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{digits} {unit}".strip()
