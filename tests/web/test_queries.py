"""The operations that the page reads."""

from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanproof import api
from kanproof.api import connect
from kanproof.board.pages import card_views, overviews
from kanproof.board.runs import exits, starts
from kanproof.landing import preflight
from kanproof.model.cards import STATUSES
from kanproof.model.errors import PreflightFailed
from kanproof.model.runs import Usage, WorkerExit
from kanproof.observe import report
from kanproof.store import pages
from tests.support.boards import SYSTEM, Harness, do, empty
from tests.support.project import ask, create


def load(harness, count, prefix="", **draft):
    entries = [
        {"key": f"{prefix}{n}", "place": "", "draft": {"title": "a", "priority": n % 3} | draft}
        for n in range(count)
    ]
    return do(harness.person, "load", entries=entries).created


def tiles(harness):
    return do(harness.person, "browse").cards


@pytest.mark.slow
def test_every_offer_is_legal_and_the_counts_and_inbox_keep_up(monkeypatch, tmp_path_factory):
    @settings(max_examples=4)
    @given(st.randoms(use_true_random=False))
    def walk(random):
        monkeypatch.setenv("KANPROOF_HOME", str(tmp_path_factory.mktemp("state")))
        with Harness() as harness:
            if harness.person.db.is_shared:
                empty(harness.person.db)  # of the last example's cards
            for gate in ({}, {"require_qc": True}, {"require_approval": True}):
                do(harness.person, "complete", task_id=harness.create(**gate), summary="ok")
            do(harness.person, "claim", task_id=harness.create())
            harness.create(triage=True), harness.create(assignee="absent")
            harness.create(parents=[harness.create()])
            for _ in range(12):
                card = random.choice(tiles(harness))
                offer = random.choice(card.offers)
                assert do(harness.person, offer.operation, task_id=card.id).status == offer.to
                check_against_the_report(harness)

    walk()


def check_against_the_report(harness):
    whole, summary = report.build(harness.person), do(harness.person, "summary")
    needy = {card.id for card in whole.cards if card.commands}
    assert {card.id for card in do(harness.person, "inbox").cards} == needy
    assert (summary.needs_you.count, summary.unproven) == (len(needy), whole.counts["unproven"])
    counts = {column.status: column.count for column in do(harness.person, "columns").columns}
    assert counts == {
        status: sum(t.status == status for t in tiles(harness)) for status in STATUSES
    }


def test_no_drag_accepts_work_or_starts_a_card_before_its_parents(harness):
    held = harness.create(require_approval=True)
    harness.create(parents=[held])
    harness.work(held, summary="ok")
    assert [{offer.to for offer in tile.offers} for tile in tiles(harness)] == [
        {"ready", "scheduled", "cancelled", "archived"},
        {"blocked", "scheduled", "cancelled", "archived"},
    ]


def test_only_a_workers_own_block_asks_for_an_answer(harness):
    asked = harness.create()
    do(harness.worker(asked), "block", reason="Which?")
    do(harness.person, "block", task_id=harness.create(), reason="Not now")
    assert [tile.need for tile in tiles(harness)] == ["answer", "stopped"]


def test_a_card_that_is_being_planned_needs_nobody_until_that_fails(harness):
    card_id, lane = harness.create(triage=True), harness.person.config.lanes["builder"]

    def pile():
        inbox = do(harness.person, "inbox")
        assert inbox.pile.count == len(inbox.cards)
        return [tile.need for tile in inbox.cards]

    assert pile() == ["triage"]
    with harness.system.write():
        run = starts.open_side_run(
            harness.system, harness.system.card(card_id), lane, "decompose", 2
        )
    assert pile() == []
    exits.record(harness.system, run.id, WorkerExit(kind="nonzero_exit", code=1))
    assert pile() == ["planning"]


def test_a_base_needs_a_person_only_once_its_checks_have_failed(project):
    project.repo(checks={"app": "false"})
    project.lane("builder", "true")
    create("Code")

    def needy():
        with connect() as client:
            pile = client.call("inbox")["pile"]["count"]
        return pile, ask("report")["counts"]["needs_you"]

    assert needy() == (0, 0)
    with api.open_board(api.read_config(None)) as board, pytest.raises(PreflightFailed):
        preflight.ensure(board.acting_as(SYSTEM))
    assert needy() == (1, 1)


def test_a_deleted_card_leaves_the_counts(harness):
    card_id = harness.create()
    do(harness.person, "archive", task_id=card_id)
    do(harness.person, "delete", task_id=card_id)
    assert pages.tallies(harness.person.db) == []


@pytest.mark.slow
def test_pages_hold_each_card_once_in_its_columns_order(harness):
    made = load(harness, 20)
    for card_id in made[10:]:
        do(harness.person, "cancel", task_id=card_id)
    by_priority = sorted(made[:10], key=lambda card_id: -(made.index(card_id) % 3))
    for status, expected in ((None, made), ("ready", by_priority), ("cancelled", made[:9:-1])):
        pages = [do(harness.person, "browse", status=status, limit=3)]
        while pages[-1].next:
            pages.append(do(harness.person, "browse", status=status, limit=3, after=pages[-1].next))
        assert [card.id for page in pages for card in page.cards] == expected


def test_filters_take_words_as_they_are(harness):
    sale, done = harness.create("50% Off_sale", assignee="second"), harness.create("Other")
    do(harness.person, "complete", task_id=done, summary="ok")
    for filters, expected in (
        ({"q": "SALE 50%"}, [sale]),
        ({"q": "%"}, [sale]),
        ({"q": done}, [done]),
        ({"q": "' OR 1 --"}, []),
        ({"assignee": "Second"}, [sale]),
        ({"verified": False}, [done]),
        ({"verified": True}, []),
    ):
        found = do(harness.person, "columns", **filters).columns
        assert [card.id for column in found for card in column.cards] == expected
        assert sum(column.count for column in found) == len(expected)


@pytest.mark.sqlite_only
def test_the_first_screen_reads_no_more_of_a_larger_board(harness, monkeypatch):
    """Counted in the steps of SQLite's engine, which no load on the machine changes."""
    monkeypatch.setattr(overviews, "MOST_COUNTED", 12)
    gate = harness.create(initial_status="blocked")
    ways = ({}, {"triage": True}, {"assignee": "absent"}, {"parents": [gate]})
    steps = []
    for size in (20, 300):
        for n, way in enumerate(ways):
            load(harness, size, f"{size}-{n}-", **way)
        steps.append(0)

        def count():
            steps[-1] += 1
            return False  # do not interrupt

        harness.person.db._connection.set_progress_handler(count, 10)
        do(harness.person, "columns")
        assert do(harness.person, "summary").needs_you.or_more
        harness.person.db._connection.set_progress_handler(None)
    assert steps[1] < steps[0] * 1.1


def test_the_graph_and_the_night(harness):
    first = harness.create()
    second, _loner = harness.create(parents=[first]), harness.create(initial_status="blocked")
    for around in (None, second):
        graph = do(harness.person, "graph", task_id=around)
        assert ({c.id for c in graph.cards}, graph.links) == ({first, second}, [(first, second)])
    worker = harness.worker(first)
    do(worker, "complete", summary="ok")
    harness.exit(worker, usage=Usage(cost_usd=1.5))
    night = do(harness.person, "night")
    assert [(run.task_id, run.outcome) for run in night.runs] == [(first, "completed")]
    assert night.cost_by_lane == {"builder": 1.5}
    harness.clock.now += 25 * 3600
    night = do(harness.person, "night")
    assert (night.runs, night.cost_by_lane) == ([], {})


@pytest.mark.slow
def test_a_diff_is_split_by_file_whatever_the_files_are_called_or_hold(project):
    project.repo({"app.sh": "echo ok\n", "old name.txt": "kept\n" * 5})
    card_id = create("Odd files", "--require-approval")
    folder = Path(ask("claim", card_id)["workspace"])
    odd = 'a b/"é"\t.txt'
    (folder / "a b").mkdir()
    (folder / odd).write_text("diff --git a/fake b/fake\n@@ -1 +1 @@\n")
    (folder / "old name.txt").rename(folder / "new name.txt")
    (folder / "pytest.ini").write_bytes(bytes(100))
    ask("complete", card_id, "--summary", "ok")
    with connect() as client:
        files = client.call("patches", task_id=card_id)["files"]
    assert [(f["path"], f["kind"], f["renamed_from"], f["added"]) for f in files] == [
        ("pytest.ini", "protected", None, 0),
        (odd, "source", None, 2),
        ("new name.txt", "source", "old name.txt", 0),
    ]


def nodes(node):
    yield node
    for child in node.children:
        yield from () if isinstance(child, str) else nodes(child)


def test_markdown_becomes_a_tree():
    tree = msgspec.to_builtins(
        card_views.render_markdown("3. [x] **a** <b>\n\n![cat](https://c.example/p)")
    )
    item = {"tag": "li", "children": ["☑ ", {"tag": "strong", "children": ["a"]}, " <b>"]}
    image = {"tag": "a", "children": ["[image: cat]"], "href": "https://c.example/p"}
    assert tree["children"] == [
        {"tag": "ol", "children": [item], "start": 3},
        {"tag": "p", "children": [image]},
    ]


PIECES = (
    *("[a](", "![a](", ")", "<", ">", "javascript:", "JaVa&#115;cript:", "data:image/png;", "//h"),
    *("https://h", "/api/x", "<script>", "<img src=x>", "*" * 200, "> " * 50, "\n", "a", "|", "`"),
)


@pytest.mark.slow
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_markdown_has_only_harmless_elements_and_links(text):
    harmless = "div p a em strong code pre blockquote br hr span ul li table thead tr th"
    tree = card_views.render_markdown(text)
    msgspec.json.encode(tree)
    for node in nodes(tree):
        assert node.tag in harmless.split()
        assert node.href is None or node.href.startswith("https://")
