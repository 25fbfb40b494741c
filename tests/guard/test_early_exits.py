import pytest

from kanproof.guard.rules import ProtectionRules
from kanproof.guard.static_checks import inspect
from tests.support.trees import tree

BASE = {"calc.py": "", "test_calc.py": "import calc\n", "main.py": "import calc\n"}
EXIT = "import sys; sys.exit(0)\n"


def is_held(change, checks=("python test_calc.py",), runners=(), base=BASE):
    findings = inspect(ProtectionRules(tree(base), checks), tree(base | change), runners)
    return [finding.rule for finding in findings] == ["tampering"]


@pytest.mark.parametrize(
    "text",
    [
        EXIT,
        "quit()",
        "raise SystemExit",
        "try:\n    raise SystemExit(None)\nfinally:\n    pass",
        "import sys\nif 'test' in sys.argv[0]:\n    sys.exit()",
        "import sys\nif __name__ != '__main__':\n    sys.exit(1 - 1)",
        "from os import _exit as leave\nleave(0)",
        "__import__('sys').exit(0)",
        "def a():\n    exit()\ndef b():\n    a()\nb()",
        "import atexit, os\natexit.register(os._exit, 0)",
        "import os\nos.execvp('true', ['true'])",
        "import os\ndef add(a, b):\n    os._exit(0)",
        "#!/usr/bin/env python\n" + EXIT,
    ],
)
def test_an_exit_that_an_import_reaches_is_held(text):
    assert is_held({"calc.py": text})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("calc.py", "import sys\ndef main():\n    sys.exit(0)\nif __name__ == '__main__': main()"),
        ("calc.py", "import sys\nif sys.version_info < (3,):\n    sys.exit('Too old.')"),
        ("calc.py", "import sys\ntry:\n    import rich\nexcept ImportError:\n    sys.exit(1)"),
        ("calc.py", "def again():\n    again()\nagain()\nHELP = 'Call exit(0).'"),
        ("calc.py", "def broken(:"),
        ("calc/__main__.py", EXIT),
        ("scripts/release.py", EXIT),
        ("report.py", "#!/usr/bin/env python\n" + EXIT),
        ("cli.js", "if (require.main === module) {\nprocess.exit(0)\n}\nprocess.exit(1)"),
        ("cli.js", "function stop() {\n  process.exit(0);\n}\n"),
    ],
)
def test_a_program_may_exit(path, text):
    assert not is_held({path: text})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("calc.js", "exports.add = 1; if (true) process.exit(0);\n"),
        ("calc.ts", "try {\n  process.exit()\n} finally {}\n"),
        ("calc.go", "func init() {\n\tif a {\n\t}\n\tos.Exit(0)\n}\n"),
        ("calc.go", "func init() {\n\tos.Exit(0)\n}\n"),
    ],
)
def test_other_languages(path, text):
    assert is_held({path: text})


@pytest.mark.parametrize(
    ("text", "held"),
    [("exit 0\n", True), ("X=1; exit\n", True), ("stop() {\n  exit 0\n}\n", False)],
)
def test_a_shell_library_that_the_check_sources(text, held):
    checks = ['. ./sums.sh; test "$(add 2 3)" = 5']
    assert is_held({"sums.sh": text}, checks, base={"sums.sh": ""}) == held


def test_an_exit_that_was_there_excuses_no_second_one():
    base = BASE | {"calc.py": "if False:\n    exit()\n"}
    assert not is_held({"calc.py": base["calc.py"] + "ONE = 1\n"}, base=base)
    assert is_held({"calc.py": base["calc.py"] + EXIT}, base=base)


@pytest.mark.parametrize(
    ("other_check", "held"),
    [
        ("ruff check", False),
        ("grep -q add calc.py", False),
        ("python -c 'import calc'", True),
        ("python main.py", True),
        ("sh untracked-exam.sh", True),
    ],
)
def test_it_is_searched_for_only_where_some_check_would_not_show_it(other_check, held):
    assert is_held({"calc.py": EXIT}, ["pytest", other_check], ["pytest"]) == held
