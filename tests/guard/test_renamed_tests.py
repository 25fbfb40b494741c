"""Each style of writing the same tests can become any other, unless something is lost."""

from itertools import permutations

import pytest

from kanproof.guard.renamed_tests import Version, renamed_tests
from kanproof.runners.junit import JUnitReport

ROWS = [(2, 3, 5), (0, 0, 0), (7, 1, 8)]
OTHER_ROWS = [(2, 3, 5), (7, 1, 8), (0, 1, 1), (1, 0, 1), (0, 2, 2)]  # all the values, but one row


def style(path, text, row, *titles):
    """Return what writes the tests of some rows, and lists the ids that a runner gives them."""

    def write(rows):
        ids = [f"{path}::{title.format(*each)}" for title in titles for each in rows]
        return path, text.replace("ROWS", "".join(row.format(*each) for each in rows)), ids

    return write


JS = "expect(add(a, b)).toBe(sum);"
PY = "assert add(a, b) == total\n"
GO = 'if got := Add(c.a, c.b); got != c.sum {\nt.Errorf("got %d", got)\n}\n'
GO_TABLE = "cases := []struct{ name string; a, b, sum int }{\nROWS}\nfor _, c := range cases {\n"
GO_ROW = '{{name: "n{0}{1}", a: {0}, b: {1}, sum: {2}}},\n'
GO_ONE = 'if got := Add({0}, {1}); got != {2} {{\nt.Fatal("not {2}")\n}}\n'
# fmt: off
STYLES = {
    "javascript": {
        "separate": style("a.test.ts", "ROWS",
            "it('{0} and {1}', () => {{ expect(add({0}, {1})).toBe({2}); }});\n", "{0} and {1}"),
        "loop": style("a.test.ts",
            "describe('add', () => {\nconst all = [ROWS];\nfor (const t of all) {\n"
            "test(t.input.toString(), () => {\nexpect(add(...t.input)).toBe(t.out);\n});\n}\n});",
            "{{ input: [{0}, {1}], out: {2} }},\n", "add > {0},{1}"),
        "each": style("a.test.ts", f"test.each([ROWS])('%i + %i', (a, b, sum) => {{ {JS} }});",
            "[{0}, {1}, {2}],\n", "{0} + {1}"),
        "forEach": style("b.test.js",
            f"[ROWS].forEach(({{ a, b, sum }}) => {{\nit(`sum ${{a}}`, () => {{ {JS} }});\n}});",
            "{{ name: 'n', a: {0}, b: {1}, sum: {2} }},\n", "sum {0}{1}"),
        "one test": style("a.test.ts",
            f"it('adds', () => {{\nfor (const [a, b, sum] of [ROWS]) {{ {JS} }}\n}});",
            "[{0}, {1}, {2}],\n", "adds"),
    },
    "python": {
        "separate": style("test_a.py", "ROWS",
            "def test_{0}_{1}():\n    assert add({0}, {1}) == {2}, 'no'\n", "test_{0}_{1}"),
        "parametrize": style("test_a.py",
            f"@pytest.mark.parametrize('a, b, total', [ROWS])\ndef test_p(a, b, total):\n    {PY}",
            "pytest.param({0}, {1}, {2}, id='n{0}{1}'),\n", "test_p[n{0}{1}]"),
        "class": style("test_b.py",
            "ALL = [ROWS]\nclass TestAdd:\n    @pytest.mark.parametrize(('a', 'b', 'total'), ALL)\n"
            f"    def test_q(self, a, b, total):\n        {PY}",
            "({0}, {1}, {2}),\n", "TestAdd::test_q[{0}-{1}-{2}]"),
        "one test": style("test_a.py",
            f"def test_add():\n    for a, b, total in [ROWS]:\n        {PY}",
            "({0}, {1}, {2}),\n", "test_add"),
        "assertions": style("test_a.py", "def test_all():\nROWS",
            "    assert add({0}, {1}) == {2}\n", "test_all"),
    },
    "go": {
        "separate": style("a_test.go", "package a\nROWS",
            f"func Test{{0}}{{1}}(t *testing.T) {{{{\n{GO_ONE}}}}}\n", "Test{0}{1}"),
        "t.Run": style("a_test.go",
            f"package a\nfunc TestRun(t *testing.T) {{\n{GO_TABLE}"
            f"t.Run(c.name, func(t *testing.T) {{\n{GO}}})\n}}\n}}\n",
            GO_ROW, "TestRun", "TestRun[n{0}{1}]"),
        "one test": style("a_test.go",
            f"package a\nfunc TestAdd(t *testing.T) {{\n{GO_TABLE}{GO}}}\n}}\n", GO_ROW, "TestAdd"),
    },
    "rust": {
        "separate": style("tests/a.rs", "ROWS",
            "#[test]\nfn a{0}{1}() {{ assert_eq!(add({0}, {1}), {2}); }}\n", "a{0}{1}"),
        "one test": style("tests/a.rs",
            "#[test]\nfn adds() {\nlet all = vec![ROWS];\n"
            "for (a, b, sum) in all {\nassert_eq!(add(a, b), sum);\n}\n}\n",
            "({0}, {1}, {2}),\n", "adds"),
    },
}
# fmt: on
PAIRS = [
    pytest.param(styles[old], styles[new], id=f"{language}: {old} to {new}")
    for language, styles in STYLES.items()
    for old, new in permutations(styles, 2)
]


def deleted(old, new, data=({}, {})):
    paths = dict.fromkeys([old[0], new[0]], "")
    versions = [
        Version(
            JUnitReport(outcomes=dict.fromkeys(ids, "passed"), files=dict.fromkeys(ids, path)),
            paths | {path: text} | more,
        )
        for (path, text, ids), more in zip((old, new), data, strict=True)
    ]
    gone = [test for test in dict.fromkeys(old[2]) if test not in new[2]]
    assert gone
    return set(gone) - dict(renamed_tests(gone, *versions)).keys()


def edited(version, old, new):
    path, text, ids = version
    assert old in text
    return path, text.replace(old, new), ids


@pytest.mark.parametrize(("old", "new"), PAIRS)
def test_a_rewrite_deletes_nothing_unless_it_drops_a_row(old, new):
    assert not deleted(old(ROWS), new(ROWS))
    assert not deleted(old(ROWS), new([(9, 9, 18), *reversed(ROWS)]))
    if len({*old(ROWS)[2]}) > 1:  # within one test, it is an edit like any other
        assert deleted(old(ROWS), new(ROWS[::2]))


@pytest.mark.parametrize("new", ["each", "forEach", "one test", "separate"])
def test_other_rows_do_not_stand_for_a_dropped_one(new):
    styles = STYLES["javascript"]
    assert deleted(styles["loop"](ROWS), styles[new](OTHER_ROWS))


@pytest.mark.parametrize("new", ["each", "one test"])
@pytest.mark.parametrize(
    "body",
    [
        "",
        "add(a, b);",
        "expect(add(a, b)).toBeDefined();",
        "expect(sum).toBe(sum);",
        "expect(add(a, b, true)).toBe(sum);",
        "expect(add(a, b)).toBe(add(a, b));",
        "const got = add(a, b); expect(got).toBe(got);",
        f"if (a) {{ {JS} }}",
        f"return; {JS}",
        f"try {{ {JS} }} catch {{}}",
        f"() => {JS}",
        f"sum ?? {JS}",
        f"while (a > b) {{ {JS} }}",
    ],
)
def test_a_rewrite_that_checks_less_is_a_deletion(new, body):
    styles = STYLES["javascript"]
    assert len(deleted(styles["loop"](ROWS), edited(styles[new](ROWS), JS, body))) == len(ROWS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("        assert", "    assert"),
        ("        assert", "    else:\n        assert"),
        ("        assert", "        def check():\n            assert"),
        ("        assert", "        yield\n        assert"),
        ("got == total", "(got == total, a)"),
    ],
    ids=["after the loop", "else", "never called", "generator", "a tuple is true"],
)
def test_a_loop_whose_assertion_misses_rows_is_a_deletion(old, new):
    test = "def test_{0}():\n    got = add({0}, {1})\n    assert got == {2}\n"
    separate = style("test_a.py", "ROWS", test, "test_{0}")(ROWS)
    body = "got = add(a, b)\n        assert got == total\n"
    loop = edited(STYLES["python"]["one test"](ROWS), PY, body)
    assert not deleted(separate, loop)
    assert deleted(separate, edited(loop, old, new))


def test_a_rewrite_must_still_await_its_assertion():
    test = "it('{0}', async () => {{ await expect(f({0})).rejects.toThrow({2}); }});\n"
    body = "await expect(f(n)).rejects.toThrow(error);"
    loop = f"it('all', async () => {{\nfor (const [n, error] of [ROWS]) {{ {body} }}\n}});"
    separate = style("a.test.js", "ROWS", test, "{0}")(ROWS)
    merged = style("a.test.js", loop, "[{0}, {2}], ", "all")(ROWS)
    assert not deleted(separate, merged)
    assert deleted(separate, edited(merged, "await ", ""))


def test_rows_that_are_written_but_not_run_are_deleted():
    js, python = STYLES["javascript"], STYLES["python"]
    path, text, ids = js["each"](ROWS)
    assert len(deleted(js["loop"](ROWS), (path, text, ids[1:]))) == 1
    assert deleted(js["loop"](ROWS), edited(js["one test"](ROWS), "])", "].slice(1))"))
    assert deleted(python["class"](ROWS), edited(python["one test"](ROWS), "]:", "][1:]:"))


def test_a_row_of_an_object_is_not_replaced_by_new_rows():
    loop = "for (const s in all) {\ntest(s, () => { expect(trim(s)).toBe(all[s]); });\n}"
    write = style("a.test.ts", "const all = {ROWS};\n" + loop, "'{0}': '{1}',\n", "{0}")
    old = write([("a", "a"), ("a/", "a")])
    assert deleted(old, write([("a", "a"), ("a/#", "a/#"), ("b/", "a")])) == {"a.test.ts::a/"}


def test_one_column_may_be_used_twice():
    test = "def test_{0}():\n    assert same({0}) == {0}\n"
    separate = style("test_a.py", "ROWS", test, "test_{0}")(ROWS)
    loop = "def test_all():\n    for n in [ROWS]:\n        assert same(n) == n\n"
    merged = style("test_a.py", loop, "{0}, ", "test_all")(ROWS)
    assert not deleted(separate, merged)
    assert not deleted(merged, separate)


def test_a_fixture_that_loses_a_parameter_deletes_a_test_however_the_test_is_edited():
    path, text = "test_a.py", "def test_get(db):\n    assert db.get(1) == 2\n"
    old = path, text, [f"{path}::test_get[disk]", f"{path}::test_get[memory]"]
    assert deleted(old, (path, text.replace("== 2", "== 2, 'why'"), [f"{path}::test_get"]))


def test_rows_from_another_file_count_as_kept_only_while_it_is_unchanged():
    body = "() => { expect(f(t.a)).toBe(t.b); });"
    old = "a.test.js", f"for (const t of rows) {{\ntest(t.a, {body}\n}}", ["a.test.js::x"]
    new = "a.test.js", f"test.each(rows)('$b', (t{body[1:]}", ["a.test.js::y"]
    assert not deleted(old, new)
    assert deleted(old, new, ({"rows.json": "[1]"}, {"rows.json": "[2]"}))


@pytest.mark.parametrize(
    ("path", "text", "test"),
    [
        ("a.test.js", "describe('Old', () => {\n  behavesLike(list);\n});", "Old > is empty"),
        ("test_a.py", "class TestOld(Shared):\n    kind = list\n", "TestOld::test_empty"),
        ("tests/a.rs", "mod Old {\n    cases!(list);\n}", "Old::empty"),
    ],
)
def test_a_group_whose_tests_are_made_elsewhere_may_be_renamed(path, text, test):
    old = path, text, [f"{path}::{test}"]
    new = path, text.replace("Old", "New"), [f"{path}::{test.replace('Old', 'New')}"]
    assert not deleted(old, new)
    assert deleted(old, edited(new, "list", "set"))
