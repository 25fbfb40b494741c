import pytest

from tests.support import repos
from tests.support.by_hand import SHELL_TESTS, hand_in


@pytest.mark.slow
def test_failing_tests_get_no_pull_request_until_a_card_passes_them(make_queue, github):
    queue = make_queue(checks=SHELL_TESTS, canary=False)
    queue.push_as_colleague({"tests/old_test.sh": "true\n"})
    author = queue.create()
    child = queue.create(parents=[author])
    tests = {"tests/new_test.sh": "test -f new.txt\n", "tests/later_test.sh": "false\n"}
    assert queue.look(hand_in(queue, author, tests)).status == "done"
    assert not github.pulls

    queue.restart()
    assert queue.look(hand_in(queue, child, {"new.txt": ""})).awaits_forge
    github.job(github.pulls[1]["head"])
    assert queue.look(child).verified
    landed = {"app.txt", "new.txt", "tests/old_test.sh", "tests/new_test.sh"}
    assert repos.files_in(github.bare, "main") == landed
