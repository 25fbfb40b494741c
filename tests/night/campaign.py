"""Runs writers and dispatchers while faults are injected, until no card can move."""

import itertools
import json
import os
import sys
import time
from contextlib import suppress

import psutil

from tests.night.backlog import backlogs
from tests.night.environment import HERE, KANPROOF
from tests.night.faults import Faults, descendants

WRITERS = 3
DISPATCHERS = 2
CARDS_PER_ROUND = 18  # in which each kind of fault strikes once
FEWEST_CARDS = 30
_STUCK_SECONDS = 90  # with no card moving
_EXIT_SECONDS = 15


class Campaign:
    def __init__(self, env, cards, seed):
        self._backlogs = backlogs(cards, seed, WRITERS)
        writing = sum(card.kind == "writes" for backlog in self._backlogs for card in backlog)
        self.faults = Faults(env, seed, writing)
        self._env, self._cards, self._seed = env, cards, seed
        self._numbers = itertools.count(1)
        self._writers, self._dispatchers = [], {}

    def run(self, say):
        try:
            self._work(say)
        finally:
            self._stop()

    def _work(self, say):
        for number, backlog in enumerate(self._backlogs):
            self._writers.append(self._start_writer(number, backlog))
        last_move, deadline = None, 0
        while not self._is_over() and all(writer.poll() is None for writer in self._writers):
            self._keep_dispatchers()
            begun = len({card for _, card, _ in self._env.notes("workers")})
            self.faults.catch_up(min(begun / CARDS_PER_ROUND, self._cards // CARDS_PER_ROUND))
            if (move := self._last_move()) != last_move:
                last_move, deadline = move, time.monotonic() + _STUCK_SECONDS
            elif time.monotonic() > deadline:
                self._report_problem(f"No card moved for {_STUCK_SECONDS} seconds.")
                break
            say(begun)
            time.sleep(0.25)

    def _start_writer(self, number, backlog):
        env, name = self._env, f"writer-{number}"
        plan = env.folder / f"{name}.json"
        plan.write_text(json.dumps(backlog))
        words = (env.journal / name, plan, f"{self._seed}-{number}")
        return env.start(name, sys.executable, HERE / "writer.py", *words)

    def _keep_dispatchers(self):
        """As a service manager would. One may refuse to start on a full disk, but not give up."""
        for log, process in list(self._dispatchers.items()):
            if process.poll() is not None:
                del self._dispatchers[log]
                had_begun = "Dispatching" in (self._env.logs / log).read_text()
                if had_begun and process.pid not in self.faults.killed:
                    self._report_problem(f"{log} gave up, with status {process.returncode}.")
        while len(self._dispatchers) < DISPATCHERS:
            log = f"dispatcher-{next(self._numbers)}"
            self._dispatchers[log] = self._env.start(log, *KANPROOF, "daemon")
        self._reap_orphans()

    def _reap_orphans(self):
        own = {process.pid for process in (*self._writers, *self._dispatchers.values())}
        for pid in {child.pid for child in psutil.Process().children()} - own:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)

    def _is_over(self):
        [(made, busy)] = self._env.query(
            "SELECT count(*), "
            " count(*) FILTER (WHERE status IN ('ready', 'scheduled', 'running', 'landing'))"
            " + (SELECT count(*) FROM runs WHERE live = 1) FROM cards"
        )
        return made == self._cards and not busy

    def _last_move(self):
        return {*self._env.query("SELECT status, count(*), sum(runs_spent) FROM cards GROUP BY 1")}

    def _stop(self):
        """Then one pass, as of the next dispatcher, for a receipt that was still to be written."""
        self.faults.stop()
        for process in (*self._writers, *self._dispatchers.values()):
            if process in self._writers and process.poll() is not None:
                self._report_problem(f"A writer gave up, with status {process.returncode}.")
            process.terminate()
            process.wait()
        if (last := self._env.kanproof("dispatch")).returncode:
            self._report_problem(f"The last pass failed: {last.stderr!r}")
        self._writers, self._dispatchers = [], {}
        deadline = time.monotonic() + _EXIT_SECONDS
        while descendants() and time.monotonic() < deadline:
            self._reap_orphans()
            time.sleep(0.05)

    def _report_problem(self, what):
        self._env.note("problems", what)
