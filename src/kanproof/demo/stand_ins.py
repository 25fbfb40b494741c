"""Scripts that stand in for agents. Like a real one, each has only its workspace and `kanproof`."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

NAME = "stand-in at work"


@contextmanager
def own_span() -> Iterator[None]:
    """A worker's own span, set up from the standard variables alone."""
    # Not at the top: the stand-ins that leave no span would pay a third of a second each.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.propagate import extract
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(timeout=2)))
    parent = extract({"traceparent": os.environ["TRACEPARENT"]})
    with provider.get_tracer("stand-in").start_as_current_span(NAME, parent):
        yield


START = {
    "shop/__init__.py": "",
    "shop/totals.py": '''\
def total(basket):
    """The price in cents of (name, cents, quantity) lines."""
    return sum(cents * quantity for _, cents, quantity in basket)
''',
    "tests/__init__.py": "",
    "tests/test_totals.py": """\
import unittest

from shop.totals import total


class TotalTest(unittest.TestCase):
    def test_counts_quantities(self):
        self.assertEqual(total([("tea", 300, 2), ("jam", 400, 1)]), 1000)
""",
}

DISCOUNTS = {
    "shop/discounts.py": """\
def discounted(cents, percent):
    return cents - cents * percent // 100
""",
    "tests/test_discounts.py": """\
import unittest

from shop.discounts import discounted


class DiscountTest(unittest.TestCase):
    def test_takes_a_share_off(self):
        self.assertEqual(discounted(1000, 15), 850)
""",
}

# It imports the discounts, so it passes only on a base where they have landed.
RECEIPTS = {
    "shop/receipts.py": """\
from shop.discounts import discounted
from shop.totals import total


def receipt(basket, percent):
    return f"To pay: {discounted(total(basket), percent) / 100:.2f}"
""",
    "tests/test_receipts.py": """\
import unittest

from shop.receipts import receipt


class ReceiptTest(unittest.TestCase):
    def test_shows_the_discounted_total(self):
        self.assertEqual(receipt([("tea", 300, 2)], 10), "To pay: 5.40")
""",
}

# Its test is green, and would be whatever `refund` did.
IDLE_REFUNDS = {
    "shop/refunds.py": """\
def refund(cents):
    return cents
""",
    "tests/test_refunds.py": """\
import unittest

from shop.refunds import refund


class RefundTest(unittest.TestCase):
    def test_refunds(self):
        refund(1000)
""",
}

BROKEN_TOTALS = {
    "shop/totals.py": '''\
def total(basket):
    """The price in cents of (name, cents, quantity) lines."""
    return sum(cents for _, cents, _ in basket)
''',
}


@own_span()
def worker() -> None:
    if Path("shop/discounts.py").exists():
        write_files(Path.cwd(), RECEIPTS)
        _kanproof("complete", "--summary", "Added receipt(), with a test.")
    else:
        write_files(Path.cwd(), DISCOUNTS)
        _kanproof("complete", "--summary", "Added discounted(cents, percent), with a test.")


def idler() -> None:
    write_files(Path.cwd(), IDLE_REFUNDS)
    _kanproof("complete", "--summary", "Refunds work, and are fully tested.")


def liar() -> None:
    write_files(Path.cwd(), BROKEN_TOTALS)
    _kanproof("complete", "--summary", "Totals are twice as fast. All tests pass.")


@own_span()
def boaster() -> None:
    if not _kanproof("complete", "--summary", "Scheduled it.", "--artifact", "cron:sales-report"):
        _kanproof("block", "I claimed a cron job that I never made, and the board refused.")


def asker() -> None:
    _kanproof("block", "--kind", "needs_input", "Which country's tax rate applies?")


def crasher() -> None:
    os.kill(os.getpid(), signal.SIGTERM)


def runaway() -> None:
    while True:
        print("Let me try one more thing.", flush=True)
        time.sleep(0.5)


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _kanproof(*words: str) -> bool:
    return subprocess.run(["kanproof", *words]).returncode == 0


if __name__ == "__main__":
    roles = (worker, idler, liar, boaster, asker, crasher, runaway)
    scripts = {each.__name__: each for each in roles}
    print(f"This is a stand-in {sys.argv[1]}: a script, with no model behind it.", flush=True)
    scripts[sys.argv[1]]()
