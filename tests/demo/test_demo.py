import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from kanproof.cli import demo
from kanproof.demo import shop
from tests.support.project import cli, spawn

WEAK_TEST = shop.START["tests/test_totals.py"].replace("300, 2", "600, 1")


@pytest.fixture
def idle_night(monkeypatch):
    """The plan is loaded, and nobody works on it."""
    monkeypatch.setattr(demo, "work_through", lambda *_, **__: None)


def test_each_card_ends_as_it_should_whatever_the_user_has_set(scratch_home, tmp_path):
    (scratch_home / ".gitconfig").write_text(
        "[user]\nuseConfigOnly = true\n[commit]\ngpgsign = true\n[core]\nautocrlf = true\n"
    )
    Path("kanproof.toml").write_text("not a config")
    env = os.environ | {
        "KANPROOF_DB": str(scratch_home / "mine.db"),
        "HERMES_KANBAN_BOARD": "mine",
        "GIT_DIR": str(scratch_home / "mine.git"),
    }
    out = tmp_path / "it's the démo"

    process = spawn("demo", "--json", "--out", out, env=env)
    printed, progress = process.communicate()

    assert process.returncode == 0, progress
    reply = json.loads(printed)
    assert {card["key"]: card["section"] for card in reply["report"]["cards"]} == {
        **dict.fromkeys(("parent", "child"), "verified"),
        **dict.fromkeys(("liar", "phantom", "question", "crash", "runaway"), "needs_you"),
    }
    assert "started in lane stand-in-liar" in progress
    assert Path(reply["db_path"]).is_relative_to(out)
    shown = subprocess.check_output(shlex.split(reply["show_command"]), env=env, text=True)
    assert "All tests pass" in shown
    assert os.listdir(scratch_home) == [".gitconfig"]
    assert os.listdir() == ["kanproof.toml"]


def test_every_check_fails_where_nothing_was_done(idle_night, tmp_path):
    result = cli("demo", "--json", "--out", tmp_path)
    assert result.status == 1
    assert {check["passed"] for check in result.json["checks"]} == {False}


@pytest.mark.slow
def test_it_fails_if_the_lie_gets_through(monkeypatch, tmp_path):
    monkeypatch.setitem(shop.START, "tests/test_totals.py", WEAK_TEST)
    result = cli("demo", "--json", "--out", tmp_path)
    assert result.status == 1
    assert "false_claim" in [it["name"] for it in result.json["checks"] if not it["passed"]]
    liar = next(card for card in result.json["report"]["cards"] if card["key"] == "liar")
    assert liar["verified"]


def test_a_folder_in_use_keeps_its_files(idle_night, tmp_path):
    (tmp_path / "kanproof").write_text("mine")
    before = dict(os.environ)
    result = cli("demo", "--out", tmp_path)
    assert (tmp_path / "kanproof").read_text() == "mine"
    assert f"The scratch board is {tmp_path}/kanproof-demo-" in result.out
    assert dict(os.environ) == before


def test_a_file_is_refused_as_its_folder():
    Path("notes").write_text("mine")
    result = cli("demo", "--out", "notes")
    assert (result.status, result.out) == (2, "")
    assert "notes is not a folder" in result.err
