"""The settings folder and login that an agent is given in place of the user's own."""

import hashlib
import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from kanproof.agents.adapter import Assignment
from kanproof.model.limits import MIB
from kanproof.process.locks import Lock
from kanproof.util.files import atomic_write
from kanproof.util.paths import kanproof_home
from kanproof.util.secrets import secrets_in

LOGIN_BYTES = 4 * MIB
RENEWABLE = re.compile(r"token|access|refresh|expir|obtained|agent_key", re.IGNORECASE)


class Login:
    """Lends a stored login to workers, and writes refreshed tokens back, but nothing else.

    The user's file sits beside their settings and hooks, so workers cannot write there. They share
    one copy instead, as a refresh token works only once.
    """

    def __init__(self, original: Path) -> None:
        self.original = original
        name = hashlib.sha256(os.fsencode(original)).hexdigest()[:16]
        self.folder = kanproof_home() / "logins" / name  # the only part that workers may write
        self.copy = self.folder / original.name
        self._synced_digest = self.folder.with_suffix(".agreed")  # of the original
        self._link: Path | None = None
        self._over_link: bytes | None = None
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.sync(reset=True)

    def link_from(self, link: Path) -> None:
        link.symlink_to(self.copy)
        self._link = link

    def secrets(self) -> tuple[str, ...]:
        return tuple(secrets_in(_parse(_read(self.copy))))

    def sync(self, *, reset: bool = False) -> None:
        """`reset` also drops whatever else workers have done to the copy."""
        # A read-only original or a full disk must not end the run; the next call tries again.
        with suppress(OSError), Lock.acquire(self.folder.with_suffix(".lock")):
            original = _read(self.original.resolve())
            if original is None:
                self.copy.unlink(missing_ok=True)
                return
            self._adopt_file_over_link()
            if _digest(original) == _read(self._synced_digest):
                original = self._write_back(original)
            else:
                reset = True  # the user's own agent has changed it
            if reset:
                atomic_write(self.copy, original)
                atomic_write(self._synced_digest, _digest(original))

    def _adopt_file_over_link(self) -> None:
        """An agent that saves by renaming replaces the link instead of writing through it."""
        saved = _read(self._link) if self._link else None
        if saved is not None and saved != self._over_link:
            self._over_link = saved
            atomic_write(self.copy, saved)

    def _write_back(self, original: bytes) -> bytes:
        stored = _parse(original)
        renewed = _renew(stored, _parse(_read(self.copy)))
        if renewed == stored:
            return original
        content = msgspec.json.format(msgspec.json.encode(renewed)) + b"\n"
        atomic_write(self.original.resolve(), content)
        atomic_write(self._synced_digest, _digest(content))
        return content


def _renew(old: object, new: object, key: str = "") -> object:
    """`old` with the tokens and dates of `new`. No entry comes or goes, and no address changes."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: _renew(value, new.get(name), name) for name, value in old.items()}
    if isinstance(old, list) and isinstance(new, list):  # a pool of logins
        by_id = {_id(entry): entry for entry in new}
        return [_renew(entry, by_id.get(_id(entry))) if _id(entry) else entry for entry in old]
    plain = isinstance(old, str | int | float) and isinstance(new, str | int | float)
    return new if plain and new and RENEWABLE.search(key) and "://" not in str(old) else old


def _id(entry: object) -> str:
    return str(entry.get("id", "")) if isinstance(entry, dict) else ""


def _parse(content: bytes | None) -> object:
    try:
        return msgspec.json.decode(content or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _read(path: Path) -> bytes | None:
    """A worker may have left anything at the path, so follow no link and wait on no pipe."""
    safe_flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | safe_flags)) as file:
            return file.read(LOGIN_BYTES)
    except OSError:
        return None


def user_folder(env: Mapping[str, str], variable: str, default: str) -> Path:
    """Where the user's own agent keeps its files."""
    named = os.environ.get(variable)
    return Path(named).expanduser().absolute() if named else user_home(env) / default


def user_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def fresh_folder(assignment: Assignment) -> Path:
    """A new one each time: an earlier start may have left links where we are about to write."""
    return Path(tempfile.mkdtemp(prefix="agent-", dir=assignment.private))


class TempConfigDir:
    """A settings folder for one start, which the agent may write.

    The user's settings appear in it as links, which the sandbox keeps read-only, so a worker cannot
    leave a hook behind for the user's next session.
    """

    def __init__(self, assignment: Assignment, original: Path, path: Path) -> None:
        self.original = original
        self.path = path
        self.shared: list[Path] = []  # what the sandbox must let the agent read
        self._state = assignment.state
        path.mkdir(parents=True, exist_ok=True)

    def share(self, *names: str) -> None:
        for name in names:
            if (self.original / name).exists():
                (self.path / name).symlink_to(self.original / name)
                self.shared.append(self.original / name)

    def keep(self, name: str) -> Path:
        """A folder that lasts from one run of the card to the next."""
        kept = self._state / f"{self.path.name.lstrip('.')}-{name}"
        with suppress(FileExistsError):
            kept.mkdir()
        (self.path / name).symlink_to(kept, target_is_directory=True)
        return kept

    def lend(self, name: str) -> Login:
        login = Login(self.original / name)
        login.link_from(self.path / name)
        return login

    def write(self, name: str, content: str) -> Path:
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, encoding="utf-8")
        return file
