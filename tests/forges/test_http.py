"""Redirects, pages, caching and rate limits, and where the token goes on the way."""

import pytest

from kanproof.forges.branches import Branches
from kanproof.forges.github import GitHub
from kanproof.model.errors import ForgeError, Outage
from kanproof.util.http import retry_after
from tests.support.github import TOKEN, Reply, Server
from tests.support.repos import git

SPENT = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1800000900"}


@pytest.fixture
def elsewhere():
    server = Server(lambda request: Reply(200, b"the log"))
    yield server
    server.close()


def test_the_token_follows_no_redirect_or_link_to_another_host(forge, github, repo, elsewhere):
    for reply in (
        Reply(302, b"", {"Location": f"{elsewhere.url}/x.git/info/refs?service=git-upload-pack"}),
        Reply(200, [], {"Link": f'<{elsewhere.url}/next>; rel="next"'}),
    ):
        github.intercept = lambda request, reply=reply: reply
        with pytest.raises(ForgeError):
            forge.issues("agent")
        with pytest.raises(ForgeError):
            Branches(forge, repo, "origin").fetch("main")
    assert not elsewhere.requests

    github.intercept = lambda request: Reply(302, b"", {"Location": f"{elsewhere.url}/log"})
    assert forge.api.log("/logs") == "the log"
    assert "Authorization" not in elsewhere.requests[0].headers


def test_git_gets_the_token_by_no_argument_and_beside_no_other(forge, repo, no_real_token):
    spy = no_real_token.with_name("git")
    spy.write_text('#!/bin/sh\necho "$*" >> "$0.said"\nPATH=${PATH#*:} exec git "$@"\n')
    spy.chmod(0o755)
    git(repo, "config", "http.extraHeader", "Authorization: Basic b2xk")
    Branches(forge, repo, "origin").push(git(repo, "rev-parse", "HEAD"), "side", over=None)
    push = next(
        line for line in spy.with_suffix(".said").read_text().splitlines() if "push" in line
    )
    assert TOKEN not in push
    assert "Basic" not in push


def test_a_netrc_does_not_replace_the_token(forge, github, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password made-up\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    forge.repository()
    assert github.requests[-1].headers["Authorization"] == f"Bearer {TOKEN}"


def test_a_proxy_is_not_used_for_this_machine(forge, github, elsewhere, monkeypatch):
    monkeypatch.setenv("http_proxy", elsewhere.url)
    monkeypatch.setenv("no_proxy", "")
    assert (forge.repository().id, elsewhere.requests) == (github.id, [])


def test_a_renamed_repository_is_followed(forge, github):
    old, github.name = github.name, "acme/store"
    moved = Reply(301, {}, {"Location": f"/api/v3/repos/{github.name}"})
    github.intercept = lambda request: moved if request.path.endswith(old) else None
    assert (forge.repository().name, forge.issues("agent")) == ("acme/store", [])


def test_an_unchanged_answer_is_not_sent_twice_and_hides_no_new_page(forge, github):
    assert forge.repository() == forge.repository()
    assert "If-None-Match" in github.requests[-1].headers
    for _ in range(100):
        github.issue("An issue", "")
    assert len(forge.issues("agent")) == 100
    github.issues.insert(0, github.issues[0] | {"number": 1})  # it is listed last
    assert len(forge.issues("agent")) == 101


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (Reply(429, {}, {"Retry-After": "7"}), 7),
        (Reply(403, {}, SPENT), 900),
        (Reply(429, {}, {"Retry-After": "7", **SPENT}), 900),
        (Reply(403, {"message": "You have exceeded a secondary rate limit."}), 60),
    ],
)
def test_nothing_is_sent_until_a_rate_limit_has_passed(forge, github, clock, reply, seconds):
    github.intercept = lambda request: reply if len(github.requests) == 1 else None
    for wait in (seconds - 1, 1):
        with pytest.raises(Outage, match="rate limit"):
            forge.repository()
        clock.now += wait
    assert len(github.requests) == 1
    assert forge.repository().id == github.id


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        ("Thu, 01 Jan 1970 00:02:00 GMT", 100),
        ("Thursday, 01-Jan-70 00:02:00 GMT", 100),
        ("Thu Jan  1 00:02:00 1970", 100),
        ("Thu, 01 Jan 1970 00:00:01 GMT", 0),
        ("Thu, 01 Jan 99999999999 00:00:01 GMT", None),
        ("soon", None),
    ],
)
def test_retry_after_may_be_a_date_in_any_of_its_three_forms(asked, seconds):
    assert retry_after({"Retry-After": asked}, now=20) == seconds


def test_a_limit_that_goes_on_is_waited_out_for_longer_and_by_every_client(forge, github, clock):
    limit = Reply(403, {"message": "You have exceeded a secondary rate limit."})
    github.intercept = lambda request: limit if request.path.endswith("/issues") else None
    another = GitHub(forge.address, TOKEN, clock)
    for seconds in (60, 120, 240):
        another.repository()
        with pytest.raises(Outage):
            forge.issues("agent")
        clock.now += seconds - 1
        with pytest.raises(Outage, match="rate limit"):
            another.repository()
        clock.now += 1


def test_a_forge_that_is_down_is_an_outage_and_a_bad_token_is_not(forge, github, repo):
    github.intercept = lambda request: Reply(401, {"message": f"Bad credentials: {TOKEN}"})
    for ask in (forge.repository, lambda: Branches(forge, repo, "origin").fetch("main")):
        with pytest.raises(ForgeError) as refusal:
            ask()
        assert not isinstance(refusal.value, Outage)
        assert TOKEN not in str(refusal.value)
    github.intercept = lambda request: Reply(503, b"")
    for ask in (forge.repository, lambda: Branches(forge, repo, "origin").fetch("main")):
        with pytest.raises(Outage):
            ask()
