"""`--dry-run` shows a plan, and changes nothing."""

from pathlib import Path

import pytest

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


@pytest.mark.parametrize("verb", ["load"])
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
