import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from kanproof.dispatch.service import LandingLoop
from kanproof.model.evidence import CheckResult, Cleared, Landed
from kanproof.receipts import signer
from kanproof.receipts.audit import audit
from kanproof.store import receipts
from tests.support.project import wait_for
from tests.support.repos import git, head, write


def land(queue, *fatal):
    script, config = Path(__file__).with_name("dying_lander.py"), msgspec.json.encode(queue.config)
    return subprocess.run([sys.executable, script, config, *fatal], capture_output=True, text=True)


@pytest.mark.slow
def test_a_lander_killed_at_any_boundary_lands_the_card_exactly_once(repo, queue):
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


def recover(queue, card_id):
    LandingLoop(queue.board).tick()
    card = queue.card(card_id)
    return card.verified and card
