"""The Python API. Replies are plain JSON values, in the shapes that `--json` prints."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from kanproof.board import onto, operations, registry, relocation
from kanproof.board.context import Board
from kanproof.model.errors import Forbidden
from kanproof.model.lifecycle import DISPATCHER, Actor
from kanproof.model.settings import Config
from kanproof.model.text import one_line
from kanproof.supervisor.client import RunClient

if TYPE_CHECKING:
    from kanproof.model.plans import Plan

StrPath = str | os.PathLike[str]


def connect(
    *, config: StrPath | None = None, db: StrPath | None = None, board: str | None = None
) -> "Client":
    """Open the board that the command line would. Inside a run, that is the run's own."""
    if run := RunClient.from_environment():
        return Client(run)
    return Client(open_board(read_config(config), db=os.fspath(db) if db else None, board=board))


def read_config(path: StrPath | None) -> Config:
    from kanproof.config.loading import find_config, load_config

    return load_config(Path(path) if path else find_config(Path.cwd()), _hermes_advice)


def _hermes_advice(key: str, value: object) -> str | None:
    from kanproof.hermes.differences import setting_advice

    return setting_advice(key, value)


def open_board(config: Config, *, db: str | None = None, board: str | None = None) -> Board:
    opened = Board(
        registry.locate(config, db=db, board=board), config, Actor(user_name(), "person")
    )
    relocation.follow_project(opened)
    opened.config = opened.run_flags().apply_to(config)
    onto.apply(opened)
    return opened


def user_name() -> str:
    names = ("KANPROOF_USER", "HERMES_PROFILE_NAME", "HERMES_PROFILE", "USER", "LOGNAME")
    name = next(filter(None, map(os.environ.get, names)), "user")
    return one_line(name.encode(errors="replace").decode(), 64)


class Client:
    """A connection to one board, for one thread. A refusal raises `KanproofError`."""

    def __init__(self, backend: Board | RunClient) -> None:
        self._backend = backend

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if isinstance(self._backend, Board):
            self._backend.close()

    def call(self, operation: str, /, **arguments: Any) -> Any:
        """Any operation, by name."""
        if isinstance(self._backend, Board):
            return operations.call(self._backend, operation, arguments)
        return self._backend.call(operation, arguments)

    def create(self, title: str, **options: Any) -> Mapping[str, Any]:
        """Add a card. The options are those of a plan's card, with `parents` for `after`."""
        card: Mapping[str, Any] = self.call("create", title=title, **options)
        return card

    def card(self, card_id: str) -> Mapping[str, Any]:
        card: Mapping[str, Any] = self.call("show", task_id=card_id)["task"]
        return card

    def load(self, plan: "StrPath | Plan", *, dry_run: bool = False) -> Mapping[str, Any]:
        """Bring the board into step with a plan, wholly or not at all."""
        from kanproof.plans.formats import read_plan

        plan = read_plan(Path(plan).expanduser()) if isinstance(plan, str | os.PathLike) else plan
        read = msgspec.structs.asdict(plan)
        warnings = read.pop("warnings")
        loaded = self.call("load", **read, dry_run=dry_run)
        return {**loaded, "warnings": [*warnings, *loaded["warnings"]]}

    def run(self, *, allow_red_base: bool = False, onto: str | None = None) -> Mapping[str, Any]:
        """Work and land until nothing can move, and give that night's report."""
        from kanproof.dispatch.run_until_idle import land_onto, run_until_idle

        if onto is not None:
            land_onto(self._own_board("run"), onto)
        board = self._own_board("run").acting_as(DISPATCHER)
        return self.report(since=run_until_idle(board, allow_red_base=allow_red_base))

    def undo(self, card_id: str, *, reason: str | None = None) -> Mapping[str, Any]:
        """Take a landed card's change off the base, and wait until that lands or is stopped."""
        from kanproof.dispatch.run_until_idle import land, require_sandbox

        board = self._own_board("undo").acting_as(DISPATCHER)
        require_sandbox(board)
        asked = self.call("undo", task_id=card_id, reason=reason)
        land(board, asked["task_id"])
        undoer = self.card(asked["task_id"])
        return {**asked, "status": undoer["status"], "reason": undoer["reason"]}

    def report(self, *, since: int | None = None) -> Mapping[str, Any]:
        """`since`, in epoch seconds, leaves out cards that were finished before then."""
        built: Mapping[str, Any] = self.call("report", since=since)
        return built

    def _own_board(self, verb: str) -> Board:
        if isinstance(self._backend, Board):
            return self._backend
        raise Forbidden(f"A worker may not use '{verb}'.")
