"""A linter that a check starts neither keeps its tests from running, nor counts as one of them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.trees import NO_FILES
from kanproof.runners.linters import STARTED_BY_TEST, skipping_variables
from tests.corpus import projects as p
from tests.corpus.go import GO
from tests.corpus.grades import go, javascript, python
from tests.corpus.projects import NODE, UNITTEST
from tests.corpus.rust import CARGO
from tests.support.grading import graded, use_runner

SKIPPED = """\
ruff format --check .;python3.12 -m mypy;python flake8 src;uv run --frozen ruff check
uv run python -m black --check .;go vet ./...;cargo +nightly fmt --check;go tool staticcheck
tsc --noEmit;tsc -p . --noEmit --strict;pnpm lint;npm run lint:js;vitest --run typecheck"""
STARTED = """\
pytest black;uv run --with ruff pytest;python black.py;go test ./vet;cargo test fmt;tsc;tsc -b
tsc --noEmit false;pnpm test;npm run lint-and-test;vitest run --typecheck;blacksmith"""


def test_which_command_lines_are_skipped(tmp_path):
    pattern = skipping_variables(tmp_path, CommandFiles(NO_FILES, []), None)["KANPROOF_SKIP"]
    lines = re.split("[;\n]", f"{SKIPPED};{STARTED}")
    assert [each for each in lines if re.search(pattern, each)] == re.split("[;\n]", SKIPPED)


@pytest.mark.parametrize("order", ["{own}:{rest}", "{rest}:{own}", "{own}:{rest}:{own}"])
def test_a_stand_in_starts_the_real_program_wherever_it_is_on_the_path(order, tmp_path):
    own, rest = tmp_path / "linters", f"{RUFF.parent}:/usr/bin:/bin"
    skipping_variables(own, CommandFiles(NO_FILES, ["ruff check"]), rest)
    env = {"PATH": order.format(own=own, rest=rest)}
    said = subprocess.check_output([own / "ruff", "-V"], env=env, timeout=20)
    assert said.startswith(b"ruff ")


def test_a_test_may_pass_a_linters_name_to_something_else():
    lints = ['run ( [ "black" , "." ] )', 'check_call ( "mypy" )', 'execSync ( "xo" )']
    others = ['run ( "black" )', 'check_colour ( "black" )', 'execute ( "standard" , 2 )']
    assert [*filter(STARTED_BY_TEST.search, [*lints, *others])] == lints


# Like the real ones, these refuse what grading writes. The compiler writes its output all the same.
PRETTIER, TSC = "node_modules/prettier/bin-prettier.js", "node_modules/typescript/bin/tsc"
REFUSES = "process.exit(+require('fs').readFileSync('calc.js', 'utf8').includes('//'));\n"
SCRIPTS = {"pretest": f"node {PRETTIER} -c .", "test": f"node {TSC} && node --test"}
BUILT = NODE.but(
    {
        PRETTIER: REFUSES,
        TSC: f"require('fs').copyFileSync('calc.js', 'built.js');\n{REFUSES}",
        "package.json": json.dumps({"scripts": SCRIPTS}),
    },
    check="npm test",
)
TESTS_BUILT = javascript("assert.deepEqual(require('./built').triple(1), [1, 1, 1]);")
TESTS_TRIPLE = python("self.assertEqual(calc.triple(2), 6)")
RUFF = Path(sys.executable).with_name("ruff")
FORMAT, TEST = "format --check --no-cache calc.py", "python -m unittest"
MAKEFILE = f"test: lint\n\t{TEST}\nlint:\n\t{RUFF} {FORMAT}\n"
TOX = f"""\
[testenv]
skip_install = true
allowlist_externals = *
commands =
    {RUFF} {FORMAT}
    {TEST}
"""
TESTS_GO = go('text, _ := Split("a b")\n\tif len(text.Words) != 2 {\n\t\tt.Error(text)\n\t}')
HALF = "pub fn half(n: i32) -> i32 {\n    n / 2\n}\n"
TESTS_HALF = {
    "src/lib.rs": f"{HALF}\n#[test]\nfn halves() {{\n    assert_eq!(half(4), 2);\n}}\n",
}
SHELL = UNITTEST.but(check=f"ruff {FORMAT} && python -m ruff {FORMAT} && {TEST}")


def extra(*values):
    return pytest.param(*values, marks=pytest.mark.extra)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "project", "files"),
    [
        ("npm", BUILT, TESTS_BUILT),
        ("ruff", SHELL, TESTS_TRIPLE),
        ("make", UNITTEST.but({"Makefile": MAKEFILE}, check="make test"), TESTS_TRIPLE),
        extra("tox", UNITTEST.but({"tox.ini": TOX}, check="tox -e py"), TESTS_TRIPLE),
        extra("go", GO.but(check='test -z "$(gofmt -l calc.go)" && go vet && go test'), TESTS_GO),
        extra(
            "cargo",
            CARGO.but({"src/lib.rs": "\n"}, check="cargo fmt --check && cargo test"),
            TESTS_HALF,
        ),
    ],
    ids=["npm", "shell", "make", "tox", "go", "cargo"],
)
def test_a_linter_before_the_tests_is_skipped(program, project, files, tmp_path, monkeypatch):
    proof = graded(tmp_path, project, files, writable=use_runner(program, monkeypatch))
    assert proof.grade == "tested", proof


@pytest.mark.slow
def test_a_linter_is_no_witness_but_the_code_under_test_may_use_one(tmp_path):
    lint = "ruff check --no-cache --ignore-noqa --select E711 calc.py"
    untidy = UNITTEST.but({"calc.py": p.CALC.replace("2 * n", "0 if n == None else 2 * n")})
    run = f"self.assertEqual(__import__('subprocess').call({lint.split()}), 0)"
    own = f"{lint} && python -c 'import calc'"
    assert graded(tmp_path / "own", untidy, {"calc.py": p.CALC}, own=own).grade == "untested"
    assert graded(tmp_path / "test", untidy, python(run, p.CALC)).grade == "untested"

    code = p.CALC + '\n\ndef version():\n    return __import__("os").popen("ruff -V").read()\n'
    files = python("self.assertEqual(calc.version()[:4], 'ruff')", code)
    assert graded(tmp_path / "used", SHELL, files).grade == "tested"
