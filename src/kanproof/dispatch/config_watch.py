"""Reading kanproof.toml again for a daemon, when a person has changed it."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.config import loading, values
from kanproof.git.command import Git
from kanproof.git.locate import repo_root
from kanproof.model.errors import GitError, InvalidConfig, InvalidInput, KanproofError
from kanproof.model.events import EventKind
from kanproof.model.limits import CONFIG_BYTES
from kanproof.model.settings import Config

SETTLE_SECONDS = 2.0  # for an editor, or git, to finish writing

# The rules that judge work, which no slip in saving may loosen, and what is already open.
_FIXED = ("landing", "sandbox", "board", "db", "engine", "ray_address")


class ConfigWatch:
    """Applies a change whole or not at all, and says which, once."""

    def __init__(
        self,
        board: Board,
        as_read: Config,
        with_flags: Callable[[Config], Config],
        say: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        assert board.config.path
        self._board, self._with_flags, self._say, self._clock = board, with_flags, say, clock
        self._landing = with_flags(as_read).landing  # the board's may have the base of `--onto`
        self._path = Path(board.config.path)
        self._target = self._path.resolve()
        self._in_use = self._seen = self._text()
        self._judged: str | None = None  # so that a change made during start-up is not missed
        self._seen_at = clock()
        self._trusted: set[str] = set()  # versions of the file, as git names them
        with suppress(GitError):  # a tracked file then needs a restart
            self._trusted = self._in_git() | self._on_disk()

    def changed(self) -> Config | None:
        """Return the config to use from now on, if there is a new one."""
        if (text := self._text()) != self._seen:
            self._seen, self._seen_at = text, self._clock()
        if text == self._judged or self._clock() - self._seen_at < SETTLE_SECONDS:
            return None
        try:
            config, versions = self._load(text), self._on_disk()
        except KanproofError as error:
            self._log("config_refused", f"The daemon keeps its old config. {error}")
            self._judged = text
            return None
        if self._text() != text:  # saved again meanwhile
            return None
        is_new = config != self._board.config
        if is_new:
            self._log("config_reloaded", f"Read {self._path} again. New runs follow it.")
        self._in_use = self._judged = text
        self._trusted |= versions
        return config if is_new else None

    def _load(self, text: str) -> Config:
        old, new = self._board.config, self._with_flags(loading.load_config(self._path))
        if new.landing == self._landing:
            new = replace(new, landing=old.landing)
        if new == old:
            return old
        restart = "If you mean it, restart the daemon."
        if self._path.resolve() != self._target or not self._in_git() <= self._trusted:
            raise InvalidConfig(
                f"{self._path} was changed through git, so the change may be an agent's. {restart}"
            )
        if self._in_use.startswith(text) and text != self._in_use:
            raise InvalidConfig(f"{self._path} has lost its end, as if half saved. {restart}")
        if fixed := [key for key in _FIXED if getattr(new, key) != getattr(old, key)]:
            names = " and ".join(f"`{key}`" for key in fixed)
            raise InvalidConfig(f"{names} in {self._path} cannot change while it runs. {restart}")
        return new

    def _text(self) -> str:
        try:
            return values.read_text(self._path, CONFIG_BYTES)
        except InvalidInput:  # loading it says why
            return ""

    def _in_git(self) -> set[str]:
        """The staged versions, which a landing, a pull or a checkout replaces with the file."""
        listed = self._git("--literal-pathspecs", "ls-files", "--stage")
        return {line.split()[1] for line in listed}

    def _on_disk(self) -> set[str]:
        return set(self._git("hash-object"))

    def _git(self, *words: str) -> list[str]:
        folder = self._target.parent
        if repo_root(folder) is None:
            return []
        return Git(folder).run(*words, "--", self._target.name).splitlines()

    def _log(self, kind: EventKind, reason: str) -> None:
        with self._board.write():
            self._board.emit(kind, None, reason=reason)
        self._say(reason)
