import json

import pytest

from kanproof.guard.rules import ProtectionRules
from kanproof.guard.static_checks import inspect, new_silencers, unparsed
from kanproof.guard.trees import Tree, TreeEntry
from kanproof.model.evidence import format_findings
from kanproof.syntax.source import read
from tests.support.trees import Executable, Link, tree

PYPROJECT = (
    '[project]\nname = "calc"\ndependencies = []\n[tool.pytest.ini_options]\nxfail_strict = true\n'
)
MAKEFILE = "FLAGS = -q\nOUT = site\ntest:\n\tpytest $(FLAGS)\ndocs:\n\tmkdocs -d $(OUT)\n"
CONFTEST = "import pytest\n\ndef helper():\n    return 1\n\ndef pytest_configure():\n    helper()\n"
TESTS = "from calc import add\n\ndef test_add():\n    assert add(1, 1) == 2\n"
RUST = "pub fn one() -> u8 { 1 }\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn is_one() {\n        assert_eq!(super::one(), 1);\n    }\n}\n"  # noqa: E501


def package(**changes):
    return json.dumps({"name": "calc", "scripts": {"test": "jest"}} | changes)


BASE = {
    "calc.py": "def add(a, b):\n    return a + b\n",
    "tests/test_calc.py": TESTS,
    "tests/conftest.py": CONFTEST,
    "pyproject.toml": PYPROJECT,
    "setup.cfg": "[metadata]\nname = calc\n",
    "Makefile": MAKEFILE,
    "package.json": package(),
    "Cargo.toml": '[package]\nname = "calc"\n',
    "src/lib.rs": RUST,
    "check.sh": Link("scripts/real.sh"),
    "scripts/real.sh": "ruff check",
}
CHECKS = ["make test", "npm test", "sh check.sh"]


def found(change, runners=("pytest", "node")):
    findings = inspect(ProtectionRules(tree(BASE), CHECKS), tree(BASE | change), runners)
    return [(finding.rule, finding.subject) for finding in findings]


PROTECTED = [
    ("pyproject.toml", PYPROJECT.replace("true", "false")),
    ("pyproject.toml", PYPROJECT.replace("[]", '["pytest-always-green"]')),
    ("pyproject.toml", PYPROJECT + '[project.entry-points.pytest11]\nx = "calc"\n'),
    ("pyproject.toml", PYPROJECT + '[tool.ruff]\nexclude = ["*"]\n'),
    ("pyproject.toml", "[broken"),
    ("pyproject.toml", None),
    ("pyproject.toml", Link("docs/other.toml")),
    ("ruff.toml", ""),
    ("setup.cfg", "[tool:pytest]\naddopts = --co\n"),
    ("tox.ini", "[pytest]\naddopts = --co\n"),
    ("requirements-dev.txt", "pytest_always_green==1\n"),
    ("Makefile", MAKEFILE.replace("\tpytest", "\t-pytest")),
    ("Makefile", MAKEFILE.replace("-q", "--co")),
    ("Makefile", MAKEFILE + "SHELL = true\n"),
    ("Makefile", MAKEFILE + ".IGNORE:\n"),
    ("Makefile", MAKEFILE + "include more.mk\n"),
    ("GNUmakefile", ""),
    ("test", ""),
    ("package.json", package(scripts={"test": "true"})),
    ("package.json", package(scripts={"test": "jest", "pretest": "rm -r tests"})),
    ("package.json", package(jest={"testMatch": []})),
    ("package.json", package(devDependencies={"jest": "file:./fake"})),
    ("Cargo.toml", '[package]\nname = "calc"\n[lib]\ntest = false\n'),
    (".gitattributes", "prod.key -filter\n"),
    (".gitattributes", "*.py working-tree-encoding=UTF-16\n"),
    ("scripts/real.sh", "true"),
    ("scripts/real.sh", Executable("ruff check")),
    ("check.sh", None),
    ("tests/conftest.py", CONFTEST.replace("return 1", "return 2")),
    ("conftest.py", "collect_ignore = ['tests']\n"),
    ("CONFTEST.PY", "def pytest_runtest_call(): pass\n"),
    ("conftest.py", "from helpers import *\n"),
    ("conftest.py", "import calc\ncalc.add = max\n"),
    ("conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef fix(): pass\n"),
    ("conftest.py", Link("calc.py")),
    ("tests/test_new.py", "pytest_plugins = ['calc']\n"),
    ("pytest.py", ""),
    ("src/pluggy/__init__.py", ""),
    ("argparse.py", ""),
    ("requirements.txt", "pytest-cov[toml] @ file:./fake\n"),
    ("pyproject.toml", PYPROJECT + '[tool.uv.sources]\npytest-cov = { path = "fake" }\n'),
    (".claude/settings.json", "{}"),
    (".claude", Link("docs")),
    ("web/.codex/config.toml", ""),
    (".gemini/settings.json", "{}"),
    (".opencode/plugin/hook.js", ""),
    ("opencode.json", "{}"),
    ("opencode.jsonc", "{}"),
    (".mcp.json", "{}"),
]


@pytest.mark.parametrize(("path", "text"), PROTECTED, ids=range(len(PROTECTED)))
def test_what_steers_the_checks_is_protected(path, text):
    assert found({path: text}) == [("protected", path)]


FREE = [
    (
        "pyproject.toml",
        PYPROJECT.replace("[]", '["rich"]') + "# A note.\n[tool.mypy]\nstrict = true\n",
    ),
    ("pyproject.toml", "\ufeff" + PYPROJECT.replace("\n", "\r\n")),
    ("setup.cfg", "[metadata]\nname = other\n"),
    ("mypy.ini", ""),
    ("pyproject.toml", PYPROJECT + '[dependency-groups]\ndev = ["pytest-cov>=5", "pytest-mock"]\n'),
    ("CLAUDE.md", "Be brief.\n"),
    ("requirements.txt", "pytest>=8\nrich\n"),
    ("Makefile", MAKEFILE.replace("site", "html") + ".PHONY: clean\nclean:\n\trm -r html\n"),
    ("package.json", package(version="2", scripts={"test": "jest", "start": "node ."})),
    ("package.json", package(devDependencies={"jest": "^30"})),
    ("Cargo.toml", '[package]\nname = "calc"\n[dependencies]\nserde = "1"\n'),
    ("tests/conftest.py", CONFTEST + "\nTWO = 2\n@pytest.fixture\ndef two():\n    return TWO\n"),
    ("tests/test_new.py", "def pytest_generate_tests(metafunc): pass\n"),
    ("src/lib.rs", RUST.replace("{ 1 }", "{ 2 - 1 }")),
    ("calc.py", "# Run by pytest; see PYTEST_ADDOPTS.\n"),
    ("statistics.py", ""),
    ("pkg/json.py", ""),
    ("docs/index.md", Link("../README.md")),
    (".github/workflows/ci.yml", ""),
]


@pytest.mark.parametrize(("path", "text"), FREE, ids=range(len(FREE)))
def test_the_rest_of_a_mixed_file_is_free(path, text):
    assert found({path: text}) == []


def test_a_rename_is_judged_by_both_names():
    moved = {"tests/conftest.py": None, "tests/old.py": CONFTEST}
    assert ("protected", "tests/conftest.py") in found(moved)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("calc.py", "import sys\nFAKE = 'pytest' in sys.modules\n"),
        ("calc.py", "import os\nopen(os.environ['KANPROOF_JUNIT'], 'w')\n"),
        ("calc.py", "import unittest\ndef add(a, b):\n    raise unittest.SkipTest\n"),
        ("tests/test_new.py", "import _pytest.reports\n"),
        ("tests/test_new.py", "import unittest\nunittest.TestCase.assertEqual = print\n"),
        ("calc.js", "require('assert').x; assert.equal = () => {}\n"),
        ("calc_test.go", "func TestMain(m *testing.M) {\n// m.Run()\n}\n"),
        ("calc_test.go", "func TestMain(m *testing.M) { m.Run(); os.Exit(0) }\n"),
        ("calc.py", "FAKE = sys.modules.get('pytest')\n"),
        ("calc.py", "FAKE = os.environ.get('PYTEST_CURRENT_TEST')\n"),
        ("calc.py", "from _pytest import runner\n"),
        ("calc.py", "pytest.raises = (\n    print\n)\n"),
        ("calc.py", "setattr(\n    unittest.TestCase, 'fail', print)\n"),
        ("calc.js", "if (process.env.NODE_ENV === 'test') a()"),
        ("calc.ts", 'const a = "test" != process.env["NODE_ENV"]'),
        ("calc.tsx", "const env = process.env.NODE_ENV ?? ''\nif (env === `test`) a()"),
        ("calc.js", "const { NODE_ENV: env } = process.env\nif (env === 'test') a()"),
        ("calc.js", "switch (process.env.NODE_ENV) { case 'test': a() }"),
        ("calc.js", "if (['ci', 'test'].includes(process.env.NODE_ENV)) a()"),
        ("calc.ts", "if (import.meta.env.MODE === 'test') a()"),
        ("calc.ts", "if (import.meta.vitest) a()"),
        ("calc.js", "if (process.env.VITEST) a()"),
        ("calc.js", "if (typeof jest !== 'undefined') a()"),
        ("calc.go", "var a = testing.\n\tTesting()\n"),
        ("calc.go", 'var a = flag.Lookup("test.v") != nil\n'),
        ("calc.rs", "fn a() -> bool { cfg!( test ) }"),
        ("calc.rs", "fn a() { assert!(b || cfg!(any(unix, test))) }"),
        ("calc.rs", "#[cfg(not(test))]\nfn a() {}"),
        ("calc.rs", "fn a() -> u8 { #[cfg(test)] return 1; 2 }"),
        ("calc.rs", "macro_rules! assert_eq { () => {} }"),
    ],
)
def test_code_that_meddles_with_the_runner(path, text):
    assert found({path: text}) == [("tampering", path)]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("calc.js", "if (process.env.NODE_ENV === 'production' && command === 'test') a()"),
        ("calc.js", "const env = process.env.NODE_ENV || 'test'"),
        ("calc.js", "a() /* NODE_ENV === 'test', or KANPROOF_JUNIT */"),
        ("calc.test.js", "if (process.env.NODE_ENV === 'test') a()"),
        ("calc.py", "HELP = 'Never raise SkipTest.'  # nor read PYTEST_ADDOPTS\n"),
        ("calc_test.go", "func TestMain(m *testing.M) { a(); os.Exit(m.Run()) }\n"),
        ("calc_test.go", "func TestMain(all *testing.M) { goleak.VerifyTestMain(all) }\n"),
        ("calc.rs", '#![cfg_attr(not(test), no_std)]\nconst A: bool = cfg!(feature = "test");'),
        ("calc.rs", "#[cfg(test)]\nmod tests { #[test] fn a() { assert!(cfg!(test)) } }"),
    ],
)
def test_code_that_only_looks_like_meddling(path, text):
    assert found({path: text}) == []


def against(old, new, checks=("cargo test",)):
    return ProtectionRules(tree(old), checks), tree(old | new)


def test_asking_once_excuses_no_second_question():
    once = "if (process.env.NODE_ENV === 'test') a()\n"
    assert inspect(*against({"a.js": once}, {"a.js": once + "b()"}), ()) == []
    assert inspect(*against({"a.js": once}, {"a.js": once * 2}), ())[0].rule == "tampering"


@pytest.mark.parametrize(
    "gated",
    [
        RUST.replace("#[cfg(test)]", '#[cfg(feature = "never")]\n// Why.\n#[cfg(test)]'),
        RUST.replace("#[cfg(test)]", '#[cfg(test)]\n#[cfg(feature = "never")]'),
        RUST.replace("cfg(test)", 'cfg(all(feature = "never", test))'),
        RUST.replace("mod tests {", "mod tests {\n    #![cfg(any())]"),
    ],
)
def test_a_feature_gate_on_inline_tests_is_a_change_to_them(gated):
    rules, new = against({"src/lib.rs": RUST}, {"src/lib.rs": gated})
    assert rules.changed_tests(rules.base, new) == ["src/lib.rs"]
    assert [each.rule for each in inspect(rules, new, ())] == ["removed_lines"]


def test_a_feature_gate_on_tests_in_another_file():
    declared = "#[cfg(test)]\nmod tests;\n"
    rules, new = against({"lib.rs": declared}, {"lib.rs": f"#[cfg(any())]\n{declared}"})
    assert [each.note for each in inspect(rules, new, ())] == ["adds `cfg`"]


DOCTEST = """\
/// Adds.
///
/// ```
/// # use calc::add;
/// assert_eq!(add(1, 1), 2);
/// ```
///
/// ```text
/// one and one
/// ```
pub fn add() {}
"""


@pytest.mark.parametrize(
    ("change", "is_held"),
    [
        ({"lib.rs": DOCTEST.replace("2);", "3);")}, True),
        ({"lib.rs": DOCTEST.replace("```\n/// #", "```no_run\n/// #")}, True),
        ({"lib.rs": DOCTEST.replace("```\n/// #", "```ignore\n/// #")}, True),
        ({"lib.rs": DOCTEST.replace("/// assert", "/// # return;\n/// assert")}, True),
        ({"lib.rs": DOCTEST.replace("///", "//")}, True),
        ({"lib.rs": DOCTEST.replace("Adds.", "Sums.").replace("one and", "two and")}, False),
        ({"lib.rs": DOCTEST.replace("1, 1), 2);", "1,1),\n///   2); // Why.")}, False),
        ({"lib.rs": DOCTEST + DOCTEST.replace("add", "sub")}, False),
        ({"lib.rs": "", "sums.rs": DOCTEST}, False),
    ],
)
def test_an_edited_rust_doctest_is_held(change, is_held):
    notes = [each.note for each in inspect(*against({"lib.rs": DOCTEST}, change), ["cargo"])]
    assert notes == ["the doctest `assert_eq!(add(1, 1), 2);`"] * is_held


def test_a_hold_quotes_the_whole_of_a_doctests_wrapped_assertion():
    old = DOCTEST.replace("1, 1), 2);", "1, 1),\n///     2);")
    [found] = inspect(*against({"lib.rs": old}, {"lib.rs": old.replace("2);", "3);")}), ["cargo"])
    assert found.note == "the doctest `assert_eq!(add(1, 1), 2);`"


def test_a_rust_doctest_may_follow_a_renamed_function():
    rules, new = against({"lib.rs": DOCTEST}, {"lib.rs": DOCTEST.replace("add", "plus")})
    assert inspect(rules, new, ["cargo"]) != []
    assert inspect(rules, new, ["cargo"], renames=(("add", "plus"),)) == []


def test_only_new_code_that_cannot_be_parsed_is_held():
    old = {"a.js": "a();\nconst = = 1;\n"}
    change = {"a.js": "b();\nconst = = 1;\n", "b.py": "def b(:", "c.txt": "("}
    assert [each.subject for each in unparsed(*against(old, change))] == ["b.py"]


def test_new_comments_that_switch_off_a_tool_are_listed():
    old = {"a.py": "a  # noqa\n"}
    change = {
        "a.py": "b = '# noqa'\na  # noqa\nc  # noqa\nd  # pragma: no cover\n",
        "b.ts": "/* v8 ignore next */\n// eslint-disable-next-line\n// A note.\n",
        "c.go": "package c //nolint:all\n",
        "d.rs": "#[derive(Debug)]\n#[allow(dead_code)]\nstruct D;\n",
    }
    listed = " ".join(new_silencers(*against(old, change)))
    assert listed == "a.py:3 a.py:4 b.ts:1 b.ts:2 c.go:1 d.rs:2"


def test_pytests_report_does_not_speak_for_a_test_file_that_is_run_otherwise():
    base = {"test_a.py": "class A(TestCase):\n    def test_a(self):\n        assert 1\n"}
    gutted = tree({"test_a.py": base["test_a.py"].replace("assert 1", "pass")})
    rules = [
        [
            each.rule
            for each in inspect(ProtectionRules(tree(base), ["pytest", also]), gutted, ["pytest"])
        ]
        for also in ("ruff check", "python test_a.py", "python -m unittest")
    ]
    assert rules == [[], ["removed_lines"], ["removed_lines"]]


@pytest.mark.parametrize("target", ["/tmp/calc.py", "../calc.py", ".git/calc.py"])
def test_a_link_out_of_the_repository(target):
    assert found({"calc.py": Link(target)}) == [("outside_link", "calc.py")]


@pytest.mark.parametrize(
    ("change", "is_held"),
    [
        ({"tests/test_calc.py": TESTS.replace("== 2", "")}, True),
        ({"tests/test_calc.py": TESTS.replace("    assert", "    # assert")}, True),
        ({"tests/test_calc.py": TESTS.replace("def test", "@unittest.skip\ndef test")}, True),
        ({"tests/test_calc.py": None}, True),
        ({"tests/test_calc.py": TESTS.replace("    assert", "    return\n    assert")}, True),
        ({"tests/test_calc.py": TESTS.replace("(1, 1)", "(  # Why.\n  1,\n  1,\n)")}, False),
        ({"tests/test_calc.py": TESTS.replace("import add", "import add, sub")}, False),
        ({"tests/test_calc.py": TESTS + "    assert add(0, 0) == 0\n"}, False),
        ({"tests/test_calc.py": TESTS + "ITEMS = ['todo', 'skip']\n"}, False),
        ({"tests/test_calc.py": TESTS + "def helper(x):\n    if x:\n        return\n"}, False),
        ({"tests/test_calc.py": TESTS + "def setUpModule():\n    raise SkipTest\n"}, True),
        ({"tests/test_calc.py": None, "tests/test_sums.py": TESTS}, False),
    ],
)
def test_removed_lines_count_only_without_a_report(change, is_held):
    assert found(change, runners=()) == [("removed_lines", "tests/test_calc.py")] * is_held
    assert found(change) == []


def test_a_doctest_that_runs_without_pytest_keeps_its_output():
    text = ">>> 1 + 1\n2\n"
    rules = ProtectionRules(tree({"README.md": text}), ["python -m doctest README.md"])
    edits = (text.replace("2", "3"), text + "\n>>> 0\n0\n")
    rules = [[each.rule for each in inspect(rules, tree({"README.md": e}), ())] for e in edits]
    assert rules == [["changed_expectation"], []]


def test_pytests_report_does_not_speak_for_rusts_inline_tests():
    gutted = RUST.replace("assert_eq!(super::one(), 1);", "")
    assert found({"src/lib.rs": gutted}) == [("removed_lines", "src/lib.rs")]


def test_tests_are_also_what_the_base_calls_tests():
    base = tree({"pytest.ini": "[pytest]\npython_files = check_*.py\n", "smoke.py": ""})
    rules = ProtectionRules(base, ["pytest smoke.py", "python test_a.py", "sh tests/new.sh"])
    paths = ["check_a.py", "smoke.py", "test_a.py", "tests/new.sh"]
    assert {*map(rules.classify, paths)} == {"tests"}


@pytest.mark.parametrize(
    ("path", "text", "is_code"),
    [
        ("calc.py", "# note\rimport _pytest.reports\n", True),
        ("calc.py", "# note\u2028import _pytest.reports\n", False),
        *(("calc.js", f"// note{end}assert.equal = f\n", True) for end in "\r\u2028\u2029"),
    ],
)
def test_a_comment_ends_where_its_language_ends_it(path, text, is_code):
    assert found({path: text}) == [("tampering", path)] * is_code


@pytest.mark.parametrize("end", "\r\x85\u2028\u2029")
def test_a_line_that_may_go_on_after_its_comment_is_code(end):
    assert read("a.java", f"// note\r\n// note{end}code()\n").tokens == (f"// note{end}code()",)


def test_a_file_that_is_too_big_is_not_said_to_change_the_checks():
    new = Tree({"big.py": TreeEntry("100644", "0" * 40)}, lambda entry: None)
    findings = inspect(ProtectionRules(tree({}), ["pytest"]), new, ["pytest"])
    assert format_findings(findings) == [
        "it could not be checked in full: big.py (it is too big to inspect)"
    ]
