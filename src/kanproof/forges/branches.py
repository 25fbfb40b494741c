"""Fetching from and pushing to a forge, with its token."""

import os
import re
from base64 import b64encode
from pathlib import Path
from zlib import crc32

from kanproof.forges.base import Forge, is_loopback
from kanproof.git import bases, objects
from kanproof.git.command import Git
from kanproof.git.locate import HEADS
from kanproof.model.errors import ForgeError, Outage
from kanproof.model.text import one_line
from kanproof.process.locks import Lock
from kanproof.util.paths import kanproof_home

_LAST_PULL = "refs/kanproof/last-pull"
_SPEED_LIMIT = ("http.lowSpeedLimit=1", "http.lowSpeedTime=60")  # ends a stalled transfer
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
_PUSH = ("push", "--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_LFS_FILES_AT_ONCE = 500  # their ids go on the command line
_LASTING_FAILURE = (
    r"(?i)error: (30\d|40[0-79]|4[1-9]\d)(?<!429)|authentication|could not read username"
    r"|not found|couldn't find remote ref|rejected|certificate|permission denied"
)
# A server's own fault also shows as a rejected push.
_SERVER_FAULT = (
    r"(?i)\[remote rejected\] \((failure|failed|timeout|bad gateway|service unavailable)\)"
    r"|internal server error|fatal error in commit_refs"
)
_NO_FORCING = r"(?i)cannot force-push|protected from force push|denying non-fast-forward"


class ForcePushRefused(ForgeError):
    """The forge's rules let the branch move only forward."""


class Branches:
    """A forge's branches, seen from a local repository whose own branches are never touched."""

    def __init__(self, forge: Forge, repo: Path, remote: str, hold: tuple[int, ...] = ()) -> None:
        self._forge, self._repo, self._remote, self._hold = forge, repo, remote, hold

    def fetch(self, branch: str) -> str:
        """Update the remote-tracking branch, and return its tip."""
        tracking = bases.tracking_ref(self._remote, branch)
        # Of two fetches at once, the slower could put the branch back.
        with Lock.acquire(kanproof_home() / "locks" / f"fetch-{crc32(bytes(self._repo)):08x}"):
            self._run(*_FETCH, self._url, f"+{HEADS}{branch}:{tracking}")
            return Git(self._repo).text("rev-parse", "--verify", tracking)

    def fetch_pull(self, number: int) -> str:
        """Return its head, which a ref keeps only until the next call."""
        ref = self._forge.pull_ref.format(number=number)
        self._run(*_FETCH, self._url, f"+{ref}:{_LAST_PULL}")
        return Git(self._repo).text("rev-parse", "--verify", _LAST_PULL)

    def head_of(self, branch: str) -> str | None:
        lines = self._run("ls-remote", self._url, HEADS + branch).splitlines()
        heads = (line.partition("\t") for line in lines)
        return next((commit for commit, _, name in heads if name == HEADS + branch), None)

    def push(self, commit: str, branch: str, *, over: str | None) -> None:
        """Push only if the branch is still at `over`, or is still absent if that is None."""
        lease = f"--force-with-lease={HEADS}{branch}:{over or ''}"
        self._run(*_PUSH, lease, self._url, f"{commit}:{HEADS}{branch}")

    def push_lfs_files(self, commit: str, onto: str) -> None:
        """Upload them, to the forge only. Git does this in a hook, and hooks are off here."""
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
                words = one_line(self._forge.hide_token(done.stderr + done.stdout), 400)
                raise ForgeError(f"Its Git LFS files could not be pushed ({words}).")

    @property
    def _url(self) -> str:
        return self._forge.git_url.format(site=self._forge.address.site, name=self._forge.name)

    def _run(self, *args: str) -> str:
        git = Git(self._repo, _SPEED_LIMIT, self._variables(token_to=self._url), self._hold)
        done = git.attempt(*args)
        if done.returncode == 0:
            return os.fsdecode(done.stdout)
        said = self._forge.hide_token(done.stdout + done.stderr)
        message = f"git {args[0]} failed with {self._forge.address.host} ({one_line(said, 400)})."
        if re.search(_SERVER_FAULT, said) or not re.search(_LASTING_FAILURE, said):
            raise Outage(message)
        raise (ForcePushRefused if re.search(_NO_FORCING, said) else ForgeError)(message)

    def _variables(self, token_to: str) -> dict[str, str]:
        """Give git the token through its environment, for this one address only."""
        secret = b64encode(f"x-access-token:{self._forge.token}".encode()).decode()
        settings = [
            (f"http.{self._url}.extraHeader", ""),  # drops any that the user has set
            (f"http.{token_to}.extraHeader", f"Authorization: Basic {secret}"),
            (f"http.{self._url}.followRedirects", "false"),
            ("credential.helper", ""),
            # The longest match wins, so these undo a user's rule that turns HTTPS into SSH.
            (f"url.{self._url}.insteadOf", self._url),
            (f"url.{self._url}.pushInsteadOf", self._url),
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
