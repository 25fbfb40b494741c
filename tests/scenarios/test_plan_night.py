"""A plan runs to its end with real workers in the sandbox, and no person."""

import re
import subprocess
import sys
from collections import Counter
from itertools import count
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
    assert project.git("status", "--porcelain", "-uno") == ""
    assert project.git("ls-files").split() == ["TODO.md", "app.sh", "table.txt", "used.txt"]
    assert Path("used.txt").read_text() == "beans\n"
    apart = cli("report").out.partition("Done with no change (1)")[2]
    assert "All is well." in apart
    assert Path("TODO.md").read_text() == PLAN.replace("[ ]", "[x]")
    assert ask("load", "TODO.md", "--db", tmp_path / "fresh.db")["created"] == []
    assert cli("audit").status == 0


UNITS = ["inch", "foot", "yard", "mile", "pint", "quart", "ounce", "pound"]
STORY = """
## Phase {phase}: User Story {n} - Measure by the {unit} (Priority: P{n})

### Tests for User Story {n} (OPTIONAL - only if tests requested)

- [ ] T [P] [US{n}] Write a failing test of the model in tests/test_{unit}_model.py
- [ ] T [P] [US{n}] Write a failing test of the parser in tests/test_{unit}_parser.py
- [ ] T [P] [US{n}] Write a failing test of the command in tests/test_{unit}_command.py

### Implementation for User Story {n}

- [ ] T [P] [US{n}] Create the model in {unit}_model.py
- [ ] T [P] [US{n}] Create the parser in {unit}_parser.py
- [ ] T [US{n}] Implement the command in {unit}_command.py
- [ ] T [US{n}] Describe it in docs/{unit}.md
- [ ] T [US{n}] Checkpoint: run the tests

**Checkpoint**: User Story {n} works by itself
"""
OPENING = """# Tasks: Old measures

## Phase 1: Setup

- [ ] T Describe the layout in docs/layout.md
- [ ] T [P] Describe the style in docs/style.md
- [ ] T [P] List the terms in docs/terms.md

## Phase 2: Foundational

- [ ] T [P] Write a failing test of rounding in tests/test_rounding.py
- [ ] T [P] Write a failing test of errors in tests/test_errors.py
- [ ] T [P] Implement rounding in rounding.py
- [ ] T [P] Implement errors in errors.py
- [ ] T Checkpoint: the foundation is ready
"""
CLOSING = """
## Phase 11: Polish

- [ ] T [P] Write the guide in docs/guide.md
- [ ] T [P] Write the release notes in docs/release.md
- [ ] T Run quickstart.md validation
"""
# It writes the file that ends its card's title. Each module's `name` returns the module's name.
WRITER = r"""
    file=$(kanproof context | head -1 | sed 's/.* //')
    name=$(basename "$file" .py)
    name=${name#test_}
    case "$file" in
    tests/*) printf '%s\n' "import unittest" "import $name" "class Test(unittest.TestCase):" \
        "    def test_name(self):" "        self.assertEqual($name.name(), '$name')" > "$file";;
    *.py) printf '%s\n' "def name():" "    return '$name'" > "$file";;
    docs/*) mkdir -p docs; echo "About $name." > "$file";;
    *) exec kanproof complete --no-change --summary "The tests pass.";;
    esac
    kanproof complete --summary "Wrote $file."
"""


@pytest.mark.slow
@pytest.mark.extra
@pytest.mark.timeout(1800)
def test_a_spec_kit_plan_of_75_tasks_runs_to_its_end(project):
    stories = (STORY.format(phase=n + 2, n=n, unit=unit) for n, unit in enumerate(UNITS, 1))
    ids, path = count(1), "specs/001-measures/tasks.md"
    plan = re.sub(r"\bT\b", lambda _: f"T{next(ids):03}", "".join([OPENING, *stories, CLOSING]))
    old_test = "import unittest\nclass Test(unittest.TestCase):\n    def test_old(self): pass\n"
    files = {path: plan, "tests/__init__.py": "", "tests/test_old.py": old_test}
    project.repo(files, checks={"tests": f"{sys.executable} -m unittest"})
    project.lane("script", WRITER)

    status, _ = project.run(path)

    assert status == 0, cli("report").out
    cards = ask("report")["cards"]
    # Phase 2 has its tests beside their code, so either may come first. All else is in order.
    racing = [card for card in cards if re.search(r"(rounding|errors)\.py$", card["title"])]
    assert Counter(ending(card) for card in cards if card not in racing) == {
        ("Write a", "tests_first", 1): 24,
        ("Create the", "independent", 1): 16,
        ("Implement the", "independent", 1): 8,
        ("Describe it", "no-code", 1): 8,
        ("Describe the", "no-code", 1): 2,
        ("List the", "no-code", 1): 1,
        ("Write the", "no-code", 1): 2,
        ("Checkpoint: the", "no_change", 1): 1,
        ("Checkpoint: run", "no_change", 1): 8,
        ("Run quickstart.md", "no_change", 1): 1,
    }
    assert len(racing) == 4
    for card in racing:
        is_test = card["title"].startswith("Write")
        assert card["verified"] or (is_test and card["group"] == "tests_first")
        assert len(ask("runs", card["id"])) == 1
    assert project.git("status", "--porcelain") == "?? kanproof.toml"
    assert Path(path).read_text() == plan.replace("[ ]", "[x]")
    suite = subprocess.run([sys.executable, "-Bm", "unittest"], capture_output=True, text=True)
    assert re.search(r"Ran 27 tests .*\s+OK\n", suite.stderr), suite.stderr
    assert ask("audit")["ok"]


def ending(card):
    """How its title starts, its grade if it is verified or else its group, and its runs."""
    result = card["proof"]["grade"] if card["verified"] else card["group"]
    return " ".join(card["title"].split()[:2]), result, len(ask("runs", card["id"]))
