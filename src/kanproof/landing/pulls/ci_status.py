"""Reads what CI and reviewers say of a pull request, and what that means for its card."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from kanproof.board.evidence import preflights, pulls
from kanproof.forges.base import ChangeRequest, Pull
from kanproof.landing.attempts import Wait
from kanproof.landing.pulls.context import (
    FORGE_LAG,
    ForgeSnapshot,
    Pending,
    PullContext,
    Rebuild,
    Step,
)
from kanproof.model import ci
from kanproof.model.checker import last_ci_read
from kanproof.model.ci import CiReport, Requirement, Standing
from kanproof.model.errors import Denied, ForgeError
from kanproof.model.evidence import Candidate, CiRead, Objected, SentBack
from kanproof.model.limits import KIB
from kanproof.model.text import clip, one_line, printable

_OUTPUT_BYTES = 16 * KIB
_FAILURES_SHOWN = 4
_STARTUP_LAG = 10 * FORGE_LAG  # the workflow that failed to start may not be the awaited one


def required(
    snapshot: ForgeSnapshot, head: str | None = None, reports: Sequence[CiReport] = ()
) -> tuple[Requirement, ...]:
    """Return the CI checks that must pass: the config's, or else those in the base's rules.

    A pattern in either stands for each matching check that is usual, listed or among the `reports`.
    As more may come, the pattern itself is waited for until CI on the `head` is quiet.
    """
    forge, base, listed = snapshot.forge, snapshot.base, snapshot.config.required_checks
    fix = 'Name CI\'s checks under [landing] in kanproof.toml, as in required_checks = ["test"].'
    try:
        rules = forge.required(base) if forge.wildcards or not listed else []
    except Denied as denial:  # some of GitHub's plans have no rules, and refuse to list them
        raise ForgeError(f"The rules of {base} cannot be read ({denial.words}). {fix}") from None
    if not (listed or rules):
        raise ForgeError(
            f"The rules of {base} require no check, so no card could be verified. {fix}"
        )
    # In the config, `test [3.*]` is a name, and `ci/*` is a rule that was copied.
    copied = [each for each in listed if each.name.endswith("*")]
    patterns = [each for each in (*copied, *rules) if forge.is_pattern(each.name)]
    found = [each for each in listed or rules if each not in patterns]
    for pattern in patterns:
        known = snapshot.usual_checks | {each.name for each in found}
        if len(listed) == len(copied) and not _matching(pattern, known):
            raise ForgeError(
                f"The required check `{one_line(pattern.name, 80)}` is a pattern, and neither "
                f"{base} nor its last pull requests show which jobs it stands for. {fix}"
            )
        found += _matching(pattern, known | {report.name for report in reports}) or [pattern]
    if patterns and head and not forge.is_quiet(head):
        found += patterns
    return tuple(dict.fromkeys(found))


class CiStatus:
    """CI on one commit, as it is now. That is a pull request's head, unless it is `on_base`."""

    def __init__(self, context: PullContext, commit: str, *, on_base: bool = False) -> None:
        self._context, self._commit, forge = context, commit, context.forge
        self._reports = forge.reports(commit)
        if on_base:
            wanted = required(context.snapshot)
            self._required = tuple(replace(w, name=forge.name_on_base(w.name)) for w in wanted)
        else:
            self._required = required(context.snapshot, commit, self._reports)
        self._standings = ci.standings(self._required, self._reports)
        self.colour = ci.colour_of(self._standings)
        self.pending = {each.wanted for each in self._standings if each.colour == "pending"}
        self.absent = {each.wanted for each in self._standings if _is_absent(each)}

    def __str__(self) -> str:
        return ci.format_standings(self._standings)

    def store(self) -> None:
        """Record the required reports as evidence, since a forge does not keep them for ever."""
        names = {wanted.name for wanted in self._required}
        reports = tuple(report for report in ci.current(self._reports) if report.name in names)
        fact = CiRead(commit=self._commit, required=self._required, reports=reports)
        if fact != last_ci_read(self._context.since, self._commit):
            self._context.record(fact)

    def blocking_step(self, candidate: Candidate, pull: Pull) -> Step | None:
        """Return the step to take unless CI is green."""
        latest = ci.current(self._reports)
        cause = next((f" {r.name}: {r.detail}" for r in latest if r.state == ci.NOT_STARTED), "")
        if self.colour == "pending":
            reason = f"It is waiting for CI on {pull.url}: {self}."
            if cause and not any(report.colour == "pending" for report in latest):
                return Pending("startup", reason + cause, _STARTUP_LAG)
            return Pending("ci", reason)
        self.store()
        if self.colour == "green":
            return None
        if not (failures := self._failures()):
            reason = f"CI on {pull.url} neither passed nor failed: {self}. Run it again there."
            return Wait(reason + cause)
        if not self._also_fail_on(candidate.onto, failures):
            return self._send_back(pull, failures)
        if candidate.onto != self._context.snapshot.tip:
            return Rebuild()
        return Wait(
            f"CI fails on {pull.base} even without this card: {_names(failures)}. Fix that, and "
            "it is tried again; or `kanproof run --allow-red-base` lets the cards fix it."
        )

    def _failures(self) -> list[CiReport]:
        """Return the failed jobs, including optional ones that made a required job be skipped."""
        if self.colour == "red":
            return [each.report for each in self._standings if each.report and each.colour == "red"]
        skipped = {s.report.source for s in self._standings if s.report and _is_skipped(s)}
        return [r for r in ci.current(self._reports) if r.colour == "red" and r.source in skipped]

    def _also_fail_on(self, base_commit: str, failures: list[CiReport]) -> bool:
        preflight = preflights.last_preflight(self._context.board)
        if preflight and preflight.red_allowed:
            return False
        forge = self._context.forge
        red = {each.name for each in ci.current(forge.reports(base_commit)) if each.colour == "red"}
        return all(red & {each.name, forge.name_on_base(each.name)} for each in failures)

    def _send_back(self, pull: Pull, failures: list[CiReport]) -> SentBack:
        shown, parts = failures[:_FAILURES_SHOWN], []
        for each in shown:
            output = printable(self._context.forge.output(self._commit, each)).strip()
            heading = one_line(f"{each.name}: {each.state}. {each.detail} {each.url}")
            parts.append(f"{heading}\n{clip(output, _OUTPUT_BYTES // len(shown), keep_end=True)}")
        reason = f"CI failed on {pull.url}: {_names(failures)}."
        return SentBack(reason=reason, output="\n\n".join(parts).strip())


def other_checks(context: PullContext, pull: Pull) -> Step | None:
    """Return a step if the base's rules require a pending or red check that the config omits."""
    reports = context.forge.reports(pull.head)
    try:
        rules = context.forge.required(pull.base)
    except Denied:
        return None
    found = ci.standings([r for r in rules if not context.forge.is_pattern(r.name)], reports)
    reason = f"The rules of {pull.base} also require {ci.format_standings(found)} on {pull.url}."
    if (colour := ci.colour_of(found)) == "red":
        return Wait(f"{reason} Run it again there, or add it to `required_checks` for a rework.")
    return Pending("ci", reason) if colour == "pending" else None


def absent_on_base(context: PullContext, *others: CiStatus) -> set[Requirement]:
    """Return the required checks that, by all signs, run only on pull requests."""
    built = pulls.all_of(context.facts, Candidate)  # CI may not have reached the last one's base
    seen = [CiStatus(context, onto, on_base=True) for onto in {built[0].onto, built[-1].onto}]
    return set.intersection(*(status.absent for status in (*seen, *others)))


def unanswered(context: PullContext, objections: list[ChangeRequest]) -> list[ChangeRequest]:
    """Return the reviews that have not gone to the worker yet. Each goes only once."""
    passed_on = {
        review for fact in pulls.all_of(context.history, Objected) for review in fact.reviews
    }
    return [each for each in objections if each.id not in passed_on]


def send_back_for_review(pull: Pull, objections: list[ChangeRequest]) -> SentBack:
    words = "\n\n".join(f"{each.by} wrote:\n{each.text}" for each in objections)
    return SentBack(
        reason=f"{reviewers(objections)} asked for changes on {pull.url}.",
        output=clip(printable(words), _OUTPUT_BYTES),
    )


def reviewers(objections: list[ChangeRequest]) -> str:
    return one_line(", ".join(each.by for each in objections), 200)


def _matching(pattern: Requirement, names: set[str]) -> list[Requirement]:
    return [replace(pattern, name=name) for name in sorted(names) if _fits(name, pattern.name)]


def _fits(name: str, pattern: str) -> bool:
    if name != pattern and (choice := re.search(r"\{([^{}]*)\}", pattern)):  # as in ci/{lint,test}
        return any(_fits(name, pattern.replace(choice[0], c, 1)) for c in choice[1].split(","))
    return name == pattern or fnmatchcase(name, pattern)


def _is_absent(standing: Standing) -> bool:
    return standing.report is None or _is_skipped(standing)


def _is_skipped(standing: Standing) -> bool:
    return bool(standing.report and standing.report.state == "skipped")


def _names(reports: list[CiReport]) -> str:
    return one_line(", ".join(dict.fromkeys(report.name for report in reports)), 200)
