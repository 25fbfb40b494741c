"""Importing into a board that has cards, and importing once more."""

from tests.support.hermes_homes import THEN, Home, dump, warned, write
from tests.support.project import ask, card, create


def thread(card_id):
    return [(each["id"], each["body"]) for each in ask("show", card_id)["comments"]]


def test_a_second_import_changes_nothing(home):
    home.card("t_1", "running")
    home.card("odd id", "review", ["t_1"])
    home.run("t_1", None)
    home.attachment("t_1", "a.txt", b"a")
    home.jobs({"id": "0" * 12, "prompt": "Look", "schedule": {"kind": "interval", "minutes": 5}})
    home.bring()
    before, again = dump(), home.bring()
    assert dump() == before
    assert len(again["boards"][0]["cards"]["unchanged"]) == 2
    assert again["jobs"]["unchanged"] == ["0" * 12]


def test_numbers_are_kept_where_they_are_free(home):
    ours = create()
    ask("comment", ours, "ours")
    ask("complete", ours, "--summary", "Ours.")
    for card_id in ("t_1", "t_2"):
        home.run(home.card(card_id, "done"), summary=card_id)
        home.comment(card_id, "first")
    home.comment("t_1", "second")
    home.event("t_1", "claimed", run_id=1)
    assert warned(home.bring(), "comments have new numbers") == ["t_1"]

    assert (thread("t_1"), thread("t_2")) == ([(4, "first"), (5, "second")], [(2, "first")])
    assert [ask("runs", each)[0]["id"] for each in (ours, "t_2", "t_1")] == [1, 2, 3]
    assert ask("show", "t_1")["events"][0]["run_id"] == 3
    assert ask("comment", ours, "later")["comment_id"] == 6


def test_a_stranger_with_the_same_id_is_another_card(home, tmp_path):
    home.card("t_1")
    other = Home(tmp_path / "other")
    other.card("t_1", title="a stranger", created_at=THEN + 1)
    home.bring()
    assert warned(other.bring(), "is taken") == ["t_1"]
    assert [each["title"] for each in ask("list")] == ["t_1", "a stranger"]


def test_news_from_hermes_comes_unless_the_card_has_changed_here(home):
    for card_id in ("t_theirs", "t_both", "t_ours", "t_deleted"):
        home.comment(home.card(card_id), "old")
    home.bring()
    child = create("made here", "--parent", "t_theirs")
    for card_id in ("t_both", "t_ours"):
        ask("comment", card_id, "ours")
    ask("archive", "t_deleted")
    ask("archive", "--rm", "t_deleted")
    home.sql("UPDATE tasks SET status = 'done' WHERE id <> 't_ours'")
    home.comment("t_theirs", "news")
    home.run("t_theirs")
    write(home.files / "logs" / "t_theirs.log", b"worked")
    home.card("t_new", "todo", ["t_both"])

    assert home.bring()["boards"][0]["cards"] == {
        "created": ["t_new"],
        "updated": ["t_theirs"],
        "unchanged": ["t_ours"],
        "kept": ["t_both", "t_deleted"],
    }
    assert {each["id"]: each["status"] for each in ask("list", "--archived")} == {
        **dict.fromkeys(("t_both", "t_ours", child), "ready"),
        "t_theirs": "done",
        "t_new": "todo",
    }
    assert [body for _, body in thread("t_theirs") + thread("t_both")] == [
        "old",
        "news",
        "old",
        "ours",
    ]
    assert ask("log", "t_theirs")["log"].endswith("worked")
    assert ask("audit")["ok"]


def test_a_new_link_cannot_close_a_cycle_with_one_made_here(home):
    home.card("t_1")
    home.card("t_2")
    home.bring()
    ask("link", "t_1", "t_2")
    home.add("task_links", parent_id="t_2", child_id="t_1")
    assert warned(home.bring(), "cycle") == ["t_2 -> t_1"]
    assert card("t_1")["status"] == "ready"


def test_an_attachment_that_turns_up_is_brought(home):
    home.attachment(home.card("t_1", "done"), "late.txt")
    home.bring()
    write(home.files / "attachments" / "t_1" / "stored", b"found")
    home.bring()
    assert [each["size"] for each in ask("attachments", "t_1")] == [5]
    assert ask("audit")["ok"]
