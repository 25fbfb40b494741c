"""The page, in real Chromium."""

import base64
import re
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from kanproof import api
from kanproof.landing.queue import MergeQueue
from kanproof.model.lifecycle import DISPATCHER
from kanproof.model.text import visible
from tests.support.boards import do
from tests.support.browser import visit
from tests.support.project import ask, card, create
from tests.support.web import served, serving, tool

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]

HOSTILE = '<img src=x onerror=alert(1)><script>alert(2)</script>"><b id=planted>'
GO_WITHOUT_RELOADING = """address => {
    history.pushState(null, "", address);
    dispatchEvent(new Event("popstate"));
}"""
PHONE = {"width": 375, "height": 740}


@pytest.fixture
def page(harness, network, browser):
    """On a board with no dispatcher, so that cards stay where they are put."""
    with (
        served(harness.person, network.listen()) as server,
        visit(browser, server.link("write")) as p,
    ):
        yield p


def press(page, name):
    page.get_by_role("button", name=name, exact=isinstance(name, str)).click()


def tile(page, card_id, status):
    return page.locator(f"[data-status={status}] [data-card={card_id}]")


def hand_in(card_id, files):
    folder = Path(ask("claim", card_id)["workspace"])
    for name, text in files.items():
        (folder / name).write_text(text)
    return ask("complete", card_id, "--summary", HOSTILE)["commit"]


def own_board():
    return api.open_board(api.read_config(None))


def test_the_mornings_walk(project, network, browser):
    project.repo()
    project.lane(
        "builder",
        """
        case "$(cat)" in
        *"Use 5%"*) echo Thinking; await_file go; echo Decided; await_file end ;;
        *"Pick a rate"*) kanproof block "Which tax rate?"; exit ;;
        *) echo "[pytest]" > pytest.ini ;;
        esac
        kanproof complete --summary Done
        """,
    )
    held = create("Tune the tests")
    asking = create("Pick a rate", "--workspace", "scratch")
    with serving(enter=network.enter) as process, visit(browser, process.link) as page:
        expect(page.locator(".figure.urgent b")).to_have_text("2")
        assert urlsplit(page.url)[2:] == ("/", "", "")
        expect(tile(page, asking, "blocked")).to_contain_text("Which tax rate?")

        page.get_by_role("link", name="Inbox").click()
        expect(page.locator(".file.protected")).to_contain_text(
            re.compile(r"pytest.ini.*Protected")
        )
        expect(page.locator(".code-line.added")).to_contain_text("[pytest]")
        press(page, re.compile(f"Approve {ask('diff', held)['commit'][:7]}"))
        expect(page.locator(".pane > .bar .badge")).to_have_text("Verified, not proven")
        assert project.git("show", "main:pytest.ini") == "[pytest]"
        page.get_by_role("link", name="Checks").click()
        expect(page.locator(".receipt")).to_contain_text(card(held)["landed_commit"][:7])

        page.keyboard.press("j")
        expect(page.locator(".callout")).to_contain_text("Which tax rate?")
        press(page, "Answer and unblock")
        expect(page.locator(".toast.failed")).to_contain_text("Write an answer first")
        page.locator(".composer textarea").fill("Use 5%")
        press(page, "Answer and unblock")
        page.get_by_role("link", name="Runs").click()
        expect(page.locator(".log")).to_contain_text("Thinking")
        project.touch("go")
        expect(page.locator(".log")).to_contain_text("Decided")
        project.touch("end")
        expect(page.locator(".pane > .bar .badge")).to_have_text("Done, not verified")
        expect(page.locator(".pile")).to_contain_text("Nothing needs you")


def test_approval_is_of_the_commit_on_show(project, network, browser):
    project.repo()
    card_id = create("Held", "--require-approval")
    hand_in(card_id, {"a.txt": "first\n"})
    with (
        own_board() as board,
        served(board, network.listen()) as server,
        visit(browser, server.link("write")) as page,
    ):
        page.get_by_role("link", name="Inbox").click()
        approve = page.get_by_role("button", name="Approve")
        expect(approve).to_be_enabled()

        page.route("**/api/dossier*", lambda route: route.abort())  # so it hears of no change
        ask("unblock", card_id)
        second = hand_in(card_id, {"a.txt": "second\n"})
        approve.click()
        expect(page.locator(".toast.failed")).to_contain_text(second)
        assert card(card_id)["awaits_approval"]

        page.unroute("**/api/dossier*")
        ask("comment", card_id, "Look again")
        expect(approve).to_be_disabled()
        expect(page.locator(".code-line.added")).to_contain_text("first")
        press(page, f"Show {second[:7]}")
        expect(page.locator(".code-line.added")).to_contain_text("second")
        page.locator(".composer textarea").fill("Not that either")
        press(page, "Reject with feedback")
        expect(page.locator(".pane > .bar .badge")).to_have_text("Ready")
    assert ask("show", card_id)["comments"][-1]["body"] == "UNBLOCK: Not that either"


def test_a_restart_asks_for_the_new_link_and_keeps_what_is_being_typed(harness, network, browser):
    card_id = harness.create()
    with ExitStack() as stack:
        listener = stack.enter_context(network.listen())
        with served(harness.person, listener.dup()) as first:
            page = stack.enter_context(visit(browser, first.link("write")))
            page.locator(".tile").click()
            box = page.locator(".composer textarea")
            box.press_sequentially("Half a")
        expect(page.locator(".warning")).to_contain_text("cannot be reached")
        do(harness.person, "comment", task_id=card_id, body="Said meanwhile")
        second = stack.enter_context(served(harness.person, listener))
        expect(page.locator("main")).to_contain_text("Sign in from your terminal")
        page.goto(second.link("write"))
        page.locator(".tile").click()
        expect(page.locator(".comment")).to_contain_text("Said meanwhile")
        expect(page.locator(".warning")).to_have_count(0)
        box.press("End")
        page.keyboard.type(" thought")
        expect(box).to_have_value("Half a thought")
        page.reload()
        expect(box).to_have_value("Half a thought")


def test_making_finding_and_moving_cards(harness, page):
    expect(page.locator(".nothing")).to_contain_text("kanproof load TODO.md")
    page.keyboard.press("c")
    page.get_by_label("Title").fill("Write the lexer")
    page.get_by_label("Waits for").fill("nobody")
    expect(page.locator(".picker")).to_contain_text("No card matches")
    page.get_by_label("Waits for").fill("")
    press(page, "Create card")
    lexer = page.locator(".tile").get_attribute("data-card")
    parser, done = harness.create("Parser", triage=True), harness.create("Old")
    do(harness.person, "complete", task_id=done, summary="ok")

    expect(tile(page, done, "done")).to_be_visible()
    tile(page, parser, "triage").hover()
    page.mouse.down()
    page.locator("[data-status=done]").hover()
    expect(page.locator(".column.refuses")).to_have_attribute("data-status", "done")
    expect(page.locator(".tray b")).to_have_text(
        ["Queue", "Block", "Schedule", "Cancel card", "Archive"]
    )
    for _ in range(2):  # the first only enters it
        page.locator("[data-status=ready]").hover()
    page.mouse.up()
    tile(page, parser, "ready").click()

    press(page, "Link")
    page.get_by_label("The other card").fill("the lexer")
    press(page, re.compile(f"Write the lexer.*{lexer}"))
    page.locator("dialog .primary").click()
    expect(page.locator(".relative")).to_have_text("Write the lexer")
    press(page, "Edit")
    do(harness.person, "edit", task_id=parser, body="Changed meanwhile")
    page.get_by_label("Title").fill("The parser")
    press(page, "Save")
    expect(page.locator(".sheet > h2")).to_have_text("The parser")
    press(page, "Reassign")
    page.locator("dialog select").select_option("second")
    page.locator("dialog .primary").click()
    expect(page.locator(".facts")).to_contain_text("second")
    assert harness.card(parser).body == "Changed meanwhile"

    page.keyboard.press("Escape")
    expect(tile(page, parser, "todo")).to_be_focused()
    page.keyboard.press("m")
    press(page, re.compile("Cancel card"))
    press(page, "Cancel card")
    expect(tile(page, parser, "cancelled")).to_be_visible()

    page.get_by_label("Search").fill("LEXER")
    expect(page.locator(".tile")).to_have_count(1)
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("LEXER")
    expect(page.locator(".tile")).to_have_count(1)


def test_a_form_loses_nothing(harness, page):
    card_id = harness.create(check="make\nmake test")
    page.locator(".tile").click()
    press(page, "Edit")
    expect(page.locator("[name=check]")).to_have_value("make\nmake test")
    page.get_by_label("Priority").fill("3")
    page.keyboard.press("Escape")
    expect(page.locator(".toast")).to_contain_text("What you typed is kept")
    press(page, "Edit")
    press(page, "Save")
    expect(page.locator("dialog")).to_have_count(0)
    saved = do(harness.person, "dossier", task_id=card_id).task
    assert (saved.priority, saved.check) == (3, "make\nmake test")
    press(page, "Edit")
    page.get_by_label("Title").fill("Second thoughts")
    press(page, "Close")
    page.reload()
    press(page, "Edit")
    expect(page.get_by_label("Title")).to_have_value("Second thoughts")
    press(page, "Discard")
    expect(page.get_by_label("Title")).to_have_value("a card")


def test_the_inbox_frees_stranded_cards_and_a_bad_address_has_a_way_out(harness, page):
    parent = harness.create()
    harness.create(assignee="absent"), harness.create(parents=[parent])
    do(harness.person, "cancel", task_id=parent)
    page.goto("/?view=graph&around=t_gone")
    page.get_by_role("link", name="Go to the board").click()
    page.get_by_role("link", name="Inbox").click()
    press(page, "Choose a lane")
    page.locator("dialog select").select_option(label="Default (builder)")
    page.locator("dialog .primary").click()
    page.locator(".item", has_text="given up").click()
    press(page, f"Go on without {parent}")
    expect(page.locator(".pile")).to_contain_text("Nothing needs you")
    page.get_by_role("link", name="Runs").click()
    expect(page.locator(".tab")).to_have_text("It has not run yet.")


def test_lanes_schedules_and_long_columns(harness, page):
    for _ in range(14):
        harness.create()
    press(page, "Show more of 2")
    expect(page.locator(".tile")).to_have_count(14)
    page.get_by_role("link", name="Lanes").click()
    press(page, "Pause builder")
    expect(page.locator(".count")).to_have_text("14")
    press(page, "Resume builder")
    expect(page.locator(".count")).to_have_count(0)
    page.get_by_role("link", name="Schedules").click()
    press(page, "New schedule")
    page.get_by_label("What each card asks for").fill("Audit")
    page.get_by_label("When").fill("every 6h")
    page.clock.set_fixed_time(harness.clock.now + 5)
    press(page, "Create schedule")
    expect(page.locator(".row time")).to_have_text("in 6h")
    press(page, "Run now")
    expect(page.locator(".row")).to_contain_text("Last card: ready")


def test_a_reader_gets_no_controls_and_a_stranger_gets_directions(harness, network, browser):
    harness.create(initial_status="blocked")
    with served(harness.person, network.listen()) as server:
        with visit(browser, server.link("read")) as page:
            page.get_by_role("link", name="Inbox").click()
            expect(page.locator(".sheet")).to_be_visible()
            expect(page.locator("main button, main textarea")).to_have_count(0)
        with visit(browser, server.link("write") + "stale") as page:
            expect(page.locator("main")).to_contain_text("Sign in from your terminal")


def test_every_view_keeps_hostile_text_as_text_and_passes_axe(project, network, browser):
    project.repo(checks={"app": "! cat a.txt"})
    project.lane("builder", "true", description=HOSTILE, budget_usd=5)
    body = f"# Goal\n{HOSTILE}\n\n[a](javascript:alert(3)) ![b](http://elsewhere.invalid/b) `c`"
    held = create(f"{HOSTILE}\u202e", "--body", body, "--require-approval")
    hand_in(held, {"<img src=x onerror=alert(4)>": f"{HOSTILE}\u202e\n", "pytest.ini": "x\n"})
    red = create("Red")
    hand_in(red, {"a.txt": f"\x1b[31m{HOSTILE}\u202e"})
    create("x" * 300, "--parent", held)
    ask("block", create(HOSTILE), HOSTILE)
    ask("cron", "create", "every 1h", HOSTILE)
    with own_board() as board:
        MergeQueue(board.acting_as(DISPATCHER)).tick()
        content = base64.b64encode(HOSTILE.encode()).decode()
        do(board, "attach", task_id=held, filename="<b id=planted>.html", content_base64=content)
        do(board, "comment", task_id=held, body=HOSTILE, author=HOSTILE)
        log = board.paths.run_log(held, 1)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text(f"\x1b[31m{HOSTILE}")
        views = ["board", "inbox", "report", "graph", "lanes", "schedules"]
        tabs = ["changes", "runs", "timeline", "overview"]
        addresses = [
            *(f"/?view={view}" for view in views),
            f"/?card={red}&tab=checks",
            *(f"/?card={held}&tab={tab}" for tab in tabs),
        ]
        with served(board, network.listen()) as server:
            for look in ({}, {"color_scheme": "dark", "viewport": PHONE}):
                with visit(browser, server.link("write"), **look) as page:
                    page.evaluate(tool("axe.min.js").read_text() + ";null")
                    expect(page.locator(".main")).to_be_visible()
                    for address in addresses:
                        inspect(page, address)
                    with page.expect_download() as download:
                        press(page, re.compile("planted>.html"))
                    assert Path(download.value.path()).read_text() == HOSTILE
                    press(page, "Edit")
                    assert serious_faults(page) == []


def test_code_on_the_page_shows_every_character(project, network, browser):
    project.repo()
    code = "a\x1b]0;b\x07\u061c\u202e\u3164\U000e0041 é"
    shown = "aU+001B]0;bU+0007U+061CU+202EU+3164U+E0041 é"
    card_id = create("Odd", "--require-approval", "--check", f": '{code}'", "--body", f"`{code}`")
    hand_in(card_id, {code: f"{code}\r\n"})
    with (
        own_board() as board,
        served(board, network.listen()) as server,
        visit(browser, server.link("write")) as page,
    ):
        page.evaluate(GO_WITHOUT_RELOADING, f"/?card={card_id}&tab=changes")
        expect(page.locator(".code-line span")).to_have_text(f"{shown}U+000D")
        expect(page.locator(".file summary code")).to_have_text(shown)
        page.evaluate(GO_WITHOUT_RELOADING, f"/?card={card_id}&tab=overview")
        expect(page.locator("code", has_text=f": '{shown}'")).to_be_visible()
        expect(page.locator(".prose code")).to_have_text(visible(code))


def inspect(page, address):
    page.evaluate(GO_WITHOUT_RELOADING, address)
    name = address.rpartition("=")[2]
    expect(page.locator("[aria-current]", has_text=name)).to_have_count(1)
    text = HOSTILE[-20:] if name == "graph" else HOSTILE  # which shortens titles
    expect(page.locator(".tab" if "card=" in address else ".main")).to_contain_text(text)
    expect(page.locator("#planted, #app script, img[src=x], a[href^=javascript]")).to_have_count(0)
    assert not re.search("[\x1b\u202e]", page.locator("#app").text_content())
    spills = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.className)"
    assert page.locator("html, .top, .page, .sheet, .bar").evaluate_all(spills) == [], address
    assert serious_faults(page) == [], address


def serious_faults(page):
    return [
        (fault["id"], [(node["target"], node["failureSummary"]) for node in fault["nodes"][:3]])
        for fault in page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        if fault["impact"] in ("serious", "critical")
    ]
