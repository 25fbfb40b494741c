"""Fetching from and pushing to a forge, with its token."""

import os
import re
from base64 import b64encode
from pathlib import Path
from zlib import crc32

from kanproof.forges.addresses import is_loopback
from kanproof.forges.errors import ForgeError, Outage
from kanproof.forges.forge import Forge
from kanproof.model.text import one_line
from kanproof.repo import bases
from kanproof.repo.git import Git
from kanproof.repo.locate import HEADS
from kanproof.system.locks import Lock
from kanproof.system.places import kanproof_home

_LAST_PULL = "refs/kanproof/last-pull"
_SLOWEST = ("http.lowSpeedLimit=1", "http.lowSpeedTime=60")  # so that a dead line ends
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
_PUSH = ("push", "--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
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

    @property
    def _url(self) -> str:
        return f"{self._forge.address.site}/{self._forge.name}.git"

    def _run(self, *args: str) -> str:
        done = Git(self._repo, _SLOWEST, self._variables(), self._hold).attempt(*args)
        if done.returncode == 0:
            return os.fsdecode(done.stdout)
        words = one_line(self._forge.api.hide_token(done.stdout + done.stderr), 400)
        kind = ForgeError if re.search(_FOR_A_PERSON, words) else Outage
        raise kind(f"git {args[0]} failed with {self._forge.address.host} ({words}).")

    def _variables(self) -> dict[str, str]:
        """The token goes by the environment, and to this one address alone."""
        secret = b64encode(f"x-access-token:{self._forge.api.token}".encode()).decode()
        settings = [
            (f"http.{self._url}.extraHeader", ""),  # drops any that the user has set
            (f"http.{self._url}.extraHeader", f"Authorization: Basic {secret}"),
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
