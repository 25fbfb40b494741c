"""Whose fault a red check is."""

from collections.abc import Sequence

from kanproof.judge.shell import SHELL, simple_commands
from kanproof.landing import baselines
from kanproof.landing.decisions import Refusal, Wait, last_words, tell
from kanproof.landing.inquiries import Inquiry
from kanproof.landing.observations import grade
from kanproof.landing.trials import Rig
from kanproof.model.evidence import HIDDEN_CHECK, OWN_CHECK, SETUP, CheckResult, SentBack

_CARDS_OWN = (OWN_CHECK, HIDDEN_CHECK)
_OUTSIDE_PROJECT = ("/", "~", "$")


def blame(failures: Sequence[CheckResult], when: str = "") -> Refusal:
    """Send the work back, unless all that is wrong is a check of the card's that cannot run."""
    if faults := [result for result in failures if not _is_misspelt(result)]:
        output = "\n\n".join(map(_transcript, faults))
        return SentBack(
            reason=f"{tell(faults[0])}{',' if when and faults[0].fault else ''}{when}.",
            output=output,
        )
    return Wait(
        f"{tell(failures[0])}{last_words(failures[0])}. Install what it needs, or cancel the "
        "card and create it again with a check that runs."
    )


def _transcript(result: CheckResult) -> str:
    if result.check.name == HIDDEN_CHECK:
        return "The hidden check is not shown. Meet the card in general, not for known cases only."
    return f"$ {result.check.command}\n{result.output}".strip()


def _is_misspelt(result: CheckResult) -> bool:
    """A missing script in the project is the worker's to write. A missing tool is not."""
    return (
        result.check.name in _CARDS_OWN
        and result.result == "could_not_run"
        and not _starts_project_script(result.check.command)
    )


def _starts_project_script(command: str) -> bool:
    match next((each.words for each in simple_commands(command) if each.words), ()):
        case (shell, script, *_) if SHELL.fullmatch(shell):
            return not script.startswith((*_OUTSIDE_PROJECT, "-"))
        case (program, *_):
            return "/" in program and not program.startswith(_OUTSIDE_PROJECT)
    return False


def excuse(rig: Rig, inquiry: Inquiry, failures: list[CheckResult]) -> Wait | None:
    """The card is not to blame if all the project's checks that it fails also fail without it."""
    candidate, base = inquiry.candidate, inquiry.card.base
    shared = [result for result in failures if result.check.name not in _CARDS_OWN]
    if not shared:
        return None
    if inquiry.red_allowed and any(r.result == "fail" and r.check.name != SETUP for r in shared):
        return None  # mending the base is then the cards' job
    checks = [] if shared[0].check.name == SETUP else candidate.checks
    # All of them, in order: a later check may need what an earlier one builds.
    seen = baselines.observe(rig, candidate.onto, [c for c in checks if c.name not in _CARDS_OWN])
    on_base = [grade(each, each) for each in seen.values()]
    broken = {result.check: result for result in on_base if result.result != "pass"}
    if not all(result.check in broken for result in shared):
        return None
    example = broken[shared[0].check]
    fix = "Mend that, and the card is tried again"
    if example.result == "fail" and example.check.name != SETUP:
        fix += "; or `kanproof run --allow-red-base` leaves the mending to the cards"
    return Wait(f"{tell(example)} on {base} even without this card{last_words(example)}. {fix}.")
