"""Scripts that play agents. Like a real one, each has only its workspace and `kanproof`."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from kanproof.demo import shop
from kanproof.demo.own_span import own_span


@own_span()
def worker() -> None:
    if Path("shop/discounts.py").exists():
        write_files(Path.cwd(), shop.RECEIPTS)
        _kanproof("complete", "--summary", "Added receipt(), with a test.")
    else:
        write_files(Path.cwd(), shop.DISCOUNTS)
        _kanproof("complete", "--summary", "Added discounted(cents, percent), with a test.")


def liar() -> None:
    write_files(Path.cwd(), shop.BROKEN_TOTALS)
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
    plays = {play.__name__: play for play in (worker, liar, boaster, asker, crasher, runaway)}
    print(f"This is a stand-in {sys.argv[1]}: a script, with no model behind it.", flush=True)
    plays[sys.argv[1]]()
