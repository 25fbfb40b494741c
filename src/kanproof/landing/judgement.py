"""Judging a candidate: run its checks, and work out whose fault a failure is."""

import re
from collections.abc import Sequence

from kanproof.landing.decisions import Accept, Outcome, Refusal, Wait, last_words, tell
from kanproof.landing.trials import Rig, try_commit
from kanproof.model.evidence import OWN_CHECK, SETUP, Candidate, CheckResult, SentBack

_PROGRAM_IN_PROJECT = r"\s*((ba)?sh\s+[^\s/~$-]|[^\s/~$=]+/)"


def judge(rig: Rig, candidate: Candidate, *, base: str, red_base_allowed: bool) -> Outcome:
    """Runs in a thread of its own, so it may take long, but must not use the board."""
    results = tuple(try_commit(rig, candidate.commit, candidate.checks))
    failures = [result for result in results if result.result != "pass"]
    if not failures:
        return Outcome(Accept(), results)
    excuse = _excuse(rig, candidate, failures, base, red_base_allowed)
    return Outcome(excuse or blame(failures, f" once the work was merged into {base}"), results)


def blame(failures: Sequence[CheckResult], when: str = "") -> Refusal:
    """Send the work back, unless all that is wrong is a check of the card's that cannot run."""
    if faults := [result for result in failures if not _is_misspelt(result)]:
        output = "\n\n".join(f"$ {fault.check.command}\n{fault.output}".strip() for fault in faults)
        return SentBack(reason=f"{tell(faults[0])}{when}.", output=output)
    return Wait(
        f"{tell(failures[0])}{last_words(failures[0])}. Install what it needs, or cancel the "
        "card and create it again with a check that runs."
    )


def _is_misspelt(result: CheckResult) -> bool:
    """A missing script in the project is the worker's to write. A missing tool is not."""
    return (
        result.check.name == OWN_CHECK
        and result.result == "could_not_run"
        and not re.match(_PROGRAM_IN_PROJECT, result.check.command)
    )


def _excuse(
    rig: Rig, candidate: Candidate, failures: list[CheckResult], base: str, red_allowed: bool
) -> Wait | None:
    """The card is not to blame if all the project's checks that it fails also fail without it."""
    shared = [result for result in failures if result.check.name != OWN_CHECK]
    if not shared:
        return None
    if red_allowed and any(r.result == "fail" and r.check.name != SETUP for r in shared):
        return None  # mending the base is then the cards' job
    checks = [] if shared[0].check.name == SETUP else candidate.checks
    # All of them, in order: a later check may need what an earlier one builds.
    on_base = try_commit(rig, candidate.onto, [c for c in checks if c.name != OWN_CHECK])
    broken = {result.check: result for result in on_base if result.result != "pass"}
    if not all(result.check in broken for result in shared):
        return None
    example = broken[shared[0].check]
    fix = "Mend that, and the card is tried again"
    if example.result == "fail" and example.check.name != SETUP:
        fix += "; or `kanproof run --allow-red-base` leaves the mending to the cards"
    return Wait(f"{tell(example)} on {base} even without this card{last_words(example)}. {fix}.")
