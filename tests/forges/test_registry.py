"""Where a forge is, and which token goes there."""

import pytest

from kanproof.forges import registry
from kanproof.forges.base import Address
from kanproof.forges.gitea import Gitea
from kanproof.forges.github import GitHub
from kanproof.model.errors import ForgeError, InvalidConfig
from kanproof.model.settings import Landing
from tests.support.boards import Clock
from tests.support.github import TOKEN
from tests.support.programs import require
from tests.support.repos import git, make_repo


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


def test_an_ssh_alias_stands_for_the_host_behind_it(tmp_path, no_real_token):
    """Real ssh reads a config of the test's own, and connects to nothing."""
    aliases = {"github.com-work": "github.com", "Work": "ssh.github.com"}
    aliases |= {"hub.example": "192.0.2.1", "git.example": "ssh.git.example"}
    config, ssh = tmp_path / "ssh_config", no_real_token.with_name("ssh")
    config.write_text("".join(f"Host {a}\nHostName {host}\n" for a, host in aliases.items()))
    ssh.unlink()
    ssh.write_text(f'#!/bin/sh\nexec {require("ssh")} -F {config} "$@"\n')
    ssh.chmod(0o755)
    repo, hosts = make_repo(tmp_path / "project"), []
    for alias in aliases:
        git(repo, "config", "remote.origin.url", f"git@{alias}:acme/shop.git")
        rules = Landing(repo=str(repo), forge="github", remote="origin")
        hosts.append(registry.address_of(rules).host)
    assert hosts == ["github.com", "github.com", "hub.example", "git.example"]


def test_a_remote_may_be_one_of_gits_shorthands(tmp_path):
    repo = make_repo(tmp_path / "project")
    git(repo, "config", "url.git@github.com:.insteadOf", "gh:")
    git(repo, "config", "remote.origin.url", "gh:acme/shop")
    address = registry.address_of(Landing(repo=str(repo), forge="github", remote="origin"))
    assert address == Address("github", "https://github.com", "acme/shop")


def test_each_host_gets_only_its_own_token(monkeypatch, no_real_token):
    hosted = Address("github", "https://github.com", "a/b")
    enterprise = Address("github", "https://hub.example", "a/b")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "for-enterprise\n")
    assert (GitHub.find_token(hosted), GitHub.find_token(enterprise)) == (None, "for-enterprise")
    no_real_token.write_text('#!/bin/sh\necho "for-$4"\n')
    assert GitHub.find_token(hosted) == "for-github.com"
    monkeypatch.delenv("GH_ENTERPRISE_TOKEN")
    monkeypatch.setenv("GH_TOKEN", "for-hosted")
    assert [*map(GitHub.find_token, (hosted, enterprise))] == ["for-hosted", "for-hub.example"]
    assert Gitea.find_token(Address("gitea", "https://tea.example", "a/b")) is None
    monkeypatch.setenv("GH_TOKEN", "two\nlines")
    with pytest.raises(ForgeError, match="GH_TOKEN holds") as refusal:
        GitHub.find_token(hosted)
    assert "lines" not in str(refusal.value)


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
    for name in ("GITEA_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN"):
        monkeypatch.setenv(name, TOKEN)

    def token(kind, site):
        return registry.for_reading(kind, None, site, "a/b").token

    assert (token("github", None), token("gitea", "https://git.example")) == (TOKEN, None)
    monkeypatch.chdir(repo := make_repo(tmp_path / "project"))
    git(repo, "config", "remote.origin.url", "git@git.example:acme/shop.git")
    assert token("gitea", "https://git.example") == TOKEN
    for site in ("https://other.example", "http://git.example"):
        assert (token("gitea", site), token("github", site)) == (None, None)
