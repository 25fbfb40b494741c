import json
import shutil
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kanproof.model.errors import InvalidConfig, InvalidInput
from kanproof.model.settings import Landing
from kanproof.project.init import render_config, write_config
from tests.support.repos import git, make_repo, write


@pytest.fixture(autouse=True)
def install(tmp_path_factory, monkeypatch):
    """PATH holds git, and whatever stand-ins the test adds. Each records being started."""
    folder = tmp_path_factory.mktemp("bin")
    (folder / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(folder))
    yield lambda *names: write(folder, dict.fromkeys(names, f"#!/bin/sh\n: > {folder}/started"))
    assert not (folder / "started").exists()


def init(folder, agent=None, check=None, **options):
    return write_config(folder, agent=agent, check=check, **options)


def test_a_repository_gets_a_working_config_at_its_top(tmp_path, install):
    install("codex", "gemini", "pytest")
    repo = make_repo(tmp_path / "My Shop!", {"tests/test_a.py": ""}, branch="trunk")
    write(repo, {".env": "A=1"})
    made = init(repo / "tests")
    assert (made.path, made.created) == (repo / "kanproof.toml", True)
    assert made.guessed == {"agent": "codex", "checks": "pytest -q"}
    assert [warning for warning in made.warnings if warning.endswith('copy = [".env"]')]
    assert made.config.board.startswith("my-shop-")
    assert made.config.lanes[made.config.default_lane].agent == "codex"
    assert made.config.landing == Landing(
        repo=str(repo), base="trunk", checks={"tests": "pytest -q"}
    )
    assert "kanproof doctor" in made.next_steps[0]


PYTEST = {"tests/test_a.py": "def test_a(): ..."}
UNITTEST = {"tests/test_a.py": "import unittest"}
WITH_TOOLS = """
build-system.requires = ["hatchling"]
dependency-groups = { dev = ["pytest-cov", "ruff>=0.5"], types = ["mypy"], docs = ["mypy-doc"] }
tool.ruff.fix = true
tool.mypy.files = ["src"]
"""
NODE = {"package.json": json.dumps({"scripts": {"test": "jest"}, "devDependencies": {"jest": "1"}})}


@pytest.mark.parametrize(
    ("files", "programs", "checks", "setup"),
    [
        (
            PYTEST | {"uv.lock": ""},
            "pytest uv",
            ["pytest -q"],
            "uv sync && uv pip install -q pytest",
        ),
        (PYTEST | {"setup.py": ""}, "pytest", ["pytest -q"], "pip install -q -e . pytest"),
        (
            PYTEST | {"uv.lock": "", "pyproject.toml": WITH_TOOLS},
            "uv",
            ["pytest -q", "ruff check --no-fix", "mypy"],
            "uv sync --group types",
        ),
        (
            PYTEST | {"pyproject.toml": WITH_TOOLS},
            "",
            ["pytest -q", "ruff check --no-fix", "mypy"],
            "python3 -m venv .venv && pip install -q 'pip>=25.1' "
            "&& pip install -q -e . --group dev --group types",
        ),
        (
            PYTEST
            | {"uv.lock": "", "pyproject.toml": 'project.optional-dependencies.t = ["pytest"]'},
            "uv",
            ["pytest -q"],
            "uv sync --extra t",
        ),
        (
            PYTEST | {"requirements.txt": "b"},
            "",
            ["pytest -q"],
            "pip install -q -r requirements.txt pytest",
        ),
        (PYTEST | {"pyproject.toml": "not = [toml"}, "pytest", ["pytest -q"], None),
        (UNITTEST, "python3", ["python3 -m unittest discover -s tests"], None),
        (UNITTEST | {"tests/__init__.py": ""}, "python3", ["python3 -m unittest discover"], None),
        (NODE | {"package-lock.json": ""}, "", ["npm test"], "npm ci"),
        (NODE | {"pnpm-lock.yaml": ""}, "", ["pnpm test"], "pnpm install --frozen-lockfile"),
        (NODE | {"yarn.lock": ""}, "", ["yarn test"], "yarn install --frozen-lockfile"),
        ({"package.json": '\ufeff{"scripts": {"test": "node --test"}}'}, "", ["npm test"], None),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, "", [], None),
        ({"package.json": "[1]"}, "", [], None),
        (PYTEST | {"package.json": '{"dependencies": {"a": "1"}}'}, "pytest", ["pytest -q"], None),
        ({"Cargo.toml": "", "go.mod": ""}, "", ["cargo test --workspace", "go test ./..."], None),
        (
            {"go.work": "use (\n\t./a // first\n\t../b\n)\nuse .", "a/go.mod": "", "go.mod": ""},
            "",
            ["go test ./a/... ./..."],
            None,
        ),
        ({"Makefile": "test: tidy\ntidy:\n\tblack ."}, "", [], None),
        ({"Makefile": "all:\r\ntest: all\r\n"}, "", ["make test"], None),
        ({"Makefile": "test := 1"}, "", [], None),
    ],
)
def test_guesses(tmp_path, install, files, programs, checks, setup):
    install(*programs.split())
    landing = init(make_repo(tmp_path, files)).config.landing
    assert (list(landing.checks.values()), landing.setup) == (checks, setup)


@pytest.mark.parametrize(
    ("scripts", "checks"),
    [
        (
            {"test": "jest", "lint": "eslint .", "type-check": "tsc"},
            {"tests": "npm test", "lint": "npm run lint", "typecheck": "npm run type-check"},
        ),
        (
            {"test": "npm run lint && vitest run", "lint": "eslint ."},
            {"tests": "vitest run", "lint": "npm run lint"},
        ),
        (
            {"test": "npm run typecheck && node --test dist", "typecheck": "tsc"},
            {"tests": "npm test", "typecheck": "npm run typecheck"},
        ),
        (
            {"test": "jest --watchAll", "test:ci": "jest --watch=false"},
            {"tests": "npm run test:ci"},
        ),
        ({"test": "jest", "lint": "eslint --fix ."}, {"tests": "npm test"}),
        (
            {"test": "jest", "lint": "run-s lint:*", "lint:a": "prettier -w ."},
            {"tests": "npm test"},
        ),
        ({"test": "jest", "posttest": "npm publish"}, {}),
        ({"test": "npm test", "lint": 1}, {"tests": "npm test"}),
        ({"lint": "eslint ."}, {}),
    ],
)
def test_only_safe_scripts_become_checks(tmp_path, scripts, checks):
    repo = make_repo(tmp_path, {"package.json": json.dumps({"scripts": scripts})})
    assert init(repo).config.landing.checks == checks


def test_a_given_check_brings_only_the_set_up_that_it_needs(tmp_path):
    files = PYTEST | {"package.json": '{"dependencies": {"a": "1"}}', "package-lock.json": ""}
    for check, setup in ("sh test.sh", None), ("npx jest", "npm ci"):
        repo = make_repo(tmp_path / check, files)
        made = init(repo, agent="Claude", check=check)
        assert (made.config.landing.checks, made.config.landing.setup) == ({"tests": check}, setup)
        assert "agent" not in made.guessed


@given(st.text(min_size=1))
def test_any_command_survives_being_written(command):
    landing = Landing(repo="/", checks={"tests": command}, setup=command)
    written = tomllib.loads(render_config("b", "codex", landing))["landing"]
    assert written == {"checks": {"tests": command}, "setup": command}


def test_an_existing_config_is_kept_and_unused_flags_are_reported(tmp_path):
    write(make_repo(tmp_path), {"kanproof.toml": 'board = "mine"', "sub/a": ""})
    made = init(tmp_path / "sub", agent="codex", check="true")
    assert (made.created, made.path.read_text()) == (False, 'board = "mine"')
    assert [warning.split()[0] for warning in made.warnings] == ["--agent", "--check"]


def test_outside_a_repository_and_with_no_agent(tmp_path):
    made = init(tmp_path)
    assert (made.config.landing, made.config.lanes) == (None, {})
    assert "Define a lane" in made.next_steps[0]
    assert "git repository" in made.next_steps[1]


def test_a_repository_with_no_commits(tmp_path):
    git(tmp_path, "init")
    write(tmp_path, {"go.mod": ""})
    made = init(tmp_path, agent="codex")
    assert made.config.landing.checks == {"tests": "go test ./..."}
    assert "no commits" in made.next_steps[0]


def test_projects_of_one_name_get_different_boards(tmp_path):
    folders = [tmp_path / "a/商店", tmp_path / "b/商店"]
    for folder in folders:
        folder.mkdir(parents=True)
    assert len({init(folder).config.board for folder in folders}) == 2


def test_a_refusal_writes_nothing(tmp_path):
    with pytest.raises(InvalidInput, match="Did you mean 'codex'"):
        init(tmp_path, agent="codx")
    with pytest.raises(InvalidInput, match="cannot be blank"):
        init(tmp_path, check=" ")
    with pytest.raises(InvalidConfig, match="cannot be written"):
        init(tmp_path, path=tmp_path / "missing/kanproof.toml")
    assert list(tmp_path.iterdir()) == []
