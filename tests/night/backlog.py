"""The cards of a night. A card's kind is its lane, and tells worker.sh how to behave."""

import random
from typing import NamedTuple


class Kind(NamedTuple):
    share: int  # of every 30 cards
    is_code: bool = True
    may_finish: bool = True
    is_sound: bool = True  # nothing but a fault can stop it


KINDS = {
    "adds": Kind(4),  # leaves its file uncommitted
    "commits": Kind(2),
    "lingers": Kind(3),  # leaves a process behind that ignores TERM
    "wavers": Kind(1),  # tries to block the card that it has completed
    "fumbles": Kind(1),  # fails the check once
    "collides": Kind(2, is_sound=False),  # all edit one line, so they conflict
    "races": Kind(2, is_sound=False),  # two merge cleanly, and are red together
    "breaks": Kind(1, may_finish=False, is_sound=False),
    "writes": Kind(13, is_code=False),  # some have a check of their own
    "asks": Kind(1, is_code=False, may_finish=False, is_sound=False),
}
_NEARBY = 6  # a parent is among the latest cards, so that its child has to wait


class Planned(NamedTuple):
    kind: str
    parents: list[int]  # indexes in the same backlog
    check: str | None


def backlogs(size, seed, writers):
    """A list of cards for each writer. Few cards wait for one that will never be done."""
    rng = random.Random(seed)
    weighted = [name for name, kind in KINDS.items() for _ in range(kind.share)]
    kinds = []
    while len(kinds) < size:
        kinds += rng.sample(weighted, len(weighted))
    return [_plan(kinds[writer:size:writers], rng) for writer in range(writers)]


def _plan(kinds, rng):
    planned = []
    for index, name in enumerate(kinds):
        nearby = range(max(index - _NEARBY, 0), index)
        parents = [at for at in nearby if rng.random() < _chance_as_parent(planned[at])]
        has_check = name == "writes" and rng.random() < 0.3
        planned.append(Planned(name, parents, "test -s result.txt" if has_check else None))
    return planned


def _chance_as_parent(card):
    return 0.08 if KINDS[card.kind].is_sound else 0.01
