import pytest

from kanproof.api import Client
from tests.support import repos


@pytest.mark.slow
def test_pull_requests_that_tick_neighbouring_boxes_both_merge(queue, github, repo):
    plan = {"TODO.md": "- [ ] Sow\n- [ ] Water\n"}
    repos.commit(repo, plan)
    repos.git(repo, "push", "--quiet", github.bare, "main")
    repos.git(repo, "update-ref", "refs/remotes/origin/main", "main")
    sow, water = Client(queue.person).load(repo / "TODO.md")["created"]
    for card_id in (sow, water):
        queue.propose({f"{card_id}.txt": "done\n"}, card_id=card_id)
    for number, card_id in enumerate((sow, water), 1):
        queue.look(card_id)
        github.job(github.pulls[number]["head"])
        assert queue.look(card_id).verified, queue.card(card_id).reason
    assert queue.card(water).send_backs == 0
    assert repos.git(github.bare, "show", "main:TODO.md") == "- [x] Sow\n- [x] Water"
    assert repos.git(repo, "status", "--porcelain") == ""
