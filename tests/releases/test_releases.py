"""Whatever an earlier release made or offered, this one opens and offers too."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import pytest

from kanproof import api
from tests.releases import surface
from tests.releases.fixtures import KEPT, answer, git, unpack
from tests.support.project import ask, cli

pytestmark = pytest.mark.sqlite_only

RELEASES = sorted(folder.name for folder in KEPT.glob("[0-9]*/"))
each_release = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture
def root(release, tmp_path, monkeypatch):
    monkeypatch.setenv("KANPROOF_HOME", str(tmp_path / "state"))
    unpack(KEPT / release, tmp_path)
    ask("key", "--trust", KEPT / release / "key.pub")
    return tmp_path


def known_to(recorded, now):
    """A later release may add keys."""
    if isinstance(recorded, dict) and isinstance(now, dict):
        return {key: known_to(recorded[key], now[key]) for key in recorded if key in now}
    if isinstance(recorded, list) and isinstance(now, list) and len(recorded) == len(now):
        return list(map(known_to, recorded, now))
    return now


def test_this_release_is_kept():
    assert version("kanproof") in RELEASES, "Run `python -m tests.releases.make`."


@each_release
def test_all_that_it_offered_is_still_offered_or_has_an_upgrade_step(release):
    recorded = (KEPT / release / "surface.txt").read_text().splitlines()
    since = (KEPT.parents[1] / "CHANGELOG.md").read_text().partition(f"\n## {release}")[0]
    steps = "".join(re.findall(r"(?s)### Upgrading\n(.*?)(?=\n#|\Z)", since))
    removed = re.findall(r"`([^`]+)`\s+is\s+removed", steps)
    gone = {*recorded} - {*surface.current()}
    assert sorted(line for line in gone if line.partition(" ")[2] not in removed) == []


@each_release
def test_its_board_opens_whole(release, root):
    config = api.read_config(None)
    assert (bool(config.lanes), list(config.warnings)) == (True, [])
    with api.open_board(config) as board:
        assert board.db.integrity_problems() == []
    for command, recorded in json.loads((KEPT / release / "answers.json").read_text()).items():
        assert known_to(recorded, answer(command, root)) == recorded, command
    assert ask("audit")["findings"] == []


@each_release
def test_its_cards_follow_the_config_and_the_folder(release, root, monkeypatch):
    monkeypatch.chdir((root / "project").rename(root / "renamed"))
    git("branch", "night")
    config = Path("kanproof.toml")
    rest = re.sub(r"(?m)^base = .*\n", "", config.read_text())
    config.write_text(rest.replace("[landing]\n", '[landing]\nbase = "night"\n'))

    code = [card for card in ask("list") if card["repo"]]

    assert {card["repo"] for card in code} == {str(root / "renamed")}
    assert {card["base"] for card in code if card["landed_commit"]} == {"main"}
    assert {card["base"] for card in code if not card["landed_commit"]} == {"night"}
    assert ask("audit")["ok"]


@each_release
def test_its_receipt_verifies_without_its_board(release, root, monkeypatch):
    monkeypatch.setenv("KANPROOF_HOME", str(root / "stranger"))
    assert cli("audit").status == 1
    assert ask("audit", "--key", KEPT / release / "key.pub")["ok"]


@pytest.mark.slow
@each_release
def test_work_goes_on(root):
    ids = {card["title"]: card["id"] for card in ask("list")}
    ask("approve", ids["Awaits approval"])
    ask("review", ids["Awaits review"], "--approve")
    ask("assign", ids["Failed"], "builder")
    ask("unblock", ids["Failed"])
    cli("run")
    cards = ask("report")["cards"]
    verified = [card["title"] for card in cards if card["verified"]]
    assert verified == ["Verified", "Awaits approval", "Waits for its parents"]
    assert ask("audit")["ok"]
