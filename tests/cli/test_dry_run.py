"""`--dry-run` shows a plan, and changes nothing."""

from pathlib import Path

import pytest

from kanproof.cli import plan_text
from kanproof.plans.formats import read_plan
from tests.support.project import ask, cli

PLAN = """\
## Phase 1
- [ ] T001 Lay out \x1b[2Jthe package
- [x] T002 Choose a name
## Phase 2
- [ ] T003 [P] Lend
  Check: pytest -q
- [ ] T004 [P] Return
  After: earlier
- [ ] T005 Renew (optional)
"""
SHOWN = """\
Round 1
  T001  Lay out the package
Round 2
  T003  Lend
      after: T001
      check: pytest -q
  T004  Return
      after: T001
      after: earlier (not in this plan, so it must be on the board)
Skipped
  done: T002  Choose a name
  optional: T005  Renew (optional)

Read as spec-kit: 3 cards in 2 rounds. Skipped: 1 done, 1 optional.
Nothing was loaded.
"""


@pytest.mark.parametrize("verb", ["load", "run"])
def test_a_dry_run_shows_the_plan_and_writes_nothing(verb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KANPROOF_HOME", str(tmp_path / "state"))
    Path("tasks.md").write_text(PLAN)
    before = set(tmp_path.rglob("*"))
    shown = cli(verb, ".", "--dry-run")
    assert (shown.status, shown.out, shown.err) == (0, SHOWN, "")
    plan = ask(verb, "tasks.md", "--dry-run")
    assert [entry["draft"]["parents"] for entry in plan["entries"]][:2] == [[], ["T001"]]
    assert [task["reason"] for task in plan["skipped"]] == ["done", "optional"]
    assert set(tmp_path.rglob("*")) == before


def test_a_dry_run_needs_a_plan():
    refused = cli("run", "--dry-run")
    assert (refused.status, "needs a plan" in refused.err) == (2, True)


def test_the_short_form_names_only_the_first_cards(tmp_path):
    (path := tmp_path / "TODO.md").write_text("".join(f"- [ ] {name}\n" for name in "ABCDEFG"))
    assert plan_text.short(read_plan(path)).split("\n  ") == [
        "Read as Markdown: 7 cards.",
        *"ABCDE",
        "and 2 more; --dry-run shows them all",
    ]


def test_run_and_load_say_what_they_skip(project):
    project.lane("script", "true")
    Path("TODO.md").write_text("- [x] A\n## Later\n- [ ] B\n")
    assert "0 cards. Skipped: 1 done, 1 deferred." in cli("run", "TODO.md").out
    assert cli("load", "TODO.md").out.endswith("\nSkipped: 1 done, 1 deferred.\n")


def test_a_dry_run_shows_what_loading_again_would_do_to_the_board(project):
    Path("TODO.md").write_text("- [ ] Sow\n- [ ] Water\n")
    sow, water = ask("load", "TODO.md")["created"]
    Path("TODO.md").write_text("- [x] Sow\n- [ ] Water.\n- [ ] Reap\n")
    Path("spec.md").write_text("Beans.")
    before = ask("list"), ask("show", sow), ask("show", water)
    shown = cli("load", "TODO.md", "--dry-run").out
    assert (ask("list"), ask("show", sow), ask("show", water)) == before
    effects = (
        f"  updated: {water}  Water. (title)\n"
        f"  cancelled: {sow}  Sow (its task is done in the plan)\nWorkers can read spec.md.\n"
    )
    assert f"  Water.  (already {water})\n  Reap\n" in shown
    assert effects in shown
    assert effects in cli("load", "TODO.md").out
