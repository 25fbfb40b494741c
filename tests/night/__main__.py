"""A bad night: cards are worked through kills, a full disk, clock jumps, an outage and a busy user.

The seed fixes the cards and the order of the faults. Where each falls is up to the scheduler.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from tests.night import invariants
from tests.night.campaign import FEWEST_CARDS, Campaign
from tests.night.environment import Environment
from tests.night.server import serving


def main():
    parser = argparse.ArgumentParser("python -m tests.night", description=__doc__)
    parser.add_argument("--cards", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--postgres", action="store_true", help="on a server that it starts")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder, to stay afterwards")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.cards < FEWEST_CARDS:
        parser.error(f"it takes {FEWEST_CARDS} cards for every kind of fault to be injected")
    if not args.inside:
        enter_namespaces()
    assert os.getpid() == 1, "--inside is for the first process of the namespaces"
    folder = args.keep or Path(tempfile.mkdtemp(prefix="night-", dir="/var/tmp"))
    env = Environment(folder.resolve())
    return run_night(env, args.cards, args.seed, postgres=args.postgres, keep=bool(args.keep))


def enter_namespaces():
    """In them, the disk is ours alone, no other process can be seen, and none outlives us."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *as_root, "--mount", "--net", "--pid", "--mount-proc", "--kill-child"]
    os.execvp("unshare", [*unshare, sys.executable, "-m", "tests.night", *sys.argv[1:], "--inside"])


def run_night(env, cards, seed, *, postgres, keep):
    started, is_good = time.monotonic(), False
    env.disk.mkdir(parents=True)
    size = f"size={64 + cards // 2}m"
    subprocess.run(["mount", "-t", "tmpfs", "-o", size, "night", env.disk], check=True)
    try:
        env.build()
        with serving(env) if postgres else nullcontext():
            env.kanproof("stats").check_returncode()
            campaign = Campaign(env, cards, seed)
            campaign.run(progress(cards, started))
            is_good = check_invariants(env, campaign.faults.injected)
            if postgres and (keep or not is_good):
                env.kanproof("backup", env.folder / "backup.db")
    finally:
        clean_up(env, keep=keep or not is_good)
    verdict = "Survived" if is_good else "FAILED"
    cpu = sum(os.times()[:4])
    print(f"{verdict}: seed {seed}, {time.monotonic() - started:.0f} s, {cpu:.0f} s of CPU.")
    return 0 if is_good else 1


def progress(cards, started):
    told = set()

    def say(begun):
        if begun >= 100 and (hundreds := begun // 100) not in told:
            told.add(hundreds)
            print(f"{begun} of {cards} begun after {time.monotonic() - started:.0f} s", flush=True)

    return say


def check_invariants(env, injected):
    endings = env.query(
        "SELECT CASE verified WHEN 1 THEN 'verified' ELSE status END, count(*)"
        " FROM cards GROUP BY 1"
    )
    print("Cards:", format_counts(dict(endings)))
    print("Runs:", format_counts(dict(env.query("SELECT outcome, count(*) FROM runs GROUP BY 1"))))
    print(
        "Writes acknowledged:",
        format_counts(Counter(what for what, *_ in invariants.acknowledged(env))),
    )
    print("Faults injected:", format_counts(injected))
    verdicts = [run_check(invariants.each_kind_of_fault_was_injected, injected)]
    verdicts += [run_check(check, env) for check in invariants.CHECKS]
    return all(verdicts)


def run_check(check, subject):
    wrong = list(check(subject))
    print(f"{'FAIL' if wrong else 'ok':4}  {check.__name__.replace('_', ' ')}", flush=True)
    for line in wrong[:10]:
        print(f"      {line}")
    return not wrong


def format_counts(counts):
    return ", ".join(f"{name} {count}" for name, count in counts.items())


def clean_up(env, *, keep):
    """The mount goes with its namespace, so what is kept moves to the folder that it covers."""
    copy = env.folder / "copy"
    if keep:
        (env.disk / "ballast").unlink(missing_ok=True)
        subprocess.run(["cp", "--archive", env.disk, copy], check=True)
    subprocess.run(["umount", "--lazy", env.disk], check=True)
    if keep:
        copy.replace(env.disk)
        print(f"Its files are in {env.folder}.")
    else:
        shutil.rmtree(env.folder)


sys.exit(main())
