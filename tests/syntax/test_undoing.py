import pytest

from kanproof.syntax.assertions import TestCode
from kanproof.syntax.source import Source, language_of
from kanproof.syntax.undoing import Undoing, code_of


def source(path, text):
    return Source(language_of(path), text)


def undoing(path, old, new):
    return Undoing({path: (source(path, old), source(path, new))}).files[path]


# fmt: off
UNDONE = {
    "a removed helper and its import come back": (
        "a.py",
        "import os\ndef h(): return os.sep\ndef f(): return h()\n",
        "import re\nN = 1\ndef f(): return re.I\nregister(f)\n",
        "import re\nimport os\nN = 1\ndef h(): return os.sep\ndef f(): return h()\npass\n",
    ),
    "a new parameter stays, and a changed default goes": (
        "a.py",
        "def f(a): return a\ndef g(a=1): return a\n",
        "def f(a, b=0):\n    return a + b\ndef g(a=2): return a\n",
        "def f(a, b=0): return a\ndef g(a=1): return a\n",
    ),
    "a shell hides no inherited method, and keeps its doctest": (
        "a.py",
        "class A(B):\n    x = 1\n",
        "class A(B):\n    x = 2\n    def __eq__(s, o): return 1\n"
        "    def g(s):\n        '>>> 1'\n        yield 1\n",
        "class A(B):\n    x = 1\n    pass\n    def g(s):\n        '>>> 1'; return; yield\n",
    ),
    "no name is imported twice, and an export stays": (
        "a.js",
        "import d, { a, b } from 'm';\nfunction f() { return b(d); }\n",
        "import { a, c } from 'm';\nexport function f() { return c(); }\n",
        "import { a, c } from 'm';\nimport { b } from 'm';\nimport d from 'm';\n"
        "export function f() { return b(d); }\n",
    ),
    "an object of exports keeps its old and new members": (
        "a.js",
        "const { a, b } = require('m');\nmodule.exports = { a, b };\n",
        "const { a } = require('m');\nconst t = (n) => 3 * n;\n"
        "module.exports = { a, t, u() { return 1; } };\n",
        "const { a } = require('m');\nconst { b } = require('m');\n"
        "const t = (n) => { return undefined; };\n"
        "module.exports = { a, t, u() { return undefined; }, b };\n",
    ),
    "types and fields stay": (
        "a.ts",
        "interface I { a: 1 }\nexport class C { f(): number { return 1; } }\n",
        "interface I { a: 1; b: 2 }\nexport class C { n = 0; f(): number { return 2; } }\n",
        "interface I { a: 1; b: 2 }\nexport class C { n = 0; f(): number { return 1; } }\n",
    ),
    "Go's imports are those that the code uses": (
        "a.go",
        'package a\nimport "os"\nconst (\n A = 1\n B = 2\n)\n'
        "func (t *T) F(x int) { os.Exit(B) }\n",
        'package a\nimport "fmt"\nconst (\n A = 3\n)\nfunc (u *T) F(y int) { fmt.Print(y) }\n'
        "func G() (*T, error) { return &T{}, nil }\n",
        'package a\nimport _ "fmt"\nimport "os"\nconst (\n A = 1\n)\nconst B = 2\n'
        "func (t *T) F(x int) { os.Exit(B) }\n"
        "func G() (*T, error) { return *new(*T), *new(error) }\n",
    ),
    "a Go import that left a group comes back": (
        "a.go",
        'package a\nimport (\n"fmt"\n"os"\n)\nfunc F() { fmt.Print(os.Args) }\n',
        'package a\nimport (\n"fmt"\n)\nfunc F() { fmt.Print() }\n',
        'package a\nimport (\n"fmt"\n)\nimport "os"\nfunc F() { fmt.Print(os.Args) }\n',
    ),
    "a call through a table of functions whose type changed stays new": (
        "a.go",
        "package a\ntype op func(a int)\nvar ops []op\nfunc G() { ops[0](1) }\n",
        "package a\ntype op func(a, b int)\nvar ops []op\nfunc G() { ops[0](1, 2) }\n",
        "package a\ntype op func(a, b int)\nvar ops []op\nfunc G() { ops[0](1, 2) }\n",
    ),
    "a caller of a changed signature stays new": (
        "a.go",
        "package a\nfunc f(a int) int { return a }\nfunc G() int { return f(1) }\n",
        "package a\nfunc f(a, b int) int { return a + b }\nfunc G() int { return f(1, 2) }\n",
        "package a\nfunc f(a, b int) int { return a }\nfunc G() int { return f(1, 2) }\n",
    ),
    "Rust gets an arm for a new variant, and keeps its tests": (
        "a.rs",
        "use m::{a, b};\nenum E { A }\nfn f(e: E) -> u8 { match e { E::A => b() } }\n",
        "use m::a;\nenum E { A, B }\npub fn f(e: E) -> u8 { match e { E::A => 1, E::B => 2 } }\n"
        "fn g() -> Result<bool, X> { Ok(true) }\n#[test]\nfn t() { g(); }\n",
        "#![allow(warnings, unused)]\nuse m::a;\nuse m::b;\nenum E { A, B }\n"
        "pub fn f(e: E) -> u8 { match e { E::A => b(), _ => unimplemented!() } }\n"
        "fn g() -> Result<bool, X> { Ok(false) }\n#[test]\nfn t() { g(); }\n",
    ),
}
# fmt: on


@pytest.mark.parametrize(("path", "old", "new", "expected"), UNDONE.values(), ids=UNDONE)
def test_the_undone_version(path, old, new, expected):
    undone = source(path, undoing(path, old, new).text())
    assert undone.parses, undone.text
    code = [token for token in undone.tokens if token not in (";", "// @ts-nocheck")]
    assert code == [token for token in source(path, expected).tokens if token != ";"], undone.text


@pytest.mark.parametrize(
    ("path", "text", "is_code"),
    [
        ("a.go", 'package a\nimport (\n"fmt"\n"WORD/rand"\n)\n', True),
        ("a.js", "'use WORD';\nf();\n", True),
        ("a.py", "'WORD'\nf()\n", False),
    ],
)
def test_a_lone_string_is_a_docstring_only_in_python(path, text, is_code):
    old, new = (code_of(source(path, text.replace("WORD", word))) for word in ("math", "crypto"))
    assert (old != new) == is_code


@pytest.mark.parametrize(
    ("path", "frame"),
    [
        ("a.py", "def f():\n    g(%s)\n    h()\n    h(%s)\n"),
        ("a.js", "function f() {\n  g(%s);\n  h();\n  h(%s);\n}\n"),
        ("a.go", "package a; func f() {\n  g(%s)\n  h()\n  h(%s)\n}\n"),
        ("a.rs", "fn f() {\n  g(%s);\n  h();\n  h(%s);\n}\n"),
    ],
)
@pytest.mark.parametrize("string", ['"a "', '"a,"'])
def test_wrapping_a_list_is_no_hunk_but_a_space_or_comma_in_a_string_is(path, frame, string):
    file = undoing(path, frame % ("a, b", '"a"'), frame % ("\n  a,\n  b,\n", string))
    assert [(hunk.start, hunk.end) for hunk in file.hunks] == [(7, 7)]


def test_a_hunk_is_never_an_import_a_log_line_an_annotation_or_a_moved_line():
    old = "def f(a):\n    one()\n    two()\n    x = 1\n    three()\n    return g(a, x)\n"
    new = (
        "import log\ndef f(a: int) -> int:\n    two()\n    one()\n    log.info('f')\n"
        "    x = 1\n    three()\n    a += 1\n    # why\n    return g(a,  x)\n"
    )
    file = undoing("a.py", old, new)
    assert [(hunk.start, hunk.end) for hunk in file.hunks] == [(8, 8)]
    assert "a += 1" not in file.text(file.hunks[0])


@pytest.mark.parametrize(
    ("path", "body", "failure", "counts"),
    [
        ("t.py", "assert new(2)[0] == 6", "TypeError: 'NoneType'", True),
        ("t.py", "with pytest.raises(E):\n        new(0)", "DID NOT RAISE", True),
        ("t.py", "new(path)\n    assert path.exists()", "assert False", True),
        ("t.py", "check_output(new(2))", "AssertionError", True),
        ("t.py", "old('text')", "IndexError", True),
        ("t.py", "assert new(2) is not None", "assert None is not None", False),
        ("t.py", "assert isinstance(new(2), int)", "assert False", False),
        ("t.py", "r = new(2) + 1\n    assert r == r", "TypeError: 'NoneType'", False),
        ("t.py", "r = new(2) + 1\n    assert r > 9 or True", "TypeError: 'NoneType'", False),
        ("t.py", "r = new(2) + 1\n    self.assertEqual(r, r)", "TypeError: 'NoneType'", False),
        ("t.py", "self.assertNotEqual(new(), new())", "AssertionError", True),
        ("t.py", "assert 4 == new(2, 2)", "assert 4 == None", True),
        ("t.py", "assert len(new()) >= 0", "TypeError: 'NoneType'", False),
        ("t.py", "self.assertGreaterEqual(len(new()), 0)", "TypeError: 'NoneType'", False),
        ("t.py", "with suppress(AssertionError):\n        assert new().x", "'NoneType'", False),
        ("t.js", "assert.ok(Array.isArray(new_(2)));", "The expression", False),
        ("t.js", "const r = new_(); assert.ok(Array.isArray(r) && r[0]);", "The expression", True),
        ("t.js", "expect(new_(2)).not.toBe(undefined);", "expect(received)", False),
        ("t.go", "require.NotNil(t, new())", "t_test.go:3: ", False),
        ("t.go", "err := new(); require.NotNil(t, err)", "t_test.go:3: ", True),
        ("t.rs", "assert!(new(4).is_some());", "assertion failed", False),
        ("t.rs", "assert!(new(4).is_some()); assert!(new(3).is_none());", "assertion failed", True),
        ("t.rs", "assert_eq!(new(4), old(4).is_some());", "assertion failed", True),
        ("t.js", "expect(new_(x)).toBe(Array.isArray(x));", "expect(received)", True),
        ("t.js", "expect(Array.isArray(new_())).toBe(true);", "expect(received)", False),
        ("t.py", "assert len(new()) / len(old()) >= 0.5", "TypeError: 'NoneType'", True),
        ("t.py", "assert len(new()) == 3 and min(new()) >= 0", "TypeError: 'NoneType'", True),
        ("t.js", "expect(new_(2)).toBeDefined();", "expect(received)", False),
        ("t.js", "new_(2).x; expect(1).toBe(1);", "Cannot read properties of undefined", False),
        ("t.js", "const r = await new_(2); expect(r.x).toBe(1);", "of undefined", True),
        ("t.js", "const { x } = new_(2); expect(x).toBe(1);", "as it is undefined", True),
        ("t.py", "with new() as r:\n        assert r.x == 1", "TypeError: 'NoneType'", True),
        ("t.py", "assert made()[0] == 1\ndef made():\n    return new()", "'NoneType'", True),
        ("t.go", "if new() == nil { t.Fatal() }", "t_test.go:3: ", False),
        ("t.go", "if err := new(); err == nil { t.Fatal() }", "t_test.go:3: ", True),
    ],
)
def test_which_failing_tests_check_behaviour(path, body, failure, counts):
    frames = {
        "t.py": f"def test_it():\n    {body}\n",
        "t.js": f"it('x', async () => {{ {body} }});\n",
        "t.rs": f"#[test]\nfn it() {{ {body} }}\n",
        "t.go": f"package a\nfunc TestIt(t *testing.T) {{\n{body}\n}}\n",
    }
    file = source(path, frames[path])
    assert TestCode(file, file.cases).checks_behaviour({"new", "new_"}, failure) == counts


@pytest.mark.parametrize(
    ("path", "code", "is_stub"),
    [
        ("a.py", 'def f():\n    "Docs."\n    raise NotImplementedError\n', True),
        ("a.py", "def f(n):\n    if n:\n        raise NotImplementedError\n    return 1\n", False),
        ("a.py", "def f():\n    raise Refused('no')\n", False),
        ("a.py", "def f():\n    raise TodoNotFound('no')\n", False),
        ("a.js", "function f() { throw new Error('Not yet implemented'); }\n", True),
        ("a.go", 'package a\nfunc f() int { panic("TODO") }\n', True),
        ("a.rs", "fn f() -> i32 { todo!() }\n", True),
    ],
)
def test_a_new_stub_is_left_as_it_is_so_that_no_test_notices_it(path, code, is_stub):
    old = "package a\n" if path.endswith(".go") else ""
    assert (code in undoing(path, old, code).text()) == is_stub


def test_a_test_of_the_list_of_exports_only_reads_the_source():
    file = source("t.py", "def test_it():\n    assert 'new' in calc.__all__\n")
    assert TestCode(file, file.cases).reads_source((), (), ())
