"""The limits past which something is cut. A case gives what went in, and what came out."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kanproof.board.cards import reading
from kanproof.cluster.uploader import send_log
from kanproof.dispatch.dispatcher import Pass
from kanproof.mcp.toolbox import bounded
from kanproof.model.limits import KIB, MIB
from kanproof.util.logs import CappedLog
from tests.support.boards import do


class Cut(NamedTuple):
    name: str
    constant: str | None
    row: str | None
    edge: int
    says: str
    make: Callable


CUTS = []


def cut(*facts):
    return lambda make: CUTS.append(Cut(make.__name__, *facts, make))


@cut("LOG_BYTES", "A run's log", 8 * MIB, "bytes cut")
def log(_, size):
    output = f"first{'x' * (size - 9)}last"
    with CappedLog(Path("log")) as opened:
        opened.write(output.encode())
    kept = Path("log").read_text()
    assert (kept[:5], kept[-4:], len(kept) <= 8 * MIB) == ("first", "last", True)
    return output, kept


@cut(None, "A check's or deploy's log", MIB, "1 bytes cut")
def sent_log(harness, size):
    card_id, output = harness.create(), "x" * size
    Path("check.log").write_text(output)
    with harness.system.write():
        send_log(harness.system, card_id, Path("check.log"), "")
    return output, reading.read_log(harness.system, card_id, "check.log").decode()


@cut("PROMPT_BYTES", "A prompt", 26 * KIB, "[cut: ")
def body_in_a_prompt(harness, size):
    card_id = harness.create(body="x" * size)
    assert harness.card(card_id).body == "x" * size
    return "x" * size, do(harness.person, "context", task_id=card_id).context


@cut(None, "A tool's result", 128 * KIB, "128 KiB")
def result_of_a_tool(_, size):
    body = "x" * (size - len('{"body":""}'))
    result = bounded({"body": body})
    assert len(result) <= 128 * KIB
    return body, result


@cut(None, "Each `skipped_*` list", 100, "")
def skipped_cards(harness, count):
    made, done = [harness.create(assignee="nobody") for _ in range(count)], Pass()
    done.note_skipped(harness.system)
    return " ".join(made), " ".join(done.skipped_nonspawnable)
