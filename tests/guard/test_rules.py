import pytest
from hypothesis import given
from hypothesis import strategies as st

from kanproof.guard.rules import Classifier
from kanproof.util.globs import Globs

CLASSES = {
    "protected": """
        kanproof.toml pytest.ini tests/PyTest.INI sitecustomize.py src/usercustomize/__init__.py
        hook.pth src/x-1.dist-info/entry_points.txt .venv/bin/pytest node_modules/jest/index.js
        app/node_modules/.bin/jest jest.config.ts .npmrc .cargo/config.toml go.work calc.pyc
    """,
    "tests": """
        tests/data/a.json pkg/tests/util.py test_a.py a_test.py Tests/Test_A.py conftest.py
        src/a.test.ts src/__tests__/a.js src/a.spec.jsx a_test.go pkg/testdata/x src/tests.rs
    """,
    "ci": ".github/workflows/ci.yml .gitlab-ci.yml",
    "source": """
        src/calc.py latest.py contest/a.py src/numpy/testing/util.py README.md models/net.pth
        pyproject.toml api.spec.yaml bin/test docs/.github/workflows/a.yml
    """,
}


@pytest.mark.parametrize("expected", CLASSES)
def test_default_classes(expected):
    paths = CLASSES[expected].split()
    assert {path: Classifier().classify(path) for path in paths} == dict.fromkeys(paths, expected)


def test_a_configs_globs_add_to_the_defaults():
    classifier = Classifier(protected=["scripts/ci/**"], tests=["spec/**"])
    paths = ["scripts/ci/a/b.sh", "spec/a.rb", "pytest.ini", "scripts/run.sh"]
    assert [*map(classifier.classify, paths)] == ["protected", "tests", "protected", "source"]


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("*.py", "a/b.py", "a/b.pyc"),
        ("tests/*.py", "tests/a.py", "tests/unit/a.py"),
        ("tests/**", "tests/unit/a\nb.py", "src/tests/a.py"),
        ("./tests/", "tests/a.py", "tests2/a.py"),
        ("a/**/b", "a/b", "a/xb"),
        ("v[0-9].txt", "v1.txt", "vx.txt"),
        ("v[!0-9].txt", "vx.txt", "v1.txt"),
        ("app/[user-id]/*", "app/[user-id]/page.js", "app/u/page.js"),
    ],
)
def test_globs(pattern, inside, outside):
    assert inside in Globs([pattern])
    assert outside not in Globs([pattern])


@pytest.mark.parametrize(
    ("patterns", "matched"),
    [
        ("tests/ !tests/security/", "tests/a.py"),
        ("tests/ !tests/security/ b.py", "tests/a.py tests/security/b.py"),
        ("!tests/security/", ""),
        ("*.py !A.py", "tests/security/b.py !c.py"),
        ("\\!c.py", "!c.py"),
    ],
)
def test_the_last_glob_that_matches_decides(patterns, matched):
    paths = ["tests/a.py", "tests/security/b.py", "!c.py"]
    assert [path for path in paths if path in Globs(patterns.split())] == matched.split()


def test_a_configs_negation_leaves_the_defaults_alone():
    classifier = Classifier(protected=["etc/", "!*.toml"], tests=["!tests/"])
    paths = ["etc/a.ini", "etc/a.toml", "kanproof.toml", "tests/a.py"]
    assert [*map(classifier.classify, paths)] == ["protected", "source", "protected", "tests"]


def test_no_pattern_matches_nothing():
    assert "a" not in Globs([])
    assert "a" not in Globs(["", "/"])


@given(st.text("ab[]!-^\\(+.", min_size=1))
def test_a_path_without_wildcards_matches_itself(name):
    assert f"x/{name}y" in Globs([f"x/{name}y"])
