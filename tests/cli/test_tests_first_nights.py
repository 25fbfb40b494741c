"""Whole nights in which tests are written first, with real workers."""

import sys

import pytest

from tests.support.project import ask, cli, create

pytestmark = pytest.mark.slow

FILES = {"calc.py": "ZERO = 0\n", "tests/test_old.py": "def test_old():\n    assert True\n"}
CHECKS = {"tests": f"{sys.executable} -m pytest -q --disable-plugin-autoload"}
# Its card's title names a function that returns its own name: "test add", or "write add".
WORKER = r"""
    kanproof context > "$NOTES/$KANPROOF_TASK"
    title=$(head -1 "$NOTES/$KANPROOF_TASK" | cut -d: -f2-)
    name=$(echo "$title" | grep -oE 'add|sub' | head -1)
    if echo "$title" | grep -q test; then
        printf 'from %s import f\n\n\ndef test_it():\n    assert f() == "%s"\n' $name $name \
            > tests/test_$name.py
    else
        printf 'def f():\n    return "%s"\n' $name > $name.py
    fi
    kanproof complete --summary Done.
"""
SPEC_KIT = """# Tasks: Sums

## Phase 3: User Story 1 - Sums (Priority: P1)

### Tests for User Story 1

- [ ] T001 [P] [US1] Write the failing test of add in tests/test_add.py
- [ ] T002 [P] [US1] Write the failing test of sub in tests/test_sub.py

### Implementation for User Story 1

- [ ] T003 [P] [US1] Write add in add.py
- [ ] T004 [P] [US1] Write sub in sub.py
"""


def test_an_examiner_writes_the_test_that_proves_the_card(project):
    project.lane("builder", WORKER)
    project.lane("examiner", WORKER, role="examiner")
    project.repo(FILES, checks=CHECKS, examiner="examiner")
    create("Write add")
    status, cards = project.run()
    card, examiner = cards["Write add"], cards["Write acceptance tests for: Write add"]
    assert (status, card["verified"], examiner["verified"]) == (0, True, False)
    assert card["proof"]["grade"] == "independent"
    assert card["proof"]["tests"] == ["tests/test_add.py::test_it"]
    assert "which you must pass: tests/test_add.py::test_it" in project.note(card["id"])
    audit = ask("audit", "--rerun")
    assert (audit["ok"], audit["findings"]) == (True, [])


@pytest.mark.extra
def test_a_spec_kit_plan_that_writes_its_tests_first(project):
    project.lane("builder", WORKER)
    project.repo(FILES | {"specs/001-sums/tasks.md": SPEC_KIT}, checks=CHECKS)
    status, cards = project.run("specs/001-sums/tasks.md")
    grades = [card["proof"]["grade"] for card in cards.values() if card["verified"]]
    assert (status, grades) == (0, ["independent", "independent"]), cli("report").out
    assert project.git("ls-files", "tests").split() == [
        f"tests/test_{name}.py" for name in ("add", "old", "sub")
    ]
    assert "[ ]" not in project.git("show", "main:specs/001-sums/tasks.md")
