import pytest

from kanproof.board import ratings
from kanproof.dispatch import dispatcher
from kanproof.model.errors import Forbidden, InvalidInput
from kanproof.model.settings import Landing
from kanproof.store import evidence
from tests.support import proof, repos
from tests.support.boards import Harness, do
from tests.support.landings import Queue
from tests.support.project import ask, cli, create


@pytest.fixture
def rated(tmp_path):
    """A board with one slot, on which a card has just been verified."""
    repo = repos.make_repo(tmp_path / "repo")
    queue = Queue(repo, checks={"any": "true"})
    card_id = queue.offer({"a": "a"})
    queue.tick()
    with Harness(landing=Landing(repo=str(repo), fidelity="critic"), max_parallel=1) as harness:
        harness.card_id = card_id
        yield harness


def purposes(harness):
    return [pick.purpose for pick in dispatcher.pick(harness.system)]


def remarks(harness):
    return ratings.report_notes(harness.person, harness.person.card(harness.card_id))


@pytest.mark.parametrize("grade", ["met", "unmet"])
def test_a_rating_is_shown_and_changes_nothing_else(rated, grade):
    facts = evidence.of_card(rated.person.db, rated.card_id)
    critic = rated.worker(rated.card_id)
    assert isinstance(rated.refusal("rate", critic, rating=grade, reasons=" "), InvalidInput)
    assert rated.refusal("review", critic, approve=False)
    do(critic, "rate", rating=grade, reasons="No docs.")
    rated.exit(critic)

    card = rated.card(rated.card_id)
    assert (card.status, card.verified, card.reason) == ("done", True, None)
    assert (card.fidelity.rating, card.fidelity.reasons) == (grade, "No docs.")
    assert evidence.of_card(rated.person.db, card.id) == facts
    flag = f"Verified, but {grade}, says lane critic: No docs."
    assert remarks(rated) == ([] if grade == "met" else [flag])
    assert purposes(rated) == []
    do(rated.person, "reopen", task_id=card.id)
    assert rated.card(card.id).fidelity is None


@pytest.mark.parametrize("ending", ["clean_exit", "timed_out", "block"])
def test_failures_are_bounded_and_harmless(rated, ending):
    for _ in range(2):
        critic = rated.worker(rated.card_id)
        if ending == "block":
            do(critic, "block", reason="I cannot tell.")
        rated.exit(critic, "clean_exit" if ending == "block" else ending)
    card = rated.card(rated.card_id)
    assert (card.status, card.verified, card.reason, purposes(rated)) == ("done", True, None, [])
    assert remarks(rated) == ["It has no fidelity rating, after 2 runs that gave none."]


def test_a_rating_never_takes_a_childs_slot(rated):
    first = rated.create(parents=[rated.card_id], workspace="scratch")
    assert purposes(rated) == ["work"]
    rated.work(first)
    rated.worker(rated.card_id)  # and it hangs
    rated.create(parents=[rated.card_id], workspace="scratch")
    assert purposes(rated) == ["work"]


def test_old_landings_are_left_alone(rated):
    rated.clock.now += ratings.RATED_WITHIN + 1
    assert purposes(rated) == []


def test_only_a_rating_run_may_rate(harness):
    card_id = harness.create(require_qc=True, reviewer="critic")
    harness.work(card_id)
    for board in harness.person, harness.worker(card_id):
        refusal = harness.refusal("rate", board, task_id=card_id, rating="met", reasons="Fine.")
        assert isinstance(refusal, Forbidden)


@pytest.mark.slow
def test_a_run_ends_with_the_rating_in_its_report(project):
    project.repo(fidelity="critic")
    project.set(default_lane="builder")
    project.lane("builder", "echo parsed > dates.txt; kanproof complete --summary Done")
    rate = "cat > $NOTES/prompt; kanproof rate partial --reasons 'No time zones.'"
    project.lane("critic", rate, role="reviewer")
    card_id = create("Parse dates", "--body", "Acceptance: handles time zones")

    result = cli("run")
    assert result.status == 0
    assert "Verified, but partial, says lane critic: No time zones." in result.out
    for part in "handles time zones", "+parsed", "kanproof rate":
        assert part in project.note("prompt")
    assert "No time zones." in cli("show", card_id).out
    assert ask("receipt", card_id)
    assert proof.faults() == set()
