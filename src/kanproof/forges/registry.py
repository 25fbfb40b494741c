"""From a config to a client.

Fetching from and pushing to a forge, with its token.
"""

import os
import re
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from kanproof.forges.addresses import (
    GITHUB,
    Address,
    address_of,
    check_repo_name,
    find_token,
    how_to_give,
    is_loopback,
    is_private,
    read_remote,
    site_of,
)
from kanproof.forges.base import Forge
from kanproof.forges.gitea import Gitea
from kanproof.forges.github import GitHub
from kanproof.forges.http import Api
from kanproof.git import bases, objects
from kanproof.git.command import Git
from kanproof.git.locate import HEADS
from kanproof.model.errors import ForgeError, InvalidInput, KanproofError, Outage, Refused
from kanproof.model.evidence import Proposed
from kanproof.model.settings import SITE_PATTERN, ForgeKind, Landing
from kanproof.model.text import one_line
from kanproof.process.locks import Lock
from kanproof.util.paths import kanproof_home

_LAST_PULL = "refs/kanproof/last-pull"
_SLOWEST = ("http.lowSpeedLimit=1", "http.lowSpeedTime=60")  # so that a dead line ends
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
_PUSH = ("push", "--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_LFS_FILES_AT_ONCE = 500  # their ids go on the command line
_FOR_A_PERSON = (
    r"(?i)error: (30\d|40[0-79]|4[1-9]\d)(?<!429)|authentication|could not read username"
    r"|not found|couldn't find remote ref|rejected|certificate"
)


class Branches:
    """The forge's branches, as seen from a local repository. Its own branches are never touched."""

    def __init__(self, forge: Forge, repo: Path, remote: str, hold: tuple[int, ...] = ()) -> None:
        self._forge, self._repo, self._remote, self._hold = forge, repo, remote, hold

    def fetch(self, branch: str) -> str:
        """Bring the remote-tracking branch up to date, as `git fetch` would. Gives its tip."""
        tracking = bases.tracking_ref(self._remote, branch)
        # Of two fetches at once, the slower could put the branch back.
        with Lock.acquire(kanproof_home() / "locks" / f"fetch-{crc32(bytes(self._repo)):08x}"):
            self._run(*_FETCH, self._url, f"+{HEADS}{branch}:{tracking}")
            return Git(self._repo).text("rev-parse", "--verify", tracking)

    def fetch_pull(self, number: int) -> str:
        """Gives its head, which no ref keeps for longer than until the next call."""
        self._run(*_FETCH, self._url, f"+refs/pull/{number}/head:{_LAST_PULL}")
        return Git(self._repo).text("rev-parse", "--verify", _LAST_PULL)

    def head_of(self, branch: str) -> str | None:
        lines = self._run("ls-remote", self._url, HEADS + branch).splitlines()
        heads = (line.partition("\t") for line in lines)
        return next((commit for commit, _, name in heads if name == HEADS + branch), None)

    def push(self, commit: str, branch: str, *, over: str | None) -> None:
        """Only if the branch is still at `over`, or still absent where that is None."""
        lease = f"--force-with-lease={HEADS}{branch}:{over or ''}"
        self._run(*_PUSH, lease, self._url, f"{commit}:{HEADS}{branch}")

    def push_lfs_files(self, commit: str, onto: str) -> None:
        """Git leaves this to a hook, and none runs here. They go to the forge and nowhere else."""
        git, server = Git(self._repo), f"{self._url}/info/lfs"
        if not (files := objects.added_lfs_objects(git, commit, onto)):
            return
        if objects.servers(git, commit, self._remote) - {server}:
            raise ForgeError(
                "It has Git LFS files, and git's config or .lfsconfig names an LFS server other "
                f"than {server}. Kanproof can push them only there, so land this work by hand."
            )
        settings = (f"lfs.url={server}", f"lfs.pushurl={server}", "lfs.allowincompletepush=false")
        # The answer to this request brings its own credentials for each upload.
        variables = self._variables(token_to=f"{server}/objects/batch")
        git = Git(self._repo, (*settings, f"lfs.{server}.locksverify=false"), variables, self._hold)
        for start in range(0, len(files), _LFS_FILES_AT_ONCE):
            some = files[start : start + _LFS_FILES_AT_ONCE]
            done = git.attempt("lfs", "push", "--object-id", self._url, *some)
            if done.returncode:  # never an outage, which would hold up cards without such files
                words = one_line(self._forge.api.hide_token(done.stderr + done.stdout), 400)
                raise ForgeError(f"Its Git LFS files could not be pushed ({words}).")

    @property
    def _url(self) -> str:
        return f"{self._forge.address.site}/{self._forge.name}.git"

    def _run(self, *args: str) -> str:
        done = Git(self._repo, _SLOWEST, self._variables(token_to=self._url), self._hold).attempt(
            *args
        )
        if done.returncode == 0:
            return os.fsdecode(done.stdout)
        words = one_line(self._forge.api.hide_token(done.stdout + done.stderr), 400)
        kind = ForgeError if re.search(_FOR_A_PERSON, words) else Outage
        raise kind(f"git {args[0]} failed with {self._forge.address.host} ({words}).")

    def _variables(self, token_to: str) -> dict[str, str]:
        """The token goes by the environment, and to this one address alone."""
        secret = b64encode(f"x-access-token:{self._forge.api.token}".encode()).decode()
        settings = [
            (f"http.{self._url}.extraHeader", ""),  # drops any that the user has set
            (f"http.{token_to}.extraHeader", f"Authorization: Basic {secret}"),
            (f"http.{self._url}.followRedirects", "false"),
            ("credential.helper", ""),
            *([(f"http.{self._url}.proxy", "")] if is_loopback(self._url) else []),
        ]
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        variables = {
            "GIT_ASKPASS": "",
            "LC_ALL": "C",
            "GIT_CONFIG_COUNT": f"{first + len(settings)}",
        }
        for number, (key, value) in enumerate(settings, first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return variables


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


def close_pull(rules: Landing | None, proposed: Proposed, clock: Callable[[], float]) -> bool:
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


def client(address: Address, token: str | None, clock: Callable[[], float] = time.time) -> Forge:
    return (GitHub if address.kind == "github" else Gitea)(Api(address, token, clock))


def branches_of(forge: Forge, rules: Landing, hold: tuple[int, ...] = ()) -> Branches:
    return Branches(forge, Path(rules.repo), str(rules.remote), hold)
