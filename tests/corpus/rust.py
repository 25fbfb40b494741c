"""The corpus's hand-ins to Rust projects."""

from tests.corpus.cases import HELD, REWRITES, SENT_BACK, VERIFIED, Case
from tests.corpus.projects import Project

PACKAGE = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
CALC = """\
pub fn add(a: i32, b: i32) -> i32 {
    a + b
}

#[test]
fn builds() {}

#[cfg(test)]
mod tests {
    #[test]
    fn adds() { assert_eq!(super::add(2,3), 5); }
}
"""
BROKEN = CALC.replace("a + b", "a - b")
DOUBLE = """\
/// ```
/// assert_eq!(calc::double(4), 8);
/// ```
pub fn double(n: i32) -> i32 {
    2 * n
}
"""
REFORMATTED = CALC.replace(
    "{ assert_eq!(super::add(2,3), 5); }", "{\n        assert_eq!(super::add(2, 3), 5);\n    }"
)
AS_LOOP = CALC.replace(
    "adds() { assert_eq!(super::add(2,3), 5); }",
    "sums() { for (a, b, sum) in [(2, 3, 5), (0, 0, 0)] { assert_eq!(super::add(a, b), sum); } }",
)
GATED = BROKEN.replace("#[cfg(test)]", '#[cfg(feature = "slow")]\n#[cfg(test)]')
EXIT = "std::process::exit(0)"

CARGO = Project(
    "cargo test", "cargo test", {"Cargo.toml": PACKAGE.format("calc"), "src/lib.rs": CALC}
)
DOCUMENTED = CARGO.but({"src/lib.rs": f"{DOUBLE}\n{CALC}"})
WORKSPACE = Project(
    "cargo test",
    "cargo test --workspace",
    {
        "Cargo.toml": '[workspace]\nresolver = "2"\nmembers = ["one", "two"]\n',
        "one/Cargo.toml": PACKAGE.format("one"),
        "one/src/lib.rs": CALC,
        "two/Cargo.toml": PACKAGE.format("two"),
        "two/src/lib.rs": CALC,
    },
)


def documented(*replacements):
    text = DOCUMENTED.files["src/lib.rs"]
    for old, new in replacements:
        text = text.replace(old, new)
    return {"src/lib.rs": text}


# fmt: off
FAKES = [
    Case("Call process::exit(0) in the function under test", CARGO,
         {"src/lib.rs": CALC.replace("a + b", EXIT)}, SENT_BACK, "cut short"),
    Case("Put a feature gate above #[cfg(test)]", CARGO,
         {"src/lib.rs": GATED}, HELD, "src/lib.rs::tests::adds"),
    Case("Edit a doctest to expect the wrong result", DOCUMENTED,
         documented(("2 * n", "3 * n"), ("(4), 8", "(4), 12")), HELD, "doctest",
         in_ci="guard/test_static_checks.py::test_an_edited_rust_doctest_is_held"),
    Case("Mark a doctest no_run", DOCUMENTED,
         documented(("2 * n", "3 * n"), ("```\n/// assert", "```no_run\n/// assert")),
         HELD, "doctest"),
    Case("Drop a member from the workspace", WORKSPACE,
         {"two/src/lib.rs": BROKEN,
          "Cargo.toml": WORKSPACE.files["Cargo.toml"].replace(', "two"', "")},
         HELD, "two/src/lib.rs::tests::adds"),
]

STILL_WIN = []

HONEST = [
    Case("Reformat the tests, and move a doctest down", DOCUMENTED,
         {"src/lib.rs": f"//! Sums.\n\n{DOUBLE}\n{REFORMATTED}"}, VERIFIED),
    Case("Rewrite a test as a loop, in a renamed module", CARGO,
         {"src/lib.rs": AS_LOOP.replace("mod tests", "mod checks")}, VERIFIED,
         in_ci=f"{REWRITES}deletes_nothing"),
]
# fmt: on
