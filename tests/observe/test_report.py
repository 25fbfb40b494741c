import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kanproof.board import verdicts
from kanproof.cli.report_text import escaped, for_terminal
from kanproof.dispatch.run_until_idle import run_until_idle
from kanproof.forges.text import description
from kanproof.model.evidence import Deployed, Reverted
from kanproof.model.proof import Proof
from kanproof.model.text import one_line
from kanproof.observe import notifications, report
from kanproof.observe.event_text import describe_event
from kanproof.store import events, evidence
from tests.support.boards import do
from tests.support.mornings import TESTED, UNTESTED, ask_question, land
from tests.support.project import ask, cli

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.mark.parametrize("since", ["12h", "12 Hours ago", "{iso}"])
def test_since_leaves_out_only_what_was_finished_before(harness, since):
    harness.clock.now = time.time() - 3 * 86400
    harness.work(harness.create("old and done"))
    do(harness.person, "block", task_id=harness.create("old and blocked"))
    harness.clock.now = time.time()
    harness.work(harness.create("new"))
    iso = time.strftime("%Y-%m-%dT%H:%MZ", time.gmtime(time.time() - 3600))

    built = ask("report", "--since", since.format(iso=iso))

    assert [card["title"] for card in built["cards"]] == ["old and blocked", "new"]
    assert built["counts"]["total"] == 2


def test_a_time_that_is_not_understood_is_refused():
    result = cli("report", "--since", "last night")
    assert result.status == 2
    assert "as 12h" in result.err


def test_markdown_is_printed_or_written_and_keeps_text_as_text(harness):
    card = harness.create("<img src=x> **bold**")
    do(harness.person, "block", task_id=card, reason="# Look\n```\n![x](y)")
    printed = cli("report", "--markdown").out
    assert cli("report", "--markdown", "out.md").out == "Wrote out.md\n"
    assert Path("out.md").read_text() == printed
    page = MARKDOWN.render(printed)
    assert "&lt;img src=x&gt; **bold**" in page
    assert "<p># Look ``` ![x](y)</p>" in page
    assert f"<pre><code>kanproof unblock {card}" in page


@given(st.text("*_`~[]()<>!#&;\\|-+=. 1a", min_size=1).filter(str.strip))
def test_escaped_text_reads_back_as_it_was(text):
    _, inline, _ = MARKDOWN.parse(escaped(text))
    assert [(part.type, part.content) for part in inline.children] == [("text", one_line(text))]


def test_run_says_which_lane_it_waits_for(harness):
    harness.exit(harness.worker(harness.create()), "rate_limited")
    said = []

    def lift(line):
        said.append(line)
        do(harness.person, "cancel", task_id=ask("list")[0]["id"])

    run_until_idle(harness.system, say=lift)

    assert [line.partition(" until ")[0] for line in said] == ["Waiting for lane builder"]


def lines_of(harness, since=None):
    """The report as a terminal shows it, with each card's id as its title's first word."""
    built = report.build(harness.person, since)
    text = for_terminal(built)
    for card in built.cards:
        text = text.replace(card.id, f"t_{card.title.split()[0].lower()}")
    return text.splitlines()


def test_a_night_is_read_in_the_order_in_which_it_matters(harness):
    land(harness, "Parse dates", exit_status_only=("lint",))
    land(harness, "Fetch rates", packages=("httpx",), deleted_tests=("test_x", "test_y"))
    land(harness, "Lazy fix", UNTESTED, exit_status_only=("lint",))
    held = harness.create("Held work", require_approval=True)
    harness.work(held, summary="Ready")
    harness.create("Later work", parents=[ask_question(harness)])

    assert lines_of(harness) == [
        "Questions (1)",
        "  ? t_add  Add a cache",
        "      Redis or a file?",
        "      $ kanproof log t_add",
        "      $ kanproof unblock t_add --reason 'YOUR ANSWER'",
        "",
        "Decisions (1)",
        "  ! t_held  Held work",
        '      Worker: "Ready"',
        "      Held: this card asks for a person's approval.",
        "      $ kanproof show t_held    $ kanproof approve t_held"
        "    $ kanproof unblock t_held --reason 'WHAT TO CHANGE'",
        "",
        "Landed, NOT proven (1)",
        "  ○ t_lazy  Lazy fix  (untested: a.py:3-9 and 1 more; 2 files +20 -4; $0.25)",
        '      Worker: "Did this: Lazy fix"',
        "",
        "Proven, but worth reading (1)",
        "  ◐ t_fetch  Fetch rates  (tested by 2 tests; 2 files +20 -4; $0.25)",
        "      It deletes 2 tests: test_x, test_y. New dependencies: httpx.",
        '      Worker: "Did this: Fetch rates"',
        "",
        "Proven (1)",
        "  ✓ t_parse  Parse dates  (tested by 2 tests; 2 files +20 -4; $0.25)",
        '      Worker: "Did this: Parse dates"',
        "",
        "Still waiting (1)",
        "  … t_later  Later work  (todo)",
        "      It is waiting for t_add (blocked).",
        "",
        "2 cards (t_parse, t_lazy): Only the exit status was seen: lint.",
        "",
        "6 cards: 1 question, 1 decision, 1 landed but NOT proven, 1 proven but worth reading, "
        "1 proven, 1 waiting (all time). 2 tests deleted. Cost: $0.75.",
    ]


def test_twenty_ordinary_cards_fit_in_sixty_lines(harness):
    for number in range(18):
        land(harness, f"Card {number}", (TESTED, UNTESTED)[number % 2], known_failures=("test_z",))
    ask_question(harness)
    ask_question(harness, question="Which\n" * 100)
    assert len(lines_of(harness)) <= 60


@pytest.mark.parametrize(
    ("proof", "grade", "is_proven"),
    [
        (Proof("independent", ("(card)",)), "independent", True),
        (TESTED, "tested", True),
        (UNTESTED, "untested", False),
        (Proof("no-code"), "no-code", False),
        (Proof("unknown", reason="No time."), "unknown", False),
        (None, "unknown", False),  # as an earlier release stored it
    ],
)
def test_every_surface_agrees_on_what_is_proven(harness, proof, grade, is_proven):
    card_id, waiting = land(harness, "A", proof), harness.create()
    assert [card["proof"] and card["proof"]["grade"] for card in ask("list")] == [grade, None]
    assert harness.card(waiting).proof is None
    event = events.of_kind(harness.person.db, card_id, "verified")[0]
    notice = notifications.compose(harness.person, event, "verified", ())
    assert {
        ask("report")["cards"][0]["group"] == "proven",
        "✓" in cli("report").out,
        "✓" in cli("list").out,
        "Proven:" in cli("show", card_id).out,
        do(harness.person, "dossier", task_id=card_id).tile.proven,
        "NOT proven" not in notice.title,
        "NOT proven"
        not in describe_event({"lane": None, "kind": "verified", "payload": event.payload}),
        "NOT proven" not in description(card_id, None, None, harness.card(card_id).proof),
    } == {is_proven}


def test_show_names_the_witnesses_and_the_untested_parts(harness):
    shown = cli("show", land(harness, "A", Proof("tested", ("test_a",), UNTESTED.untested))).out
    assert "Fails without the change: test_a\n  Untested: a.py:3-9, b.py:1\n" in shown
    assert ask("report")["cards"][0]["group"] == "worth_reading"


def test_a_pause_is_said_once(harness):
    for _ in range(8):
        harness.create()
    do(harness.person, "pause_lane", lane="builder")
    lines = lines_of(harness)
    (said,) = [line for line in lines if "is paused" in line]
    assert said.strip().startswith("Each of these 8: Lane builder is paused")
    assert "  ! and 3 more" in lines


def test_the_page_and_the_report_count_alike(harness):
    for title in "AB":
        land(harness, title, needs_deploy=True)
    ask_question(harness)
    reverted, board = land(harness, "Reverted"), harness.system
    with board.write():
        evidence.append(board.db, reverted, Reverted(branch="main", by="f" * 40), 0)
        verdicts.record_verdict(board, board.card(reverted))
    harness.create("Its child", parents=[reverted])
    land(harness, "Proven")
    for _ in range(30):
        harness.create(assignee="absent")

    built, summary = do(harness.person, "report", limit=2), do(harness.person, "summary")

    assert (summary.needs_you.count, summary.needs_you.or_more) == (35, False)
    assert [built.counts[name] for name in ("needs_you", "verified", "unproven")] == [35, 1, 0]
    assert (summary.verified, summary.unproven) == (1, 0)
    assert [(group.count, sum(len(e.cards) for e in group.entries)) for group in built.groups] == [
        *((1, 1), (34, 2), (1, 1))
    ]


def test_a_night_lasts_until_a_run_ends(harness):
    harness.work(harness.create("the night before"))
    ask_question(harness, "still open")
    harness.clock.now += 100
    began = report.begin_night(harness.system)  # by a run that is then stopped
    harness.work(harness.create("before Ctrl-C"))
    harness.clock.now += 100

    assert run_until_idle(harness.system) == began
    assert [c.title for c in report.build(harness.person, began).cards] == [
        "still open",
        "before Ctrl-C",
    ]
    assert "(open, or finished since 2027-01-15" in lines_of(harness, began)[-1]
    assert report.begin_night(harness.system) == began + 100


def test_work_of_an_earlier_night_is_listed_only_once_it_is_verified_in_this_one(harness):
    land(harness, "Earlier")
    card, board = harness.card(land(harness, "Deployed", needs_deploy=True)), harness.system
    harness.clock.now += 100
    ran = {"deploy_command": "true", "seconds": 1, "log": "", "log_digest": ""}
    with board.write():
        deployed = Deployed(landed=card.landed_commit, commit=card.landed_commit, **ran)
        evidence.append(board.db, card.id, deployed, 0)
        verdicts.record_verdict(board, board.card(card.id))
    assert [each.title for each in report.build(harness.person, board.now()).cards] == ["Deployed"]
