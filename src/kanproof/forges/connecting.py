"""From a config to a client."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kanproof.forges.addresses import (
    GITHUB,
    Address,
    address_of,
    check_repo_name,
    is_private,
    read_remote,
    site_of,
)
from kanproof.forges.api import Api
from kanproof.forges.branches import Branches
from kanproof.forges.errors import ForgeError
from kanproof.forges.forge import Forge
from kanproof.forges.gitea import Gitea
from kanproof.forges.github import GitHub
from kanproof.forges.tokens import find_token, how_to_give
from kanproof.model.errors import InvalidInput, KanproofError
from kanproof.model.settings import SITE_PATTERN, ForgeKind, Landing


def connect(rules: Landing, clock: Callable[[], float] = time.time) -> Forge:
    """Nothing is sent yet."""
    address = address_of(rules)
    if (token := find_token(address)) is None:
        raise ForgeError(f"There is no token for {address.host}. {how_to_give(address)}")
    return client(address, token, clock)


def for_reading(kind: ForgeKind, rules: Landing | None, url: str | None, repo: str | None) -> Forge:
    """Any repository, by default the project's own. A public one needs no token."""
    own = address_of(rules) if rules and rules.forge == kind else None
    site = url or (own.site if own else GITHUB if kind == "github" else "")
    if not re.fullmatch(SITE_PATTERN, site):
        raise InvalidInput("Give the forge's address, as in --url https://git.example.")
    if not (repo := repo or (own.repo if own else None)):
        raise InvalidInput(f"Name the repository, as in `kanproof import {kind} acme/shop`.")
    address = Address(kind, site_of(site), check_repo_name(repo))
    is_own = address.site == own.site if own else address.site in _usual_sites(kind, rules)
    return client(address, find_token(address) if is_own else None)


def _usual_sites(kind: ForgeKind, rules: Landing | None) -> list[str]:
    """Where a token may go if the config names no forge. A mistyped --url must not get it."""
    origin = read_remote(Path(rules.repo) if rules else Path.cwd(), "origin")
    sites = [origin[0]] if origin and is_private(origin[0]) else []
    return [*sites, GITHUB] if kind == "github" else sites


def refresh_base(rules: Landing, base: str) -> None:
    """If the forge cannot be asked, work starts from the base as it was last fetched."""
    with suppress(KanproofError):
        forge = connect(rules)
        forge.repository()
        branches_of(forge, rules).fetch(base)


def client(address: Address, token: str | None, clock: Callable[[], float] = time.time) -> Forge:
    return (GitHub if address.kind == "github" else Gitea)(Api(address, token, clock))


def branches_of(forge: Forge, rules: Landing, hold: tuple[int, ...] = ()) -> Branches:
    return Branches(forge, Path(rules.repo), str(rules.remote), hold)
