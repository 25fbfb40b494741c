"""Whether the forge can be reached and written to, and has checks that could verify a card."""

from collections.abc import Iterator

from kanproof.forges.errors import Outage
from kanproof.landing.pulls import readiness
from kanproof.landing.pulls.visits import Round
from kanproof.model.ci import Requirement
from kanproof.model.settings import Landing
from kanproof.model.text import count_of, did_you_mean, one_line
from kanproof.project.findings import Finding
from kanproof.repo.locate import HEADS


def forge(rules: Landing) -> Iterator[Finding]:
    try:
        on, required = readiness.examine(rules)
        site = on.forge.address.site
        yield Finding("ok", "forge", f"pull requests go to {on.base} of {site}/{on.forge.name}")
        yield from _checks(on, required)
    except Outage as outage:
        yield Finding("warning", "forge", str(outage), "Cards will wait until it answers.")
        return
    if ahead := int(on.git.text("rev-list", "--count", f"{on.tip}..{HEADS}{on.base}")):
        message = f"Your {on.base} has {count_of(ahead, 'commit')} that the forge's has not."
        yield Finding("warning", "forge", message, "Push, or workers will not see that work.")


def _checks(on: Round, required: tuple[Requirement, ...]) -> Iterator[Finding]:
    names = ", ".join(wanted.name for wanted in required)
    yield Finding("ok", "forge", one_line(f"CI must pass: {names}", 400))
    # The forge vouches for the names in its own rules. Some checks run only on pull requests.
    seen = on.forge.reports(on.tip) if on.rules.required_checks else []
    for wanted in on.rules.required_checks:
        if not any(report.answers(wanted) for report in seen):
            hint = did_you_mean(wanted.name, {report.name for report in seen} - {wanted.name})
            fix = f"If it runs on pull requests alone, all is well; else correct its name.{hint}"
            message = f"The check '{wanted.name}' has not reported on the tip of {on.base}."
            yield Finding("warning", "forge", one_line(message), one_line(fix))
