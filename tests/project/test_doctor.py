import os
import shutil
from pathlib import Path

import pytest

from kanproof.board import registry
from kanproof.board.evidence.preflights import last_preflight, preflight_problem
from kanproof.config.loading import find_config, load_config
from kanproof.landing import preflight
from kanproof.project import doctor
from kanproof.project.doctor import examine
from tests.support.boards import SYSTEM, do, open_board
from tests.support.repos import git, make_repo, write

LANE = 'sandbox = "off"\n[lanes.builder]\ncommand = ["true"]\n'
LANDING = '[landing]\nbase = "main"\nchecks = "sh app.sh"\n'


@pytest.fixture
def repo():
    return make_repo(Path.cwd(), {"app.sh": "true\n"})


def configure(text=LANE + LANDING):
    Path("kanproof.toml").write_text(text)


def config():
    return load_config(find_config(Path.cwd()))


def findings(run_checks=False):
    found = examine(config, registry.locate, run_checks=run_checks)
    assert all((finding.fix is None) == (finding.level == "ok") for finding in found)
    return found


def troubles(run_checks=False):
    """Each as one line. Most tests turn the sandbox and the checks off, each with a warning."""
    expected = ("sandbox is off", "were not tried")
    found = [f for f in findings(run_checks) if f.level != "ok"]
    found = [f for f in found if not any(words in f.message for words in expected)]
    return [f"{f.level} {f.topic}: {f.message} | {f.fix}" for f in found]


def assert_trouble(start, words, run_checks=False):
    (trouble,) = troubles(run_checks)
    assert trouble.startswith(start)
    assert words in trouble


def test_a_sound_project(repo):
    configure()
    assert [(f.level, f.topic) for f in findings(run_checks=True)] == [
        *(("ok", topic) for topic in ("config", "git", "repo")),
        ("warning", "sandbox"),
        *(("ok", topic) for topic in ("lane builder", "state", "board", "checks")),
    ]


@pytest.mark.parametrize(
    ("text", "start", "words"),
    [
        ("max_paralel = 1", "error config", ":1: max_paralel is not a known key. | Did you mean"),
        ("board = shop", "error config", "| Put text in"),
        (LANE + "goal = true\n" + LANDING, "warning config", "is ignored"),
        ('sandbox = "off"\n' + LANDING, "error lanes", "no lane"),
        (LANE, "warning repo", "no [landing]"),
        (LANE + "[landing]", "warning checks", "kanproof approve"),
        (LANE + LANDING.replace("main", "mian"), "error repo", "Did you mean 'main'"),
        (LANE + LANDING + 'copy = ".env"', "warning checks", ".env"),
        (LANE + LANDING + 'env = ["PATH", "HOM*", "UNSET_*"]', "warning checks", ": UNSET_*."),
        (LANE + 'env = "UNSET_KEY"\n' + LANDING, "warning lane builder", "UNSET_KEY"),
        (LANE + 'skills = "gone.md"\n' + LANDING, "error lane builder", "gone.md"),
        (LANE + "budget_usd = 1\n" + LANDING, "error lane builder", "reports no cost"),
        (LANE.replace("true", "no-such") + LANDING, "error lane builder", "'no-such'"),
        (LANE.replace("true", "./app.sh") + LANDING, "error lane builder", "chmod"),
    ],
)
def test_settings_that_will_not_work(repo, text, start, words):
    configure(text)
    assert_trouble(start, words)


def test_no_config():
    assert any("kanproof init" in trouble for trouble in troubles())


def test_no_repository_then_no_commits():
    configure()
    assert_trouble("error repo", "git init", run_checks=True)
    git(".", "init")
    assert_trouble("error repo", "no commits")


def test_no_git(repo, monkeypatch):
    configure(LANE.replace("true", "/bin/sh") + LANDING)
    monkeypatch.setenv("PATH", str(repo))
    assert troubles()[0] == "error git: git is not on PATH. | Install it, and try again."


def test_work_in_progress_matters_only_on_the_base(repo):
    configure()
    write(repo, {"app.sh": "false\n"})
    assert_trouble("warning repo", "uncommitted changes to app.sh")
    git(repo, "switch", "-c", "mine")
    assert troubles() == []
    git(repo, "switch", "main")
    git(repo, "bisect", "start")
    assert_trouble("warning repo", "bisect")


def test_what_the_board_knows(repo):
    configure()
    with open_board(config()) as board:
        card = do(board, "create", title="A", assignee="bilder")
        assert_trouble("warning cards", f"Did you mean 'builder'? | Run `kanproof assign {card.id}")
        do(board, "cancel", task_id=card.id)
        do(board, "pause_lane", lane="builder")
        assert_trouble("warning lane builder", "kanproof lanes resume builder")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('checks = "false"', "--allow-red-base"),
        ('checks = "no-such-program"', "Correct the command"),
        ('checks = "sh app.sh"\nsetup = "false"', "Correct the command"),
    ],
)
def test_checks_that_cannot_pass_on_the_base(repo, settings, words):
    configure(f"{LANE}[landing]\n{settings}")
    assert_trouble("error checks", words, run_checks=True)


def test_a_pass_spares_the_next_run_and_a_later_failure_stops_no_dispatcher(repo):
    configure()
    assert troubles(run_checks=True) == []
    write(repo, {"app.sh": "false\n"})
    git(repo, "commit", "-am", "Break it")
    assert_trouble("error checks", "--allow-red-base", run_checks=True)
    with open_board(config()) as board:
        assert preflight_problem(board) is None


def test_a_red_base_that_was_allowed_stays_allowed(repo):
    configure(LANE + LANDING.replace("sh app.sh", "false"))
    with open_board(config(), SYSTEM) as board:
        preflight.ensure(board, allow_red_base=True)
        assert_trouble("warning checks", "--allow-red-base was given", run_checks=True)
        assert last_preflight(board).red_allowed


@pytest.mark.parametrize(("offset", "words"), [(0, "not a Kanproof board"), (8192, "damaged")])
def test_a_damaged_board(repo, offset, words):
    configure()
    open_board(config()).close()
    with open(registry.locate(config()).database, "r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 4096)
    assert_trouble("error board", words)


def test_state_inside_the_repository(repo, monkeypatch):
    configure()
    monkeypatch.setenv("KANPROOF_HOME", os.path.join(repo, "state"))
    assert_trouble("warning state", "inside your repository")


@pytest.mark.parametrize(("mebibytes", "level"), [(1, "error"), (500, "warning")])
def test_a_disk_that_is_nearly_full(repo, monkeypatch, mebibytes, level):
    configure()
    usage = shutil.disk_usage(repo)._replace(free=mebibytes * 2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert_trouble(f"{level} state", f"Only {mebibytes} MiB")


@pytest.mark.parametrize(
    ("agent", "key", "login"),
    [
        ("claude", "ANTHROPIC_API_KEY", ".claude/.credentials.json"),
        ("codex", "CODEX_API_KEY", ".codex/auth.json"),
        ("gemini", "GEMINI_API_KEY", ".gemini/oauth_creds.json"),
        ("opencode", "OPENAI_API_KEY", ".local/share/opencode/auth.json"),
        ("hermes", "OPENAI_API_KEY", ".hermes/auth.json"),
    ],
)
def test_an_agent_with_neither_key_nor_login(agent, key, login, tmp_path, monkeypatch):
    for name in set(os.environ) - {"HOME", "PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    (tmp_path / agent).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    configure(f'[lanes.builder]\nagent = "{agent}"')

    def levels():
        return [finding.level for finding in doctor.lanes(config())]

    assert levels() == ["ok", "warning"]
    monkeypatch.setenv(key, "made-up")
    assert levels() == ["ok"]
    monkeypatch.delenv(key)
    (Path.home() / login).parent.mkdir(parents=True)
    (Path.home() / login).touch()
    if agent == "gemini":  # which serves a Google account only if it has a licence
        assert levels() == ["ok", "warning"]
        monkeypatch.setenv(key, "made-up")
        assert levels() == ["ok"]
        chosen = '{"security": {"auth": {"selectedType": "oauth-personal"}}}'  # outranks the key
        (Path.home() / ".gemini/settings.json").write_text(chosen)
        assert "no longer serves" in [*doctor.lanes(config())][-1].message
        (Path.home() / ".gemini/.env").write_text("GOOGLE_CLOUD_PROJECT=shop\n")
    assert levels() == ["ok"]


def test_tools_that_codex_does_not_have():
    configure('[lanes.builder]\nagent = "codex"\ntools = ["Read"]')
    *_, finding = doctor.lanes(config())
    assert (finding.level, "lists the tool 'Read'" in finding.message) == ("error", True)


def test_broken_signing_is_told():
    repo = make_repo(Path.cwd(), {"app.sh": "true\n"})
    git(repo, "config", "commit.gpgsign", "true")
    git(repo, "config", "gpg.program", "false")
    configure()
    (signing,) = (each for each in troubles() if " repo: " in each)
    assert "git cannot sign" in signing
