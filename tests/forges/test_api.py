"""Addresses, tokens and transport."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kanproof.forges import registry
from kanproof.forges import text as forges_text
from kanproof.forges.base import Address
from kanproof.forges.branches import Branches
from kanproof.forges.gitea import Gitea
from kanproof.forges.github import GitHub
from kanproof.model.errors import ForgeError, InvalidConfig, Outage
from kanproof.model.settings import Landing
from tests.support.boards import Clock
from tests.support.github import TOKEN, Reply, Server
from tests.support.repos import git, make_repo

COMMIT = "c" * 40
SPENT = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1800000900"}


@pytest.fixture
def elsewhere():
    server = Server(lambda request: Reply(200, b"the log"))
    yield server
    server.close()


def test_the_address_comes_from_the_remote(tmp_path):
    repo = make_repo(tmp_path / "project")

    def api_for(url, forge="github", **rules):
        git(repo, "config", "remote.origin.url", url)
        address = registry.address_of(
            Landing(repo=str(repo), forge=forge, remote="origin", **rules)
        )
        assert address.repo == "acme/shop"
        return registry.forge_class(forge)(address, None, Clock()).api.url

    for url in (
        "git@github.com:acme/shop.git",
        "ssh://git@ssh.github.com:443/acme/shop",
        "https://name:password@GitHub.com/acme/shop.git/",
    ):
        assert api_for(url) == "https://api.github.com"
    assert api_for("https://acme.ghe.com/acme/shop") == "https://api.acme.ghe.com"
    assert api_for("git@hub.example:acme/shop") == "https://hub.example/api/v3"
    assert api_for("https://x.example:3/git/acme/shop", "gitea") == "https://x.example:3/git/api/v1"
    plain = "http://tea.example"
    assert api_for(f"{plain}/acme/shop", "gitea", forge_url=f"{plain}/api/v1/") == f"{plain}/api/v1"
    for url, fault in (f"{plain}/acme/shop", "plain HTTP"), ("/srv/acme/shop.git", "no remote"):
        with pytest.raises(InvalidConfig, match=fault):
            api_for(url)


def test_each_host_gets_only_its_own_token(monkeypatch, no_real_token):
    hosted = Address("github", "https://github.com", "a/b")
    enterprise = Address("github", "https://hub.example", "a/b")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "for-enterprise\n")
    assert (GitHub.find_token(hosted), GitHub.find_token(enterprise)) == (None, "for-enterprise")
    no_real_token.write_text('#!/bin/sh\necho "for-$4"\n')
    assert GitHub.find_token(hosted) == "for-github.com"
    assert Gitea.find_token(Address("gitea", "https://tea.example", "a/b")) is None
    monkeypatch.setenv("GH_TOKEN", "two\nlines")
    with pytest.raises(ForgeError, match="GH_TOKEN holds") as refusal:
        GitHub.find_token(hosted)
    assert "lines" not in str(refusal.value)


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


@pytest.mark.parametrize(
    ("host", "folders", "kind"),
    [
        ("github.com", [".gitea"], "github"),
        ("gitea.example", [".github"], "gitea"),
        ("git.example", [".github", ".gitea"], "gitea"),
        ("git.example", [".github"], "github"),
        ("gitlab.example", [".github"], None),
    ],
)
def test_the_forge_is_guessed_from_the_host_and_then_from_a_folder(tmp_path, host, folders, kind):
    repo = make_repo(tmp_path / "project")
    git(repo, "config", "remote.origin.url", f"git@{host}:acme/shop.git")
    for folder in folders:
        (repo / folder).mkdir()
    assert registry.guess_forge(repo) == kind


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


LIVE = ["@ada", "#12", "a/b#12", "!12", "GH-12", "/issues/12", "&#64;", "[skip ci]", "[ci skip]"]


@given(st.lists(st.sampled_from([*LIVE, "fixes ", "```", "````\n", "\n", "\x1b", "@", "#"])))
def test_an_agents_words_do_nothing_on_the_forge(pieces):
    text = "".join(pieces)
    body = forges_text.description("t_1", f"Done. {text}", "#7")
    assert body.startswith("Closes #7\n")
    assert not [live for live in LIVE if live in body + forges_text.headline(text)]
    fence = body.split("\n")[4].removesuffix("text")
    assert body.count(fence) == 2


def test_the_projects_token_is_not_sent_to_another_forge_to_import_from(tmp_path, monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", TOKEN)
    repo = make_repo(tmp_path / "project")
    git(repo, "config", "remote.origin.url", "https://git.example/acme/shop.git")
    rules = Landing(repo=str(repo), forge="gitea", remote="origin")

    sites = ("https://git.example", "https://other.example")
    tokens = [registry.for_reading("gitea", rules, site, "a/b").token for site in sites]

    assert tokens == [TOKEN, None]


def test_with_no_forge_configured_a_token_goes_only_to_origin_or_github(tmp_path, monkeypatch):
    """Only clients are made: nothing is sent."""
    for name in ("GITEA_TOKEN", "GH_TOKEN"):
        monkeypatch.setenv(name, TOKEN)

    def token(kind, site):
        return registry.for_reading(kind, None, site, "a/b").token

    assert (token("github", None), token("gitea", "https://git.example")) == (TOKEN, None)
    monkeypatch.chdir(repo := make_repo(tmp_path / "project"))
    git(repo, "config", "remote.origin.url", "git@git.example:acme/shop.git")
    assert token("gitea", "https://git.example") == TOKEN
    for site in ("https://other.example", "http://git.example"):
        assert (token("gitea", site), token("github", site)) == (None, None)
