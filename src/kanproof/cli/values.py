"""Options whose values are more than a word."""

import sys
from argparse import ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

import msgspec

from kanproof.model.errors import InvalidInput
from kanproof.model.limits import BODY_BYTES, check_size


def body_from(args: Namespace) -> str | None:
    if args.body_file is None:
        body: str | None = args.body
        return body
    if args.body is not None:
        raise InvalidInput("Give --body or --body-file, not both.")
    if args.body_file != "-":
        from kanproof.inputs.files import read_text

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
