import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import psutil
import pytest

from kanproof import api
from kanproof.dispatch.service import LandingLoop
from kanproof.landing.attempts import MOST_CRASHES, unfinished_starts
from kanproof.model.evidence import CheckResult, Cleared, Landed
from kanproof.receipts import signer
from kanproof.receipts.audit import audit
from kanproof.store import receipts
from tests.support.project import ask, create, spawn, wait_for
from tests.support.repos import git, head, write


def dispatcher(queue):
    script = Path(__file__).with_name("dying_dispatcher.py")
    return [sys.executable, script, msgspec.json.encode(queue.config)]


def land(queue, *fatal):
    return subprocess.run([*dispatcher(queue), *fatal], capture_output=True, text=True)


@pytest.mark.slow
def test_a_dispatcher_killed_at_any_boundary_lands_the_card_exactly_once(repo, queue):
    write(repo, {"staged.txt": "mine\n", "draft.txt": "mine\n", "defs.txt": "greet\nmine\n"})
    git(repo, "add", "staged.txt")
    mine = git(repo, "status", "--porcelain")
    queue.offer({"count.txt": "none\n"})
    counting = land(queue)
    boundaries = counting.stdout.splitlines()
    assert {"before commit 1", "after git merge 1", "after git notes 1"} <= {*boundaries}, counting

    for boundary in boundaries:
        old, card_id = head(repo), queue.offer({"count.txt": f"{boundary}\n"})
        killed = land(queue, boundary)
        assert killed.returncode == -signal.SIGKILL, (boundary, killed.stderr)
        assert git(repo, "status", "--porcelain") == mine, boundary

        card = wait_for(lambda: recover(queue, card_id))  # noqa: B023

        assert git(repo, "rev-list", "--first-parent", f"{old}..main") == card.landed_commit
        facts = [len(queue.facts(card_id, kind)) for kind in (CheckResult, Cleared, Landed)]
        events = [queue.events(card_id).count(kind) for kind in ("landed", "verified")]
        assert (facts, events, card.send_backs) == ([1, 1, 1], [1, 1], 0), boundary
        receipt = receipts.of_card(queue.board.db, card).envelope
        assert signer.read_notes(repo)[card.landed_commit].decode() == receipt, boundary
        assert (repo / "count.txt").read_text() == f"{boundary}\n"
        assert git(repo, "status", "--porcelain") == mine, boundary

    assert audit(queue.board, [repo]).findings == []
    assert receipts.not_noted(queue.board.db) == []
    assert [path.name for path in (repo / ".git").glob("*") if "kanproof" in path.name] == []
    git(repo, "fsck")


@pytest.mark.slow
def test_a_check_that_keeps_killing_its_dispatcher_blocks_only_its_card(repo, make_queue, tmp_path):
    pid = tmp_path / "pid"
    # The sound card's check is the slower, so it dies too whenever the two run side by side.
    check = f"if [ -e fatal ]; then kill -KILL $(cat {pid}); fi; [ ! -e sound.txt ] || sleep 2"
    queue = make_queue(repo, checks={"tests": check}, parallel=2)
    sound, fatal = queue.offer({"sound.txt": "x\n"}), queue.offer({"fatal": "x\n"})

    def is_blocked():
        with subprocess.Popen(dispatcher(queue), stdout=subprocess.DEVNULL) as process:
            pid.write_text(str(process.pid))
        return queue.card(fatal).status == "blocked"

    wait_for(is_blocked)

    assert queue.events(fatal).count("checks_started") >= MOST_CRASHES
    assert f"`kanproof unblock {fatal}`" in queue.card(fatal).reason
    assert queue.card(sound).verified
    assert not unfinished_starts(queue.board)


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["dispatch", "run"])
def test_only_a_kill_counts_against_a_card_and_only_until_its_checks_end(project, verb):
    project.lane("only", "true")
    card_id = create("a card", "--check", "exec sleep 600")
    ask("complete", card_id, "--summary", "done")

    def is_checking(process):
        with suppress(psutil.Error):
            return any(c.name() == "sleep" for c in psutil.Process(process.pid).children(True))

    counts = []
    with api.open_board(api.read_config(None)) as board:
        for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
            with spawn(verb) as process:
                wait_for(partial(is_checking, process))
                process.send_signal(number)
                process.communicate()
            counts.append(unfinished_starts(board).total())
    assert counts == [0, 1, 0]


def recover(queue, card_id):
    LandingLoop(queue.board).tick()
    card = queue.card(card_id)
    return card.verified and card
