import pytest
from hypothesis import given
from hypothesis import strategies as st

from kanproof.git.command import Git
from kanproof.guard.secrets import Secret, _scan, find_secrets, holds_secret
from tests.support.repos import commit, head, make_repo

# In pieces, so that this file passes a scan.
TOKEN = "ghp_" + "a1B2" * 9
KEY_HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----"


def found_in(repo, *commits, known=()):
    base = head(repo)
    for files in commits:
        commit(repo, files)
    return find_secrets(Git(repo), base, head(repo), known)


@pytest.fixture
def repo(tmp_path):
    return make_repo(
        tmp_path / "project", {"old.py": f"a = '{TOKEN}'\n", "key": f"{KEY_HEADER}\nAA\n"}
    )


def test_it_says_where_each_secret_is(repo):
    kinds = {
        f"token = '{TOKEN}'\r": "a GitHub token",
        "AKIA" + "Q3ZB" * 4: "an AWS access key",
        "sk-ant-" + "api03-aB1_" * 5: "an Anthropic key",
        KEY_HEADER: "a private key",
        f'"key": "{KEY_HEADER}\\n{"MIIE" * 8}"': "a private key",
    }
    expected = [Secret("a.py", line, kind) for line, kind in enumerate(kinds.values(), 1)]
    assert found_in(repo, {"a.py": "\n".join(kinds)}, {"a.py": None}) == expected


@pytest.mark.parametrize(
    "line",
    [
        "AKIAIOSFODNN7EXAMPLE",
        "ghp_" + "x" * 36,
        f"if text.startswith('{KEY_HEADER}'):",
        f"a{TOKEN}",
        "password = os.environ['PASSWORD']",
        "sha256 = '" + "9f86d081" * 8 + "'",
    ],
)
def test_placeholders_and_digests_are_not_secrets(line):
    assert not holds_secret(line)


def test_a_secret_that_was_there_does_not_count_but_another_key_does(repo):
    moved = {"old.py": None, "new.py": f"b = '{TOKEN}'\n", "key": f"{KEY_HEADER}\nBB\n"}
    assert found_in(repo, moved) == [Secret("key", 1, "a private key")]


def test_known_values_are_found_in_every_file_unless_they_are_short(repo):
    files = {"a.py": "debug = 1", "b c.py": "\0\nurl = 'xhunter2hunter2'"}
    found = found_in(repo, files, known=["hunter2hunter2", "1", ""])
    assert found == [Secret("b c.py", 2, "the value of a granted variable")]


@given(st.lists(st.integers(0, 2000), max_size=4), st.integers(1, 1500))
def test_where_the_pieces_end_changes_nothing(gaps, size):
    text = "".join(f"{'.' * gap}{TOKEN} x{TOKEN}\n\n" for gap in gaps).encode()
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    expected = [(2 * n + 1, "a GitHub token", TOKEN.encode()) for n in range(len(gaps))]
    assert list(_scan(pieces, ())) == expected
