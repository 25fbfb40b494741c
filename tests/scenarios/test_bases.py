"""Cards follow the config's base, a renamed branch and a renamed folder."""

import shlex
import shutil
from pathlib import Path

import pytest

from kanproof import api
from kanproof.store import memos
from tests.support.project import ask, card, cli, create, spawn, wait_for

CHECKS = {"checks": {"app": "sh app.sh"}, "canary": False}


@pytest.fixture
def shop(project):
    project.set(sandbox="off")
    project.repo(base="main")
    project.lane("builder", 'echo done > "$KANPROOF_TASK.txt"; kanproof complete --summary done')
    return project


def files_on(project, branch):
    return project.git("ls-tree", "--name-only", branch).split()


def hand_in(card_id):
    workspace = Path(ask("claim", card_id)["workspace"])
    (workspace / f"{card_id}.txt").write_text("done\n")
    ask("complete", card_id, "--summary", "done")


def rename_folder(project, monkeypatch):
    old = project.folder
    project.folder = old.rename(old.with_name(f"{old.name} renamed"))
    monkeypatch.chdir(project.folder)
    return old


@pytest.mark.slow
def test_a_card_follows_the_config_unless_it_has_a_base_of_its_own(shop):
    shop.git("branch", "night")
    shop.git("commit", "--allow-empty", "-m", "Only on main")
    waiting, queued, own = create("waiting"), create("queued"), create("own", "--base", "main")
    hand_in(queued)
    hand_in(own)
    shop.table("landing", base="night", **CHECKS)

    assert [card(each)["base"] for each in (waiting, queued, own)] == ["night", "night", "main"]
    assert f"{own} will land on main" in cli("doctor").out
    assert shop.run()[0] == 0

    assert files_on(shop, "night") == sorted(["app.sh", f"{waiting}.txt", f"{queued}.txt"])
    assert files_on(shop, "main") == ["app.sh", f"{own}.txt"]
    assert "Only on main" not in shop.git("log", "night")


def test_a_card_leaves_a_base_that_the_config_names_no_more(shop):
    shop.git("branch", "night")
    shop.table("landing", base="night", **CHECKS)
    card_id = create()
    shop.table("landing", **CHECKS)

    ask("claim", card_id)

    assert card(card_id)["base"] == "main"


def test_with_no_base_in_the_config_a_card_keeps_its_branch_until_that_is_gone(shop):
    shop.table("landing", **CHECKS)
    first, second = create(), create()
    shop.git("switch", "-c", "feature")
    ask("claim", first)
    shop.git("switch", "main")
    shop.git("branch", "-m", "trunk")
    ask("claim", second)

    assert (card(first)["base"], card(second)["base"]) == ("main", "trunk")


def test_edit_gives_a_base_and_takes_it_away(shop):
    shop.git("branch", "night")
    card_id, scratch = create(), create("notes", "--workspace", "scratch")

    ask("edit", card_id, "--base", "night")
    assert card(card_id)["base"] == "night"
    assert "Did you mean" in cli("edit", card_id, "--base", "nihgt").err
    assert "lands no code" in cli("edit", scratch, "--base", "night").err
    ask("edit", card_id, "--base", "")
    assert card(card_id)["base"] == "main"


@pytest.mark.slow
def test_a_card_that_is_given_another_base_during_its_checks_lands_only_there(shop):
    check = f"cd {shop.notes} && touch begun && until [ -e go ]; do sleep 0.02; done"
    shop.table(
        "landing", base="main", checks={"app": f"test ! -e t_*.txt || ({check})"}, canary=False
    )
    shop.git("branch", "night")
    hand_in(card_id := create())

    with spawn("run") as night:
        wait_for((shop.notes / "begun").exists)
        ask("edit", card_id, "--base", "night")
        shop.touch("go")
        night.communicate()

    assert card(card_id)["verified"]
    assert (len(files_on(shop, "main")), len(files_on(shop, "night"))) == (1, 2)


@pytest.mark.slow
def test_a_child_needs_its_parents_work_on_its_new_base(shop):
    shop.git("branch", "night")
    hand_in(parent := create("parent"))
    ask("dispatch")
    waiting, queued = (create(title, "--parent", parent) for title in ("waiting", "queued"))
    hand_in(queued)
    shop.table("landing", base="night", **CHECKS)

    assert "night lacks that work" in cli("claim", waiting).err
    ask("cancel", waiting)
    ask("dispatch")
    assert "night lacks that work" in card(queued)["reason"]
    shop.git("branch", "--force", "night", "main")
    ask("dispatch")

    assert card(queued)["verified"]


def test_a_workers_card_lands_where_its_maker_does(shop):
    shop.git("branch", "night")
    script = """
        kanproof create elsewhere --base main 2> "$NOTES/refusal"
        kanproof create follow-up --triage
        kanproof block stop
    """
    shop.lane("builder", script)
    create("maker", "--base", "night")

    shop.run()

    assert "Only a person" in shop.note("refusal")
    assert {each["title"]: each["base"] for each in ask("list")} == {
        "maker": "night",
        "follow-up": "night",
    }


@pytest.mark.slow
def test_the_advice_after_renaming_the_branch_can_be_followed(shop):
    follower, own = create("follower"), create("own", "--base", "main")
    hand_in(follower)
    hand_in(own)
    ask("cron", "create", "every 1d", "Tidy up")
    shop.git("branch", "-m", "trunk")

    assert "Set `base`" in cli("run").err
    shop.table("landing", base="trunk", **CHECKS)
    _, cards = shop.run()
    assert cards["follower"]["verified"]
    assert "edit ID --base" in cards["own"]["reason"]
    assert f"The base of {own} is main, which is gone" in cli("doctor").out
    ask("edit", own, "--base", "trunk")

    assert shop.run()[0] == 0
    with api.open_board(api.read_config(None)) as board:
        assert '"base":"trunk"' in board.db.value("SELECT template FROM jobs")


def test_a_deploy_that_is_owed_follows_a_renamed_branch(shop):
    deploy = f"test -e {shlex.quote(str(shop.notes / 'up'))}"
    shop.table("landing", base="main", deploy=deploy, **CHECKS)
    hand_in(create())
    assert shop.run()[0] == 3
    shop.git("branch", "-m", "trunk")
    shop.table("landing", base="trunk", deploy=deploy, **CHECKS)
    shop.touch("up")

    assert shop.run()[0] == 0


@pytest.mark.slow
@pytest.mark.sqlite_only
@pytest.mark.parametrize("settings", [{}, {"db": "board.db"}])
def test_renaming_the_folder_strands_no_card(shop, monkeypatch, settings):
    shop.set(**settings)
    hand_in(create("landed"))
    ask("dispatch")
    begun = create("begun")
    Path(ask("claim", begun)["workspace"], "half.txt").write_text("half\n")
    ask("reclaim", begun)
    shop.lane("builder", "git log -1 && git add -A && kanproof complete --summary done")

    rename_folder(shop, monkeypatch)

    assert shop.run()[0] == 0
    assert "half.txt" in files_on(shop, "main")
    assert ask("audit")["ok"]


def test_another_project_does_not_take_the_cards_of_one_that_is_gone(shop, monkeypatch):
    card_id = create()
    old = rename_folder(shop, monkeypatch)
    shutil.rmtree(".git")
    shop.repo({"app.sh": "echo another\n"})

    assert card(card_id)["repo"] == str(old)


def test_the_advice_for_a_folder_that_cannot_be_recognised_can_be_followed(shop, monkeypatch):
    card_id = create()
    with api.open_board(api.read_config(None)) as board, board.write():
        memos.Memo("commit", str).of(shop.folder).delete(board.db)  # as in the first release
    rename_folder(shop, monkeypatch)

    ask(*shlex.split(card(card_id)["reason"].split("`")[1])[1:])

    assert card(card_id)["repo"] == str(shop.folder)
