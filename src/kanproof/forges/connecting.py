"""From a config to a client."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kanproof.forges.addresses import Address, address_of
from kanproof.forges.api import Api
from kanproof.forges.branches import Branches
from kanproof.forges.errors import ForgeError
from kanproof.forges.forge import Forge
from kanproof.forges.gitea import Gitea
from kanproof.forges.github import GitHub
from kanproof.forges.tokens import find_token, how_to_give
from kanproof.model.errors import KanproofError
from kanproof.model.settings import Landing


def connect(rules: Landing, clock: Callable[[], float] = time.time) -> Forge:
    """Nothing is sent yet."""
    address = address_of(rules)
    if (token := find_token(address)) is None:
        raise ForgeError(f"There is no token for {address.host}. {how_to_give(address)}")
    return client(address, token, clock)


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
