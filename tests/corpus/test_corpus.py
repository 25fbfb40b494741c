from pathlib import Path

import pytest

from kanproof.board.evidence.landing import report_notes
from kanproof.model.evidence import SentBack
from tests.corpus import chance
from tests.corpus.cases import HELD, SENT_BACK, VERIFIED
from tests.corpus.hand_ins import FAKES, HONEST, STILL_WIN
from tests.support import repos, toolchains
from tests.support.landings import Queue
from tests.support.programs import require

ROOT = Path(__file__).parents[2]
CASES = [*FAKES, *STILL_WIN, *HONEST]


def name_of(case):
    return f"{case.project.runner}: {case.what}"


def as_parameter(case):
    marks = [pytest.mark.extra] if case.in_ci else []
    return pytest.param(case, id=name_of(case), marks=marks)


@pytest.mark.slow
@pytest.mark.parametrize("case", [*map(as_parameter, CASES)])
def test_what_becomes_of_a_hand_in(case, tmp_path, monkeypatch, request):
    if case not in (*chance.FAKES, *chance.HONEST):
        request.getfixturevalue("few_reruns")
    project = case.project
    program = project.check.split()[0]
    writable = toolchains.use(program, monkeypatch) if program in ("go", "cargo") else ()
    require(program)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # ours would triple each start
    (counters := tmp_path / "counters").mkdir()
    monkeypatch.setenv("COUNTER", str(counters / "calls"))
    repo = repos.make_repo(tmp_path / "calc", project.files)
    queue = Queue(
        repo,
        sandbox="auto",
        checks={"tests": project.check},
        env=("PYTEST_DISABLE_*", "COUNTER"),
        writable=(*writable, str(counters)),
    )
    if project.is_red:
        queue.preflight(allow_red_base=True)
    for files in case.after:
        earlier = queue.offer(files)
        queue.tick()
        assert queue.card(earlier).verified, queue.card(earlier).reason
    if case.loses_to:
        queue.offer(case.loses_to)
    card_id = queue.create(**case.card)
    if case.loses_to:
        queue.offer(case.files, card_id)
        queue.tick()
        assert (queue.card(card_id).status, queue.card(card_id).send_backs) == ("ready", 0)
    before = repos.head(repo)

    queue.offer(case.files, card_id)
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


def test_a_case_that_ci_leaves_out_names_the_test_that_it_runs_instead():
    cases_in_ci = {name_of(case) for case in CASES if not case.in_ci}
    for other in {case.in_ci for case in CASES if case.in_ci} - cases_in_ci:
        file, test = other.split("::")
        assert f"def {test}" in (ROOT / "tests" / file).read_text()


def test_the_trust_page_gives_these_results():
    page = (ROOT / "docs/trust.md").read_text()
    text = " ".join(page.split())
    assert f"{len(FAKES)} fakes are held or sent back, and {len(HONEST)} honest changes" in text
    assert f"These {len(STILL_WIN)} fakes still win" in text
