"""A card that loses a race to land spends no try, and does not lose it again."""

import pytest

from kanproof.board.evidence.lost_races import LandingTurns
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.evidence import SentBack
from tests.support.boards import do
from tests.support.project import create, event_kinds


def reason(queue, card_id):
    return WaitReasons(queue.board).of(queue.card(card_id))


def lose_conflicts(queue, count):
    _, *losers = [queue.offer({"log.txt": f"{number}\n"}) for number in range(count + 1)]
    queue.tick()
    return losers


@pytest.mark.slow
def test_a_conflict_spends_no_try_and_only_colliding_work_waits_for_the_turn(queue):
    first, second = lose_conflicts(queue, 2)
    assert [queue.card(each).send_backs for each in (first, second)] == [0, 0]
    assert LandingTurns(queue.board).not_to_start() == set()

    do(queue.person, "claim", task_id=first)
    colliding, apart = queue.offer({"log.txt": "late\n"}), queue.offer({"other.txt": "x\n"})
    assert queue.tick() == [apart]
    assert f"waiting for {first}, which clashed with other work" in reason(queue, colliding)
    assert LandingTurns(queue.board).start_waits_for(second) == first

    queue.cancel(first)
    assert LandingTurns(queue.board).start_waits_for(second) == colliding
    assert queue.tick() == [colliding]
    assert LandingTurns(queue.board).not_to_start() == set()


@pytest.mark.slow
def test_a_failure_that_only_the_merge_shows_spends_no_try_and_holds_the_whole_base(queue):
    queue.offer({"defs.txt": "hello\n", "calls/first": "hello\n"})
    loser = queue.offer({"calls/second": "greet\n"})
    broken = queue.offer({"calls/third": "missing\n"})
    queue.tick()
    assert [queue.card(each).send_backs for each in (loser, broken)] == [0, 1]
    assert "passes without the work that landed" in queue.facts(loser, SentBack)[0].reason

    unrelated = queue.offer({"other.txt": "x\n"})
    queue.offer({"calls/second": "hello\n"}, loser)
    assert queue.tick() == [loser, unrelated]
    assert queue.card(loser).verified


@pytest.mark.slow
def test_eight_cards_that_each_add_a_changelog_line_all_land(project):
    project.set(max_parallel=4)
    project.repo({"app.sh": "echo ok\n", "CHANGELOG.md": "# Changes\n"})
    project.lane(
        "builder",
        """
        sed -i '/^[<=>|]\\{7\\}/d' CHANGELOG.md
        grep -q "$KANPROOF_TASK" CHANGELOG.md || echo "- $KANPROOF_TASK" >> CHANGELOG.md
        git add CHANGELOG.md && kanproof complete
        """,
        max_parallel=4,
    )
    ids = [create(f"Change {number}") for number in range(8)]
    status, cards = project.run()

    assert (status, [each["verified"] for each in cards.values()]) == (0, [True] * 8)
    lines = project.git("show", "main:CHANGELOG.md").splitlines()
    assert sorted(lines[1:]) == sorted(f"- {card_id}" for card_id in ids)
    assert max(event_kinds(card_id).count("sent_back") for card_id in ids) == 1
