import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kanproof.checks.hidden import hidden_files
from kanproof.checks.results import expects_report
from kanproof.guard.command_analysis import CommandFiles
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
        "run_checks.py": "",
        "everything.py": "",
        "rules.yml": "",
        "rules.awk": "",
        "hook.js": "",
        "calc.c": "",
        "README.md": "",
        "requirements.txt": "",
        "src/lib.py": "",
        "with.sh": 'exec "$@"',
        "sub/Makefile": "test: all.sh\n\tcd nowhere\n\tsh $<\n",
        "sub/all.sh": "",
        "sub/run.sh": "",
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
        ("python -m tools.gate", "tools/gate.py tools/helper.py"),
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
        ("python3 run_checks.py -m fast", "run_checks.py"),
        ("python3 -W error -um everything", "everything.py"),
        ("python -m cProfile everything.py", "everything.py"),
        ("$PYTHON everything.py", "everything.py"),
        ("python - < everything.py", "everything.py"),
        ("python -c \"exec(open('run_checks.py').read())\"", "run_checks.py"),
        ("python grade.py --rules=rules.yml calc.py", "grade.py rules.yml"),
        ("uv run --with pytest python grade.py", "grade.py"),
        ("node -r ./hook.js main.py", "hook.js"),
        ("NODE_OPTIONS='--require ./hook.js' node --test", "hook.js"),
        ("pnpm exec tsx hook.js", "hook.js"),
        ("./with.sh python everything.py", "with.sh everything.py"),
        ("./run.sh > out.txt; cat out.txt", "run.sh env.sh"),
        ("unheard-of --rules rules.yml src/lib.py", "rules.yml src/lib.py"),
        ("awk -f rules.awk calc.py", "rules.awk"),
        ("(cd sub && true); ./run.sh", "run.sh env.sh"),
        ("env -C sub sh run.sh", "sub/run.sh"),
        ("make --directory=sub test", "sub/all.sh"),
        ("make --directory sub", "sub/all.sh"),
        ("/usr/bin/make -sCsub -j4 test", "sub/all.sh"),
        ("sudo make -C . -C sub --file=Makefile", "sub/all.sh"),
        ("for name in $NAMES; do sh sub/$name.sh; done", "sub/all.sh sub/run.sh"),
        ("ls sub/*.sh | xargs -n1 sh", "sub/all.sh sub/run.sh"),
        ("python everything.py 'no end", "everything.py"),
        ("find tools -name 'rel*.py' | xargs -n1 python", "tools/release.py"),
        ("find . -name 'all.*' -exec sh {} +", "sub/all.sh"),
        ("tsx --tsconfig rules.yml hook.js", "rules.yml hook.js"),
        # What is under test is not the judge.
        ("coverage run --include=calc.py -m pytest", ""),
        ("cc -c calc.c && $CC -o calc calc.c && ./calc", ""),
        ("unheard-of README.md main.py src/*.py *.c", ""),
        ("pip install -r requirements.txt && uv pip install -r requirements.txt", ""),
        ("sudo cp calc.py /srv && wc -c calc.py && timeout 5 grep add calc.py", ""),
        ("docker run image ruff check calc.py", ""),
        ("find . -name '*.py' -exec pyflakes {} +", ""),
        ("bash -n sums.sh && shellcheck run.sh && node --check hook.js", ""),
        ("python -c \"assert 'a' in open('rules.yml').read()\"", ""),
        ("python main.py rules.yml", ""),
        ("cat <<E\nsh sums.sh\nE\necho 'a\nsh sums.sh' # sh sums.sh", ""),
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
    assert CommandFiles(PROJECT, [command]).scripts == set(scripts.split())


LAYOUT = {
    "scripts/test.sh": "#!/bin/sh\nset -e\n. lib/common.sh\nrun_all\n",
    "lib/common.sh": "run_all() { python -c 'import calc'; }\nroot() { pwd; }\n",
    "lib/sums.sh": "BASE=0\nadd() {\n  plus $1 $2\n}\nfunction plus { expr $1 + $2; }\n",
    "lib/asserts.sh": 'two() { echo 2; }\ntest "$(two)" = 2\n',
    "lib/limits.sh": "LEAST=90\n",
    "bin/rspec": "#!/usr/bin/env ruby\n",
    "bin/sum": '#!/bin/sh\n. lib/sums.sh\nadd "$@"\npython src/report.py\n',
    "bin/all": "#!/bin/sh\n. lib/common.sh\nrun_all\npytest\n",
} | dict.fromkeys(
    [
        *("app/__init__.py", "app/__main__.py", "app/cli.py", "app/selftest.py", "app/probe.py"),
        *("src/e2e.py", "src/e2e/main.py", "src/report.py", "src/index.js"),
    ],
    "",
)


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("./scripts/test.sh", "scripts/test.sh lib/common.sh"),
        ("bin/rspec", "bin/rspec"),
        ("python -m app.selftest", "app/selftest.py"),
        ("python src/e2e.py", "src/e2e.py"),
        ("python -m app.probe", "app/probe.py"),
        ("python src/e2e/main.py", "src/e2e/main.py"),
        ("python -m cProfile src/report.py", "src/report.py"),
        ("bin/sum 2 3", "bin/sum lib/sums.sh src/report.py"),
        ("bin/all | grep -q passed", "bin/all lib/common.sh"),
        ('. lib/common.sh; cd "$(root)"; retry run_all', "lib/common.sh"),
        ('. lib/common.sh; cd "$(mktemp -d)"', "lib/common.sh"),
        ('. lib/asserts.sh; test "$(two)" = 2', "lib/asserts.sh"),
        ('. lib/limits.sh; test "$(score)" -gt $LEAST', "lib/limits.sh"),
        ('. lib/sums.sh; test "$(add 2 3)" = 5 && add 1 1', "lib/sums.sh"),
        ('out=$(bin/rspec) && echo "$out"', "bin/rspec"),
        ("bin/rspec > out.txt || { cat out.txt; exit 1; }", "bin/rspec"),
        ('T=$(mktemp); bin/rspec > "$T" && tail "$T" && rm "$T"', "bin/rspec"),
        # The code under test stays free to change.
        ('out=$(bin/sum 2 3); [ "${out}" = 5 ]', ""),
        ('out=$(bin/sum 2 3); echo "$out" | grep -q 5', ""),
        ('T=$(mktemp); bin/sum 2 3 > "${T}"; grep -q 5 < "$T"', ""),
        ('. lib/sums.sh; test "$(add 2 3)" = 5 && add 1 1 | grep -q 2', ""),
        ('. lib/sums.sh; test "$(yet_to_write 3 2)" = 1', ""),
        (". .venv/bin/activate && pytest", ""),
        ("bin/sum 2 3 | grep -q 5", ""),
        ("python src/report.py | grep -q 5", ""),
        ("python -m app && python -m app.cli && node src/index.js", ""),
    ],
)
def test_a_file_that_nothing_else_judges_is_guarded_wherever_it_lies(command, scripts):
    assert CommandFiles(tree(LAYOUT), [command]).scripts == set(scripts.split())


SPELLINGS = [
    'bash -o pipefail -c "./sums.sh | tee log"',
    "bash -euo pipefail sums.sh",
    "bash --norc -e -c -- 'sh sums.sh'",
    "/usr/bin/env bash sums.sh",
    "env -S 'sh sums.sh'",
    "nohup nice -n 5 ./sums.sh",
    "flock lock ./sums.sh",
    "flock lock -c 'sh sums.sh'",
    "eval 'sh sums.sh'",
    'eval "$(cat sums.sh)"',
    'sh -c "$(cat sums.sh)"',
    "bash <(cat sums.sh)",
    "sh < sums.sh",
    "cat sums.sh | sh",
    "sh <<E\n./sums.sh\nE",
    ">log 2>&1 ./sums.sh",
    "S=sums; sh $S.sh",
    'sh "${S:-sums.sh}"',
    'RUN=(sh sums.sh); "${RUN[@]}"',
    'PATH="$PWD:$PATH" sums.sh',
    '"$(pwd)"/sums.sh',
    "trap ./sums.sh EXIT",
    'try() { "$@"; }; try ./sums.sh',
    "function go { ./sums.sh; }; go",
    "case a in a|b) ./sums.sh;; esac",
    "echo $((1 << 2)) 'a\nb'; ./su\\\nms.sh",
    "find . -name 'sums*' -exec sh {} \\;",
    "echo sums.sh | while read f; do sh $f; done",
]


@pytest.mark.parametrize("command", SPELLINGS)
def test_a_script_that_bash_really_runs_is_guarded(command, tmp_path):
    script = tmp_path / "sums.sh"
    script.write_text("#!/bin/sh\ntouch ran\n")
    script.chmod(0o755)
    subprocess.run(["bash", "-c", command], cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
    assert (tmp_path / "ran").exists()
    assert CommandFiles(PROJECT, [command]).scripts == {"sums.sh"}


@pytest.mark.parametrize(
    "command",
    [
        "sudo ./run.sh",
        "sudo -u node -E bash run.sh",
        "ssh host 'cd app && ./run.sh'",
        "ssh host bash -s < run.sh",
        "docker run -v $PWD:/app image /app/run.sh",
        "docker compose run web make test",
        'sh run.sh "no end',
    ],
)
def test_a_script_behind_an_unknown_program_is_guarded_but_owes_no_report(command):
    commands = CommandFiles(PROJECT, [command])
    assert (commands.scripts, expects_report(commands)) == ({"run.sh", "env.sh"}, False)


@pytest.mark.slow
def test_scripts_too_deep_to_follow_are_still_guarded(monkeypatch):
    monkeypatch.setattr("kanproof.guard.command_analysis._MAX_SCRIPTS", 100)
    endless = tree({"a.sh": 'sh a.sh "$@" x; sh a.sh "$@" y; sh b.sh', "b.sh": ""})
    assert CommandFiles(endless, ["sh a.sh"]).scripts == {"a.sh", "b.sh"}


@pytest.mark.parametrize(
    ("command", "is_static", "promises"),
    [
        ("ruff check && python -m mypy .", True, False),
        ("make lint", True, False),
        ("npm run lint", True, False),
        ("cargo clippy", True, False),
        ("cargo test", False, False),
        ("pytest standard", False, True),
        ("python -m pytest bandit", False, True),
        ("npx jest xo", False, True),
        ("make test", False, True),
        ("coverage run -m pytest", False, True),
        ("coverage run -p -m pytest", False, True),
        ("command -v pytest", False, False),
        (".venv/bin/pytest", False, True),
        ("npm test", False, True),
        ("pytest --junitxml=mine.xml", False, False),
        ("node --test --test-reporter=dot", False, True),
        ("npx vitest run", False, True),
    ],
)
def test_what_kind_of_check_it_is(command, is_static, promises):
    commands = CommandFiles(PROJECT, [command])
    assert (commands.is_static, expects_report(commands)) == (is_static, promises)


def test_tsc_is_a_type_check_only_where_it_writes_nothing():
    project = tree(
        {
            "package.json": '{"scripts": {"typecheck": "tsc"}}',
            "tsconfig.json": '{"compilerOptions": {\n// "noEmit": true,\n"outDir": "dist"}}',
            "types.json": '{"compilerOptions": {"noEmit": true}}',
            "web/tsconfig.json": '{"extends": "../types.json"}',
            "loop.json": '{"extends": "./loop.json"}',
        }
    )
    for command in ("tsc --noEmit", "npx tsc -p types.json", "tsc -b web"):
        assert CommandFiles(project, [command]).is_static, command
    for command in ("npm run typecheck", "tsc -b", "tsc --noEmit false", "tsc -p loop.json"):
        assert not CommandFiles(project, [command]).is_static, command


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
    assert CommandFiles(PROJECT, [command]).expected == expected


WORDS = "sh -c -m -e make -C -f npm run env python node cd ./run.sh | && ; ( ) $( ` ' \" \\ = # \n"
WORDS += " for in $f * [ < << > case esac sudo find xargs eval read -C a=( $(( ${ {} -s"


@given(st.lists(st.sampled_from(WORDS.split(" ")), max_size=8))
def test_any_command_can_be_read(words):
    assert CommandFiles(PROJECT, [" ".join(words)]).scripts <= {*PROJECT}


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
