"""What verbs share: the `Invocation` that each is given, and parsers of option values."""

import os
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec

from kanproof import api
from kanproof.board.context import Board
from kanproof.cli import output
from kanproof.model.errors import Forbidden, InvalidInput, KanproofError, NotFound
from kanproof.model.limits import BODY_BYTES, check_size
from kanproof.model.settings import Config
from kanproof.supervisor.client import RunClient


class Invocation:
    """One run of a verb: its arguments, the board that they name, and the way to reply."""

    def __init__(self, verb: str, args: Namespace) -> None:
        self.verb = verb
        self.args = args
        self.json: bool = args.json
        self.run = RunClient.from_environment()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "board" in vars(self):
            self.board.close()

    @cached_property
    def config(self) -> Config:
        self.refuse_in_run()
        return api.read_config(self.args.config)

    @cached_property
    def board(self) -> Board:
        """The board itself, which a worker never gets."""
        return api.open_board(self.config, db=self.args.db, board=self.args.board)

    @cached_property
    def client(self) -> api.Client:
        other_board = self.args.board not in (None, os.environ.get("KANPROOF_BOARD"))
        if self.run and (self.args.db or self.args.config or other_board):
            raise Forbidden("A worker reaches only its own board, so it cannot name another.")
        return api.Client(self.run or self.board)

    def refuse_in_run(self) -> None:
        if self.run:
            raise Forbidden(f"A worker may not use '{self.verb}'.")

    def call(self, operation: str, *from_args: str, **arguments: Any) -> Any:
        """Call an operation, passing on those options named in `from_args` that were given."""
        given = {name: getattr(self.args, name) for name in from_args}
        given = {name: value for name, value in given.items() if value is not None}
        reply = self.client.call(operation, **given | arguments)
        self.warn_all(reply.get("warnings", ()) if isinstance(reply, dict) else ())
        return reply

    def warn_all(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            output.warn(warning)

    def answer(self, reply: Any, text: str | Callable[[], str]) -> None:
        if self.json:
            output.say_json(reply)
        elif rendered := text if isinstance(text, str) else text():
            output.say(rendered)

    def for_each(
        self, ids: Iterable[Any], action: Callable[[Any], Any], describe: Callable[[Any], str]
    ) -> int:
        """Apply an action to each card, and return the exit status.

        An unknown id changes nothing. Any other error affects only its own card. With several
        cards, the JSON reply is a list.
        """
        first, *others = ids
        if not others:
            self.answer(reply := action(first), describe(reply))
            return 0
        replies, status = [], 0
        for card_id in dict.fromkeys(map(self._find, (first, *others))):
            try:
                replies.append(action(card_id))
            except KanproofError as error:
                replies.append(error.to_json() | {"task_id": card_id})
                status = max(status, output.fail(error, as_json=False))
            else:
                if not self.json:
                    output.say(describe(replies[-1]))
        self.answer(replies, "")
        return status

    def _find(self, reference: str) -> str:
        try:
            if self.run:
                return str(self.client.call("show", task_id=reference)["task"]["id"])
            return self.board.card(reference).id
        except NotFound as error:
            hint = " Give text with --reason." if "reason" in self.args else ""
            raise NotFound(f"{error} Nothing was changed.{hint}") from None

    def card_and_words(self, words: list[str]) -> tuple[str | None, list[str]]:
        """Split words into a card's id and text. Inside a run, the id may be left out."""
        is_id = bool(words) and words[0].startswith("t_") and words[0][2:].isalnum()
        return (words[0], words[1:]) if words and (is_id or not self.run) else (None, words)


def body_from(args: Namespace) -> str | None:
    if args.body_file is None:
        body: str | None = args.body
        return body
    if args.body is not None:
        raise InvalidInput("Give --body or --body-file, not both.")
    if args.body_file != "-":
        from kanproof.config.values import read_text

        return read_text(Path(args.body_file).expanduser(), BODY_BYTES)
    typed = sys.stdin.buffer.read(BODY_BYTES + 1)
    check_size("The body", len(typed), BODY_BYTES)
    return typed.decode("utf-8-sig", "surrogateescape")


def json_object(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        example = '{"tests": 12}'
        raise ArgumentTypeError(
            f"it must be a JSON object, such as '{example}' ({error})"
        ) from None


def artifact(text: str) -> dict[str, str]:
    kind, _, artifact_id = text.partition(":")
    if not (kind and artifact_id):
        raise ArgumentTypeError(f"'{text}' is not KIND:ID, as in cron:3f2a9c or file:notes.md")
    return {"kind": kind, "id": artifact_id}


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value <= 86400:
        raise ArgumentTypeError("it must be more than 0, and at most 86400")
    return value


def count(text: str) -> int:
    value = int(text)
    if not 1 <= value <= 1_000_000:
        raise ArgumentTypeError("it must be from 1 to 1000000")
    return value
