import os
import shutil
from pathlib import Path

import pytest

from kanproof.board import registry
from kanproof.config.loading import find_config, load_config
from kanproof.landing import preflight
from kanproof.model.errors import PreflightFailed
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


def findings():
    found = examine(config, registry.locate)
    assert all((finding.fix is None) == (finding.level == "ok") for finding in found)
    return found


def troubles():
    """Each as one line. These tests turn the sandbox off, which is always worth a warning."""
    found = [f for f in findings() if f.level != "ok" and "sandbox is off" not in f.message]
    return [f"{f.level} {f.topic}: {f.message} | {f.fix}" for f in found]


def assert_trouble(start, words):
    (trouble,) = troubles()
    assert trouble.startswith(start)
    assert words in trouble


def test_a_sound_project(repo):
    configure()
    assert [(f.level, f.topic) for f in findings()] == [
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
        ('sandbox = "off"\n' + LANDING, "warning lanes", "no lane"),
        (LANE, "warning repo", "no [landing]"),
        (LANE + "[landing]", "warning checks", "kanproof approve"),
        (LANE + LANDING.replace("main", "mian"), "error repo", "Did you mean 'main'"),
        (LANE + LANDING + 'copy = ".env"', "warning checks", ".env"),
        (LANE + LANDING + 'env = ["PATH", "HOM*", "UNSET_*"]', "warning checks", ": UNSET_*."),
        (LANE + 'env = "UNSET_KEY"\n' + LANDING, "warning lane builder", "UNSET_KEY"),
        (LANE + 'skills = "gone.md"\n' + LANDING, "error lane builder", "gone.md"),
        (LANE + "budget_usd = 1\n" + LANDING, "warning lane builder", "reports no cost"),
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
    assert_trouble("error repo", "git init")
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


def test_checks_that_failed_on_the_base(repo):
    configure(LANE + LANDING.replace("sh app.sh", "false"))
    with open_board(config(), SYSTEM) as board, pytest.raises(PreflightFailed):
        preflight.ensure(board)
    assert_trouble("error checks", "--allow-red-base")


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
    assert levels() == ["ok"]


def test_tools_that_codex_does_not_have():
    configure('[lanes.builder]\nagent = "codex"\ntools = ["Read"]')
    *_, finding = doctor.lanes(config())
    assert (finding.level, "lists the tool 'Read'" in finding.message) == ("error", True)
