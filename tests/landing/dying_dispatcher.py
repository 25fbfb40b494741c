"""A landing pass that is killed at one boundary: dying_dispatcher.py CONFIG [BOUNDARY].

With none named it lives, and prints those that it met: before and after each database commit,
and each git command that turned out to move a ref.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import msgspec

from kanproof.board import registry
from kanproof.board.context import Board
from kanproof.dispatch.service import LandingLoop
from kanproof.git.command import Git
from kanproof.model.lifecycle import DISPATCHER
from kanproof.model.settings import Config

config, fatal = msgspec.json.decode(sys.argv[1], type=Config), sys.argv[2:]
board = Board(registry.locate(config), config, DISPATCHER)
seen, one_at_a_time = Counter(), threading.Lock()


def step(name, act, state):
    with one_at_a_time:
        seen[name] += 1
        before, after = (f"{when} {name} {seen[name]}" for when in ("before", "after"))
        was = None if fatal else state()
        die_at(before)
        result = act()
        die_at(after)
        if not fatal and state() != was:
            print(before, after, sep="\n")
        return result


def die_at(boundary):
    if boundary in fatal:
        os.kill(os.getpid(), signal.SIGKILL)


def refs():
    return subprocess.check_output(["git", "-C", config.repo, "for-each-ref"])


def once(git, *words, real=Git.once, **options):
    return step(f"git {words[0]}", lambda: real(git, *words, **options), refs)


def begin(*, write, real=board.db._begin, commit=board.db._commit):
    real(write=write)
    board.db._commit = (lambda: step("commit", commit, time.monotonic_ns)) if write else commit


Git.once, board.db._begin = once, begin
LandingLoop(board).tick()
