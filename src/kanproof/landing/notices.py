"""What a person should know of the checks before leaving them to judge a night's work."""

from collections.abc import Iterator, Sequence

from kanproof.judge import comparison
from kanproof.judge.reach import Reach
from kanproof.judge.rulebook import Rulebook
from kanproof.landing.observations import Observation
from kanproof.model.text import count_of, one_line

_REASONS = 10


def on_base(book: Rulebook, seen: Sequence[Observation], allow_red: bool) -> Iterator[str]:
    for each in seen:
        check = each.result.check
        name = f"The check '{one_line(check.name, 40)}'"
        if each.report:
            yield from _skips(name, comparison.skips(each.report))
        elif each.exited_zero and not Reach(book.base, [check.command]).is_static:
            yield (
                f"{name} gives no test report, so only its exit status is seen. If it runs tests, "
                "have it write JUnit XML to $KANPROOF_JUNIT."
            )
        if allow_red and each.failures:
            known = count_of(len(each.failures), "known failure")
            yield f"{name} has {known}: {comparison.some(each.failures)}."
        elif allow_red and not each.exited_zero:
            yield f"{name} is red and names no failing test, so no card lands until one mends it."


def _skips(name: str, by_reason: dict[str, list[str]]) -> Iterator[str]:
    commonest = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    for reason, tests in commonest[:_REASONS]:
        yield f"{name} skips {count_of(len(tests), 'test')} ({reason}): {comparison.some(tests)}."
    if rest := sum(len(tests) for _, tests in commonest[_REASONS:]):
        yield f"{name} skips {count_of(rest, 'more test')}, for other reasons."
