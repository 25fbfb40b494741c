import pytest

from kanproof.judge.secrets import Secret, find_secrets

# In pieces, so that this file passes a scan.
TOKEN = "ghp_" + "a1B2" * 9
KEY_HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----"


def adding(*lines, path="a.py"):
    body = "".join(f"+{line}\n" for line in lines)
    return f"--- a/{path}\n+++ b/{path}\n@@ -3,1 +3,{len(lines) + 1} @@\n kept\n{body}"


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (f"token = '{TOKEN}'\r", "a GitHub token"),
        ("AKIA" + "Q3ZB" * 4, "an AWS access key"),
        ("sk-ant-" + "api03-aB1_" * 5, "an Anthropic key"),
        (KEY_HEADER, "a private key"),
        (f'"key": "{KEY_HEADER}\\n{"MIIE" * 8}"', "a private key"),
        (f"++ b/{TOKEN}", "a GitHub token"),
    ],
)
def test_it_says_where_a_secret_is(line, kind):
    assert find_secrets(adding("", line)) == [Secret("a.py", 5, kind)]


@pytest.mark.parametrize(
    "line",
    [
        "AKIAIOSFODNN7EXAMPLE",
        "ghp_" + "x" * 36,
        f"if text.startswith('{KEY_HEADER}'):",
        "password = os.environ['PASSWORD']",
        "sha256 = '" + "9f86d081" * 8 + "'",
    ],
)
def test_placeholders_and_digests_are_not_secrets(line):
    assert find_secrets(adding(line)) == []


def test_removed_and_unchanged_lines_do_not_count():
    assert find_secrets(f"+++ b/a\n@@ -1,2 +1 @@\n-{TOKEN}\n {TOKEN}\n") == []


def test_known_values_are_found_in_every_file_unless_they_are_short():
    diff = adding("debug = 1") + adding("url = 'hunter2hunter2'", path="b c.py")
    found = find_secrets(diff, known=["hunter2hunter2", "1", ""])
    assert found == [Secret("b c.py", 4, "the value of a granted variable")]
