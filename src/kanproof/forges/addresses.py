"""Where a forge is: from the config, or else from the repository's remote.

Finding a forge's token. It is kept in memory only.
"""

import os
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from kanproof.git.command import Git
from kanproof.model.errors import ForgeError, InvalidConfig
from kanproof.model.settings import REPO_PATTERN, TOKEN_VARIABLES, ForgeKind, Landing

GITHUB = "https://github.com"
_LIKE_SCP = r"(?:[^/@]+@)?([^/:]+):(?!//)(.+)"
_API_ENDING = r"/api/v[13]$"


class Address(Struct, frozen=True):
    kind: ForgeKind
    site: str  # what a browser is given, with no slash at the end
    repo: str  # OWNER/NAME

    @property
    def host(self) -> str:
        return urlsplit(self.site).netloc

    @property
    def title(self) -> str:
        return "GitHub" if self.kind == "github" else "Gitea"

    @property
    def is_hosted_github(self) -> bool:
        return self.kind == "github" and (self.site == GITHUB or self.host.endswith(".ghe.com"))

    @property
    def api(self) -> str:
        if self.is_hosted_github:
            return f"https://api.{self.host}"
        return f"{self.site}/api/{'v3' if self.kind == 'github' else 'v1'}"

    @property
    def graphql(self) -> str:
        return f"{self.api.removesuffix('/v3')}/graphql"


def address_of(rules: Landing) -> Address:
    assert rules.forge != "local"
    site, repo = rules.forge_url and site_of(rules.forge_url), rules.forge_repo
    if not (site and repo):
        found = read_remote(Path(rules.repo), str(rules.remote))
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
    return Address(rules.forge, site, check_repo_name(repo))


def guess_forge(repo: Path) -> ForgeKind | None:
    """From the name of `origin`'s host, or else from where the workflows are kept."""
    if (found := read_remote(repo, "origin")) is None:
        return None
    if re.search(r"github|\.ghe\.com", found[0]):
        return "github"
    if "gitea" in found[0] or (repo / ".gitea").is_dir():
        return "gitea"
    return "github" if (repo / ".github").is_dir() and "gitlab" not in found[0] else None


def read_remote(repo: Path, remote: str) -> tuple[str, str] | None:
    """Its site and OWNER/NAME. An SSH remote is taken to have its site on the same host."""
    url = Git(repo).text("config", "--get", f"remote.{remote}.url", accept=(0, 1))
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
        site = f"https://{parts.hostname}"
    return site_of(site), f"{owner}/{name}"


def site_of(url: str) -> str:
    """The site's address, given that or its API's. Any name and password in it are dropped."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower()
    host = re.sub(r"^(api|ssh|www)\.(?=github\.com$|.+\.ghe\.com$)", "", host)
    return f"{parts.scheme}://{host}{re.sub(_API_ENDING, '', parts.path.rstrip('/'))}"


def check_repo_name(name: str) -> str:
    if not re.fullmatch(REPO_PATTERN, name):
        raise InvalidConfig(f"{name!r:.80} is not a repository's name. Write it as OWNER/NAME.")
    return name


def is_loopback(url: str) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", urlsplit(url).hostname or ""))


def is_private(url: str) -> bool:
    """Whether nobody on the way can read what is sent there."""
    return url.startswith("https://") or (url.startswith("http://") and is_loopback(url))


_GH_SECONDS = 15


def find_token(address: Address) -> str | None:
    for name in TOKEN_VARIABLES[address.kind]:
        if address.is_hosted_github and "ENTERPRISE" in name:
            continue  # that one belongs to another host
        if token := os.environ.get(name, "").strip():
            return _fit_for_a_header(token, name)
    if address.kind == "github" and (token := _ask_gh(address.host)):
        return _fit_for_a_header(token, "The answer of `gh auth token`")
    return None


def how_to_give(address: Address) -> str:
    if address.kind == "github":
        return "Set GH_TOKEN, or run `gh auth login`."
    return "Set GITEA_TOKEN to one that may write to repositories and issues."


def _ask_gh(host: str) -> str:
    try:
        done = subprocess.run(
            ["gh", "auth", "token", "--hostname", host],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GH_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout).strip() if done.returncode == 0 else ""


def _fit_for_a_header(token: str, origin: str) -> str:
    """The HTTP library's own refusal would quote the token."""
    if not re.fullmatch(r"[!-~]+", token):
        raise ForgeError(f"{origin} holds a space or an odd character. Copy the token afresh.")
    return token
