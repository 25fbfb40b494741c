"""Decides which tasks of an edited plan are the ones that were there before.

Each task is compared with a bounded number of others, so the time grows with the plan's size.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice

_MOST_TRIED = 12
_FILLERS = frozenset(("a", "an", "the", "please", "also", "some", "all"))
_NUMBERS = "one|two|three|four|five|six|seven|eight|nine|ten|first|second|third|ii+|iv|vi+"
_OPPOSITES = "no|not|don't|never|without|remove|delete|drop|disable|revert|undo|before|after"
# No rewording adds, drops or changes one of these: numbers, single letters, paths and opposites.
_DECISIVE = re.compile(rf".*\d|.*\w[./_]\w|(?:\w[+#]*|{_NUMBERS}|{_OPPOSITES})$")
# Testing or describing a thing is not making it.
_OTHER_WORK = frozenset(("test", "tests", "docs", "document", "documentation"))
_WORD = re.compile(r"\w(?:\S*\w)?[+#]*")
_ORDINAL = re.compile(r"\W*\d{1,4}[.)]\s")


@dataclass(eq=False, kw_only=True)
class Task:
    title: str
    id: str | None
    headings: Sequence[str] | None  # None if they were not recorded
    is_finished: bool
    has_box: bool = False
    is_deleted: bool = False  # it left the file before, so only its exact return counts

    @cached_property
    def words(self) -> tuple[str, ...]:
        return words_of(self.title)

    @cached_property
    def section(self) -> tuple[str, ...] | None:
        return None if self.headings is None else words_of(" ".join(self.headings))


def match(old: Sequence[Task], new: Sequence[Task], *, stable_ids: bool) -> dict[Task, Task]:
    """Return the old task that each new one is. Where several could be, the first is.

    With `stable_ids`, an id alone says which task it is. Other formats renumber and reuse theirs.
    """
    found: dict[Task, Task] = {}
    left = dict.fromkeys(old)
    sections = {task.section for task in new}

    def pair(
        keys_of: Callable[[Task], Sequence[Hashable]],
        fits: Callable[[Task, Task], object] = lambda was, now: True,
    ) -> None:
        index: dict[Hashable, dict[Task, None]] = defaultdict(dict)
        for was in left:
            for key in keys_of(was):
                index[key][was] = None
        for now in (task for task in new if left and task not in found):
            rarest = sorted(filter(None, map(index.get, keys_of(now))), key=len)[:2]
            for was in (each for group in rarest for each in islice(group, _MOST_TRIED)):
                if not (stable_ids and was.id and now.id and was.id != now.id) and fits(was, now):
                    found[now] = was
                    del left[was]
                    for key in keys_of(was):
                        index[key].pop(was, None)
                    break

    def may_have_moved(was: Task, now: Task) -> bool:
        """An open task with a finished one's title, in another section, is new work."""
        if was.section is None or now.section is None or was.section == now.section:
            return not was.is_deleted
        is_renamed = was.section not in sections and (
            not was.has_box or is_reworded(was.section, now.section)
        )
        return not was.is_deleted and (is_renamed or now.is_finished or not was.is_finished)

    def has_same_id(was: Task, now: Task) -> bool:
        """An earlier release kept a task's id and tags in its title."""
        is_alike = {*now.words} <= {*was.words} if was.section is None else _is_alike(was, now)
        return is_alike and may_have_moved(was, now)

    pair(lambda task: [task.id] if stable_ids and task.id else [])
    pair(lambda task: [(task.section, task.id, task.title, task.is_finished)])
    pair(lambda task: [(task.section, task.title)])
    pair(lambda task: [(task.section, task.words or task.title)])
    pair(lambda task: _shared_words(task, task.section), _is_alike)
    pair(lambda task: [task.words or task.title], may_have_moved)
    pair(lambda task: [task.id] if task.id else [], has_same_id)
    pair(_shared_words, lambda was, now: may_have_moved(was, now) and _is_alike(was, now))
    return found


def is_reworded(old: Sequence[str], new: Sequence[str]) -> bool:
    """Whether they differ only by typos, by a few more or fewer words, or by one word in six."""
    if _decisive(old) != _decisive(new) or abs(len(old) - len(new)) > min(len(old), len(new)):
        return False
    changed = 0.0
    for kind, i, j, k, m in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        before, after = old[i:j], new[k:m]
        is_spelling = "".join(before) == "".join(after) or (
            len(before) == len(after) and all(map(_is_typo, before, after))
        )
        if not is_spelling:
            if _OTHER_WORK.intersection((*before, *after)):
                return False
            changed += (len(before) + len(after)) * (1.2 if kind == "replace" else 1)
    return changed * 5 <= len(old) + len(new) + 0.01


def _is_alike(was: Task, now: Task) -> bool:
    return bool(was.words) and not was.is_deleted and is_reworded(was.words, now.words)


def _shared_words(task: Task, section: Hashable = None) -> list[Hashable]:
    """Keys of which a reworded task shares at least one: how each of its words starts."""
    decisive = _decisive(task.words)
    return [(section, decisive, start) for start in dict.fromkeys(w[:4] for w in task.words[:30])]


def words_of(text: str) -> tuple[str, ...]:
    start = ordinal.end() if (ordinal := _ORDINAL.match(text)) else 0
    words = _WORD.findall(re.sub("[`*]", "", text[start:]).replace("\u2019", "'"))
    # "A" is a label in "Add plan A" and "Part A tests", and an article elsewhere.
    return tuple(
        word.casefold()
        for at, word in enumerate(words, 1)
        if word.casefold() not in _FILLERS or at == len(words) or (word == "A" and at > 1)
    )


def _decisive(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(_DECISIVE.match, words))


def _is_typo(one: str, other: str) -> bool:
    """One letter added, dropped, changed or swapped with the next, or another ending."""
    if min(len(one), len(other)) < 3 or not (one + other).isascii():
        return False
    if any(one + ending == other or other + ending == one for ending in ("s", "es", "ed", "ing")):
        return True
    at = next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), -1)
    a, b = (one[at:], other[at:]) if at >= 0 else (one[len(other) :], other[len(one) :])
    is_swap = a[:2] == b[1::-1] and a[2:] == b[2:]
    is_long = max(len(one), len(other)) > 4  # or else "post" would be a slip for "port"
    return at != 0 and (is_swap or (is_long and (a[1:] in (b, b[1:]) or a == b[1:])))
