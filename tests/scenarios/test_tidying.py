"""A workspace goes when its card lands, unless it holds work that has not."""

import subprocess
from pathlib import Path

import pytest

from tests.support.boards import do, open_board
from tests.support.project import ask, card, cli, create


@pytest.mark.slow
def test_a_landed_cards_workspace_goes_and_it_can_still_be_read_and_reopened(project):
    project.repo()
    project.lane("builder", "echo working; echo line >> notes.txt", complete_on_exit=True)
    card_id = create("notes", "--assignee", "builder")
    assert project.run()[0] == 0
    workspace = Path(card(card_id)["workspace_path"])
    assert not workspace.exists()
    assert "+line" in cli("diff", card_id).out
    with open_board() as board:  # what the web board shows
        assert [file.path for file in do(board, "patches", task_id=card_id).files] == ["notes.txt"]
    assert "working" in cli("log", card_id).out

    ask("reopen", card_id)
    assert project.run()[0] == 0
    assert project.git("show", "main:notes.txt") == "line\nline"
    assert not workspace.exists()

    ask("gc")
    assert list(workspace.parent.iterdir()) == []
    assert project.git("for-each-ref", "refs/kanproof/") == ""


@pytest.mark.parametrize(
    ("afterwards", "is_kept"),
    [
        ("echo more > later.txt", True),
        ("echo more >> app.sh && git stash -q", True),
        ("git branch idea $(git commit-tree -p HEAD -m Idea HEAD^{tree})", True),
        ("git init -q inner && echo more > inner/file", True),
        ("git branch older HEAD~2", False),
    ],
)
def test_a_workspace_is_kept_for_work_that_did_not_land(project, afterwards, is_kept):
    project.repo()
    card_id = create()
    workspace = Path(ask("claim", card_id)["workspace"])
    work = "for n in 1 2 3; do echo $n > new.txt; git add new.txt; git commit -qm $n; done"
    subprocess.run(work, shell=True, cwd=workspace, check=True)
    ask("complete", card_id)
    subprocess.run(afterwards, shell=True, cwd=workspace, check=True)
    ask("dispatch")
    assert card(card_id)["verified"]
    assert workspace.exists() == is_kept

    is_beyond_pinning = is_kept and "later.txt" not in afterwards
    assert (str(workspace) in cli("gc", "--json").out) == is_beyond_pinning
    ask("archive", card_id)
    assert workspace.exists() == is_beyond_pinning


@pytest.mark.parametrize(("claimed", "is_kept"), [("report.txt", True), ("new.txt", False)])
def test_a_workspace_is_kept_for_a_claimed_file_that_git_ignores(project, claimed, is_kept):
    project.repo()
    card_id = create()
    workspace = Path(ask("claim", card_id)["workspace"])
    for name in ("report.txt", "new.txt", ".gitignore"):
        (workspace / name).write_text("report.txt\n")
    ask("complete", card_id, "--artifact", f"file:{claimed}")
    ask("dispatch")
    assert card(card_id)["verified"]
    assert workspace.exists() == is_kept
