"""Before any agent starts: could a card's work get through the forge, and be verified?"""

from collections.abc import Callable
from pathlib import Path

from kanproof.forges.connecting import connect
from kanproof.forges.errors import ForgeError, Outage
from kanproof.landing.pulls.merging import method_for
from kanproof.landing.pulls.readings import required
from kanproof.landing.pulls.visits import Round
from kanproof.model.ci import Requirement
from kanproof.model.errors import PreflightFailed
from kanproof.model.settings import Landing
from kanproof.repo.locate import resolve_base


def examine(rules: Landing) -> tuple[Round, tuple[Requirement, ...]]:
    """Raises the first obstacle. It fetches the base, and changes nothing else."""
    on = Round(connect(rules), rules, resolve_base(Path(rules.repo), rules.base))
    if not on.repository.may_push:
        raise ForgeError(f"The token may only read {on.repository.name}. Use one that may write.")
    if rules.merge != "manual":
        method_for(on)
    on.forge.reports(on.tip)  # a token that may write need not be one that may read CI
    return on, required(on.forge, rules, on.base)


def ensure(rules: Landing, warn: Callable[[str], None]) -> None:
    """An outage keeps no agent from working."""
    try:
        examine(rules)
    except Outage as outage:
        warn(f"{outage} Work starts from the base as it was last fetched.")
    except ForgeError as obstacle:
        raise PreflightFailed(str(obstacle), reason=str(obstacle)) from None
