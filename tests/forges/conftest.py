import os
from itertools import chain

import pytest

from kanproof.forges.base import Address
from kanproof.forges.registry import forge_class
from kanproof.model.ci import Requirement
from kanproof.model.settings import FORGES
from tests.support.boards import Clock
from tests.support.github import TOKEN, GitHub
from tests.support.pulls import PullQueue
from tests.support.repos import git, make_repo


@pytest.fixture(autouse=True)
def no_real_token(monkeypatch, tmp_path):
    """Neither the developer's variables nor their `gh` or `ssh` are ever asked."""
    for name in chain(*FORGES.values()):
        monkeypatch.delenv(name, raising=False)
    gh = tmp_path / "bin" / "gh"
    gh.parent.mkdir()
    for program in (gh, gh.with_name("ssh")):
        program.write_text("#!/bin/sh\nexit 1\n")
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(gh.parent), prepend=os.pathsep)
    return gh


@pytest.fixture
def github(tmp_path, monkeypatch, no_real_token):
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
    server = GitHub(tmp_path)
    yield server
    server.close()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def forge(github, clock):
    return forge_class("github")(Address("github", github.url, github.name), TOKEN, clock)


@pytest.fixture
def repo(github, tmp_path):
    repo = make_repo(tmp_path / "project", {"app.txt": "one\n"})
    git(repo, "push", "--quiet", github.bare, "main")
    git(repo, "remote", "add", "origin", f"{github.url}/{github.name}.git")
    return repo


@pytest.fixture
def make_queue(github, repo):
    made = []

    def make(**rules):
        usual = {"forge": "github", "remote": "origin", "required_checks": (Requirement("test"),)}
        made.append(PullQueue(github, repo, **usual | rules))
        return made[-1]

    yield make
    for queue in made:
        queue.board.close()


@pytest.fixture
def queue(make_queue):
    return make_queue()
