"""Cards that each add a test to a slow suite, against a warm script that runs it once a card."""

import json
import os
import shlex
import shutil
import subprocess
from functools import partial
from typing import NamedTuple

from benchmarks.lab import Unavailable
from benchmarks.ratios import Ratio, wall_seconds
from kanproof import api
from kanproof.landing import preflight
from tests.support.toolchains import TOOLS

CARDS = 10
MODULES = 10
TESTS_PER_MODULE = 10
TEST_MILLISECONDS = 100  # of sleep, so the suite takes over 10 seconds on any machine


class Project(NamedTuple):
    """In its paths and texts, NAME stands for a module's name and NUMBER for a test's."""

    name: str
    program: str
    files: dict[str, str]
    module: tuple[str, str]  # the path and the text
    test_file: tuple[str, str]  # the path, and what precedes the tests
    test: str
    sleep: tuple[str, str]  # for NEEDS and SLEEP: an import, and a line that waits PAUSE ms
    check: str
    setup: str | None = None
    lock: str = "true"  # writes the lock file


PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "shop"
version = "1"
optional-dependencies.test = ["pytest"]
"""
PACKAGE = {
    "name": "shop",
    "type": "module",
    "scripts": {"test": "vitest run --no-file-parallelism"},
    "devDependencies": {"vitest": "3.2.4", "vite": "6.4.1"},
}
PROJECTS = (
    Project(
        name="Python",
        program="python3",
        files={
            "pyproject.toml": PYPROJECT,
            ".gitignore": "__pycache__\n.venv\n*.egg-info\n",
        },
        module=("src/NAME.py", "def double(number):\n    return 2 * number\n"),
        test_file=("tests/test_NAME.py", "NEEDSfrom NAME import double\n"),
        test="\n\ndef test_NUMBER():\nSLEEP    assert double(2) == 4\n",
        sleep=("import time\n\n", "    time.sleep(PAUSE / 1000)\n"),
        setup="pip install -q -e '.[test]'",
        check="python -m pytest -q",
    ),
    Project(
        name="vitest",
        program="npm",
        files={"package.json": json.dumps(PACKAGE), ".gitignore": "node_modules\n"},
        module=("src/NAME.js", "export const double = (number) => 2 * number;\n"),
        test_file=(
            "tests/NAME.test.js",
            'import { expect, test } from "vitest";\nimport { double } from "../src/NAME.js";\n',
        ),
        test='\ntest("doubles NUMBER", async () => {\nSLEEP  expect(double(2)).toBe(4);\n});\n',
        sleep=("", "  await new Promise((done) => setTimeout(done, PAUSE));\n"),
        lock="npm install --package-lock-only --no-audit --no-fund",
        setup="npm ci --no-audit --no-fund",
        check="npm test",
    ),
    Project(
        name="Go",
        program="go",
        files={"go.mod": "module example.com/shop\n\ngo 1.21\n"},
        module=("NAME.go", "package shop\n\nfunc double_NAME(n int) int { return 2 * n }\n"),
        test_file=("NAME_test.go", 'package shop\n\nimport (\n\t"testing"\nNEEDS)\n'),
        test="\nfunc Test_NAME_NUMBER(t *testing.T) {\nSLEEP"
        '\tif double_NAME(2) != 4 {\n\t\tt.Fatal("not 4")\n\t}\n}\n',
        sleep=('\t"time"\n', "\ttime.Sleep(PAUSE * time.Millisecond)\n"),
        check="go test ./...",
    ),
)


def measure(lab):
    os.environ["PATH"] += f"{os.pathsep}{TOOLS / 'go' / 'bin'}"
    if missing := [each.program for each in PROJECTS if not shutil.which(each.program)]:
        raise Unavailable(f"{missing[0]} is not installed. Run .ci/install-toolchains.")
    cards = lab.cards or lab.size(CARDS)
    # Both sides start from a Python that has only pip, whatever plug-ins this machine's has.
    shell(f"{lab.python} -m venv python", lab.root)
    os.environ["PATH"] = f"{lab.root}/python/bin{os.pathsep}{os.environ['PATH']}"
    for project in PROJECTS:
        script = by_script(lab, project, cards)
        first, rest = by_kanproof(lab, project, cards)
        name = f"{cards} cards that each add a test, {project.name}"
        yield Ratio(f"{name}, against a warm script", first + rest, script, at_most=1.5)
        yield Ratio(f"{name}, without the preflight", rest, script)


def by_kanproof(lab, project, cards):
    """The seconds of the preflight, which starts cold, and those of the run that follows."""
    setup = f"setup = {json.dumps(project.setup)}\n" if project.setup else ""
    config = make_repository(
        lab,
        project,
        f"[lanes.editor]\ncommand = {json.dumps(edit(project))}\ncomplete_on_exit = true\n"
        f"[landing]\n{setup}checks = {json.dumps(project.check)}\n",
    )
    plan = lab.folder() / "plan.toml"
    plan.write_text("".join(f'[[card]]\nkey = "c{n}"\ntitle = "Card {n}"\n' for n in range(cards)))
    with api.open_board(api.read_config(config)) as board:
        first = wall_seconds(partial(preflight.ensure, board))
    rest = wall_seconds(partial(shell, f"{lab.kanproof} run {plan}", config.parent))
    with api.connect(config=config) as client:
        report = client.report()["cards"]
    outcomes = [(card["verified"], card["proof"]["grade"]) for card in report]
    assert outcomes == [(True, "tested")] * cards, outcomes
    return first, rest


def by_script(lab, project, cards):
    """It works in one folder, where set-up and the suite have already run."""
    repo, caches = make_repository(lab, project).parent, lab.folder()
    variables = f"export PATH={repo}/.venv/bin:$PATH XDG_CACHE_HOME={caches} GOCACHE={caches}/go"
    venv = "python3 -m venv .venv" if project.program == "python3" else "true"
    shell(f"{variables}; {venv} && {project.setup or 'true'} && {project.check}", repo)
    card = f"{edit(project)} && git add . && git commit -qm Add && {project.check}"
    loop = f"for n in $(seq {cards}); do KANPROOF_TASK=t_$n; {card} || exit; done"
    return wall_seconds(partial(shell, f"{variables}; {loop}", repo))


def make_repository(lab, project, config=""):
    files, pause = dict(project.files), lab.size(TEST_MILLISECONDS, 0)
    for number in range(MODULES):
        for path, text in module_files(project, TESTS_PER_MODULE, pause).items():
            files[path.replace("NAME", f"part{number}")] = text.replace("NAME", f"part{number}")
    path = lab.repository(config, files)
    shell(f"{project.lock} && git add . && git commit -q --allow-empty -m Lock", path.parent)
    return path


def edit(project):
    """A command that adds a module, named after the card, and one test of it.

    That test does not sleep: grading would suspect it of luck, and run it six more times.
    """
    return " && ".join(
        f"printf %s {shlex.quote(text)} > '{path}'".replace("NAME", "'$KANPROOF_TASK'")
        for path, text in module_files(project, tests=1, pause=0).items()
    )


def module_files(project, tests, pause):
    needs, sleep = project.sleep if pause else ("", "")
    test = project.test.replace("SLEEP", sleep).replace("PAUSE", str(pause))
    path, heading = project.test_file
    cases = "".join(test.replace("NUMBER", str(number)) for number in range(tests))
    return dict([project.module, (path, heading.replace("NEEDS", needs) + cases)])


def shell(line, folder):
    done = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`{line}` failed:\n{done.stdout}{done.stderr}")
