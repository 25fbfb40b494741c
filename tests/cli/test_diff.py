"""Reading a hand-in's code in a terminal, and piping it to git."""

import os
import random
import subprocess
import sys
import unicodedata
from contextlib import suppress
from pathlib import Path

import pytest

from kanproof import api
from kanproof.git import diffs
from kanproof.model.evidence import Judged
from kanproof.model.proof import Part, Proof
from kanproof.model.text import visible
from kanproof.store import evidence
from tests.support import proof
from tests.support.boards import do
from tests.support.project import KANPROOF, ask, cli, create

HIDDEN_CALL = 'TITLE = "\x1b]0;"; print("ran"); END = "\x07"'
SHOWN_CALL = 'TITLE = "<U+001B>]0;"; print("ran"); END = "<U+0007>"'
FILES = {
    "title.py": f"{HIDDEN_CALL}\n# note\rrun()\nadmin = '\u202e\u2066'\n".encode(),
    "windows.txt": b"one\r\nno newline",
    "latin.txt": b"caf\xe9\n",
    os.fsdecode(b"caf\xe9 \xe2\x80\xae.txt"): b"odd name\n",
    "nul.js": b"/* \0 */ hiddenByNul();\n",
    "marked.js": b"hiddenByAttribute();\n",
    "image.png": b"\0" + random.Random(1).randbytes(3000),
}


@pytest.fixture
def handed_in(project):
    proof.start(project, {"app.sh": "echo ok\n", ".gitattributes": "marked.js -diff\n"})
    card_id = create("Odd bytes", "--require-approval")
    folder = Path(ask("claim", card_id)["workspace"])
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    (folder / "app.sh").chmod(0o755)
    return card_id, ask("complete", card_id, "--summary", "Done")["commit"]


def in_a_terminal(*words):
    ours, theirs = os.openpty()
    printed = b""
    with subprocess.Popen([*KANPROOF, *words], stdout=theirs), open(ours, "rb", 0) as screen:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := screen.read(4096):
                printed += chunk
    return printed.decode().replace("\r\n", "\n")


def test_a_terminal_shows_every_character_of_the_code(handed_in):
    card_id, commit = handed_in
    shown = in_a_terminal("diff", card_id)
    assert shown.replace("\n", "").replace("\t", "").isprintable()
    assert {
        f"hand-in {commit}",
        f"+{SHOWN_CALL}",
        "+# note<U+000D>run()",
        "+admin = '<U+202E><U+2066>'",
        "+one<U+000D>",
        r"+caf\xe9",
        "+++ b/caf\\xe9 <U+202E>.txt\t",
        "+/* <U+0000> */ hiddenByNul();",
        "+hiddenByAttribute();",
    } <= set(shown.split("\n"))
    assert shown.count("Binary files differ") == 1


def test_a_piped_diff_is_gits_own_and_applies(project, handed_in):
    card_id, commit = handed_in
    patch = subprocess.check_output([*KANPROOF, "diff", card_id])
    git_diff = ["git", "-c", "core.quotePath=false", "diff", "--binary", "main", commit]
    assert patch == subprocess.check_output(git_diff)
    subprocess.run(["git", "apply", "--index"], input=patch, check=True, capture_output=True)
    assert project.git("write-tree") == project.git("rev-parse", f"{commit}^{{tree}}")


def test_a_patch_past_the_limit_is_refused_and_never_cut(handed_in, monkeypatch):
    monkeypatch.setattr(diffs, "PATCH_BYTES", 1000)
    result = cli("diff", handed_in[0])
    assert (result.status != 0, result.out) == (True, "")
    assert "git diff --binary" in result.err


def test_a_held_card_shows_every_character_of_its_code_names_and_check(project):
    proof.start(project, {"app.sh": "echo ok\n", "conftest.py": 'TITLE = ""\n'})
    files = {"conftest.py": f"{HIDDEN_CALL}\n", "a\u202e/conftest.py": "x = 1\n"}
    card_id = proof.hand_in(files, "--check", "true '\x1b]0;' more '\x07'", "--body", HIDDEN_CALL)
    ask("dispatch")
    report, shown = cli("report").out, cli("show", card_id).out
    assert f"| {SHOWN_CALL}" in shown
    for text in (report, shown):
        assert "a/conftest.py" not in text
    assert f"Body:\n  {SHOWN_CALL}" in shown
    assert "true '<U+001B>]0;' more '<U+0007>'" in shown
    assert "true ''" not in shown


def test_no_control_or_format_character_stays_unseen():
    unseen = "".join(
        character
        for character in map(chr, range(sys.maxunicode + 1))
        if unicodedata.category(character) in ("Cc", "Cf", "Zl", "Zp") and character not in "\n\t"
    )
    assert visible(unseen) == "".join(f"<U+{ord(character):04X}>" for character in unseen)
    assert visible("é 漢字\t\n") == "é 漢字\t\n"


@pytest.mark.slow
def test_untested_lines_are_marked_on_a_terminal_wherever_the_merge_has_them(project):
    proof.start(project, {"app.sh": "echo ok\n", "a.txt": "1\n2\n3\n4\n5\n"})
    card_id = proof.hand_in({"a.txt": "1\n2\n3\n4\n5\nseen\nunseen\n"})
    piped = subprocess.check_output([*KANPROOF, "diff", card_id])
    Path("a.txt").write_text("above\nit\n1\n2\n3\n4\n5\nseen\nunseen\n")
    project.git("commit", "-am", "As the merge would be")
    graded = Proof("untested", untested=(Part("a.txt", 9, 9),))
    with api.open_board(api.read_config(None)) as board, board.write():
        merge = project.git("rev-parse", "HEAD")
        evidence.append(board.db, card_id, Judged(commit=merge, proof=graded), 0)
        assert do(board, "patches", task_id=card_id).files[0].untested == [7]

    assert "         | +seen\nuntested | +unseen\n" in in_a_terminal("diff", card_id)
    assert subprocess.check_output([*KANPROOF, "diff", card_id]) == piped
