"""An open board, as one actor sees it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from importlib import import_module
from typing import Any, Self

from msgspec import Struct

from kanproof.board.machines import Repos, Sync
from kanproof.model.cards import Card, Event
from kanproof.model.errors import Forbidden, InvalidInput, NotFound, StaleRun
from kanproof.model.events import EventKind
from kanproof.model.lifecycle import Actor
from kanproof.model.limits import TITLE_BYTES
from kanproof.model.runs import Run
from kanproof.model.settings import Config, Landing
from kanproof.model.text import require_text
from kanproof.process import wakeup
from kanproof.store import cards, events, memos, runs, schema
from kanproof.store.database import Database
from kanproof.util.paths import BoardPaths

# With less, `cancel ID not a bug` would also cancel the card whose id starts with "a".
_SHORTEST_BARE_PREFIX = 4


class RunFlags(Struct, frozen=True):
    """The `--agent` and `--check` of `run`, which stay on the board until its work is finished.

    Otherwise carrying on with a plain `run`, or a daemon, would land cards without that check.
    """

    agent: str | None = None
    check: str | None = None

    def apply_to(self, config: Config) -> Config:
        if self == RunFlags():
            return config
        from kanproof.config import loading

        config = loading.with_agent(config, self.agent) if self.agent else config
        return loading.with_check(config, self.check) if self.check else config


class Board:
    """The context of every operation. It holds one connection, so each thread opens its own."""

    def __init__(
        self,
        paths: BoardPaths,
        config: Config,
        actor: Actor,
        *,
        clock: Callable[[], float] | None = None,
        db: Database | None = None,
        patient: bool = False,
    ) -> None:
        """Connect, unless `db` is given. With `patient`, wait for a server that is down."""
        self.paths = paths
        self.config = config
        self.actor = actor
        self.db = db or schema.connect(paths.database, paths.password, patient=patient)
        self.clock = clock or self.db.clock
        self.check_event: Callable[[Event], None] | None = None  # may refuse it, by raising

    def acting_as(self, actor: Actor) -> "Board":
        """Return a board for another actor, on the same connection."""
        return Board(self.paths, self.config, actor, clock=self.clock, db=self.db)

    def another(self, actor: Actor | None = None) -> "Board":
        """Open a new connection, for another thread."""
        clock = None if self.clock == self.db.clock else self.clock
        return Board(self.paths, self.config, actor or self.actor, clock=clock, patient=True)

    @cached_property
    def repos(self) -> Repos:
        if self.config.engine == "local" and not self.paths.is_shared:
            return Repos()
        shared: Repos = self.from_cluster("repo_owner").SharedRepos(self)
        return shared

    @cached_property
    def sync(self) -> Sync:
        """The transfer of work between machines, which a board may need after leaving a cluster."""
        from kanproof.store.cluster import holds_copies  # not at the top: few commands ask

        if self.repos.are_all_here and not holds_copies(self.db):
            return Sync(self.paths)
        shared: Sync = self.from_cluster("work_sync").BoardSync(self)
        return shared

    @staticmethod
    def from_cluster(module: str) -> Any:
        """Import a `cluster` module by name: it builds on the board, and is seldom needed."""
        return import_module(f"kanproof.cluster.{module}")

    def close(self) -> None:
        self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def now(self) -> int:
        return int(self.clock())

    @contextmanager
    def write(self) -> Iterator[None]:
        """Open a write transaction. Never hold it across git, a check or the network."""
        if self.db.in_transaction:
            yield
            return
        with self.db.transaction():
            self.check_run_is_open()
            yield
            self.db.announce()
        wakeup.notify(self.paths.wake)

    def listener(self, run_id: int | None = None) -> wakeup.Listener:
        """Listen for writes from any machine, or with `run_id` for `wake_run`. Poll as well."""
        folder = self.paths.wake if run_id is None else self.paths.run_wake(run_id)
        if not self.paths.is_shared:
            return wakeup.Listener(folder)
        from kanproof.store.postgres import RelayedListener

        return RelayedListener(folder, self.paths)

    def wake_run(self, run_id: int) -> None:
        """Have its supervisor look at the board, on whichever machine it is."""
        if self.paths.is_shared:
            with self.db.transaction():
                self.db.announce(str(run_id))
        wakeup.notify(self.paths.run_wake(run_id))

    def read(self) -> AbstractContextManager[None]:
        """Open a transaction in which several queries see one consistent state."""
        return self.db.transaction(write=False)

    def check_run_is_open(self) -> None:
        if self.actor.run_id is not None and not runs.is_open(self.db, self.actor.run_id):
            raise StaleRun(
                f"Run {self.actor.run_id} has already ended, so it can change nothing more. "
                "Stop work and exit."
            )

    def card(self, reference: str | None) -> Card:
        """Find a card by id, unique id prefix or plan key. None means the calling run's card."""
        if reference is None and self.actor.card_id is None:
            raise InvalidInput("Name a card: there is no default outside a run.")
        reference = require_text("The card id", reference or self.actor.card_id, TITLE_BYTES)
        card = cards.get(self.db, reference) or cards.get(self.db, self._resolve(reference))
        assert card is not None
        return card

    def own_card(self, reference: str | None, verb: str) -> Card:
        """Find a card as `card` does, but refuse a run any card other than its own."""
        card = self.card(reference)
        if self.actor.in_run and card.id != self.actor.card_id:
            raise Forbidden(f"A run may {verb} only its own card, {self.actor.card_id}.")
        return card

    def landing_for(self, card: Card) -> Landing | None:
        """Return a code card's landing settings, or None if they are in another config."""
        assert card.repo is not None
        landing = self.config.landing
        if landing and landing.repo == card.repo:
            return landing
        return None if card.config_path else Landing(repo=card.repo)

    def run_flags(self) -> RunFlags:
        return self._run_flags_memo().get(self.db) or RunFlags()

    def store_run_flags(self, flags: RunFlags) -> None:
        if flags != self.run_flags():
            with self.write():
                self._run_flags_memo().put(self.db, flags)

    def emit(
        self, kind: EventKind, card: Card | None, /, *, run: Run | None = None, **payload: Any
    ) -> None:
        """Log a change, inside the transaction that makes it."""
        run_id, lane = (run.id, run.lane) if run else (None, None)
        if run is None and self.actor.in_run and card and card.id == self.actor.card_id:
            run_id, lane = self.actor.run_id, self.actor.name
        seconds, microseconds = divmod(int(self.clock() * 1e6), 10**6)
        event = Event(
            id=0,
            card_id=card.id if card else None,
            run_id=run_id,
            lane=lane,
            kind=kind,
            actor=self.actor.name,
            payload=payload or None,
            created_at=seconds,
            microseconds=microseconds,
        )
        if self.check_event:
            self.check_event(event)
        events.insert(self.db, event)

    def change(self, card: Card, **changes: Any) -> None:
        """Change anything but a card's status, which only `transitions.move` writes."""
        assert "status" not in changes
        cards.update(self.db, card, updated_at=self.now(), **changes)

    def _run_flags_memo(self) -> memos.Memo[RunFlags]:
        return memos.Memo("flags", RunFlags).of(self.config.path)

    def _resolve(self, reference: str) -> str:
        if by_key := cards.id_by_key(self.db, reference):
            return by_key
        digits = reference.lower().removeprefix("t_")
        shortest = 1 if reference.lower().startswith("t_") else _SHORTEST_BARE_PREFIX
        matches = cards.ids_starting(self.db, f"t_{digits}", 6) if len(digits) >= shortest else []
        if not matches:
            raise NotFound(
                f"No card '{reference}' on board {self.paths.name}. `list` shows their ids."
            )
        if len(matches) > 1:
            some = ", ".join(matches[:5]) + (", ..." if len(matches) > 5 else "")
            raise NotFound(f"'{reference}' could mean {some}. Give more of the id.")
        return matches[0]
