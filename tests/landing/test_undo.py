"""`undo`, with real git and real checks."""

import sys

import pytest

from kanproof.api import Client
from kanproof.board import onto, operations
from kanproof.model.errors import Forbidden, NotFound, Refused
from kanproof.model.evidence import Held
from kanproof.model.lifecycle import Actor
from kanproof.observe.notifications import topics_of
from kanproof.receipts.audit import audit
from kanproof.store import events
from tests.support import repos
from tests.support.by_hand import hand_in

PYTEST = {"tests": f"{sys.executable} -m pytest -q --disable-plugin-autoload -p no:cacheprovider"}


def land(queue, files, card_id=None, **options):
    card_id = queue.offer(files, card_id, **options)
    queue.tick()
    assert queue.card(card_id).verified, queue.card(card_id).reason
    return card_id


@pytest.mark.slow
def test_an_undo_lands_reverts_the_card_and_can_itself_be_undone(queue, repo):
    client = Client(queue.person)
    card_id = land(queue, {"defs.txt": "greet\nwave\n"})
    child = queue.create("Use it", parents=[card_id])
    agent = queue.person.acting_as(Actor("agent", "orchestrator"))
    with pytest.raises(Forbidden):
        operations.call(agent, "undo", {"task_id": card_id})

    done = client.undo(card_id, reason="Not wanted")
    assert (done["status"], [each["id"] for each in done["built_on_by"]]) == ("done", [child])
    assert (repo / "defs.txt").read_text() == "greet\n"
    assert client.card(card_id)["reverted"]
    assert client.card(child)["status"] == "todo"
    assert client.call("runs", task_id=done["task_id"]) == []
    assert client.report()["counts"]["undone"] == 2
    assert [*map(topics_of, events.of_kind(queue.board.db, card_id, "reverted"))] == [[]]
    for board in (queue.board, None):  # the receipts alone say the same
        audited = audit(board, [repo])
        assert audited.ok
        assert [(each.kind, each.task_id) for each in audited.findings] == [("reverted", card_id)]
    with pytest.raises(Refused, match="nothing left"):
        client.undo(card_id)
    with pytest.raises(Refused, match="no agent works on"):
        client.call("reopen", task_id=done["task_id"])

    client.undo(done["task_id"])
    assert (repo / "defs.txt").read_text() == "greet\nwave\n"
    assert client.card(card_id)["verified"]
    assert client.card(child)["status"] == "ready"


@pytest.mark.slow
def test_an_undo_that_conflicts_or_fails_the_checks_changes_nothing(queue, repo):
    client = Client(queue.person)
    first = land(queue, {"defs.txt": "greet\nwave\n"})
    second = land(queue, {"defs.txt": "greet\nwave\nbow\n"})
    repos.commit(repo, {"calls/mine": "bow\n"})
    tip = repos.git(repo, "rev-parse", "main")
    with pytest.raises(Refused, match=f"defs.txt. Undo what builds on it first \\({second}\\)"):
        client.undo(first)
    assert client.report()["counts"]["total"] == 2

    failed = client.undo(second)
    assert failed["status"] == "blocked"
    assert f"{second} is not undone" in failed["reason"]
    assert repos.git(repo, "rev-parse", "main") == tip
    with pytest.raises(Refused, match="no agent works on"):
        client.call("unblock", task_id=failed["task_id"])

    repos.commit(repo, {"calls/mine": "greet\n"})
    assert client.call("undo", task_id=second)["task_id"] == failed["task_id"]
    for operation in ("undo", "reopen"):
        with pytest.raises(Refused, match="is undoing"):
            client.call(operation, task_id=second)
    queue.tick()
    assert client.card(second)["reverted"]
    repos.git(repo, "reset", "--quiet", "--hard", "HEAD^")
    assert client.card(second)["verified"]


def test_a_server_that_started_before_onto_reopens_no_card_onto_the_users_branch(repo, make_queue):
    queue = make_queue(repo, base="main")
    card_id = queue.create()
    Client(queue.person).call("cancel", task_id=card_id)
    onto.start(queue.board, "night")
    assert queue.person.config.landing.base == "main"
    Client(queue.person).call("reopen", task_id=card_id)
    assert queue.card(card_id).base == "night"


@pytest.mark.slow
@pytest.mark.parametrize("is_committed", [True, False])
def test_an_undo_clears_its_box_beside_a_later_tick(queue, repo, is_committed):
    client, plan = Client(queue.person), {"TODO.md": "- [ ] Sow\n- [ ] Water\n"}
    (repos.commit if is_committed else repos.write)(repo, plan)
    sow, water = client.load(repo / "TODO.md")["created"]
    for card_id in (sow, water):
        land(queue, {f"{card_id}.txt": "done\n"}, card_id)
    undoer = client.undo(sow)["task_id"]
    assert (repo / "TODO.md").read_text() == "- [ ] Sow\n- [x] Water\n"
    assert client.report()["is_finished"]
    client.undo(undoer)
    assert (repo / "TODO.md").read_text() == "- [x] Sow\n- [x] Water\n"


@pytest.mark.slow
def test_an_undo_is_held_only_for_tests_that_are_not_the_cards_own(tmp_path, make_queue):
    files = {
        "app.py": "NAMES = ['a']\n",
        "test_app.py": "import app\n\n\ndef test_a():\n    assert 'a' in app.NAMES\n",
    }
    queue = make_queue(repos.make_repo(tmp_path / "python", files), checks=PYTEST)
    client = Client(queue.person)
    own = "\n\nfrom more import B\n\n\ndef test_b():\n    assert B in app.NAMES\n"
    work = {"app.py": "NAMES = ['a', 'b']\n", "more.py": "B = 'b'\n"}
    card_id = land(queue, work | {"test_app.py": files["test_app.py"] + own})
    later = (
        "import app, pytest\n\n\n@pytest.mark.parametrize('name', app.NAMES)\n"
        "def test_each(name):\n    assert name\n"
    )
    repos.commit(queue.repo, {"test_later.py": later})
    held = client.undo(card_id)
    assert held["status"] == "blocked"
    assert "unblock" not in held["reason"]
    (hold,) = queue.facts(held["task_id"], Held)
    assert [each.subject for each in hold.findings] == ["test_later.py::test_each[b]"]


@pytest.mark.slow
def test_an_undo_is_not_held_for_replaced_tests_or_for_cases_that_the_card_brought(
    tmp_path, make_queue
):
    def tests(shouted, more=""):
        return (
            f"import app, pytest\n\nSHOUTED = {shouted}\n\n\n"
            "@pytest.mark.parametrize('name', app.NAMES)\n"
            f"def test_each(name):\n    assert name.upper() in SHOUTED\n{more}"
        )

    files = {"app.py": "NAMES = ['a']\n", "test_app.py": tests("'ABC'")}
    queue = make_queue(repos.make_repo(tmp_path / "python", files), checks=PYTEST)
    own = "\n\ndef test_b():\n    assert 'b' in app.NAMES\n"
    card_id = land(queue, {"app.py": "NAMES = ['a', 'b']\n", "test_app.py": tests("'ABC'", own)})
    land(queue, {"test_app.py": tests("'AB'", own)})
    undone = Client(queue.person).undo(card_id)
    assert undone["status"] == "done", undone["reason"]


@pytest.mark.slow
def test_one_unlink_frees_a_card_that_builds_on_undone_work_through_others(queue):
    client = Client(queue.person)
    first = land(queue, {"first.txt": "done\n"})
    between = [land(queue, {name: "done\n"}, parents=[first]) for name in ("a.txt", "b.txt")]
    last, other = queue.create("Last", parents=between), queue.create("Other", parents=[first])
    with pytest.raises(NotFound, match="is not a parent"):
        client.call("unlink", parent_id=first, child_id=last)
    client.undo(first)
    assert f"`kanproof unlink {first} {last}`" in client.card(last)["reason"]
    client.call("unlink", parent_id=first, child_id=last)
    assert [client.card(each)["status"] for each in (last, other)] == ["ready", "todo"]


@pytest.mark.slow
def test_an_undo_needs_no_proof(repo, make_queue):
    card_id = land(make_queue(repo, checks={"tests": "./check.sh"}), {"new.py": "X = 1\n"})
    strict = make_queue(repo, checks={"tests": "./check.sh"}, require_proof=True)
    assert Client(strict.person).undo(card_id)["status"] == "done"


@pytest.mark.slow
@pytest.mark.extra
def test_an_undo_follows_a_rebase_and_takes_out_every_landing(queue, repo):
    client, start = Client(queue.person), repos.git(repo, "rev-parse", "main")
    card_id = land(queue, {"one.txt": "one\n"})
    client.call("reopen", task_id=card_id)
    land(queue, {"two.txt": "two\n"}, card_id)
    client.undo(card_id)
    assert repos.git(repo, "diff", start) == ""
    repos.git(repo, "switch", "--quiet", "-c", "upstream", start)
    repos.commit(repo, {"theirs.txt": "theirs\n"})
    repos.git(repo, "rebase", "--quiet", "upstream", "main")
    assert client.card(card_id)["reverted"]
    assert audit(queue.board, [repo]).ok


@pytest.mark.slow
@pytest.mark.extra
def test_an_undo_takes_out_the_tests_that_were_written_first_and_they_are_carried_again(
    tmp_path, make_queue
):
    plan = "- [ ] Test it\n- [ ] Write it\n  After: Test it\n"
    old = "def test_old():\n    assert True\n"
    repo = repos.make_repo(tmp_path / "calc", {"tests/test_old.py": old, "TODO.md": plan})
    queue = make_queue(repo, checks=PYTEST, canary=False)
    client = Client(queue.person)
    author, card_id = client.load(repo / "TODO.md")["created"]
    test = "from calc import one\n\n\ndef test_one():\n    assert one() == 1\n"
    code = {"calc.py": "def one():\n    return 1\n"}
    for each, files in ((author, {"tests/test_one.py": test}), (card_id, code)):
        hand_in(queue, each, files)
        queue.tick()

    assert client.undo(card_id)["status"] == "done"
    assert not (repo / "tests/test_one.py").exists()
    assert (repo / "TODO.md").read_text() == plan

    client.call("reopen", task_id=card_id, reason="Again")
    hand_in(queue, card_id, code)
    queue.tick()
    assert client.card(card_id)["proof"]["grade"] == "independent"
    assert (repo / "tests/test_one.py").read_text() == test
    assert (repo / "TODO.md").read_text() == plan.replace("[ ]", "[x]")
