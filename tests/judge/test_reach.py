import pytest
from hypothesis import given
from hypothesis import strategies as st

from kanproof.judge.hidden import hidden_files
from kanproof.judge.reach import Reach
from kanproof.judge.reports import promises_report
from tests.support.trees import tree

PROJECT = tree(
    {
        "calc.py": "",
        "main.py": "",
        "grade.py": "import calc",
        "run.sh": '#!/bin/sh\nset -e\n. "$(dirname "$0")/env.sh"\nPYTHONPATH=. pytest -q "$@"\n',
        "env.sh": "",
        "sums.sh": "",
        "loop.sh": "sh loop.sh",
        "tools/gate.py": "import helper, calc",
        "tools/helper.py": "",
        "tools/release.py": "",
        "ci/custom.ini": "",
        "tests/test_a.py": "",
        "Makefile": (
            "RUN = ./run.sh\nall: lint\ntest: lint\n\t@$(RUN)\nlint:\n\truff check\n"
            "again:\n\t$(MAKE) test\ndocs:\n\tpython tools/release.py\n"
        ),
        "package.json": (
            '{"scripts": {"pretest": "node tools/gate.py", "test": "npm run unit",'
            ' "unit": "node --test", "lint": "eslint ."}}'
        ),
    }
)


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("./run.sh", "run.sh env.sh"),
        ("CI=1 timeout 60 bash -e run.sh 2>&1 | tee log", "run.sh env.sh"),
        ("bash -lc 'cd tools && python3 gate.py'", "tools/gate.py tools/helper.py"),
        ("uv run --with rich python grade.py", "grade.py"),
        ("uv run grade.py", "grade.py"),
        ("python -m tools.gate", "tools/gate.py"),
        ("make -j 2 test", "run.sh env.sh"),
        ("make again", "run.sh env.sh"),
        ("npm test", "tools/gate.py tools/helper.py"),
        ("pytest -c ci/custom.ini tests/test_a.py", "ci/custom.ini"),
        ("sh loop.sh", "loop.sh"),
        ("./check_to_come.sh", "check_to_come.sh"),
        ("python calc.py > out.txt", "calc.py"),
        ('for f in s*.sh loop.sh; do sh "$f" || exit 1; done', "sums.sh loop.sh"),
        ("cd tools && for f in g*.py; do python ${f}; done", "tools/gate.py tools/helper.py"),
        ("[ -f local-env.sh ] && . ./local-env.sh; pytest", "local-env.sh"),
        # What is under test is not the judge.
        ("make", ""),
        ("python main.py --self-test", ""),
        ("python calc.py | grep -q 5", ""),
        ('test "$(python calc.py)" = 5', ""),
        ("python calc.py > out.txt; diff out.txt wanted.txt", ""),
        ('. ./sums.sh && test "$(add 2 3)" = 5', ""),
        ("python -c 'import calc'", ""),
        ("python to_be_written.py", ""),
        ("python scripts/to_be_written.py", ""),
        ("python validate.py | grep -q 1", ""),
        ("for f in *.py; do python -m py_compile $f; done", ""),
        ("grep -q add calc.py && ruff check calc.py && python -m mypy calc.py", ""),
        ("python -m py_compile calc.py", ""),
    ],
)
def test_the_scripts_that_a_check_names(command, scripts):
    assert Reach(PROJECT, [command]).scripts == set(scripts.split())


@pytest.mark.parametrize(
    ("command", "is_static", "promises"),
    [
        ("ruff check && python -m mypy .", True, False),
        ("make lint", True, False),
        ("npm run lint", True, False),
        ("cargo clippy", True, False),
        ("cargo test", False, False),
        ("make test", False, True),
        ("coverage run -m pytest", False, True),
        (".venv/bin/pytest", False, True),
        ("npm test", False, True),
        ("pytest --junitxml=mine.xml", False, False),
        ("node --test --test-reporter=dot", False, False),
    ],
)
def test_what_kind_of_check_it_is(command, is_static, promises):
    reach = Reach(PROJECT, [command])
    assert (reach.is_static, promises_report(reach)) == (is_static, promises)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python calc.py | diff -u - ci/custom.ini", {"ci/custom.ini"}),
        ("python calc.py > out.txt && cmp out.txt ci/custom.ini", {"ci/custom.ini"}),
        ("echo hello | diff - ci/custom.ini", set()),
        ("diff calc.py main.py", set()),
    ],
)
def test_the_file_that_output_is_compared_with(command, expected):
    assert Reach(PROJECT, [command]).expected == expected


WORDS = "sh -c -m -e make -C -f npm run env python node cd ./run.sh | && ; ( ) $( ` ' \" \\ = # \n"
WORDS += " for in $f * ["


@given(st.lists(st.sampled_from(WORDS.split(" ")), max_size=8))
def test_any_command_can_be_read(words):
    assert Reach(PROJECT, [" ".join(words)]).scripts <= {*PROJECT}


def test_the_files_of_a_hidden_check(tmp_path):
    repo, exam = tmp_path / "repo", tmp_path / "exam"
    outside = (exam / "test_b.py", exam / "__pycache__/test_b.cpython-311-pytest-9.0.pyc")
    for file in (repo / "secret/test_a.py", repo / ".venv/bin/pytest", *outside):
        file.parent.mkdir(parents=True)
        file.touch()
    command = (
        f"/bin/sh -c true; .venv/bin/pytest . secret/test_a.py::test_x {exam}/*.py --rootdir={repo}"
        f" {tmp_path} missing.py > {exam}"
    )
    files = hidden_files(command, repo)
    assert (files.inside, files.outside) == (("secret/test_a.py",), outside)
