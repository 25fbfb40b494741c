"""Runs each `bench_NAME.py` here. Its `measure(lab)` yields `Ratio`s and `Figure`s."""

import argparse
import os
import platform
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from benchmarks.lab import Lab, Unavailable
from benchmarks.ratios import HEADING, is_met

NAMES = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)


def main():
    args = parse_arguments()
    print(
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, "
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n\n{HEADING}",
        flush=True,
    )
    with tempfile.TemporaryDirectory(prefix="kanproof-bench-", dir=args.dir) as folder:
        installed = args.venv or (Path(sys.prefix) if args.smoke else None)
        lab = Lab(Path(folder).resolve(), smoke=args.smoke, installed=installed, cards=args.cards)
        verdicts = [run(name, lab) for name in args.names or NAMES]
    return 0 if all(verdicts) else 1


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="benchmarks", description="Exits 1 if a target is missed, or could not be measured."
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--dir", default="/var/tmp", help="on a real disk; default: %(default)s")
    parser.add_argument(
        "--smoke", action="store_true", help="tiny sizes and no targets, to see that they work"
    )
    parser.add_argument("--cards", type=int, metavar="N", help="how many `suites` works")
    parser.add_argument("--venv", type=Path, help="measure this install, instead of making one")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"no benchmark {min(unknown)}; there are {', '.join(NAMES)}")
    return args


def run(name, lab):
    """Print its rows, and say whether it met its targets. Standard output is the table alone."""
    all_met, began = True, time.monotonic()
    try:
        for result in import_module(f"benchmarks.bench_{name}").measure(lab):
            if lab.smoke:
                result = result._replace(at_most=None)
            print(result.row(), flush=True)
            all_met &= is_met(result)
    except Unavailable as reason:
        print(f"{name} was not measured: {reason}", file=sys.stderr)
        return False
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return all_met


raise SystemExit(main())
