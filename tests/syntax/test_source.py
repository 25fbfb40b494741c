import pytest

from kanproof.syntax import source
from kanproof.syntax.source import read, rename


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.py", "x = f('a', [1,2])  # Why.\n", 'x = f(\n    "a",\n    [1, 2,],\n)\n'),
        ("a.py", "if a: b; c\n", "if a:\n\t# Why.\n\tb\n\n\tc\n"),
        ("a.py", "assert a == \\\n  'it\\'s'\n", 'assert (\n    a == "it\'s"\n)\n'),
        ("a.py", "from a import b, c\n", "from a import (\n    b,\n    c,\n)\n"),
        ("a.js", "it('a', x => {f(x)})", 'it("a", (x) => {\n  f(x); /* Why. */\n});\n'),
        ("a.ts", "const a = {b: x => 1}", "const a = {\n  b: (x) => 1,\n};\n"),
        ("a.tsx", "const a = <A b='c' />", 'const a = (\n  <A b="c" />\n);\n'),
        ("a.go", "package a\nfunc A() { b(1); c() }", "package a\nfunc A() {\nb(\n1,\n)\nc()\n}\n"),
        ("a.rs", "fn a() { b!(1, 2); }", "/// Why.\nfn a() {\n    b!(\n1,\n2,\n);\n}\n"),
    ],
)
def test_layout_and_comments_are_no_tokens(path, old, new):
    assert read(path, old).parses
    assert read(path, old).tokens == read(path, new).tokens


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.py", "if a:\n    b\nc\n", "if a:\n    b\n    c\n"),
        ("a.py", "a = (1,)", "a = (1)"),
        ("a.py", "a[1,]", "a[1]"),
        ("a.py", "assert a, b", "assert (a, b)"),
        ("a.py", "a = (b + c) * d", "a = b + c * d"),
        ("a.py", "a = '# b'", "a = '# c'"),
        ("a.py", "a = 'b\\n c'", "a = 'b\\n  c'"),
        ("a.py", "a = r'\\''", 'a = r"\'"'),
        ("a.js", "function a() { return b }", "function a() { return\nb }"),
        ("a.js", "if (a) b()", "if (a); b()"),
        ("a.js", "for (a;;) b()", "for (;a;) b()"),
        ("a.go", "package a\nfunc A() { for a();; {} }", "package a\nfunc A() { for ;a(); {} }"),
        ("a.go", "package a\n", "//go:build never\npackage a\n"),
        ("a.go", *(f"package a\nfunc Example() {{\nb()\n// Output:\n// {n}\n}}" for n in "12")),
        ("a.rs", "fn a() { b() }", "fn a() { b(); }"),
        ("a.txt", "a b", "a  b"),
    ],
)
def test_layout_and_comments_that_mean_something_are_kept(path, old, new):
    assert read(path, old).tokens != read(path, new).tokens


@pytest.mark.parametrize(
    ("path", "text", "cases", "names"),
    [
        (
            "a.py",
            "A = '''\ndef test_no(): pass'''\nclass TestB:\n  @c\n  def test_d(s):\n    e = 1\n",
            [(("TestB",), "test_d", 4, 6)],
            "A TestB test_d",
        ),
        (
            "a.ts",
            "export const a = 1\ndescribe('b', () => {\nit.each([1])('it\\'s', () => {\n})\n})",
            [(("b",), "it's", 3, 4)],
            "a",
        ),
        ("a.js", "exports.a = 1\nfunction b() {}\ntest(`c`, b)", [((), "c", 3, 3)], "a b"),
        ("a.js", "for (a of b) {\nc.forEach(d => {\nit(d, e)\n})}", [(("", ""), "d", 3, 3)], ""),
        ("a.js", "test.describe('a', () => {\ntest('b', c)\n})", [(("a",), "b", 2, 2)], ""),
        (
            "a.js",
            "for (a of b) it(a, c)\nb.forEach(d => it(d, c))\nb.forEach(e => f(e, c))",
            [((), "a", 1, 1), ((), "d", 2, 2)],
            "",
        ),
        (
            "a.go",
            "package a\nvar b, c int\nfunc TestMain(m *M) {}\nfunc TestD(t *T) {\n}\n",
            [((), "TestD", 4, 5)],
            "b c TestMain TestD",
        ),
        (
            "a.rs",
            "struct A;\nmod b {\n#[tokio::test]\n// Why.\n#[ignore]\nasync fn c() {}\n}\n",
            [(("b",), "c", 3, 6)],
            "A b c",
        ),
    ],
)
def test_cases_and_defined_names(path, text, cases, names):
    file = read(path, text)
    assert [(c.groups, c.name, c.first_line, c.last_line) for c in file.cases] == cases
    assert file.defined_names == set(names.split())


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", "from a import NAME\né = f'old {a.NAME(older)}'  # old\n"),
        ("a.ts", "import { NAME } from 'old'\nconst { NAME: b } = { NAME }, c = `old ${a.NAME}`"),
        ("a.go", 'package a\nfunc b() { a.NAME("old") } // old\n'),
        ("a.rs", 'use a::NAME;\nfn b() { assert!(NAME("old")); }'),
    ],
)
def test_a_rename_changes_only_identifiers(path, text):
    assert rename(path, text.replace("NAME", "old"), {"old": "new"}) == text.replace("NAME", "new")


def test_a_file_that_does_not_parse_says_so_and_is_not_renamed():
    assert not read("a.py", "def old(:").parses
    assert rename("a.py", "def old(:", {"old": "new"}) == "def old(:"


def test_a_parse_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr(source, "_PARSE_SECONDS", 0)
    assert not read("slow.py", "a = 1\n").parses


@pytest.mark.parametrize(("depth", "parses"), [(90, True), (2000, False)])
def test_nesting_has_a_limit(depth, parses):
    file = read("a.js", "describe('a', () => {" * depth + "it('b', c)" + "})" * depth)
    assert (file.parses, len(file.cases)) == (parses, int(parses))


def test_a_character_may_straddle_two_pieces():
    assert read("a.py", "ab" + "é" * 5000 + "c" + "é" * 5000 + " = 1\n").parses
