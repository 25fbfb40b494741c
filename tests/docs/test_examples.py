"""Each page's shell and Python blocks are run, in order, in a scratch project with no network.

A fence's marks change how:

    file=NAME        the block is saved under that name, for later ones
    in-a-run         it is a worker's script, and must take its card to done
    in-background    it serves until the page ends, and gives later blocks its $TOKEN
    not-run="WHY"    it is only parsed
"""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.docs import pages
from tests.support.netns import Network
from tests.support.programs import require
from tests.support.project import ask, card, create

pytestmark = [pytest.mark.slow, pytest.mark.sqlite_only]

STAND_IN = Path(__file__).with_name("stand_in.sh")
FILES = {
    "app.sh": "echo ok\n",
    "dates.py": "YEAR = 2030\n",
    "test_dates.py": "import dates\n\n\ndef test_year():\n    assert dates.YEAR == 2030\n",
    "specs/lexer.md": "Tokens.\n",
}


def is_run(block):
    return block.language in ("sh", "python") and "not-run" not in block.marks


def load(key, options=""):
    plan = Path("../scene.toml")
    plan.write_text(f'[[card]]\ntitle = "{key}"\n{options}')
    ask("load", plan)


def handed_in(key, options):
    load(key, options)
    ask("claim", key)
    workspace = Path(card(key)["workspace_path"])
    (workspace / f"{key}.txt").write_text(key)
    ask("complete", key, "--summary", "Done")


def with_no_config(project):
    (project.folder / "kanproof.toml").unlink()


def with_cards_to_judge(project):
    for key in "dates", "durations":
        handed_in(key, "require_qc = true")


def with_a_verified_card(project):
    origin = project.folder.with_name("origin.git")
    project.git("init", "-q", "--bare", origin)
    project.git("remote", "add", "origin", origin)
    load("dates")
    assert project.run()[0] == 0


def after_a_night(project):
    with_a_verified_card(project)
    for key in "cache", "logs", "config":
        handed_in(key, "require_approval = true")


# What a page's examples take for granted, beyond a repository and its config.
SCENES = {
    "README.md": with_no_config,
    "landing.md": with_cards_to_judge,
    "morning.md": after_a_night,
    "receipts.md": with_a_verified_card,
    "tutorial.md": with_no_config,
    "watching.md": with_a_verified_card,
}


class Reader:
    """Someone at a terminal, who types what a page says."""

    def __init__(self, project, network, stack):
        self._project, self._enter, self._stack = project, network.enter, stack
        self._env = {name: os.environ[name] for name in ("HOME", "KANPROOF_HOME", "PATH")}

    def follow(self, block):
        if "file" in block.marks:
            Path(block.marks["file"]).write_text(block.text)
        elif "in-a-run" in block.marks:
            self._work(block.text)
        elif "in-background" in block.marks:
            self._serve(block.text)
        elif is_run(block):
            self._type(block.text, block.language)

    def _type(self, text, language="sh"):
        program = [sys.executable] if language == "python" else ["bash", "-eu", "-o", "pipefail"]
        words = [*self._enter, *program, "-c", text]
        done = subprocess.run(
            words, env=self._env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"

    def _work(self, script):
        self._project.lane("script", script)
        card_id = create("An errand", "--assignee", "script", "--workspace", "scratch")
        self._type("kanproof run")
        assert card(card_id)["status"] == "done"

    def _serve(self, line):
        words = [*self._enter, "bash", "-c", f"exec {line}"]
        server = subprocess.Popen(words, env=self._env, stdout=subprocess.PIPE, text=True)
        self._stack.callback(stop, server)
        self._env["TOKEN"] = server.stdout.readline().strip().split("token=")[1]


def stop(server):
    server.terminate()
    server.communicate()
    assert server.returncode == 0


@pytest.fixture
def shop(project, tmp_path_factory, monkeypatch):
    """A project in a folder of its own, since examples write beside it."""
    programs = tmp_path_factory.mktemp("bin")
    agent = shutil.copy(STAND_IN, programs / "claude")
    folders = (programs, Path(sys.executable).parent, "/usr/bin", "/bin")
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    with_no_config(project)
    project.folder /= "shop"
    project.folder.mkdir()
    monkeypatch.chdir(project.folder)
    project.repo(FILES)
    project.set(default_lane="builder")
    project.table("lanes.builder", command=[str(agent)])
    project.table("lanes.planner", command=[str(agent)], role="orchestrator")
    return project


@pytest.fixture
def network():
    with Network() as made:
        yield made


@pytest.mark.parametrize(
    "page",
    [page for page in pages.PAGES if any(map(is_run, pages.blocks(page)))],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, network, shop):
    require("curl")
    if scene := SCENES.get(page.name):
        scene(shop)
    with ExitStack() as stack:
        reader = Reader(shop, network, stack)
        for block in pages.blocks(page):
            reader.follow(block)
