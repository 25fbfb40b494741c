"""A bad night: cards are worked while processes are killed, the disk fills and the clock jumps.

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
from pathlib import Path

from tests.night import morning
from tests.night.campaign import FEWEST_CARDS, Campaign
from tests.night.scene import Scene


def main():
    parser = argparse.ArgumentParser("python -m tests.night", description=__doc__)
    parser.add_argument("--cards", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder, to stay afterwards")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.cards < FEWEST_CARDS:
        parser.error(f"it takes {FEWEST_CARDS} cards for every kind of fault to strike")
    if not args.inside:
        enter_namespaces()
    assert os.getpid() == 1, "--inside is for the first process of the namespaces"
    folder = args.keep or Path(tempfile.mkdtemp(prefix="night-", dir="/var/tmp"))
    return run_night(Scene(folder.resolve()), args.cards, args.seed, keep=bool(args.keep))


def enter_namespaces():
    """In them, the disk is ours alone, no other process can be seen, and none outlives us."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *as_root, "--mount", "--net", "--pid", "--mount-proc", "--kill-child"]
    os.execvp("unshare", [*unshare, sys.executable, "-m", "tests.night", *sys.argv[1:], "--inside"])


def run_night(scene, cards, seed, *, keep):
    started, is_good = time.monotonic(), False
    scene.disk.mkdir(parents=True)
    size = f"size={64 + cards // 2}m"
    subprocess.run(["mount", "-t", "tmpfs", "-o", size, "night", scene.disk], check=True)
    try:
        scene.build()
        campaign = Campaign(scene, cards, seed)
        campaign.run(progress(cards, started))
        is_good = judge(scene, campaign.faults.struck)
    finally:
        put_away(scene, keep=keep or not is_good)
    verdict = "Survived" if is_good else "FAILED"
    print(f"{verdict}: seed {seed}, {time.monotonic() - started:.0f} s.")
    return 0 if is_good else 1


def progress(cards, started):
    told = set()

    def say(begun):
        if begun >= 100 and (hundreds := begun // 100) not in told:
            told.add(hundreds)
            print(f"{begun} of {cards} begun after {time.monotonic() - started:.0f} s", flush=True)

    return say


def judge(scene, struck):
    endings = scene.query(
        "SELECT iif(verified, 'verified', status), count(*) FROM cards GROUP BY 1"
    )
    print("Cards:", spell(dict(endings)))
    print("Runs:", spell(dict(scene.query("SELECT outcome, count(*) FROM runs GROUP BY 1"))))
    print("Writes acknowledged:", spell(Counter(what for what, *_ in morning.acknowledged(scene))))
    print("Faults that struck:", spell(struck))
    verdicts = [tell(morning.each_kind_of_fault_struck, struck)]
    verdicts += [tell(check, scene) for check in morning.CHECKS]
    return all(verdicts)


def tell(check, subject):
    wrong = list(check(subject))
    print(f"{'FAIL' if wrong else 'ok':4}  {check.__name__.replace('_', ' ')}", flush=True)
    for line in wrong[:10]:
        print(f"      {line}")
    return not wrong


def spell(counts):
    return ", ".join(f"{name} {count}" for name, count in counts.items())


def put_away(scene, *, keep):
    """The mount goes with its namespace, so what is kept moves to the folder that it covers."""
    copy = scene.folder / "copy"
    if keep:
        (scene.disk / "ballast").unlink(missing_ok=True)
        subprocess.run(["cp", "--archive", scene.disk, copy], check=True)
    subprocess.run(["umount", "--lazy", scene.disk], check=True)
    if keep:
        copy.replace(scene.disk)
        print(f"Its files are in {scene.folder}.")
    else:
        shutil.rmtree(scene.folder)


sys.exit(main())
