"""Timing two things in turn, so that whatever else the machine does falls on both."""

import resource
import subprocess
import time
from statistics import median
from typing import NamedTuple


class Ratio(NamedTuple):
    name: str
    seconds: float
    baseline: float
    at_most: float

    @property
    def value(self):
        return self.seconds / self.baseline

    @property
    def is_met(self):
        return self.value <= self.at_most


def compare(name, subject, baseline, *, at_most, rounds):
    """Both are called with nothing, and give seconds. One more round goes first, to warm up."""
    samples = [(subject(), baseline()) for _ in range(rounds + 1)][1:]
    return Ratio(name, *map(median, zip(*samples, strict=True)), at_most)


def wall_seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def cpu_seconds(argv, cwd):
    """User and system time of a command, and of all that it waited for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(argv, cwd=cwd, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
