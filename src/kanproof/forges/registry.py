"""Making the client for the forge that a config or a git remote names."""

import re
import subprocess
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from urllib.parse import urlsplit

from kanproof.forges.base import Address, Clock, Forge, check_repo_name, is_private
from kanproof.forges.branches import Branches
from kanproof.git.command import Git
from kanproof.model.errors import ForgeError, InvalidConfig, InvalidInput, KanproofError, Refused
from kanproof.model.evidence import Proposed
from kanproof.model.settings import FORGES, SITE_PATTERN, Landing

_LIKE_SCP = r"(?:[^/@]+@)?([^/:]+):(?!//)(.+)"
_SSH_SECONDS = 15


def forge_class(kind: str) -> type[Forge]:
    """Imported on demand, since HTTP is slow to import."""
    found: type[Forge] = import_module(f"kanproof.forges.{kind}").FORGE
    return found


def connect(rules: Landing, clock: Clock = time.time) -> Forge:
    address, forge = address_of(rules), forge_class(rules.forge)
    if (token := forge.find_token(address)) is None:
        raise ForgeError(f"There is no token for {address.host}. {forge.token_advice}")
    return forge(address, token, clock)


def for_reading(kind: str, rules: Landing | None, url: str | None, repo: str | None) -> Forge:
    """A client for any repository, by default the project's own. A public one needs no token."""
    forge = forge_class(kind)
    own = address_of(rules) if rules and rules.forge == kind else None
    site = url or (own.site if own else forge.public_site)
    if not re.fullmatch(SITE_PATTERN, site):
        raise InvalidInput("Give the forge's address, as in --url https://git.example.")
    if not (repo := repo or (own.repo if own else None)):
        raise InvalidInput(f"Name the repository, as in `kanproof import {kind} acme/shop`.")
    address = Address(kind, _site_of(kind, site), check_repo_name(repo))
    # A mistyped --url must not get the token.
    trusted = [own.site] if own else [forge.public_site, _origin_site(kind, rules)]
    return forge(address, forge.find_token(address) if address.site in trusted else None, time.time)


def branches_of(forge: Forge, rules: Landing, hold: tuple[int, ...] = ()) -> Branches:
    return Branches(forge, Path(rules.repo), str(rules.remote), hold)


def refresh_base(rules: Landing, base: str) -> None:
    """Fetch the base. If that fails, work starts from the base as it was last fetched."""
    with suppress(KanproofError):
        forge = connect(rules)
        forge.repository()
        branches_of(forge, rules).fetch(base)


def close_pull(rules: Landing | None, proposed: Proposed, clock: Clock) -> bool:
    """Close it if it is open. Returns whether it had already been merged."""
    if rules is None or rules.remote is None:
        raise Refused("This config does not name its forge.")
    forge = connect(rules, clock)
    pull = forge.pull(proposed.number)
    if pull.repo_id != proposed.repo_id:
        raise Refused(f"{forge.name} is no longer the repository that has it.")
    if pull.state == "open":
        forge.close_pull(pull.number)
    return pull.state == "merged"


def address_of(rules: Landing) -> Address:
    site, repo = rules.forge_url, rules.forge_repo
    if not (site and repo):
        found = _read_remote(Path(rules.repo), str(rules.remote))
        if found is None:
            raise InvalidConfig(
                f"{rules.repo} has no remote '{rules.remote}' that is on a forge. Add one, or set "
                "`forge_url` and `forge_repo` under [landing] in kanproof.toml."
            )
        if not site and not is_private(found[0]):
            raise InvalidConfig(
                f"The remote '{rules.remote}' is plain HTTP, where others could read the token. "
                f'To allow that, set forge_url = "{found[0]}" under [landing] in kanproof.toml.'
            )
        site, repo = site or found[0], repo or found[1]
    return Address(rules.forge, _site_of(rules.forge, site), check_repo_name(repo))


def guess_forge(repo: Path) -> str | None:
    """Guess from the name of `origin`'s host, or else from a folder such as .github."""
    if (found := _read_remote(repo, "origin")) is None:
        return None
    named = [kind for kind in FORGES if re.search(forge_class(kind).site_pattern, found[0])]
    # Other forges read .github too, so it is tried last.
    with_folder = [kind for kind in reversed(FORGES) if (repo / f".{kind}").is_dir()]
    return next(iter(named if "gitlab" in found[0] else named + with_folder), None)


def _origin_site(kind: str, rules: Landing | None) -> str | None:
    origin = _read_remote(Path(rules.repo) if rules else Path.cwd(), "origin")
    return _site_of(kind, origin[0]) if origin and is_private(origin[0]) else None


def _read_remote(repo: Path, remote: str) -> tuple[str, str] | None:
    """The remote's site and OWNER/NAME. An SSH remote's site is taken to be on the same host."""
    url = Git(repo).text("config", "--get", f"remote.{remote}.url", accept=(0, 1))
    if re.match(r"[\w-]+:(?!//)", url):  # `gh:acme/shop` may be short for an address, by insteadOf
        url = Git(repo).text("ls-remote", "--get-url", "--", url)
    if like_scp := re.fullmatch(_LIKE_SCP, url):
        url = "ssh://{}/{}".format(*like_scp.groups())
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    steps = [step for step in parts.path.rstrip("/").removesuffix(".git").split("/") if step]
    if not parts.hostname or len(steps) < 2:
        return None
    *prefix, owner, name = steps
    if parts.scheme in ("http", "https"):
        site = "/".join([f"{parts.scheme}://{parts.netloc}", *prefix])
    else:
        # `hostname` is in lower case, and to ssh an alias is not.
        site = f"https://{_behind_alias(parts.netloc.rpartition('@')[2].partition(':')[0])}"
    return _plain_url(site), f"{owner}/{name}"


def _behind_alias(host: str) -> str:
    """The host that ssh's config means by this one. `ssh -G` only prints, and does not connect."""
    try:
        settings = subprocess.check_output(
            ["ssh", "-G", "--", host],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_SSH_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return host
    # An IP address, or a name such as ssh.HOST, is only a way in to the same site.
    found = re.search(rb"(?m)^hostname ([\w.-]*[a-z])$", settings)
    return host if not found or found[1].decode().endswith(f".{host}") else found[1].decode()


def _site_of(kind: str, url: str) -> str:
    return forge_class(kind).canonical_site(_plain_url(url))


def _plain_url(url: str) -> str:
    """Without a user name, a password or a final slash."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}"
