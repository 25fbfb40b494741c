"""The checker's rules for work that lands through a pull request.

`since` is all that was recorded after the candidate.
"""

from collections.abc import Sequence

from kanproof.model.ci import colour_of, spell_standings, standings
from kanproof.model.evidence import (
    Candidate,
    CaughtUp,
    CiRead,
    Evidence,
    ForgeDeployed,
    Landed,
    Merged,
    Proposed,
)

AWAITS_DEPLOY = "It has merged, and waits for the forge to show a deploy that contains it."


def own_heads(candidate: Candidate, since: Sequence[Evidence]) -> list[str]:
    """The commits that hold the candidate's work and nobody else's."""
    updates = (f.head for f in since if isinstance(f, CaughtUp) and f.commit == candidate.commit)
    return [candidate.commit, *updates]


def last_reading(since: Sequence[Evidence], head: str) -> CiRead | None:
    return next((f for f in reversed(since) if isinstance(f, CiRead) and f.commit == head), None)


def doubt_of_merge(candidate: Candidate, since: Sequence[Evidence]) -> str | None:
    merged = next((fact for fact in since if isinstance(fact, Merged)), None)
    proposed = {(f.repo_id, f.number, f.base, f.commit) for f in since if isinstance(f, Proposed)}
    if merged is None or Landed(commit=merged.commit, base=merged.base) not in since:
        return "The forge did not show its pull request merged as the commit that landed."
    is_ours = (merged.repo_id, merged.number, merged.base, candidate.commit) in proposed
    if not is_ours or merged.head not in own_heads(candidate, since):
        return f"What was merged, {merged.head[:12]}, is not the work that Kanproof last tested."
    read = last_reading(since, merged.head)
    if read is None or not read.required:
        return "It was merged with no required check to prove it."
    if colour_of(found := standings(read.required, read.reports)) != "green":
        return f"It was merged though CI was not green: {spell_standings(found)}."
    return None


def doubt_of_deploy(candidate: Candidate, since: Sequence[Evidence]) -> str | None:
    if (wanted := candidate.environment) is None:
        return None
    landed = {fact.commit for fact in since if isinstance(fact, Landed)}
    reports = (f.report for f in since if isinstance(f, ForgeDeployed) and f.landed in landed)
    is_deployed = any(report.answers(wanted) and report.colour == "green" for report in reports)
    return None if is_deployed else AWAITS_DEPLOY
