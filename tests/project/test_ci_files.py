import json
import shlex
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kanproof.project.ci_files import read_jobs
from kanproof.project.init import write_config
from kanproof.project.recipes import go, node, python, rust
from kanproof.project.recipes.base import Project
from tests.support.repos import make_repo, write

GITHUB, GITEA, GITLAB = ".github/workflows/ci.yml", ".gitea/workflows/ci.yaml", ".gitlab-ci.yml"
PLAIN = """\
on: [push]
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - run: |
          go vet ./...
          go test -race -short ./...
"""
WITH_ANCHORS = """\
"on": {pull_request: }
shared: &linux
  runs-on: ${{ matrix.os }}
  strategy: {matrix: {os: [ubuntu-latest, windows-latest]}}
  steps: [&vet {run: go vet ./...}, *vet, {run: go test -short}]
jobs:
  test: {<<: *linux}
"""
PIPELINE = """\
spec: {inputs: {}}
---
.go: {script: [go vet ./..., [go test -short ./...], !reference [.other, script]]}
.base: {extends: .go}
test: {extends: [.base]}
optional: {script: go test -tags slow, allow_failure: true}
"""


def workflow(*steps, **job):
    steps = [{"run": step} if isinstance(step, str) else step for step in steps]
    return json.dumps({"on": "push", "jobs": {"test": {"steps": steps, **job}}})


def jobs_in(text, name=GITHUB, makefile=""):
    return read_jobs([name], lambda _: text, makefile, pytest.fail)


def recipe(language, files, *steps):
    jobs = jobs_in(workflow(*steps), makefile=files.get("Makefile", ""))
    project = Project(Path.cwd(), {*files}, {*files}, lambda n: files.get(n, ""), jobs, print)
    return language.detect(project, None)


@pytest.fixture
def programs(tmp_path, monkeypatch):
    for name in ("uv", "cargo-clippy"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (GITHUB, PLAIN),
        (GITEA, "\ufeff" + PLAIN.replace("\n", "\r\n")),
        (GITHUB, yaml.safe_dump(yaml.safe_load(PLAIN), sort_keys=False)),
        (GITHUB, WITH_ANCHORS),
        (GITLAB, PIPELINE),
    ],
)
def test_each_way_of_saving_a_workflow_gives_the_same_checks(tmp_path, name, text):
    made = write_config(make_repo(tmp_path, {"go.mod": "", name: text}), agent=None, check=None)
    assert made.config.landing.checks == {"tests": "go test -short ./...", "lint": "go vet ./..."}
    assert made.warnings == []


def test_files_that_cannot_be_read_are_named_and_passed_over(tmp_path):
    broken = {"a": "jobs:\n\ttest: [", "b": "- " * 1000, "c": "a: &a [*a]", "d": "", "e": "\0"}
    files = {f".github/workflows/{name}.yml": text for name, text in broken.items()}
    repo = make_repo(tmp_path, files | {"go.mod": "", GITEA: PLAIN})
    write(repo, {".github/workflows/d.yml": "#" * 2**21})
    made = write_config(repo, agent=None, check=None)
    assert list(made.config.landing.checks) == ["tests", "lint"]
    assert all(name in warning for name, warning in zip(files, made.warnings, strict=True))
    assert "a.yml:2: is not valid YAML" in made.warnings[0]


def test_aliases_that_multiply_are_read_once():
    levels = "".join(f".l{n + 1}: &l{n + 1} [*l{n}, *l{n}]\n" for n in range(60))
    assert jobs_in(f".l0: &l0 [pytest]\n{levels}test: {{script: *l60}}", GITLAB) == [[("pytest",)]]


@pytest.mark.parametrize(
    "text",
    [
        workflow("ruff check --fix", "ruff format", "pytest --snapshot-update", "jest -u"),
        workflow("npm publish", "make deploy", "twine upload dist", "vitest --watch"),
        workflow("pytest ${{ matrix.args }}", "pytest $ARGS", "pytest `cat list`", "A=$B pytest"),
        workflow("mypy || true", "cd docs\npytest", "if true; then pytest; fi"),
        workflow({"run": "pytest", "env": {"KEY": "${{ secrets.KEY }}"}}),
        workflow({"run": "pytest", "working-directory": "docs"}),
        workflow({"run": "pytest", "continue-on-error": True}),
        workflow({"run": "pytest", "if": "runner.os == 'Windows'"}),
        workflow({"uses": "astral-sh/ruff-action@v3", "with": {"args": "check --fix"}}),
        workflow({"uses": "dtolnay/rust-toolchain@nightly"}, "cargo test"),
        workflow("pytest", environment="production"),
        workflow("pytest", services={"db": {}}),
        workflow("pytest", **{"runs-on": "macos-14"}),
        PLAIN.replace("[push]", "[release, schedule]"),
        PLAIN.replace("[push]", "{push: {tags: [v*]}}"),
    ],
)
def test_steps_that_are_never_taken(text):
    assert not any(jobs_in(text))


KEYS = st.sampled_from(
    [
        "on",
        "push",
        "jobs",
        "steps",
        "run",
        "uses",
        "with",
        "env",
        "if",
        "script",
        "extends",
        "<<",
        "default",
    ]
)
DOCUMENTS = st.recursive(
    KEYS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8
)


@given(DOCUMENTS)
def test_a_document_of_any_shape_is_read(part):
    for document in (part, {"on": part, "a": part}, {"on": "push", "jobs": {"a": part}}):
        for name in (GITHUB, GITLAB):
            assert isinstance(jobs_in(json.dumps(document), name), list)


def test_a_workflows_text_stays_text():
    marker = "not slow; touch 'x' && \"y\" > z"
    checks = recipe(python, {}, f"pytest -m {shlex.quote(marker)}; touch a").checks
    assert shlex.split(checks["tests"]) == ["pytest", "-q", "-m", marker]


PACKAGE = {
    "src/a.py": "",
    "tests/test_a.py": "",
    "pyproject.toml": """
        project = { name = "a", optional-dependencies = { test = ["pytest"], cli = ["rich"] } }
        dependency-groups = { lint = ["ruff", "mypy"] }
    """,
}


@pytest.mark.parametrize(
    ("steps", "checks", "setup"),
    [
        (
            [
                "uv sync --locked --all-extras --python 3.9",
                "uv run --group lint ruff check --output-format=github src",
                "uv run ruff format --check .\nuv run mypy --strict src",
                "uv run coverage run -m pytest -v --cov src --junitxml out.xml tests",
            ],
            ["pytest -q tests", "ruff check src", "ruff format --check .", "mypy --strict src"],
            "uv sync --locked --all-extras --group lint",
        ),
        (
            ["python -m pip install -U pip ruff==0.5.0 '.[test,cli]'", "pytest", "make lint"],
            ["pytest -q", "ruff check src"],
            "python3 -m venv .venv && pip install -q ruff==0.5.0 -e '.[test,cli]'",
        ),
        (
            ["uvx --with tox-uv tox -e mypy", "uv run --locked nox -s ruff", "pip install ruff"],
            ["pytest -q"],
            "python3 -m venv .venv && pip install -q -e '.[test]'",
        ),
        (
            ["pip install -i https://example.invalid private", "pytest src", "pytest tests"],
            ["pytest -q"],
            "python3 -m venv .venv && pip install -q -e '.[test]'",
        ),
    ],
)
def test_python(programs, steps, checks, setup):
    found = recipe(python, PACKAGE | {"Makefile": "lint:\n\t@ruff check src\n"}, *steps)
    assert (list(found.checks.values()), found.setup) == (checks, setup)


def test_rust_takes_only_the_tools_that_are_installed(programs):
    steps = ["cargo test -v --all-features", "cargo clippy -- -Dwarnings", "cargo fmt --check"]
    assert recipe(rust, {"Cargo.toml": ""}, *steps).checks == {
        "tests": "cargo test --workspace --all-features",
        "lint": "cargo clippy -- -D warnings",
    }


def test_go_vet_stands_in_for_golangci_lint():
    step = {"uses": "golangci/golangci-lint-action@v6"}
    assert recipe(go, {"go.mod": ""}, step).checks["lint"] == "go vet ./..."


@pytest.mark.parametrize(("imported", "setup"), [("dist", "npm run build"), ("src", None)])
def test_node_builds_first_only_for_tests_that_need_it(imported, setup):
    files = {
        "package.json": '{"scripts": {"build": "tsc"}}',
        "a.test.js": f'import "./{imported}/a.js"',
    }
    found = recipe(node, files, "npm run build", "npx vitest --coverage")
    assert (found.checks, found.setup) == ({"tests": "vitest run"}, setup)
