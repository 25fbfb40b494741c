"""Measures a receipt's proof again, and says where the receipt claims more than that shows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from kanproof.checks.execution import CheckContext, RunsByCheck, run_uncached
from kanproof.git.command import Git
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import tree_of
from kanproof.model.checker import last_judgement, last_trial, latest_candidate
from kanproof.model.evidence import HIDDEN_CHECK, WITHHELD, Evidence
from kanproof.model.proof import PROVEN, Proof
from kanproof.model.text import code_line, first_few
from kanproof.proof.grading import grade

_NAMED = 3


def measure(
    context: CheckContext, facts: Sequence[Evidence], landed: str, runs: RunsByCheck
) -> Proof:
    """Grade the commit that landed, on which the checks have just given `runs`."""
    (candidate, _), judged, trial = (
        latest_candidate(facts),
        last_judgement(facts),
        last_trial(facts),
    )
    assert candidate is not None
    assert judged is not None
    assert judged.proof is not None
    landing, git = context.landing, Git(Path(context.landing.repo))
    if git.tree_of(landed) != candidate.tree:
        return Proof("unknown", reason="It was merged with other files than were graded.")
    commands = [landing.setup, context.hidden_check, *(c.command for c in runs)]
    rules = ProtectionRules(
        tree_of(git, candidate.onto),
        filter(None, commands),
        protected=landing.protected,
        tests=landing.tests,
    )
    context = replace(context, rules=rules)
    on_base = [
        check
        for check in runs
        if check.name != HIDDEN_CHECK and not CommandFiles(rules.base, [check.command]).is_static
    ]
    # The base's runs can only add witnesses, and a receipt that names none cannot lose any.
    base = run_uncached(context, candidate.onto, on_base) if judged.proof.tests else runs
    carried, flaky = trial.ids if trial else (), [each.test for each in judged.flaky_tests]
    return grade(context, candidate.onto, landed, runs, base, carried=carried, flaky=flaky)


def overstatements(recorded: Proof, measured: Proof) -> Iterator[str]:
    """A change that now measures better, as when a budget lasts longer, is no fault."""
    if measured.grade not in (recorded.grade, "independent") and (
        recorded.grade == "independent" or measured.grade not in PROVEN
    ):
        yield f"Its receipt grades it {recorded.grade}, and measured again it is {measured.grade}."
    elif lost := [t for t in recorded.tests if t not in measured.tests and _is_shown(t)]:
        yield f"These no longer fail without its change: {first_few(lost, _NAMED, code_line)}."
    elif not recorded.reason and all(_is_shown(part.path) for part in recorded.untested):
        paths = sorted({part.path for part in measured.untested if part not in recorded.untested})
        if named := first_few(paths, _NAMED, code_line):
            yield f"Its receipt leaves out parts that no test notices, in {named}."


def _is_shown(name: str) -> bool:
    return not name.startswith(WITHHELD)
