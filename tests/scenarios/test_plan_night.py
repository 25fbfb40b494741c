"""A plan runs to its end with real workers in the sandbox, and no person."""

from pathlib import Path

import pytest

from tests.support.project import ask, cli

PLAN = """\
# Seeds

## Phase 1
- [ ] Use the table
- [ ] Make the table

## Phase 2
- [ ] Checkpoint
"""
WORKER = r"""
    prompt=$(cat)
    case "$(echo "$prompt" | grep -m1 '^# Kanban task')" in
    *Use*)
        other=$(echo "$prompt" | sed -n 's/^- \(t_[0-9a-f]*\) .* Make the table$/\1/p')
        [ -e table.txt ] || exec kanproof block "There is no table yet." --needs "$other"
        cp table.txt used.txt;;
    *Make*) cat "$(echo "$prompt" | sed -n 's/^- \(.*spec.md\)$/\1/p')" > table.txt;;
    *) exec kanproof complete --no-change --summary "All is well.";;
    esac
    kanproof complete --summary Done
"""


@pytest.mark.slow
def test_a_night_with_a_missing_dependency_an_uncommitted_spec_and_a_checkpoint(project, tmp_path):
    project.repo({"app.sh": "echo ok\n", "TODO.md": PLAN})
    project.set(max_parallel=1, max_runs=1)
    project.lane("script", WORKER)
    Path("spec.md").write_text("beans\n")

    status, cards = project.run("TODO.md")

    assert status == 0, cards
    assert [run["outcome"] for run in ask("runs", "Use the table")] == ["blocked", "completed"]
    assert [card["verified"] for card in cards.values()] == [True, True, False]
    assert project.git("ls-files").split() == ["TODO.md", "app.sh", "table.txt", "used.txt"]
    assert Path("used.txt").read_text() == "beans\n"
    apart = cli("report").out.partition("Done with no change (1)")[2]
    assert "All is well." in apart
    assert Path("TODO.md").read_text() == PLAN.replace("[ ]", "[x]")
    assert ask("load", "TODO.md", "--db", tmp_path / "fresh.db")["created"] == []
    assert cli("audit").status == 0
