"""The user's settings for git and package managers, as a command gets them: without tokens."""

import os
import re
import subprocess
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kanproof.model.text import as_toml
from kanproof.sandbox.policy import PolicyBuilder, real
from kanproof.util.secrets import is_secret_name, looks_random

_IN_CONFIG = (
    *("pip/pip.conf", "uv/uv.toml", "pypoetry/config.toml", "pnpm/rc", "go/env"),
    *("mise/config.toml", "git/ignore", "git/attributes"),
)
_IN_HOME = (
    *(".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".tool-versions", ".python-version", ".asdfrc"),
    *("Library/Application Support/pip/pip.conf", "Library/Application Support/go/env"),
)
_BY_VARIABLE = {
    "NPM_CONFIG_USERCONFIG": "~/.npmrc",
    "PIP_CONFIG_FILE": "~/.pip/pip.conf",
    "CONDARC": "~/.condarc",
    "UV_CONFIG_FILE": "",
}
_IN_PREFIX = (".condarc", "pip.conf", "etc/npmrc")

_GIT_KEYS = r"""(?x)
    (user|author|committer)\.(name|email) | init\.defaultbranch | safe\.directory | filter\.lfs\..*
    | core\.(autocrlf|eol|safecrlf|excludesfile|attributesfile) | merge\.conflictstyle
    | pull\.(rebase|ff) | protocol\..*allow | url\..*\.insteadof | http\.(.*\.)?sslca(info|path)
"""
_URL = r"(\w+://)((?:(?!://)\S)*@)?([^/\s\"',|]*)([^\s\"',|]*)"
_VARIABLE = r"""["']?\$\{?\w+\}?["']?"""  # its value comes from `env`, if that grants it
_KEY = r"""([\w-]+)["']?\s*[=:]\s*(?!//)(?=(\S*))"""
_NAMES_A_FILE = r"""(?imx) (?<![\w-]) (?:cafile|cert|(?:ssl)?cainfo|ssl_verify|find-links
    |excludesfile|attributesfile) "? \s*[=:]\s* \[? "? ([~/][^"\n]*)"""


class ToolSettings:
    """Fills `folder`, which stands in for `~/.config`, and collects the variables that lead there.

    A file with no secret is opened where it is. One with a secret is copied without it, unless the
    user has opened it on purpose.
    """

    def __init__(self, builder: PolicyBuilder, folder: Path) -> None:
        self._builder, self._folder = builder, folder
        self.env = {"XDG_CONFIG_HOME": str(folder)}

    def provide(self, prefixes: Iterable[Path], agents_config: Path | None) -> None:
        config = real(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
        self._link_open_entries(agents_config or config)
        for name in _IN_CONFIG:
            given, place = self._give(config / name), self._folder / name
            if given and not (place.parent.is_symlink() or place.is_symlink()):
                place.parent.mkdir(exist_ok=True)
                place.symlink_to(given)
        if (self._folder / "mise").exists():  # or it takes the user's file for a project's
            self.env["MISE_CEILING_PATHS"] = str(real("~"))
        for variable, usual in _BY_VARIABLE.items():
            file = Path(os.environ.get(variable) or usual).expanduser()
            if (given := self._give(file)) and (given != file or variable in os.environ):
                self.env[variable] = str(given)
        cargo = real(os.environ.get("CARGO_HOME") or "~/.cargo")
        for file in (*(real("~") / name for name in _IN_HOME), cargo / "config.toml"):
            self._give(file)
        for file in (prefix / name for prefix in prefixes for name in _IN_PREFIX):
            self._give(file)
        # Cargo's login lies in its cache folder, which users make `writable`.
        for name in ("credentials", "credentials.toml"):
            self._builder.hide(cargo / name)
        self._give_git()

    def _link_open_entries(self, config: Path) -> None:
        for entry in config.glob("*"):
            if self._builder.policy.access(real(entry)) != "hidden":
                (self._folder / entry.name).symlink_to(entry)
            elif inner := self._builder.policy.open_below(real(entry)):
                for path in inner:
                    place = self._folder / entry.name / path.relative_to(real(entry))
                    if not any(up in inner for up in path.parents):
                        place.parent.mkdir(parents=True, exist_ok=True)
                        place.symlink_to(path)

    def _give(self, file: Path) -> Path | None:
        """Where a command finds this file's settings, if there are any."""
        if not (file.is_absolute() and os.path.isfile(file)):
            return None
        if self._builder.is_granted(file):
            return file
        try:
            text = file.read_text(encoding="utf-8-sig")
            cleaned = without_secrets(text, is_toml=file.suffix == ".toml")
        except (OSError, ValueError, TypeError):  # what cannot be parsed may hold anything
            text, cleaned = "?", ""
        self._open_named_files(cleaned)
        if cleaned == text:
            self._builder.offer(file)
            return file
        copy = self._folder / f"{os.urandom(4).hex()}-{file.name}"
        copy.write_text(cleaned, encoding="utf-8")
        self._builder.hide(file, in_its_place=copy)
        return copy

    def _give_git(self) -> None:
        """Git's keys are too many to tell which hold a secret, so only known ones are passed on."""
        file = Path(os.environ.get("GIT_CONFIG_GLOBAL") or "~/.gitconfig").expanduser()
        if not (os.path.isfile(file) and self._builder.is_granted(file)):
            file, text = self._folder / "gitconfig", "".join(_git_settings())
            file.write_bytes(os.fsencode(text))
            self._open_named_files(text)
        self.env["GIT_CONFIG_GLOBAL"] = str(file)

    def _open_named_files(self, text: str) -> None:
        for name in re.findall(_NAMES_A_FILE, text):
            self._builder.offer(Path(name.strip()))


def _git_settings() -> Iterable[str]:
    with suppress(OSError):  # cards that are not code need no git
        argv = ("git", "config", "--list", "--includes", "--show-scope", "--null")
        fields = os.fsdecode(subprocess.run(argv, cwd="/", capture_output=True).stdout).split("\0")
        for scope, entry in zip(fields[::2], fields[1::2], strict=False):
            key, _, value = entry.partition("\n")
            is_plain = _without_logins(entry) == entry
            if scope == "global" and re.fullmatch(_GIT_KEYS, key) and is_plain:
                section, *middle, name = key.split(".")
                subsection = f" {as_toml('.'.join(middle))}" if middle else ""
                yield f"[{section}{subsection}]\n{name} = {as_toml(value)}\n"


def without_secrets(text: str, *, is_toml: bool) -> str:
    """The text itself if it holds none, even in a comment. An index's address stays."""
    kept, dropped_depth = [], None
    for line in text.splitlines(keepends=True):
        depth = len(line) - len(line.lstrip())
        if dropped_depth is None or depth <= dropped_depth:  # or it continues a dropped value
            dropped_depth = depth if _sets_a_secret(line) else None
            kept += [_without_logins(line)] if dropped_depth is None else []
    if "".join(kept) == text or not is_toml:
        return "".join(kept)
    table = _cleaned_table(tomllib.loads(text))
    return "".join(f"{as_toml(key)} = {as_toml(value)}\n" for key, value in table.items())


def _sets_a_secret(line: str) -> bool:
    line = re.sub(_URL, "", line)
    pairs = [*re.findall(_KEY, line), *re.findall(r"""^\W*\S*?([\w-]+)["']? +([^\s=:]\S*)""", line)]
    return any(
        (is_secret_name(key) or key == "npmAuthIdent") and not re.fullmatch(_VARIABLE, value)
        for key, value in pairs
    )


def _cleaned_table(table: dict[str, object]) -> dict[str, object]:
    return {key: _cleaned(value) for key, value in table.items() if not is_secret_name(key)}


def _cleaned(value: object) -> object:
    if isinstance(value, dict):
        return _cleaned_table(value)
    if isinstance(value, list):
        return list(map(_cleaned, value))
    return _without_logins(value) if isinstance(value, str) else value


def _without_logins(text: str) -> str:
    """The host stays, so that a tool fails there and does not turn to the public index."""

    def cleaned(url: re.Match[str]) -> str:
        scheme, login, host, rest = url.groups("")
        is_harmless = login == "git@" or re.fullmatch(rf"([\w.-]+:)?{_VARIABLE}@", login)
        steps = ("withheld" if looks_random(step) else step for step in rest.split("/"))
        return f"{scheme}{login if is_harmless else ''}{host}{'/'.join(steps)}"

    return re.sub(_URL, cleaned, text)
