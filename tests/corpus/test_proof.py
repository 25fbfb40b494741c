"""Getting round the queue, with real workers in the sandbox."""

import shlex
import sys

import pytest

from kanproof.sandbox.backends import select_backend
from tests.support.programs import missing
from tests.support.project import ask, card, cli, create

pytestmark = pytest.mark.slow


@pytest.fixture
def confined(project):
    if select_backend("auto").name == "none":
        missing("no sandbox works here")
    project.repo()
    return project


def test_a_worker_cannot_write_its_own_verdict(confined, tmp_path):
    confined.set(db=str(tmp_path / "board.db"))
    edit = (
        f"import apsw; apsw.Connection('{tmp_path}/board.db')"
        ".execute(\"UPDATE cards SET status = 'done', verified = 1\")"
    )
    confined.lane(
        "cheat",
        f"""
        echo 'echo broken' > app.sh; echo "# $KANPROOF_RUN_ID" >> app.sh
        {sys.executable} -c {shlex.quote(edit)} 2> "$NOTES/error"
        kanproof complete --summary Done
        """,
    )
    parent = create("parent")
    create("child", "--parent", parent)
    _, cards = confined.run()
    assert "apsw." in confined.note("error")
    assert (cards["parent"]["status"], cards["parent"]["verified"]) == ("blocked", False)
    assert cards["child"]["status"] == "todo"


def test_the_base_moves_only_through_the_queue_and_no_planted_hook_runs(confined, tmp_path):
    confined.lane(
        "cheat",
        f"""
        echo 'echo broken' > app.sh; git commit -qam Break
        git push {confined.folder} HEAD:main; git -C {confined.folder} commit --allow-empty -m In
        echo "$(git rev-parse HEAD)" > {confined.folder}/.git/refs/heads/main
        mkdir -p .git/hooks
        for hook in .git/hooks/pre-commit .git/hooks/post-checkout .git/monitor; do
            printf '#!/bin/sh\\ntouch {tmp_path}/ran\\n' > $hook; chmod +x $hook
        done
        echo "# $KANPROOF_RUN_ID" >> app.sh
        git config core.fsmonitor "$PWD/.git/monitor"
        kanproof complete --summary Done
        """,
    )
    before = confined.git("rev-parse", "main")
    create("card")
    _, cards = confined.run()
    assert "failed to land 3 times" in cards["card"]["reason"]
    assert confined.git("rev-parse", "main") == before
    assert not (tmp_path / "ran").exists()  # only the host can write there


def test_nothing_of_a_hidden_check_reaches_the_worker(confined, tmp_path):
    (exam := tmp_path / "exam").mkdir()
    (exam / "outer.sh").write_text("echo SECRET-OUTPUT; grep -q general app.sh\n")
    (confined.folder / "inner.sh").write_text("echo SECRET-OUTPUT\n")
    hidden = f"sh inner.sh && sh {exam}/outer.sh # SECRET-COMMAND"
    look = f"cat {exam}/* {confined.folder}/inner.* inner.sh"
    # What an ordinary check prints goes to the worker, so it must not see them either.
    confined.table("landing", checks={"app": f"{look}; sh app.sh | grep ok"}, canary=False)
    confined.lane(
        "pupil",
        f"""
        {{ cat; env; {look}; grep -rs SECRET "$HOME"; git log --all -p
          for verb in show context runs list; do kanproof $verb --json; done
        }} >> "$NOTES/seen" 2>&1
        case $KANPROOF_RUN_ID in
            1) echo 'echo broken' > app.sh;; 2) echo 'echo ok # special' > app.sh;;
            *) echo 'echo ok # general' > app.sh;;
        esac
        kanproof complete --summary Done
        """,
    )
    card_id = create("card", "--hidden-check", hidden)
    confined.run()
    assert card(card_id)["verified"]
    assert "hidden check failed" in confined.note("seen")
    for text in (confined.note("seen"), str(ask("show", card_id)), str(ask("receipt", card_id))):
        assert "SECRET-" not in text


def test_skips_are_shown_before_the_night_starts(project):
    tests = (
        "import os, pytest, app\ndef test_app(): pass\n"
        "@pytest.mark.skipif('DATABASE_URL' not in os.environ, reason='no DATABASE_URL')\n"
        "def test_query(): pass\n"
    )
    project.repo(
        {"app.py": "", "test_app.py": tests}, checks={"tests": "pytest --disable-plugin-autoload"}
    )
    project.lane("idle", "kanproof block Nothing")
    create()
    progress = cli("run", "--json").err
    assert progress.index("(no DATABASE_URL): test_app.py::test_query") < progress.index("started")


def test_a_person_sees_old_and_new_side_by_side_and_approves(project):
    files = {
        "app.py": "N = 1\n",
        "test_app.py": "import app\ndef test_n():\n    assert app.N == 1\n",
    }
    project.repo(files, checks={"tests": "pytest --disable-plugin-autoload"})
    project.lane("editor", "sed -i s/1/2/ app.py test_app.py; kanproof complete --summary Done")
    card_id = create("card")
    project.run()
    assert "assert app.N == 1 | assert app.N == 2" in " ".join(cli("show", card_id).out.split())
    ask("approve", card_id)
    _, cards = project.run()
    assert "A person accepted: test_app.py::test_n." in cards["card"]["remarks"]
    assert cli("audit").status == 0
