"""A done card's box is ticked, wherever its plan is and whatever its owner is doing to it."""

import pytest

from kanproof.api import Client
from kanproof.board.evidence import tracking
from kanproof.landing import ticks
from kanproof.model.errors import EmptyHandIn
from kanproof.model.evidence import CheckResult
from kanproof.plans.formats import read_plan
from tests.support.boards import do
from tests.support.repos import commit, git, head, write

PLAN = "\ufeff# Seeds\r\n\r\n- [ ] Sow\r\n- [ ] Water\r\n- [ ] Reap"


def ticked(text, *titles):
    for title in titles:
        text = text.replace(f"[ ] {title}", f"[x] {title}")
    return text


def text_of(file):
    return file.read_bytes().decode()


def load(queue, file):
    return Client(queue.person).load(file)["created"]


def hand_in(queue, card_id, files, **options):
    do(queue.person, "claim", task_id=card_id)
    write(queue.board.paths.workspaces / card_id, files)
    do(queue.person, "complete", task_id=card_id, summary="Done.", **options)


@pytest.mark.slow
def test_a_committed_plan_is_ticked_in_the_very_commits_that_are_tested(repo, make_queue):
    queue = make_queue(repo, checks={"tests": "./check.sh"}, protected=("TODO.md",), parallel=2)
    start = commit(repo, {"TODO.md": PLAN})
    sow, water, reap = load(queue, repo / "TODO.md")
    hand_in(queue, sow, {"sow": "1", "TODO.md": ticked(PLAN, "Sow", "Reap")})
    hand_in(queue, water, {"water": "1", "TODO.md": ticked(PLAN, "Water")})
    with pytest.raises(EmptyHandIn):
        hand_in(queue, reap, {"TODO.md": ticked(PLAN, "Reap")})
    queue.tick()
    for card in map(queue.card, (sow, water)):
        assert card.verified
        assert {each.commit for each in queue.facts(card.id, CheckResult)} == {card.landed_commit}
    assert head(repo) == queue.card(water).landed_commit
    assert text_of(repo / "TODO.md") == ticked(PLAN, "Sow", "Water")
    assert git(repo, "status", "--porcelain") == ""
    assert [entry.key for entry in read_plan(repo / "TODO.md").entries] == ["Reap"]

    git(repo, "rebase", "--force-rebase", start)
    tracking.follow(queue.board)
    assert text_of(repo / "TODO.md") == ticked(PLAN, "Sow", "Water")
    assert queue.card(sow).verified
    assert queue.card(water).verified


def test_uncommitted_and_staged_edits_stay_as_they_are(queue, repo):
    commit(repo, {"TODO.md": PLAN})
    sow, *_ = load(queue, repo / "TODO.md")
    hand_in(queue, sow, {"sow": "1"})
    staged = PLAN.replace("- [ ] Sow", "- [ ] Dig\r\n- [ ] Sow")
    write(repo, {"TODO.md": staged})
    git(repo, "add", "TODO.md")
    mine = staged.replace("Sow", "Sow.") + "\r\nA note.\r\n"
    write(repo, {"TODO.md": mine})
    queue.tick()
    assert queue.card(sow).verified
    assert text_of(repo / "TODO.md") == ticked(mine, "Sow")
    assert git(repo, "show", "HEAD:TODO.md").split() == ticked(PLAN, "Sow").split()
    assert git(repo, "show", ":TODO.md").split() == ticked(staged, "Sow").split()


@pytest.mark.slow
def test_a_tick_with_no_commit_neither_blocks_nor_conflicts_with_edits_to_the_plan(queue, repo):
    commit(repo, {"TODO.md": PLAN})
    sow, water, reap = load(queue, repo / "TODO.md")
    hand_in(queue, sow, {}, no_change=True)
    queue.tick()
    assert text_of(repo / "TODO.md") == ticked(PLAN, "Sow")
    assert list(ticks.uncommitted(queue.board)) == [str(repo / "TODO.md")]
    noted = PLAN.replace("Seeds", "Beans")
    hand_in(queue, water, {"TODO.md": noted})
    hand_in(queue, reap, {"TODO.md": f"{PLAN}\r\n- [ ] Sell\r\n"})
    queue.tick()
    expected = ticked(noted, "Sow", "Water", "Reap") + "\r\n- [ ] Sell\r\n"
    assert (text_of(repo / "TODO.md"), git(repo, "status", "--porcelain")) == (expected, "")


@pytest.mark.slow
@pytest.mark.parametrize("meanwhile", [False, True], ids=["base is still", "base has moved"])
def test_a_plan_that_ends_with_no_change_gets_one_tested_commit(
    queue, repo, monkeypatch, meanwhile
):
    start = commit(repo, {"TODO.md": ticked(PLAN, "Sow")})
    for card_id in (made := load(queue, repo / "TODO.md")):
        hand_in(queue, card_id, {}, no_change=True)
    if meanwhile:
        land = ticks.land
        monkeypatch.setattr(ticks, "land", lambda *a: (commit(repo, {"mine": "1"}), land(*a)))
    queue.tick()
    assert [(each.status, each.verified) for each in map(queue.card, made)] == [("done", False)] * 2
    assert text_of(repo / "TODO.md") == ticked(PLAN, "Sow", "Water", "Reap")
    assert git(repo, "rev-parse", "HEAD^") == start
    tested = {each.commit for card_id in made for each in queue.facts(card_id, CheckResult)}
    assert (head(repo) in tested, git(repo, "status", "--porcelain") == "") == (not meanwhile,) * 2


@pytest.mark.slow
def test_plans_that_git_does_not_have_are_ticked_in_place(queue, repo, tmp_path):
    files = [repo / "TODO.md", tmp_path / "outside.md"]
    for number, file in enumerate(files):
        file.write_bytes(PLAN.encode())
        file.chmod(0o640)
        hand_in(queue, load(queue, file)[number], {f"work{number}": "1"})
    queue.tick()
    assert [*map(text_of, files)] == [ticked(PLAN, "Sow"), ticked(PLAN, "Water")]
    assert {file.stat().st_mode & 0o777 for file in files} == {0o640}
    assert git(repo, "status", "--porcelain") == "?? TODO.md"


@pytest.mark.slow
def test_a_checkout_of_another_branch_is_left_clean_for_the_merge(queue, repo):
    commit(repo, {"TODO.md": PLAN})
    sow, *_ = load(queue, repo / "TODO.md")
    hand_in(queue, sow, {"sow": "1"})
    git(repo, "switch", "-c", "mine")
    queue.tick()
    assert git(repo, "status", "--porcelain") == ""
    assert git(repo, "show", "main:TODO.md").split() == ticked(PLAN, "Sow").split()


@pytest.mark.slow
def test_a_started_subtask_is_ticked_and_its_parent_with_the_last_one(queue, repo):
    plan = "- [-] 1. Grow\n  - [-] 1.1 Sow\n  - [ ] 1.2 Water\n  - [ ]* 1.3 Sing\n- [ ] 2. Reap\n"
    commit(repo, {"tasks.md": plan})
    sow, water, _ = load(queue, file := repo / "tasks.md")
    plan = plan.replace("[ ] 2.", "[-] 2.")  # the person's own mark, which must stay
    write(repo, {"tasks.md": plan})
    hand_in(queue, sow, {"sow": "1"})
    queue.tick()
    plan = plan.replace("[-] 1.1", "[x] 1.1")
    assert text_of(file) == plan
    hand_in(queue, water, {"water": "1"})
    queue.tick()
    assert text_of(file) == ticked(plan, "1.2").replace("[-] 1.", "[x] 1.")
    Client(queue.person).undo(sow)
    assert [entry.key for entry in read_plan(file).entries] == ["1.1", "2"]
