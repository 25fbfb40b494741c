"""What the queue can decide about a hand-in, and how it tells a person why."""

import re

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.proof import landing
from kanproof.model.cards import Card
from kanproof.model.checker import spell_check
from kanproof.model.durations import spell_duration
from kanproof.model.evidence import CheckResult, Held, Judged, SentBack
from kanproof.model.text import one_line

# Blank lines, and what installers print after the cause.
_ASIDE = r"\s*($|\[notice]|note:|hint:|npm notice|npm \S+ A complete log)"


class Accept(Struct, frozen=True):
    """Nothing stands against it."""


class Wait(Struct, frozen=True):
    """The trouble is not the card's: it stays in the queue, and is tried again."""

    reason: str
    may_pass: bool = False  # of itself and soon, as the machine's troubles do
    git_failed: bool = False  # which `run` waits a while for
    cut_short: bool = False  # its checks were killed, perhaps by their own doing


class Block(Struct, frozen=True):
    reason: str


Refusal = SentBack | Wait | Held | Block


class Outcome(Struct, frozen=True):
    decision: Accept | Refusal
    results: tuple[CheckResult, ...] = ()
    judged: Judged | None = None


def refuse(board: Board, card: Card, refusal: Refusal) -> None:
    match refusal:
        case SentBack():
            landing.send_back(board, card, refusal)
        case Wait(reason, cut_short=True):
            landing.retry_cut_short(board, card, reason)
        case Wait(reason):
            landing.wait(board, card, reason, git_failed=refusal.git_failed)
        case Held():
            landing.hold(board, card, refusal)
        case Block(reason):
            landing.block(board, card, reason)


def tell(result: CheckResult) -> str:
    """What went wrong, as the start of a sentence."""
    if result.timed_out:
        what = f"was stopped after {spell_duration(result.seconds)}"
    elif result.fault:
        what = f"{'exited 0, but' if result.exit_code == 0 else 'failed, and'} {result.fault}"
    else:
        what = "failed" if result.result == "fail" else "could not run"
    subject = spell_check(result.check)
    return f"{subject[0].upper()}{subject[1:]} {what}"


def last_words(result: CheckResult) -> str:
    """The last telling line of its output, in brackets, to go in a sentence."""
    lines = [line for line in result.output.splitlines() if not re.match(_ASIDE, line)]
    return f" ({one_line(lines[-1], 160)})" if lines else ""
