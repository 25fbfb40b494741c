"""Real git, fetching from and pushing to the stand-in for GitHub."""

import pytest

from kanproof.forges.branches import Branches
from kanproof.model.errors import ForgeError, Outage
from tests.support.github import Reply
from tests.support.repos import git, head


@pytest.mark.parametrize("rule", ["insteadOf", "pushInsteadOf"])
def test_a_users_rule_does_not_turn_https_into_ssh(forge, github, repo, rule):
    git(repo, "config", f"url.git@forge.invalid:.{rule}", f"{github.url}/")  # ssh is a stub here
    branches = Branches(forge, repo, "origin")
    branches.push(branches.fetch("main"), "side", over=None)
    assert github.git("rev-parse", "side") == head(repo)


@pytest.mark.parametrize(
    ("why", "is_outage"),
    [("failure", True), ("Internal Server Error", True), ("pre-receive hook declined", False)],
)
def test_a_push_rejected_for_the_servers_own_fault_is_an_outage(
    forge, github, repo, why, is_outage
):
    def packet(text):
        return f"{len(text) + 4:04x}{text}"

    report = packet("unpack ok\n") + packet(f"ng refs/heads/side {why}\n") + "0000"
    kind = {"Content-Type": "application/x-git-receive-pack-result"}
    reply = Reply(200, (packet(f"\x01{report}") + "0000").encode(), kind)
    github.intercept = lambda request: reply if request.method == "POST" else None
    with pytest.raises(ForgeError, match="remote rejected") as raised:
        Branches(forge, repo, "origin").push(head(repo), "side", over=None)
    assert isinstance(raised.value, Outage) == is_outage
