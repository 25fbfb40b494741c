"""Cards that have landed, made from stored evidence alone, with no repository."""

from kanproof.board.evidence import landing
from kanproof.model.evidence import Candidate, Check, CheckResult, HandIn, Judged
from kanproof.model.proof import Part, Proof
from kanproof.model.runs import Usage
from kanproof.store import evidence
from tests.support.boards import do

TESTED = Proof("tested", ("test_a.py::test_one", "test_a.py::test_two"))
UNTESTED = Proof("untested", untested=(Part("a.py", 3, 9), Part("b.py", 1, 1)))
CHECK = Check("tests", "pytest")


def land(harness, title, proof=TESTED, *, packages=(), needs_deploy=False, **judged):
    card_id, board = harness.create(title, check="true"), harness.system
    worker = harness.worker(card_id)
    do(worker, "complete", summary=f"Did this:\n{title}")
    harness.exit(worker, usage=Usage(cost_usd=0.25))
    commit = card_id[2:] * 5
    work = {"files": ("a.py", "b.py"), "lines": (20, 4), "new_dependencies": packages}
    merge = {"onto": "", "setup": None, "checks": (CHECK,), "needs_deploy": needs_deploy}
    ending = {"result": "pass", "exit_code": 0, "timed_out": False, "seconds": 1}
    texts = dict.fromkeys(("log", "log_digest", "output", "containment"), "")
    with board.write():
        card = board.card(card_id)
        hand_in = evidence.append(board.db, card_id, HandIn(run_id=None, commit=commit, **work), 0)
        board.change(card, hand_in_id=hand_in, base="main")
        landing.record_checks(
            board,
            card,
            Candidate(commit=commit, hand_in=commit, **merge),
            [CheckResult(check=CHECK, commit=commit, **ending, **texts)],
            Judged(commit=commit, proof=proof, **judged),
        )
        landing.land(board, card, commit)
    return card_id


def ask_question(harness, title="Add a cache", question="Redis or a file?"):
    card_id = harness.create(title)
    worker = harness.worker(card_id)
    do(worker, "block", reason=question)
    harness.exit(worker)
    return card_id
