import sys

import pytest

from kanproof.board.evidence.preflights import preflight_problem
from kanproof.checks.canary import source_files
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import NO_FILES
from kanproof.model.errors import PreflightFailed
from kanproof.model.evidence import Check
from tests.support.repos import commit, git, make_repo, write

IMPORT = f"{sys.executable} -S -c 'import app'"


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "project", {"app.py": "VALUE = 1\n"})


def test_a_pass_is_remembered_until_the_checks_change(repo, make_queue, tmp_path):
    runs = tmp_path / "runs"
    queue = make_queue(repo, checks={"tests": f"echo run >> {runs}; {IMPORT}"})
    assert "waiting for the checks" in preflight_problem(queue.board)
    queue.preflight()
    assert preflight_problem(queue.board) is None
    commit(repo, {"other.txt": "x\n"})
    queue.preflight(retry=True)
    assert runs.read_text().split() == ["run", "run"]  # on the base, and with the canary
    assert preflight_problem(make_queue(repo, checks={"tests": IMPORT}).board) is not None


def test_a_failure_is_remembered_until_a_retry_or_a_new_base(repo, make_queue, tmp_path):
    queue = make_queue(repo, checks={"tests": f"cat {tmp_path}/outside inside"}, canary=False)
    with pytest.raises(PreflightFailed, match="outside"):
        queue.preflight()
    write(tmp_path, {"outside": ""})
    with pytest.raises(PreflightFailed, match="outside: No such file"):
        queue.preflight()
    with pytest.raises(PreflightFailed) as failure:
        queue.preflight(retry=True)
    assert "outside: No such file" not in str(failure.value)
    assert preflight_problem(queue.board) == failure.value.details["reason"]
    commit(repo, {"inside": ""})
    queue.preflight()


def test_a_red_base_stops_the_night_unless_it_is_allowed(repo, make_queue):
    commit(repo, {"app.py": "raise SystemExit('two is not three')\n"})
    queue = make_queue(repo, checks={"tests": IMPORT})
    with pytest.raises(PreflightFailed, match=r"two is not three.*--allow-red-base"):
        queue.preflight()
    queue.preflight(allow_red_base=True)
    queue.preflight()
    with pytest.raises(PreflightFailed):
        queue.preflight(retry=True)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"checks": {"tests": "pytset -q"}}, r"could not run.*pytset: .*not found.*`setup`"),
        ({"setup": "echo no index; echo '[notice] Hi'; exit 1"}, r"Set-up .* failed.*\(no index\)"),
        ({"setup": "cat .env", "copy": (".evn",)}, r"`copy` names \.evn"),
    ],
)
def test_what_cannot_run_is_never_allowed(repo, make_queue, rules, message):
    with pytest.raises(PreflightFailed, match=message):
        make_queue(repo, **rules).preflight(allow_red_base=True)


def test_setup_copy_and_tags_give_a_fresh_checkout_what_it_needs(repo, make_queue):
    commit(repo, {"app.py": "import _version\nopen('.env')\n"})
    git(repo, "tag", "v1.2")
    write(repo, {".env": "KEY=1\n", "_version.py": ""})
    with pytest.raises(PreflightFailed, match="_version"):
        make_queue(repo, checks={"tests": IMPORT}).preflight()
    setup = "version=$(git describe --tags) && echo \"V = '$version'\" > _version.py"
    queue = make_queue(repo, sandbox="auto", checks={"tests": IMPORT}, setup=setup, copy=(".env",))
    queue.preflight()


def test_each_check_must_notice_the_canary_alone(repo, make_queue):
    checks = {"lint": IMPORT, "tests": f"cd {repo} && {IMPORT}"}
    with pytest.raises(PreflightFailed, match=r"app\.py.*'tests'.*canary = \[\"lint\"\]"):
        make_queue(repo, checks=checks).preflight()
    make_queue(repo, checks=checks, canary=("lint",)).preflight()
    assert (repo / "app.py").read_text() == "VALUE = 1\n"


def test_garbled_tests_and_scripts_do_not_pass_for_noticing(repo, make_queue):
    commit(repo, {"tools/go.sh": "#!/bin/sh\nsh tests/one.sh\n", "tests/one.sh": "true\n"})
    with pytest.raises(PreflightFailed, match="canary"):
        make_queue(repo, checks={"tests": "tools/go.sh"}).preflight()


@pytest.mark.slow
def test_the_canary_stops_at_its_first_failure(repo, make_queue):
    commit(repo, {f"test_{name}.py": "import app\ndef test_it(): pass\n" for name in "abc"})
    check = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
    queue = make_queue(repo, checks={"tests": check})
    queue.preflight()
    logs = [log.read_text() for log in queue.board.paths.logs("preflight").iterdir()]
    assert {log.splitlines()[-1].partition(" in ")[0] for log in logs} == {"3 passed", "1 error"}


def test_a_check_of_what_setup_built_is_not_blind(repo, make_queue):
    build = "mkdir build && cp app.py build/built.py"
    make_queue(repo, setup=build, checks={"t": f"{sys.executable} -S build/built.py"}).preflight()
    with pytest.raises(PreflightFailed, match="canary"):
        make_queue(repo, setup=IMPORT, checks={"t": "true"}).preflight()


def test_a_project_with_no_source_has_nothing_to_notice(repo, make_queue):
    commit(repo, {"app.py": None, "README.md": "Hello\n", "pkg/__init__.py": ""})
    make_queue(repo, checks={"docs": "grep Hello README.md"}).preflight()


def test_a_cancelled_preflight_settles_nothing(repo, make_queue):
    queue = make_queue(repo, checks={"tests": IMPORT})
    queue.preflight(cancelled=lambda: True)
    assert "waiting for the checks" in preflight_problem(queue.board)


NEVER = (
    "README.md pyproject.toml setup.py conftest.py tests/helper.py src/test_a.py web/a.test.ts "
    "web/__tests__/b.js jest.config.js a_test.go runtests.py scripts/check.py .github/x.js qa/z.py"
)


@pytest.mark.parametrize(
    ("command", "garbled"),
    [
        ("pytest -q", "src/latest.py web/a.ts tools/go.py"),
        ("ruff check tools/go.py", "src/latest.py web/a.ts tools/go.py"),
        ("shellcheck *.sh", "src/latest.py web/a.ts tools/go.py build.sh"),
        ("./tools/go.py", "src/latest.py web/a.ts"),
        ("make && X=1 uv run python3 -S 'tools/go.py' --all", "src/latest.py web/a.ts"),
        ("python -m tools.go", "src/latest.py web/a.ts"),
    ],
)
def test_which_files_are_garbled(command, garbled):
    files = f"{NEVER} src/latest.py web/a.ts tools/go.py build.sh".split()
    book = ProtectionRules(NO_FILES, [], tests=["qa/**"])
    assert source_files(files, Check("tests", command), book) == garbled.split()


@pytest.mark.parametrize("checks", [{}, {"tests": IMPORT}])
def test_broken_signing_is_found_even_after_a_pass(repo, make_queue, checks):
    queue = make_queue(repo, checks=checks)
    queue.preflight()
    git(repo, "config", "commit.gpgsign", "true")
    git(repo, "config", "gpg.program", "false")
    with pytest.raises(PreflightFailed, match="git cannot sign"):
        queue.preflight(retry=True)
    git(repo, "config", "commit.gpgsign", "false")
    queue.preflight(retry=True)


@pytest.mark.parametrize("had_passed", [False, True])
def test_broken_signing_holds_a_daemons_agents_back_until_it_is_mended(
    repo, make_queue, had_passed
):
    queue = make_queue(repo, checks={"tests": "true"}, canary=False)
    if had_passed:
        queue.preflight()
    git(repo, "config", "commit.gpgsign", "true")
    git(repo, "config", "gpg.program", "false")
    with pytest.raises(PreflightFailed) as failure:
        queue.preflight(retry=had_passed)
    assert not failure.value.details["git_failed"]  # `run` would wait for that to pass
    assert "git cannot sign" in preflight_problem(queue.board)

    git(repo, "config", "commit.gpgsign", "false")
    queue.clock.now += 300
    queue.preflight()
    assert preflight_problem(queue.board) is None
