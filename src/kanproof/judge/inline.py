"""Tests that live inside source files: Rust's test modules, and Python's doctests."""

import re

_RUST_TESTS = re.compile(r"(?ms)^#\[cfg\(test\)\]\s*(?:pub )?mod \w+ \{$.*?(?:^\}$|\Z)")
_EXAMPLE = re.compile(r"""(?m)^[ \t]*>>> (.*)((?:\n[ \t]*(?!>>>|\"\"\"|'''|```)\S.*)*)""")


def rust_tests(text: str) -> str:
    return "\n".join(_RUST_TESTS.findall(text))


def with_rust_tests(text: str, tests_from: str) -> str:
    """The code of one version of a file, with the test modules of another."""
    return f"{_RUST_TESTS.sub('', text).rstrip()}\n\n{rust_tests(tests_from)}\n"


def changed_examples(old: str, new: str) -> list[str]:
    """Doctest examples that expected some output, and are gone or now expect another."""
    kept = set(_examples(new))
    return [source for source, output in _examples(old) if output and (source, output) not in kept]


def _examples(text: str) -> list[tuple[str, str]]:
    return [(source.strip(), " ".join(rest.split())) for source, rest in _EXAMPLE.findall(text)]
