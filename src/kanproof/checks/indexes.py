"""Finds the hosts of the package indexes that a project installs from.

No index is listed here. The user's settings and the base's files name some, each package manager
reports its own default, and an index says where its files are.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.git.command import Git
from kanproof.model.errors import GitError
from kanproof.model.limits import MIB
from kanproof.sandbox import hosts
from kanproof.sandbox.environment import allowed_environment
from kanproof.sandbox.policy import Host
from kanproof.util.files import atomic_write
from kanproof.util.paths import BoardPaths

_URL = r"https?://[^\s\"'<>`,|()\]]+"
_KEPT_SECONDS, _RETRY_SECONDS, _ASKING_SECONDS = 24 * 3600, 60, 20

_SETTINGS = """
    /etc/pip.conf /etc/xdg/pip/pip.conf ~/.pip/pip.conf $XDG_CONFIG_HOME/pip/pip.conf
    $PIP_CONFIG_FILE /etc/uv/uv.toml $XDG_CONFIG_HOME/uv/uv.toml $UV_CONFIG_FILE
    ~/.npmrc $XDG_CONFIG_HOME/pnpm/rc ~/.yarnrc ~/.yarnrc.yml ~/.bunfig.toml
    $XDG_CONFIG_HOME/go/env $CARGO_HOME/config.toml $CARGO_HOME/config
"""
_NO_INDEX = r"(?im)^\s*([#;]|\"?(https?.?)?proxy\b|init.).*"

_BASE_FILES = """
    *.lock package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pylock*.toml *requirements*.txt
    requirements/*.txt pyproject.toml uv.toml Pipfile .npmrc .yarnrc .yarnrc.yml .cargo/config.toml
"""
# By key, since these files also link to home pages and sponsors.
_IN_BASE = (
    r"(resolved|tarball|registry|RegistryServer|index|index-url|find-links|^-i|\burl =|source =)"
    r"[\"':= []*((git|sparse)\+)?https?://[^/\"' ]+"
)

# Each is a command, and where its output names an index. None of them makes a connection.
_PIP_QUESTION = ("download", "--help"), rf"\(default\s+({_URL})"
_QUESTIONS = {
    "pip3": _PIP_QUESTION,
    "uv": (("pip", "install", "--help"), rf"default:\s+<({_URL})"),
    "npm": (("config", "get", "registry"), rf"(?m)^({_URL})"),
    "go": (("env", "GOPROXY", "GOSUMDB"), rf"({_URL}|(?<=\n)[\w-]+\.[\w.-]+)"),
    "cargo": (("search", "anything"), rf"({_URL})/config\.json"),  # it says what it failed to get
    "pnpm": (("config", "get", "registry"), rf"(?m)^({_URL})"),
    "yarn": (("config", "get", "registry"), rf"(?m)^({_URL})"),
}
_OFFLINE = {
    **dict.fromkeys(("CARGO_HTTP_PROXY", "HTTPS_PROXY", "https_proxy"), "none://none"),
    **dict.fromkeys(("CARGO_NET_RETRY", "RUSTUP_AUTO_INSTALL", "COREPACK_ENABLE_NETWORK"), "0"),
    "GOTOOLCHAIN": "local",
    "npm_config_update_notifier": "false",
    "COLUMNS": "1000",
}


class Indexes(Struct, frozen=True):
    paths: BoardPaths
    repo: Path | None
    base: str  # a revision; never the work under test, which could name any host

    def find(self, reached: Collection[str] | None) -> Iterator[Host]:
        """Yield the hosts, cheapest to find first. Only an index among `reached` is contacted."""
        yield from _public(self._in_base())
        urls = [*configured(), *re.findall(_URL, " ".join(_index_variables()))]
        for program in _QUESTIONS:
            yield from self._file_hosts(urls, reached)
            urls = self._cached(f"{program} {shutil.which(program)}", partial(_ask_tool, program))
            yield from hosts.in_urls(" ".join(urls))
        yield from self._file_hosts(urls, reached)

    def _in_base(self) -> str:
        files = (f":(glob)**/{name}" for name in _BASE_FILES.split())
        with suppress(GitError):
            if self.repo:
                search = ("grep", "-hoIE", "-e", _IN_BASE, self.base, "--", *files)
                return " ".join(set(Git(self.repo).run(*search, accept=(0, 1)).splitlines()))
        return ""

    def _file_hosts(self, urls: list[str], reached: Collection[str] | None) -> Iterator[Host]:
        for url in urls:
            if reached is None or any(host.name in reached for host in hosts.in_urls(url)):
                yield from hosts.in_urls(" ".join(self._cached(url, partial(_ask_index, url))))

    def _cached(self, question: str, ask: Callable[[], list[str]]) -> list[str]:
        file = Path(self.paths.state, "indexes", hashlib.sha256(os.fsencode(question)).hexdigest())
        with suppress(OSError):
            known = file.read_text().split()
            if (
                0
                <= time.time() - file.stat().st_mtime
                < (_KEPT_SECONDS if known else _RETRY_SECONDS)
            ):
                return known
        answer = ask()
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            atomic_write(file, "\n".join(answer).encode())
        return answer


def configured() -> list[str]:
    """The addresses in the user's package-manager settings. This is read at every start."""
    folders = {"$XDG_CONFIG_HOME": "~/.config", "$CARGO_HOME": "~/.cargo"}
    urls = []
    for name in _SETTINGS.split():
        top, slash, rest = os.path.expandvars(name).partition("/")
        with suppress(OSError):
            path = Path(os.path.expanduser(folders.get(top, top) + slash + rest))
            text = path.read_text(errors="replace") if path.is_absolute() else ""
            urls += re.findall(_URL, re.sub(_NO_INDEX, "", text)) if text else []
    return urls


def _index_variables() -> Iterator[str]:
    return (value for name, value in allowed_environment(()).items() if "INDEX" in name)


def _public(text: str) -> Iterator[Host]:
    """Allow the hosts in a file of the base at public addresses only, as agents can edit it."""
    return (replace(host, may_be_private=False) for host in hosts.in_urls(text))


def _ask_tool(program: str) -> list[str]:
    arguments, pattern = _QUESTIONS[program]
    start = [found] if (found := shutil.which(program)) else _bundled_pip() * (program == "pip3")
    with suppress(OSError, subprocess.TimeoutExpired), tempfile.TemporaryDirectory() as empty:
        if start:
            done = subprocess.run(
                [*start, *arguments],
                cwd=empty,
                env=os.environ
                | _OFFLINE
                | dict.fromkeys(("CARGO_HOME", "npm_config_cache"), empty),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_ASKING_SECONDS,
            )
            named = re.findall(pattern, done.stdout.decode(errors="replace"))
            urls = (name if "://" in name else f"https://{name}" for name in named)
            return sorted({re.sub(r"(?<=//)[^/]*@", "", url) for url in urls})
    return []


def _bundled_pip() -> list[str]:
    """Return the command for the pip that comes with Python, for a machine that has no other."""
    stdlib = Path(sysconfig.get_path("stdlib"))
    folder = sysconfig.get_config_var("WHEEL_PKG_DIR") or stdlib / "ensurepip" / "_bundled"
    wheel = max(Path(folder).glob("pip-*.whl"), default=None)
    return [sys.executable, "-I", str(wheel / "pip")] if wheel else []


def _ask_index(url: str) -> list[str]:
    """A Python index links to its files from each project's page. Cargo's has a config.json."""
    from kanproof.util import http

    sites = set()
    for page, key in (("pip/", "href="), ("config.json", r'"dl":\s*')):
        with suppress(ConnectionError):
            address = f"{url.rstrip('/')}/{page}"
            reply = http.send(
                "GET", address, {}, limit=MIB, seconds=_ASKING_SECONDS, use_proxy=True
            )
            text = reply.body.decode(errors="replace") if reply.status == 200 else ""
            sites |= {*re.findall(rf'{key}"({_URL})', text), *filter(None, [reply.redirect])}
    found = hosts.in_urls(" ".join(sites))
    return sorted({f"https://{hosts.written(host.name, host.port)}" for host in found})
