import pytest

from kanproof.board.runs import workspaces
from kanproof.model.errors import InvalidInput, Refused
from kanproof.model.evidence import CheckResult, SentBack
from kanproof.observe import report
from tests.support.boards import do
from tests.support.project import cli, create
from tests.support.repos import commit, head, write


def claim(queue, **options):
    card_id = queue.create(**options)
    do(queue.person, "claim", task_id=card_id)
    return card_id, queue.board.paths.workspaces / card_id


def no_change(queue, card_id, summary="The tests pass as it is."):
    return do(queue.person, "complete", task_id=card_id, no_change=True, summary=summary)


def test_with_green_checks_it_is_done_releases_its_children_and_is_never_verified(queue, repo):
    card_id, folder = claim(queue, require_approval=True)
    child, tip = queue.create(parents=[card_id]), head(repo)
    write(folder, {"notes.txt": "half done\n"})
    with pytest.raises(Refused, match=r"has changes to notes\.txt"):
        no_change(queue, card_id)
    write(folder, {"notes.txt": None})
    with pytest.raises(InvalidInput, match="why no change"):
        no_change(queue, card_id, summary=None)

    assert no_change(queue, card_id).status == "blocked"
    assert do(queue.person, "approve", task_id=card_id).status == "landing"
    assert queue.card(child).status == "todo"
    assert queue.tick() == [card_id]

    card = queue.card(card_id)
    assert (card.status, card.verified, card.landed_commit) == ("done", False, None)
    assert "The tests pass as it is." in card.reason
    assert [(each.result, each.commit) for each in queue.facts(card_id, CheckResult)] == [
        ("pass", tip)
    ]
    assert (queue.card(child).status, head(repo)) == ("ready", tip)
    workspaces.remove_landed(queue.board, card_id)
    assert not folder.exists()
    do(queue.person, "cancel", task_id=child)
    built = report.build(queue.person)
    assert (built.groups[0].name, built.is_finished) == ("no_change", True)


@pytest.mark.parametrize("kind", ["check", "hidden_check"])
def test_a_card_whose_own_check_is_red_on_the_base_goes_back(queue, kind):
    card_id = queue.create(**{kind: "grep -q farewell defs.txt"})
    no_change(queue, card_id)
    queue.tick()
    assert queue.card(card_id).status == "ready"
    (why,) = queue.facts(card_id, SentBack)
    assert "on main, so the card cannot end with no change" in why.reason
    assert ("farewell" in why.reason + why.output) == (kind == "check")


def test_a_red_base_is_no_fault_of_the_card_which_waits(queue, repo):
    card_id = queue.create()
    no_change(queue, card_id)
    commit(repo, {"calls/second": "missing\n"})
    queue.tick()
    card = queue.card(card_id)
    assert (card.status, card.send_backs) == ("landing", 0)
    assert "undefined: missing" in card.reason
    commit(repo, {"calls/second": None})
    queue.clock.now += 60
    assert queue.tick() == [card_id]
    assert queue.card(card_id).status == "done"


def test_a_card_without_code_keeps_its_reason_too(queue):
    card_id = queue.create(workspace="scratch")
    no_change(queue, card_id, "The report exists.")
    assert queue.tick() == [card_id]
    assert "The report exists." in queue.card(card_id).reason


@pytest.mark.slow
@pytest.mark.extra
def test_a_reviewer_and_a_goal_can_each_accept_no_change(project):
    project.repo()
    project.lane("builder", "kanproof complete --no-change --summary 'It is so already.'")
    review = 'cat > "$NOTES/$KANPROOF_TASK"; kanproof diff && kanproof review --approve --score 1'
    project.lane("critic", review, role="reviewer")
    reviewed = [
        create("Reviewed", "--require-qc", "--reviewer", "critic"),
        create("Both", "--goal", "--reviewer", "critic"),
    ]
    create("Goal", "--goal", "--check", "test -f app.sh")
    create("Unmet", "--goal-max-turns", "1", "--check", "test -f missing")
    _, cards = project.run()
    groups = [cards[title]["group"] for title in ("Reviewed", "Both", "Goal", "Unmet")]
    assert groups == ["no_change"] * 3 + ["decision"], cli("report").out
    assert all("no change is needed" in project.note(card_id) for card_id in reviewed)
