"""Rows that Hermes's schema allows and ours does not."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanproof.model import limits
from tests.support.boards import empty, open_board
from tests.support.hermes_homes import Home, look_at_everything, warned, write
from tests.support.project import ask, card


def test_text_is_mended_or_cut_and_said_to_be(home):
    home.card("t_1", title="a\0b \x1b[2J", body=b"caf\xe9", priority="high", skills="[oops")
    home.sql("UPDATE tasks SET body = CAST(body AS TEXT)")
    home.comment("t_1", "x" * (limits.NOTE_BYTES + 1))
    home.run("t_1", metadata="{not json")
    reply, shown = home.bring(), ask("show", "t_1")
    assert (shown["task"]["title"], shown["task"]["body"]) == ("a\ufffdb \x1b[2J", "caf\ufffd")
    assert len(shown["comments"][0]["body"]) <= limits.NOTE_BYTES
    assert shown["runs"][0]["metadata"] == {"raw": "{not json"}
    for what in (
        "title held",
        "body held",
        "priority was",
        "skills was",
        "body was cut",
        "metadata",
    ):
        assert warned(reply, what) == ["t_1"], what
    look_at_everything()


def test_what_has_no_place_is_kept_or_told_of(home):
    home.card("t_1", colour="teal", skills=["review", "../../secret.md"])
    home.comment("t_1", "hello", mood="good")
    home.add("task_votes", task_id="t_1")
    reply, shown = home.bring(), ask("show", "t_1")
    assert shown["events"][-1]["payload"]["fields"] == {"colour": "teal"}
    assert shown["task"]["skills"] == ["review"]
    for what in ("colour", "mood", "task_votes", "secret.md"):
        assert warned(reply, what), what


def test_an_event_cannot_pass_for_one_of_ours(home):
    home.card("t_1", "done")
    home.event("t_1", "tampering_detected", {"reason": "none"})
    home.event("t_1", "completed", {"to_status": "landing", "dropped_claims": 1})
    home.bring()
    first, second, _ = ask("show", "t_1")["events"]
    assert first["kind"] == "hermes_tampering_detected"
    assert second["payload"] == {"raw": {"to_status": "landing", "dropped_claims": 1}}
    look_at_everything()


def test_an_id_that_could_leave_its_folder_is_replaced(home):
    home.card("../up", "done")
    home.card("t_2", parents=["../up"])
    assert warned(home.bring(), "unfit") == ["../up"]
    (parent,) = card("t_2")["parents"]
    assert (parent[:2], card(parent)["title"]) == ("t_", "../up")


def test_files_come_from_a_home_that_has_been_moved(home, tmp_path):
    home.card("t_1", "done")
    home.run("t_1")
    home.attachment("t_1", "../notes.txt", b"\0\xff")
    write(home.files / "logs" / "t_1.log.1", b"first\n")
    write(home.files / "logs" / "t_1.log", b"second\n")
    ask("import", "hermes", home.path.rename(tmp_path / "moved") / "kanban.db")
    (attached,) = ask("attachments", "t_1")
    assert attached["filename"] == "notes.txt"
    assert Path(attached["stored_path"]).read_bytes() == b"\0\xff"
    assert ask("log", "t_1")["log"].endswith("first\nsecond\n")


WORDS = ["done", "blocked", "archived", "review", "worktree", "dir", "/nowhere", "a:b", "\0", "[1]"]
VALUES = st.one_of(
    st.sampled_from(WORDS),
    st.none(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.text(max_size=6),
    st.binary(max_size=6),
)
JSON = st.one_of(st.none(), st.integers(), st.text(max_size=4), st.lists(st.integers(), max_size=1))
KINDS = """created claimed spawned completed blocked crashed timed_out gave_up reclaimed stale
    completion_blocked_hallucination suspected_hallucinated_references landed check_finished"""
KEYS = "reason error summary pid kind status seconds phantom_cards phantom_refs to_status agent"
FIELDS = """title body assignee status priority created_at started_at completed_at
    workspace_kind workspace_path branch_name tenant result idempotency_key max_runtime_seconds
    skills block_kind"""


def rows(columns, values=VALUES):
    return st.dictionaries(st.sampled_from(columns.split()), values)


@pytest.mark.slow
@settings(max_examples=10)
@given(
    rows(FIELDS),
    st.lists(rows("id profile status outcome started_at ended_at summary metadata"), max_size=2),
    st.lists(
        st.tuples(st.sampled_from(KINDS.split()), rows(KEYS, JSON), rows("id run_id created_at"))
    ),
)
def test_any_values_make_a_card_that_every_view_can_show(fields, runs, events):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KANPROOF_HOME", f"{folder}/state")
        with open_board() as board:
            if board.db.is_shared:  # which is the same for every example
                empty(board.db)
        home = Home(Path(folder, "hermes"))
        home.card("t_1", **fields)
        for run in runs:
            home.run("t_1", **run)
        for kind, payload, row in events:
            home.event("t_1", kind, payload, **{"run_id": 1} | row)
        home.bring()
        shown = ask("show", "t_1")
        assert (len(shown["runs"]), len(shown["events"])) == (len(runs), len(events) + 1)
        look_at_everything()
