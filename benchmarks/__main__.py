"""Runs each `bench_NAME.py` here. Its `measure(lab)` yields `Ratio`s."""

import argparse
import os
import platform
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.lab import Lab

NAMES = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)


def main():
    parser = argparse.ArgumentParser(
        prog="benchmarks", description="Exits 1 if a target is missed."
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--dir", default="/var/tmp", help="on a real disk; default: %(default)s")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"no benchmark {min(unknown)}; there are {', '.join(NAMES)}")

    print(
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, "
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n\n"
        "| Measure | ms | Baseline, ms | Ratio | Target |\n|---|--:|--:|--:|---|",
        flush=True,
    )
    all_met = True
    with tempfile.TemporaryDirectory(prefix="kanproof-bench-", dir=args.dir) as folder:
        lab = Lab(Path(folder).resolve())
        for name in args.names or NAMES:
            for ratio in import_module(f"benchmarks.bench_{name}").measure(lab):
                print(row(ratio), flush=True)
                all_met &= ratio.is_met
    return 0 if all_met else 1


def row(ratio):
    return (
        f"| {ratio.name} | {ratio.seconds * 1000:.2f} | {ratio.baseline * 1000:.2f} "
        f"| {ratio.value:.1f} | {ratio.at_most:g}, {'met' if ratio.is_met else 'MISSED'} |"
    )


raise SystemExit(main())
