"""The keys of `[landing]` that concern a forge."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from kanproof.inputs import values
from kanproof.inputs.values import Mistake, Reader
from kanproof.model.ci import Requirement
from kanproof.model.settings import REPO_PATTERN, SITE_PATTERN, TOKEN_VARIABLES, Config, MergeWay
from kanproof.system.environment import is_granted


def _url(value: object) -> str:
    if not re.fullmatch(SITE_PATTERN, url := values.text(value)):
        raise Mistake('must be an address with no password in it, such as "https://git.example".')
    return url


def _repo_name(value: object) -> str:
    if not re.fullmatch(REPO_PATTERN, name := values.text(value)):
        raise values.expected('an owner and a name, such as "acme/shop"', value)
    return name.removesuffix(".git")


def _remote(value: object) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name := values.text(value)):
        raise values.expected('the name of a git remote, such as "origin"', value)
    return name


def _requirement(value: object) -> Requirement:
    if not isinstance(value, dict):
        return Requirement(values.text(value))
    fields = values.read_table(value, {"name": values.text, "by": values.lower_text})
    if "name" not in fields:
        raise Mistake('needs a name, as in { name = "test", by = "github-actions[bot]" }.')
    return Requirement(**fields)


READERS: dict[str, Reader] = {
    "remote": _remote,
    "forge_url": _url,
    "forge_repo": _repo_name,
    "required_checks": values.several(_requirement),
    "merge": values.one_of(get_args(MergeWay)),
    "environment": _requirement,
    "forge_timeout": values.duration,
}


def settle(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Without a forge, `merge = "manual"` would be ignored, and work would land unasked."""
    if fields.get("forge", "local") != "local":
        if "deploy" in fields:
            raise Mistake("is for local landing. With a forge, name an `environment`.", "deploy")
        return {"remote": "origin", **fields}
    if stray := next((key for key in fields if key in READERS), None):
        raise Mistake('needs a forge. Set forge = "github" or "gitea", or remove it.', stray)
    return dict(fields)


def check_token_is_kept(config: Config) -> None:
    """Whoever holds the token can report a check as passed, and merge."""
    if config.landing is None or config.landing.forge == "local":
        return
    grants = {("lanes", name): lane.env for name, lane in config.lanes.items()}
    for keys, patterns in (*grants.items(), (("landing",), config.landing.env)):
        for name in TOKEN_VARIABLES[config.landing.forge]:
            if is_granted(name, patterns):
                raise Mistake(
                    f"would hand {name} to an agent's code, which could then pass its own checks. "
                    "Put a read-only token in a variable of another name.",
                    *keys,
                    "env",
                )
