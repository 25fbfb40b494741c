"""Tests that one card writes and others land, with real workspaces, git and test runners."""

import sys

import pytest

from kanproof.board.cards.examining import add_examiner
from kanproof.board.evidence import carried_tests
from kanproof.board.runs.task_prompt import task_prompt
from kanproof.git.command import Git
from kanproof.landing.queue import MergeQueue
from kanproof.model.errors import Refused
from kanproof.model.evidence import Judged, SentBack, Trial
from kanproof.model.settings import Lane
from kanproof.store import cards
from tests.support import repos, toolchains
from tests.support.boards import do
from tests.support.by_hand import SHELL_TESTS, claim, hand_in

PYTEST = {"tests": f"{sys.executable} -m pytest -q --disable-plugin-autoload"}
PROJECT = {"calc.py": "ZERO = 0\n", "tests/test_old.py": "def test_old():\n    assert True\n"}
ADD, SUB = "def add(a, b):\n    return a + b\n", "def sub(a, b):\n    return a - b\n"
TEST_ADD = "def test_add():\n    assert add(2, 1) == 3\n"
TEST_SUB = "def test_sub():\n    assert sub(2, ONE) == 1\n"
BOTH = f"from calc import add, sub\nfrom helpers import ONE\n\n\n{TEST_ADD}\n\n{TEST_SUB}"


def work(queue, card_id, files):
    hand_in(queue, card_id, files)
    MergeQueue(queue.board).tick()  # a new one each time, as after a restart
    return queue.card(card_id)


def on_main(queue, path):
    return Git(queue.repo).run("show", f"main:{path}", accept=(0, 128))


def notes(queue, card_id):
    return " ".join(carried_tests.report_notes(queue.board, queue.card(card_id)))


def examined(queue, **options):
    card_id = queue.create("Add add()", **options)
    with queue.board.write():
        assert add_examiner(queue.board, queue.card(card_id), Lane(name="builder"))
    return cards.examiner_of(queue.board.db, card_id).id, card_id


@pytest.fixture
def python(tmp_path, make_queue):
    return make_queue(repos.make_repo(tmp_path / "calc", PROJECT), checks=PYTEST, canary=False)


@pytest.mark.slow
@pytest.mark.extra
def test_each_test_lands_with_the_first_card_that_passes_it(python):
    queue = python
    authors = [queue.create(), queue.create()]
    adding, subtracting = (queue.create(parents=authors) for _ in range(2))
    never = "import calc\n\n\ndef test_never():\n    assert calc.ZERO == 1\n"
    hand_in(queue, authors[0], {"tests/test_calc.py": BOTH, "tests/helpers.py": "ONE = 1\n"})
    work(queue, authors[1], {"tests/test_never.py": never})
    for author in map(queue.card, authors):
        assert (author.status, author.verified, author.landed_commit) == ("done", False, None)
    assert "tests/test_calc.py::test_sub" in task_prompt(queue.board, queue.card(adding))

    late = claim(queue, subtracting)  # it starts before its sibling lands
    assert (late / "tests/test_calc.py").read_text() == BOTH
    assert work(queue, adding, {"calc.py": f"{ADD}\n\nZERO = 0\n"}).verified
    assert on_main(queue, "tests/test_calc.py") == f"from calc import add\n\n\n{TEST_ADD}"
    assert not on_main(queue, "tests/helpers.py")
    assert not Git(queue.repo).text("log", "main", "--", "tests/test_never.py")

    own = "\n\ndef test_own():\n    assert sub(0, 0) == 0\n"
    repos.write(late, {"calc.py": f"ZERO = 0\n\n\n{SUB}", "tests/test_calc.py": BOTH + own})
    do(queue.person, "complete", task_id=subtracting, summary="Done.")
    queue.tick()
    assert queue.card(subtracting).verified
    assert on_main(queue, "tests/test_calc.py") == BOTH + own
    for card_id, name in (adding, "add"), (subtracting, "sub"):
        assert queue.facts(card_id, Trial)[-1].passed == (f"tests/test_calc.py::test_{name}",)
        assert queue.facts(card_id, Judged)[-1].proof.grade == "independent"
    assert not any(queue.card(author).verified for author in authors)
    assert f"went to main with {adding}, {subtracting}" in notes(queue, authors[0])
    assert "no card left to make them pass: tests/test_never.py::test_never" in notes(
        queue, authors[1]
    )


@pytest.mark.slow
@pytest.mark.extra
def test_a_card_must_pass_its_examiners_tests_unless_a_person_overrules_them(python):
    queue = python
    examiner, card = examined(queue, examiner="examiner")
    assert queue.card(card).status == "todo"
    assert "acceptance tests" in task_prompt(queue.board, queue.card(examiner))
    wrong = f"from calc import add\n\n\n{TEST_ADD.replace('3', '4')}"
    assert work(queue, examiner, {"tests/test_add.py": wrong, "calc.py": ADD}).status == "ready"
    assert work(queue, examiner, {"calc.py": PROJECT["calc.py"]}).status == "done"

    assert work(queue, card, {"calc.py": ADD}).status == "ready"
    [sent_back] = queue.facts(card, SentBack)
    assert "examiner's tests do not pass: tests/test_add.py::test_add" in sent_back.reason
    assert "assert 3 == 4" in sent_back.output

    assert work(queue, card, {"tests/test_add.py": wrong.replace("4", "3")}).awaits_approval
    assert "another card wrote first: tests/test_add.py::test_add" in queue.card(card).reason
    do(queue.person, "approve", task_id=card)
    queue.tick()
    assert queue.card(card).verified
    assert not carried_tests.unlanded(queue.board, queue.card(examiner))


@pytest.fixture
def shell(tmp_path, make_queue):
    repo = repos.make_repo(tmp_path / "app", {"tests/old_test.sh": "true\n"})
    return make_queue(repo, checks=SHELL_TESTS, canary=False)


def test_failing_tests_with_no_card_to_follow_are_done_unverified_and_reported(shell):
    card = work(shell, shell.create(), {"tests/new_test.sh": "false\n"})
    assert (card.status, card.verified, card.landed_commit) == ("done", False, None)
    assert "no card left to make them pass: tests/new_test.sh" in notes(shell, card.id)


@pytest.mark.slow
def test_failing_tests_go_back_with_code_or_when_the_cards_own_check_fails(shell):
    failing = {"tests/new_test.sh": "false\n"}
    assert work(shell, shell.create(), failing | {"app.sh": ""}).status == "ready"
    assert work(shell, shell.create(check="test -f app.sh"), failing).status == "ready"


@pytest.mark.slow
@pytest.mark.extra
def test_tests_that_break_an_old_one_or_do_not_parse_go_back(python):
    spoiling = "import builtins\n\n\ndef test_a():\n    builtins.abs = str\n    assert 0\n"
    repos.commit(python.repo, {"tests/test_z.py": "def test_z():\n    assert abs(-1) == 1\n"})
    for text in (spoiling, "def test_a(:\n"):
        assert work(python, python.create(), {"tests/test_a.py": text}).status == "ready"


@pytest.mark.slow
def test_an_examiners_test_is_not_dodged_and_can_be_overruled(shell):
    examiner, card = examined(shell, examiner="examiner")
    assert work(shell, examiner, {"tests/new_test.sh": "false\n"}).status == "done"
    with pytest.raises(Refused, match="its examiner's tests fail"):
        do(shell.person, "complete", task_id=card, summary="Nothing to do.", no_change=True)
    assert work(shell, card, {"app.txt": ""}).status == "ready"
    assert ["examiner's tests" in each.reason for each in shell.facts(card, SentBack)] == [True]
    assert work(shell, card, {"tests/new_test.sh": None}).awaits_approval
    assert f"kanproof reopen {examiner}" in notes(shell, card)
    do(shell.person, "approve", task_id=card)
    shell.tick()
    assert shell.card(card).verified
    assert not carried_tests.unlanded(shell.board, shell.card(examiner))


def test_an_examiner_is_given_its_cards_text_as_edited(shell):
    examiner, card_id = examined(shell, examiner="exam")
    assert not do(shell.person, "edit", task_id=card_id, body="Add two numbers.").warnings
    assert shell.card(examiner).body == "Add two numbers."
    claim(shell, examiner)
    (warning,) = do(shell.person, "edit", task_id=card_id, title="Add sum()").warnings
    assert f"reopen {examiner}" in warning
    assert shell.card(examiner).title.endswith("Add sum()")


@pytest.mark.slow
def test_a_race_that_is_lost_spends_no_try_of_a_card_with_carried_tests(shell):
    author = shell.create()
    child = shell.create(parents=[author])
    examiner, examined_card = examined(shell, examiner="examiner")
    hand_in(shell, author, {"tests/later_test.sh": "false\n"})
    work(shell, examiner, {"tests/new_test.sh": "test -f app && test ! -f other\n"})
    hand_in(shell, child, {"lib": "", "tests/own_test.sh": "test ! -f other\n"})
    hand_in(shell, examined_card, {"app": ""})
    repos.commit(shell.repo, {"other": ""})
    shell.tick()
    for card in map(shell.card, (child, examined_card)):
        assert [each.lost_race for each in shell.facts(card.id, SentBack)] == ["checks"]
        assert (card.status, card.send_backs) == ("ready", 0)


def test_the_tests_of_an_examiner_that_is_unlinked_are_not_reported_as_still_red(shell):
    examiner, card = examined(shell, examiner="examiner")
    assert carried_tests.unlanded(shell.board, work(shell, examiner, {"tests/a_test.sh": "false"}))
    do(shell.person, "unlink", parent_id=examiner, child_id=card)
    assert not carried_tests.is_stranded(shell.board, shell.card(examiner))
    assert not notes(shell, examiner)


@pytest.mark.slow
def test_an_examiners_tests_that_pass_say_that_the_work_may_be_done(shell):
    examiner, card = examined(shell, examiner="examiner")
    assert work(shell, examiner, {"tests/new_test.sh": "true\n"}).verified
    assert "may be done already" in notes(shell, card)
    assert "may be done already" in task_prompt(shell.board, shell.card(card))


GO = "package calc\n\nfunc {}() int {{ return 1 }}\n"
GO_TEST = "\nfunc Test{0}(t *testing.T) {{\n\tif {0}() != 1 {{\n\t\tt.Fail()\n\t}}\n}}\n"
GO_HEAD = 'package calc\n\nimport "testing"\n'
RUST = "pub fn {}() -> i32 {{\n    1\n}}\n"
RUST_TEST = "\n    #[test]\n    fn {0}s() {{\n        assert_eq!({0}(), 1);\n    }}\n"


def rust(functions, tests):
    code = "\n".join(map(RUST.format, functions.split()))
    cases = "".join(map(RUST_TEST.format, tests.split()))
    return {"src/lib.rs": f"{code}\n#[cfg(test)]\nmod tests {{\n    use super::*;\n{cases}}}\n"}


# The project, its check, the tests, and the work that passes one of them and then the other.
COMPILED = {
    "go": (
        {
            "go.mod": "module calc\n",
            "old.go": GO.format("Old"),
            "old_test.go": GO_HEAD + GO_TEST.format("Old"),
        },
        "go test ./...",
        {"new_test.go": GO_HEAD + GO_TEST.format("Add") + GO_TEST.format("Sub")},
        {"add.go": GO.format("Add")},
        {"sub.go": GO.format("Sub")},
    ),
    "cargo": (
        {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\n', **rust("old", "old")},
        "cargo test --offline --lib",
        rust("old", "old add sub"),
        rust("old add", "old add sub"),
        rust("old add sub", "old add sub"),
    ),
}


@pytest.mark.slow
@pytest.mark.extra
@pytest.mark.parametrize("program", ["go", "cargo"])
def test_a_test_that_does_not_compile_yet_holds_up_no_other(
    program, tmp_path, make_queue, monkeypatch
):
    toolchains.use(program, monkeypatch)
    project, check, tests, *steps = COMPILED[program]
    repo = repos.make_repo(tmp_path / "calc", project)
    queue = make_queue(repo, checks={"tests": check}, canary=False, env=("GOCACHE", "RUSTUP_HOME"))
    last = work(queue, queue.create(), tests)
    assert (last.status, last.verified) == ("done", False)
    for name, files in zip(("add", "sub"), steps, strict=True):
        last = work(queue, queue.create(parents=[last.id]), files)
        assert last.verified, last.reason
        [passed] = queue.facts(last.id, Trial)[-1].ids
        assert name in passed.lower()
        assert queue.facts(last.id, Judged)[-1].proof.grade == "independent"
    for path, text in (tests | steps[-1]).items():
        assert on_main(queue, path) == text
