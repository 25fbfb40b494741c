"""Each test runner reports from inside each sandbox, for a user other than root."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import javascript, toolchains
from tests.support.agent_clis import Machine
from tests.support.programs import require
from tests.support.sandboxes import BACKENDS

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

PYTHON = {
    "test_a.py": "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n",
}
JAVASCRIPT = {
    "package.json": "{}",
    "a.test.js": "(globalThis.it ?? require('node:test').it)('a', () => {});",
}
GO = {
    "go.mod": "module example.com/a\n\ngo 1.19\n",
    "a_test.go": 'package a\n\nimport "testing"\n\nfunc TestA(t *testing.T) {}\n',
}
RUST = {
    "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": "#[test]\nfn a() {}\n",
}
PROJECTS = {
    "pytest": ("python -m pytest", PYTHON),
    "unittest": ("python -m unittest", PYTHON),
    "node": ("node --test", JAVASCRIPT),
    "jest": ("jest", JAVASCRIPT),
    "vitest": ("vitest run --globals", JAVASCRIPT),
    "mocha": ("mocha a.test.js", JAVASCRIPT),
    "go": ("go test -vet=off ./...", GO),
    "cargo": ("cargo test", RUST),
}
CHECK = """
import sys
from pathlib import Path
from kanproof.checks.execution import CheckContext, run_on_commit
from kanproof.model.evidence import Check
from kanproof.model.settings import Config, Landing
from kanproof.util.paths import BoardPaths

state, landing = str(Path.home() / "state"), Landing(repo=str(Path.cwd()))
paths = BoardPaths("default", state, f"{state}/board.db", state)
context = CheckContext(landing=landing, config=Config(), paths=paths).with_rules_of(sys.argv[1])
[run] = run_on_commit(context, sys.argv[1], [Check("tests", sys.argv[2])])
assert run.result.result == "pass", run.result.output
print(run.result.containment, *run.report.outcomes.values())
"""


def install_in_home(runner, machine, monkeypatch):
    """Put Go or Rust under the user's own home folder, and return the folder of its programs."""
    toolchains.use(runner, monkeypatch)
    ask = ["go", "env", "GOROOT"] if runner == "go" else ["rustc", "--print", "sysroot"]
    source = Path(subprocess.check_output(ask, text=True).strip())
    target = machine.home / ("sdk/go" if runner == "go" else ".rustup/toolchains/stable")
    if source == Path("/usr"):
        return source / "bin"
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("doc", "testdata"))
    return target / "bin"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "runner",
    [pytest.param(it, marks=() if it == "unittest" else pytest.mark.extra) for it in PROJECTS],
)
def test_a_runner_passes_and_reports(runner, backend, monkeypatch):
    command, files = PROJECTS[runner]
    with Machine(as_root=False, sandbox=backend) as machine:
        if runner in ("go", "cargo"):
            programs = install_in_home(runner, machine, monkeypatch)
            machine.env["PATH"] = f"{programs}{os.pathsep}{machine.env['PATH']}"
        elif runner in ("jest", "vitest", "mocha"):
            javascript.use_javascript_tools(monkeypatch)
            machine.env["PATH"] += f"{os.pathsep}{Path(require(runner)).parent}"
        for name, text in files.items():
            machine.write(name, text)
        head = machine.run("sh", "-c", "git add . && git commit -qm Test && git rev-parse HEAD")
        command = f'test "$(id -u)" != 0 && {command}'
        said = machine.run(sys.executable, "-c", CHECK, head.strip(), command)
        assert said == f"{backend} passed\n"
