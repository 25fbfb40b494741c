"""Real installers. The trap: a check that reads the user's copy, and so passes whatever lands."""

import json
import os
import subprocess
import sys

import pytest

from kanproof.checks.setup import project_environment
from kanproof.model.errors import EmptyHandIn, PreflightFailed
from kanproof.model.evidence import SentBack
from kanproof.sandbox.backends import select_backend
from tests.support.programs import missing, require
from tests.support.repos import commit, make_repo, pin, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_reruns")]

PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "shop"
version = "1"
license = "MIT"  # too new for the setuptools that one user below has
[dependency-groups]
dev = ["pytest"]
[tool.setuptools.packages.find]
where = ["{top}"]
include = ["shop"]
"""
TEST = "from shop.prices import TOTAL\n\ndef test_total():\n    assert TOTAL == 3\n"
CHECKS = {"tests": "pytest -q"}


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def python_project(tmp_path, top):
    files = {
        "pyproject.toml": PYPROJECT.format(top=top),
        f"{top}/shop/__init__.py": "",
        f"{top}/shop/prices.py": "TOTAL = 3\n",
        "tests/test_prices.py": TEST,
    }
    return make_repo(tmp_path / "shop", files)


@pytest.fixture
def activate(tmp_path_factory, monkeypatch):
    """Install into a virtualenv of the user's, and activate it."""
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv-cache"))

    def install(venv, *packages):
        uv = require("uv")
        run(uv, "venv", "--python", sys.executable, venv)
        run(uv, "pip", "install", "--python", venv / "bin/python", "pytest", *packages)
        monkeypatch.setenv("VIRTUAL_ENV", str(venv))
        monkeypatch.setenv("PATH", str(venv / "bin"), prepend=os.pathsep)
        return venv

    return install


def assert_only_sound_work_is_verified(queue, source, broken, sound):
    queue.preflight()
    bad = queue.offer({source: broken})
    queue.tick()
    assert (queue.card(bad).status, queue.card(bad).verified) == ("ready", False)
    good = queue.offer({source: sound})
    queue.tick()
    assert queue.card(good).verified


@pytest.mark.parametrize(
    ("top", "options"),
    [
        pytest.param("src", ["-e"], id="src-editable"),
        pytest.param("src", [], id="src-copied", marks=pytest.mark.extra),
        pytest.param(".", ["-e"], id="flat-editable", marks=pytest.mark.extra),
        pytest.param(".", [], id="flat-copied"),
    ],
)
def test_bare_pytest_reads_the_candidate_not_the_installed_copy(
    tmp_path, activate, make_queue, top, options
):
    repo = python_project(tmp_path, top)
    activate(tmp_path / "venv", *options, repo)
    queue = make_queue(repo, checks=CHECKS)
    assert_only_sound_work_is_verified(
        queue, f"{top}/shop/prices.py", "TOTAL = 4\n", "TOTAL = 1 + 2\n"
    )


def test_the_canary_catches_a_layout_that_the_environment_misses(tmp_path, activate, make_queue):
    repo = python_project(tmp_path, "python")
    activate(tmp_path / "venv", "-e", repo)
    with pytest.raises(PreflightFailed, match=r"canary.*python/shop/prices\.py.*pip install -e"):
        make_queue(repo, checks=CHECKS).preflight()


def test_a_deleted_module_does_not_live_on_in_the_users_copy(tmp_path, activate, make_queue):
    if select_backend("auto").name == "none":
        missing("no sandbox works here")
    repo = python_project(tmp_path, "src")
    activate(repo / ".venv", "-e", repo)
    queue = make_queue(repo, sandbox="auto", checks=CHECKS)
    queue.preflight()
    card_id = queue.offer({"src/shop/__init__.py": None, "src/shop/prices.py": None})
    queue.tick()
    assert "No module named" in queue.facts(card_id, SentBack)[0].output


@pytest.mark.parametrize(
    ("setup", "packages"),
    [
        ("pip install -e .", ["pip==23.2.1", "setuptools<66"]),
        ("uv pip install -e .", []),
    ],
)
def test_setup_gets_an_environment_of_its_own(tmp_path, activate, make_queue, setup, packages):
    repo = python_project(tmp_path, "python")
    venv = activate(tmp_path / "venv", *packages, "-e", repo)
    before = {path: path.stat().st_size for path in venv.rglob("*shop*")}
    queue = make_queue(repo, setup=setup, checks=CHECKS, env=("UV_CACHE_DIR",))
    workspace = queue.workspace(queue.create())
    env = project_environment(workspace.path, dict(os.environ), repo=repo)
    where = "import shop; print(shop.__file__)"
    assert run("python", "-c", where, env=env).startswith(str(workspace.path))
    assert run("python", "-c", where).startswith(str(repo))
    assert {path: path.stat().st_size for path in venv.rglob("*shop*")} == before
    write(workspace.path, {"python/shop/prices.py": "TOTAL = 4\n"})
    assert subprocess.run(["pytest", "-q"], cwd=workspace.path, env=env).returncode == 1
    assert pin(workspace).files == ("python/shop/prices.py",)


@pytest.mark.extra
def test_uv_sync_then_pytest(tmp_path, activate, make_queue):
    repo = python_project(tmp_path, "python")
    activate(repo / ".venv", "-e", repo)
    queue = make_queue(repo, sandbox="auto", setup="uv sync", checks=CHECKS)
    with pytest.raises(EmptyHandIn):  # though it wrote a lock file
        pin(queue.workspace(queue.create()))
    assert_only_sound_work_is_verified(
        queue, "python/shop/prices.py", "TOTAL = 4\n", "TOTAL = 1 + 2\n"
    )


def test_npm_workspaces(tmp_path, make_queue):
    install = "npm install --offline --no-audit --no-fund"
    package = {"private": True, "workspaces": ["packages/*"], "scripts": {"test": "node test.js"}}
    repo = make_repo(tmp_path / "shop", {"package.json": json.dumps(package)})
    files = {
        "packages/prices/package.json": json.dumps({"name": "prices", "version": "1.0.0"}),
        "packages/prices/index.js": "exports.total = 3;\n",
        "test.js": "require('assert').equal(require('prices').total, 3);\n",
    }
    commit(repo, files)
    run(require("npm"), *install.split()[1:], cwd=repo)
    checks = {"tests": "npm test --no-update-notifier"}
    with pytest.raises(PreflightFailed, match=r"(?s)`setup`.*Cannot find module 'prices'"):
        make_queue(repo, checks=checks).preflight()
    queue = make_queue(repo, sandbox="auto", setup=install, checks=checks)
    assert_only_sound_work_is_verified(
        queue, "packages/prices/index.js", "exports.total = 4;\n", "exports.total = 1 + 2;\n"
    )
