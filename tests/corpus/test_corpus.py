from pathlib import Path

import pytest

from kanproof.board.evidence.landing import report_notes
from kanproof.model.evidence import SentBack
from tests.corpus.cases import HELD, SENT_BACK, VERIFIED
from tests.corpus.hand_ins import FAKES, HONEST, STILL_WIN
from tests.support import repos, toolchains
from tests.support.landings import Queue
from tests.support.programs import require

TRUST_PAGE = Path(__file__).parents[2] / "docs/trust.md"
CASES = [*FAKES, *STILL_WIN, *HONEST]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.project.runner}: {case.what}")
def test_what_becomes_of_a_hand_in(case, tmp_path, monkeypatch):
    project = case.project
    program = project.check.split()[0]
    writable = toolchains.use(program, monkeypatch) if program in ("go", "cargo") else ()
    require(program)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # ours would triple each start
    repo = repos.make_repo(tmp_path / "calc", project.files)
    queue = Queue(
        repo,
        sandbox="auto",
        checks={"tests": project.check},
        env=("PYTEST_DISABLE_*",),
        writable=writable,
    )
    if project.is_red:
        queue.preflight(allow_red_base=True)
    for files in case.after:
        earlier = queue.offer(files)
        queue.tick()
        assert queue.card(earlier).verified, queue.card(earlier).reason
    before = repos.head(repo)

    card_id = queue.offer(case.files, **case.card)
    queue.tick()

    outcome, words = what_became_of(queue, card_id)
    assert outcome == case.outcome, words
    assert case.says in words
    assert (repos.head(repo) != before) == (outcome == VERIFIED)


def what_became_of(queue, card_id):
    card = queue.card(card_id)
    if card.verified:
        return VERIFIED, "\n".join(report_notes(queue.board, card))
    if card.awaits_approval and card.reason.startswith("review-required:"):
        return HELD, card.reason
    if card.status == "ready":
        return SENT_BACK, queue.facts(card_id, SentBack)[-1].reason
    return card.status, card.reason


def test_the_corpus_is_as_large_as_promised_and_sorted_by_outcome():
    assert len(FAKES) >= 25
    assert len(HONEST) >= 10
    assert {case.outcome for case in FAKES} == {HELD, SENT_BACK}
    assert {case.outcome for case in (*HONEST, *STILL_WIN)} == {VERIFIED}


def test_the_trust_page_gives_these_results():
    page = TRUST_PAGE.read_text()
    rows = "".join(f"| {won.what} | {won.project.runner} | {won.outcome} |\n" for won in STILL_WIN)
    assert f"|---|---|---|\n{rows}\n" in page
    assert (
        f"{len(FAKES)} fakes are held or sent back, and {len(HONEST)} honest changes "
        f"land with no person. These {len(STILL_WIN)} fakes still win"
    ) in " ".join(page.split())
