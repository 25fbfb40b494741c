"""A second dispatcher, with its real supervisors, on a machine that cannot see the repository."""

import os
import subprocess

import pytest

from kanproof.cluster import base_sync
from kanproof.config.loading import load_config
from kanproof.landing import preflight
from tests.support.boards import SYSTEM, open_board
from tests.support.programs import require
from tests.support.project import KANPROOF, ask, card, cli, create, wait_for

pytestmark = pytest.mark.slow

WORKER = """
echo "working with $SECRET_TOKEN on $(cat "../../attachments/$KANPROOF_TASK"/*)"
await_file go
[ -e half.txt ] || { echo half > half.txt; exit 1; }
echo whole > whole.txt
kanproof complete
"""


@pytest.fixture
def blind(project, postgres, tmp_path, monkeypatch):
    """Runs a command where the project's folder is empty but for its config."""
    monkeypatch.setenv("KANPROOF_DB", postgres.new_board())
    hide = 'config=$(cat kanproof.toml); mount -t tmpfs none "$PWD"; cd "$PWD"'
    script = f'{hide}; printf "%s\\n" "$config" > kanproof.toml; exec "$@"'
    apart = [require("unshare"), "--mount", *(["--map-root-user"] if os.geteuid() else [])]

    def run(*words):
        done = subprocess.run(
            [*apart, "sh", "-ec", script, "sh", *KANPROOF, *words],
            env=os.environ | {"KANPROOF_HOME": str(tmp_path), "SECRET_TOKEN": "made-up-token"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    yield run
    assert not "".join(log.read_text() for log in tmp_path.rglob("supervisors.log"))


def test_it_does_the_work_and_leaves_the_landing_to_the_first(project, blind, tmp_path):
    project.repo()
    project.lane("builder", WORKER, env=["SECRET_TOKEN"])
    card_id = create()
    (tmp_path / "brief.txt").write_text("the brief")
    ask("attach", card_id, tmp_path / "brief.txt")
    assert "waiting for a dispatcher on" in blind("show", card_id)

    with open_board(load_config(project.folder / "kanproof.toml"), SYSTEM) as home:
        preflight.ensure(home)
        blind("dispatch")
        live = wait_for(lambda: base_sync.publish_requested(home) or ask("log", card_id)["log"])
        assert "on the brief" in live
        assert "made-up-token" not in live
        project.touch("go")
        wait_for(lambda: card(card_id)["status"] == "ready")
        blind("dispatch")
        wait_for(lambda: base_sync.publish_requested(home) or card(card_id)["status"] == "landing")

    blind("dispatch")
    assert "waiting for a dispatcher on" in blind("show", card_id)
    assert "+whole" in blind("diff", card_id)
    ask("dispatch")
    assert project.git("show", "main:half.txt", "main:whole.txt") == "half\nwhole"

    audit = cli("audit", "--json").json["findings"]
    advice = next(each["message"] for each in audit if "kanproof key --trust" in each["message"])
    ask("key", "--trust", advice.split("--trust ")[1].split("`")[0])
    ask("dispatch")
    assert cli("audit").status == 0
