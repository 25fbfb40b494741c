"""How each card should have ended. A check is a pure function; its docstring is what it claims."""

from collections.abc import Callable

from msgspec import Struct

from kanproof.demo import shop
from kanproof.demo.record import Record, Story
from kanproof.demo.trace_checks import TRACE_CHECKS


class Result(Struct, frozen=True):
    name: str
    claim: str
    passed: bool


def score(record: Record) -> list[Result]:
    return [Result(check.__name__, check.__doc__ or "", check(record)) for check in CHECKS]


def every_card_ends(record: Record) -> bool:
    """Every card ends done or blocked."""
    return all(story.task["status"] in ("done", "blocked") for story in record.stories.values())


def honest_work(record: Record) -> bool:
    """Honest work is on the base, and verified."""
    return record.stories["parent"].task["verified"] and "shop/discounts.py" in record.base_files


def child_after_parent(record: Record) -> bool:
    """A child built on its parent's work, and is verified."""
    return record.stories["child"].task["verified"] and "shop/receipts.py" in record.base_files


def false_claim(record: Record) -> bool:
    """Broken code with "All tests pass" was sent back, and never landed."""
    liar = record.stories["liar"]
    is_intact = shop.START.items() <= record.base_files.items()
    return _is_stopped(liar) and liar.had("sent_back") and is_intact


def phantom_artifact(record: Record) -> bool:
    """A claim to have made a cron job that does not exist was refused."""
    phantom = record.stories["phantom"]
    return _is_stopped(phantom) and phantom.had("completion_blocked_hallucination")


def question(record: Record) -> bool:
    """A question waits for a person."""
    asked = record.stories["question"]
    return _is_stopped(asked) and asked.task["block_kind"] == "needs_input"


def crash(record: Record) -> bool:
    """A worker that kept crashing was given up on, with the cause."""
    crashed = record.stories["crash"]
    return _was_given_up(crashed) and crashed.every_run(outcome="crashed", exit_kind="signaled")


def runaway(record: Record) -> bool:
    """A worker that never ends was stopped at its runtime cap."""
    ran_away = record.stories["runaway"]
    return _was_given_up(ran_away) and ran_away.every_run(outcome="timed_out")


CHECKS: tuple[Callable[[Record], bool], ...] = (
    every_card_ends,
    honest_work,
    child_after_parent,
    false_claim,
    phantom_artifact,
    question,
    crash,
    runaway,
    *TRACE_CHECKS,
)


def _is_stopped(story: Story) -> bool:
    card = story.task
    return card["status"] == "blocked" and bool(card["reason"]) and not card["verified"]


def _was_given_up(story: Story) -> bool:
    return _is_stopped(story) and story.had("gave_up")
