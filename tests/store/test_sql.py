"""What the same SQL must give on either database."""

import subprocess
import sys

import pytest

from kanproof.model.runs import Usage
from kanproof.store import cards, events, memos, pages, runs, schema
from kanproof.store.postgres_wire import statement
from tests.support.boards import do


def test_text_sorts_by_bytes_and_nothing_comes_first(harness):
    titles = ["b", "B", "_a", "é", "a-c", "ab", "Z"]
    ids = [harness.create(title, assignee="builder") for title in titles]
    db = harness.person.db
    db.execute("UPDATE cards SET assignee = NULL WHERE id = ?", (ids[3],))

    assert [card.title for card in cards.search(db, order="title")] == sorted(titles)
    assert cards.search(db, order="assignee")[0].id == ids[3]
    assert cards.ids_starting(db, "t_", 10) == sorted(ids)


@pytest.mark.parametrize(
    ("word", "found"),
    [("LOGIN", 1), ("100%", 1), ("%", 1), ("_x", 0), ("É", 1), ("é", 1), ("?", 1)],
)
def test_a_search_ignores_case_and_has_no_wildcards(harness, word, found):
    harness.create("Login: 100% of Étes?")
    harness.create("a fox")
    assert sum(pages.counts(harness.person.db, pages.CardFilter(words=(word,))).values()) == found


def test_values_come_back_as_they_went_in(harness):
    db, card_id = harness.person.db, harness.create()
    values = (2**62 + 1, 0.1 + 0.2, "'%s' ? $1 \\x00 🙂")
    db.execute("UPDATE cards SET priority = ?, cost_usd = ?, result = ?", values)
    content = bytes(range(256))
    db.execute(
        """INSERT INTO attachments (card_id, filename, size, uploaded_by, created_at, content)
           VALUES (?, 'f', 256, 'ada', 0, ?)""",
        (card_id, content),
    )

    assert db.execute("SELECT priority, cost_usd, result FROM cards") == [values]
    assert db.value("SELECT content FROM attachments") == content
    assert type(db.value("SELECT sum(cards) FROM tallies")) is int


def test_a_nul_does_not_cut_text_short(harness):
    harness.create()
    harness.person.db.execute("UPDATE cards SET result = ?", ("before\0after",))
    assert harness.person.db.value("SELECT result FROM cards") in (
        "before\0after",
        "before\ufffdafter",
    )


def test_tokens_are_summed_past_32_bits(harness):
    for cost in (None, 0.25):
        usage = Usage(input_tokens=2**32, output_tokens=1, cost_usd=cost)
        harness.exit(harness.worker(harness.create()), usage=usage)
        do(
            harness.person,
            "cancel",
            task_id=cards.search(harness.person.db, order="created")[-1].id,
        )

    (spent,) = runs.spending_by_lane(harness.person.db, 0).values()

    assert spent == type(spent)(0.25, 2**32 + 1, 1, 2**32 + 1)


def test_the_cards_near_one_come_nearest_first(harness):
    chain = [harness.create()]
    for _ in range(4):
        chain.append(harness.create(parents=chain[-1:]))
    near = pages.linked_with(harness.person.db, chain[2], 3)
    assert (near[0], set(near)) == (chain[2], set(chain[1:4]))


def test_tallies_follow_many_changes_in_one_transaction(harness):
    entries = [{"key": str(n), "place": "", "draft": {"title": "t"}} for n in range(400)]
    db = harness.person.db
    with db.transaction():
        do(harness.person, "load", entries=entries)
        db.execute("UPDATE cards SET status = 'triage' WHERE seq % 4 = 0")
        db.execute("DELETE FROM cards WHERE seq % 8 = 0")
    assert sorted(pages.tallies(db)) == [("ready", 0, 300), ("triage", 0, 50)]


def test_a_read_is_one_snapshot(harness):
    board = harness.person
    with board.another() as other, board.read():
        before = events.last_id(board.db)
        do(other, "create", title="meanwhile")
        assert events.last_id(board.db) == before
    assert events.last_id(board.db) > before


def test_a_failed_transaction_saves_nothing_and_the_next_one_works(harness):
    db = harness.person.db
    with pytest.raises(Exception, match=r"(?i)unique"), db.transaction():  # noqa: PT012
        memos.Memo("kept", int).put(db, 1)
        db.execute("INSERT INTO memos VALUES ('kept', '2')")

    assert memos.Memo("kept", int).get(db) is None
    assert harness.create()


WRITER = """
import kanproof
with kanproof.connect() as board:
    for _ in range(50):
        board.create("t")
"""


def test_a_cursor_skips_no_event_while_several_write(harness):
    db, seen = harness.person.db, [0]
    writers = [subprocess.Popen([sys.executable, "-c", WRITER]) for _ in range(4)]
    while True:
        are_done = all(writer.poll() is not None for writer in writers)
        seen += [event.id for event in events.after(db, seen[-1], limit=1000)]
        if are_done:
            break
    assert seen[1:] == db.column("SELECT id FROM events ORDER BY id")
    assert len(seen) > 200


def test_every_table_has_a_key_to_copy_it_by():
    assert [table.name for table in schema.table_shapes() if not table.key] == []


def test_placeholders_are_numbered_as_sqlite_numbers_them():
    respelled = statement("SELECT ?2, '?', ?, ?1 FROM t INDEXED BY i -- it's ?\nLIMIT ?")
    assert respelled.sql.split() == b"SELECT $2, '?', $3, $1 FROM t LIMIT $4".split()


@pytest.mark.parametrize(("db", "said"), [("board.db", ""), ("postgres://u:pw@/b", "[postgres]")])
def test_only_a_postgres_board_needs_psycopg(db, said):
    script = "import sys; sys.modules['psycopg'] = None; import kanproof.cli.main as m; m.main()"
    argv = [sys.executable, "-c", script, "--db", db, "create", "t"]
    err = subprocess.run(argv, capture_output=True, text=True).stderr
    assert said in err
    assert len(err.splitlines()) == bool(said)
