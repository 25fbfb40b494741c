import pytest

from kanproof.git.command import Git
from kanproof.git.diffs import count_lines
from kanproof.guard.dependencies import named_in, new_between
from tests.support import repos

PYPROJECT = """
[project]
dependencies = ["Typing_Extensions>=4; python_version < '3.12'", "httpx[http2]"]
optional-dependencies.docs = ["sphinx"]
[dependency-groups]
dev = ["pytest", {include-group = "docs"}]
[tool.poetry]
dependencies = {python = "^3.11", attrs = {version = "*"}}
group.lint.dependencies.ruff = "*"
"""
GO_MOD = """module a.test/m
require a.test/one v1.0.0
require (
\ta.test/two v0.2.0
\ta.test/theirs v0.3.0 // indirect
)
exclude (
\ta.test/bad v1.0.0
)
"""
CARGO = """
dependencies = {serde = "1", json = {package = "serde_json"}}
target.'cfg(unix)'.dev-dependencies.nix = "0.29"
"""


@pytest.mark.parametrize(
    ("path", "text", "names"),
    [
        ("pyproject.toml", PYPROJECT, "attrs httpx pytest ruff sphinx typing-extensions"),
        (
            "requirements-dev.txt",
            "# a\r\n-r b.txt\r\nFlask==3\r\n-e git+ssh://h/r",
            "flask git+ssh://h/r",
        ),
        ("web/package.json", '{"name": "a", "devDependencies": {"@x/y": "1"}}', "@x/y"),
        ("go.mod", GO_MOD, "a.test/one a.test/two"),
        ("Cargo.toml", CARGO, "nix serde serde_json"),
        ("notes.txt", "flask", ""),
    ],
)
def test_a_manifest_names_its_packages(path, text, names):
    assert named_in(path, text) == set(names.split())


@pytest.mark.parametrize("text", ["{", "[]", '{"dependencies": 3}'])
def test_a_broken_manifest_is_not_taken_for_an_empty_one(text):
    assert named_in("package.json", text) is None


def test_only_what_a_change_adds_is_new(tmp_path):
    repo = repos.make_repo(tmp_path / "repo", {"requirements.txt": "flask==2\nattrs\n"})
    files = {"requirements.txt": "\ufeffFlask==3\nhttpx\n", "dev-requirements.in": "attrs\n"}
    repos.commit(repo, files)
    assert new_between(Git(repo), "HEAD^", "HEAD", files) == ("httpx",)
    assert count_lines(Git(repo), "HEAD^", "HEAD") == (3, 2)
