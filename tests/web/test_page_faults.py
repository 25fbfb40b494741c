"""The page when replies are lost, people cross, texts are long and screens are small."""

import re
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from kanproof.model.ci import Requirement
from kanproof.model.errors import PreflightFailed
from tests.support import repos
from tests.support.boards import Harness, do
from tests.support.browser import visit
from tests.support.github import TOKEN, GitHub
from tests.support.landings import Queue
from tests.support.mornings import ask_question, land
from tests.support.pulls import PullQueue
from tests.support.web import served
from tests.web.test_page import GO_WITHOUT_RELOADING, press

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]

SEND_A_FILE = """(pane, kind) => {
    const data = new DataTransfer();
    data.items.add(new File(kind === "drop" ? ["dropped"] : [], `${kind}.txt`));
    pane.dispatchEvent(kind === "drop"
        ? new DragEvent(kind, { dataTransfer: data })
        : new ClipboardEvent(kind, { clipboardData: data }));
}"""


@pytest.fixture
def open_page(network, browser):
    @contextmanager
    def opened(board, **look):
        with (
            served(board, network.listen()) as server,
            visit(browser, server.link("write"), **look) as page,
        ):
            page.server = server
            expect(page.locator(".main")).to_be_visible()
            yield page

    return opened


def show(page, card_id, tab=""):
    page.evaluate(GO_WITHOUT_RELOADING, f"/?card={card_id}&tab={tab}")
    expect(page.locator(".pane > .bar > code")).to_have_text(card_id)


def said(page, text, where=".toast"):
    expect(page.locator(where, has_text=text).first).to_be_visible()


def lose_next_reply(page, operation):
    """The request reaches the server, and the page is told that the network failed."""
    page.evaluate(
        """operation => {
            const real = fetch;
            window.fetch = async (path, options) => {
                const response = await real(path, options);
                if (path !== `/api/${operation}`) return response;
                window.fetch = real;
                throw new TypeError("lost");
            };
        }""",
        operation,
    )


def thread(harness, card_id):
    return [each.body for each in do(harness.person, "show", task_id=card_id).comments]


@pytest.mark.parametrize("database", [pytest.param("sqlite", marks=pytest.mark.extra), "postgres"])
def test_nothing_is_overwritten_or_done_twice(request, monkeypatch, open_page, database):
    if database == "postgres":
        monkeypatch.setenv("KANPROOF_DB", request.getfixturevalue("postgres").emptied_board())
    with Harness() as harness, open_page(harness.person) as page:
        assert harness.person.db.is_shared or database == "sqlite"
        press(page, "New card")
        page.get_by_label("Title").fill("Übersicht")
        page.get_by_text("More options").click()
        page.get_by_label("Budget").fill("2.5")
        lose_next_reply(page, "create")
        press(page, "Create card")
        said(page, "safe to try again", ".problem")
        page.get_by_label("Hold its work for my approval").check()
        press(page, "Create card")
        said(page, "without what you have changed since", ".problem")
        press(page, "Close")
        (made,) = do(harness.person, "list")

        show(page, made.id)
        press(page, "Edit")
        page.get_by_label("Description").fill("Mine: корзина")
        do(harness.person, "edit", task_id=made.id, body="Theirs", priority=4)
        press(page, "Save")
        expect(page.locator(".newer pre")).to_have_text("Theirs")
        expect(page.get_by_label("Priority")).to_have_value("4")
        assert (harness.card(made.id).body, made.budget_usd) == ("Theirs", 2.5)
        press(page, "Save")
        said(page, "Mine: корзина", ".story")

        gated = harness.create(require_qc=True, require_approval=True, priority=1)
        harness.work(gated, summary="Done")
        show(page, gated)
        page.get_by_label("Score").fill("0.9")
        spot = page.get_by_role("button", name="Approve").bounding_box()
        page.mouse.click(spot["x"] + 20, spot["y"] + 9)
        said(page, "Needs your approval", ".callout")
        page.mouse.down(click_count=2)  # the second half of a double click, on the next gate
        page.mouse.up(click_count=2)
        page.locator(".composer textarea").fill("Ship it")
        press(page, "Approve")
        expect(page.locator(".pane > .bar .badge")).to_contain_text("Done")
        assert (thread(harness, gated), harness.card(gated).qc_score) == (["APPROVE: Ship it"], 0.9)

        page.keyboard.press("Escape")
        expect(page.locator(".pane")).to_have_count(0)
        page.get_by_label("Search").fill("übersicht КОРЗИНА")
        expect(page.locator(".tile h3")).to_have_text(["Übersicht"])
        page.go_back()
        expect(page.get_by_label("Search")).to_have_value("")
        page.get_by_label("Search").fill("nothing")
        expect(page.locator(".tile")).to_have_count(0)
        page.keyboard.press("Escape")
        expect(page.locator(".tile")).to_have_count(2)


def test_typing_survives_and_answers_only_its_own_question(harness, open_page):
    asking = ask_question(
        harness, question="Which?\n\n- `redis`\n- __init__.py\n\n" + "x " * 600 + "END"
    )
    other = harness.create(triage=True)
    with open_page(harness.person) as page:
        show(page, asking)
        expect(page.locator(".callout li")).to_have_text(["redis", "__init__.py"])
        said(page, "END", ".callout")
        page.locator(".composer textarea").fill("Redis")

        tab = page.context.new_page()
        tab.goto(page.server.link("read"))
        said(tab, "Read-only", ".chip")
        tab.goto(page.server.link("write"))
        show(tab, asking)
        expect(tab.locator(".composer textarea")).to_have_value("Redis")
        tab.goto(page.server.link("read"))
        said(tab, "Read-only", ".chip")
        tab.close()

        do(harness.person, "unblock", task_id=asking, reason="A file")
        worker = harness.worker(asking)
        do(worker, "block", reason="Drop the table?")
        harness.exit(worker)
        said(page, "It said then: Which?", ".composer .callout")
        expect(page.get_by_role("button", name="Answer and unblock")).to_be_disabled()
        press(page, "My text still applies")
        page.locator(".composer textarea").press("Control+Enter")
        expect(page.locator(".pane > .bar .badge")).to_have_text("Ready")
        assert thread(harness, asking)[-1] == "UNBLOCK: Redis"

        page.clock.install()
        page.route("**/api/comment", lambda _: None)  # it hangs
        page.route("**/api/edit", lambda _: None)
        page.locator(".composer textarea").fill("Slow")
        press(page, "Comment")
        said(page, "Sending", ".composer")
        show(page, other)
        expect(page.get_by_role("button", name="Comment")).to_be_enabled()
        press(page, "Edit")
        page.get_by_label("Title").fill("Kept")
        press(page, "Save")
        press(page, "Close")
        page.clock.fast_forward(31_000)
        said(page, "Edit card: The server did not answer")
        press(page, "Edit")
        expect(page.get_by_label("Title")).to_have_value("Kept")
        press(page, "Close")
        show(page, asking)
        expect(page.locator(".composer textarea")).to_have_value("Slow")


def test_reviews_schedules_and_times(harness, open_page):
    card_id = harness.create(require_qc=True)
    with open_page(harness.person, timezone_id="Asia/Tokyo") as page:
        show(page, card_id)
        for number in range(3):
            harness.work(card_id, summary="Done")
            said(page, "Needs your review", ".callout")
            page.locator(".composer textarea").fill(f"Wrong {number}")
            press(page, "Reject with feedback")
            if number == 2:  # first, since a toast soon goes
                said(page, "Blocked, as it has been rejected 3 times")
            said(page, f"Wrong {number}", ".comment")
            expect(page.locator(".composer textarea")).to_have_value("")
        page.get_by_role("link", name="Timeline").click()
        said(page, "Handed in for review", ".events")

        page.keyboard.press("Escape")
        tile = page.locator(".tile")
        expect(tile).to_be_focused()
        do(harness.person, "schedule", task_id=card_id, at="2027-03-01T09:00", tz="Asia/Tokyo")
        expect(tile).to_contain_text("2027-03-01 09:00 JST")
        expect(tile).to_be_focused()

        page.get_by_role("link", name="Schedules").click()
        press(page, "New schedule")
        page.get_by_label("What each card asks for").fill("Audit " * 30 + "END")
        page.get_by_label("When").fill("0 2 * * *")
        page.get_by_label("Time zone").fill("Europe/Berlin")
        lose_next_reply(page, "cronjob")
        press(page, "Create schedule")
        said(page, "safe to try again", ".problem")
        press(page, "Create schedule")
        said(page, "so it was not repeated")
        page.locator(".row summary").click()
        said(page, "END", ".row .typed")
        page.get_by_role("button", name="Run now").dblclick(delay=50)
        said(page, "Last card", ".row")
        press(page, "Edit")
        page.get_by_label("When").fill("0 3 * * *")
        press(page, "Save")
        said(page, "0 3 * * *", ".row")
        (job,) = do(harness.person, "jobs").jobs
        assert (job.tz, len(do(harness.person, "list"))) == ("Europe/Berlin", 2)


def test_a_running_card_on_a_small_phone(harness, network, browser):
    card_id = harness.create("Move the billing service to the new queue, part one")
    harness.create("Move the billing service to the new queue, part two", parents=[card_id])
    for number in range(55):
        do(harness.person, "comment", task_id=card_id, body=f"Remark {number}.")
    log = harness.person.paths.run_log(card_id, harness.worker(card_id).actor.run_id)
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("The first line\n" + "working hard on it\n" * 4000)
    phone = {"viewport": {"width": 360, "height": 640}, "has_touch": True}
    with served(harness.person, network.listen()) as server:
        visiting = visit(browser, server.link("write"), **phone)
        page = visiting.__enter__()
        press(page, "New card")
        page.get_by_label("Title").fill(" ")
        page.get_by_text("More options").click()
        press(page, "Create card")
        for part in ("dialog .problem:not(:empty)", "dialog .primary", "dialog h2"):
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        press(page, "Close")
        page.get_by_role("link", name="Graph").click()
        expect(page.locator(".node b")).to_contain_text(["part one", "part two"])
        said(page, card_id, ".node")

        show(page, card_id, "overview")
        said(page, "Not shown: 5 earlier comments", ".cut")
        page.get_by_role("link", name="Show all").click()
        said(page, "Remark 0.", ".comment")
        sizes = "all => all.map(e => e.getBoundingClientRect()).map(r => [r.height, r.right])"
        assert all(
            h >= 44 and x <= 360 for h, x in page.locator(".pane .button").evaluate_all(sizes)
        )
        with page.expect_file_chooser() as chooser:
            press(page, "Attach")
        chooser.value.set_files({"name": "a,b.bin", "mimeType": "a/b", "buffer": b"\0\xff"})
        said(page, "a,b.bin", ".story .button")
        for kind in ("drop", "paste"):
            page.locator(".pane").evaluate(SEND_A_FILE, kind)
            said(page, f"{kind}.txt", ".story .button")
        files = do(harness.person, "attachments", task_id=card_id).attachments
        assert [Path(each.stored_path).read_bytes() for each in files] == [
            b"\0\xff",
            b"dropped",
            b"",
        ]
        press(page, "Edit")
        said(page, "Its worker has the old text", "dialog")
        press(page, "Close")

        page.get_by_role("link", name="Runs").click()
        press(page, "Show the whole log")
        said(page, "The first line", "dialog")
        press(page, "Close")
        page.locator(".log").select_text()
        log.write_text(log.read_text() + "Later\n")
        said(page, "Paused while you select", ".tab")
        assert "working hard" in page.evaluate("String(getSelection())")
        expect(page.locator(".log")).not_to_contain_text("Later")
        page.evaluate("getSelection().empty()")
        said(page, "Later", ".log")

        press(page, "Stop")
        harness.engine.locks.popitem()[1].release()
        page.locator("dialog .danger").click()
        expect(page.locator(".callout > b")).to_have_text("Stopped")
    expect(page.locator(".pane > .bar .badge")).to_have_text("Offline")
    expect(page.locator(".pane .warning")).to_be_in_viewport()
    visiting.__exit__(None, None, None)


def test_checks_and_rework_in_a_repository(tmp_path, open_page):
    repo = repos.make_repo(tmp_path / "project", {"app.txt": "bad\n"})
    noisy = "! grep bad app.txt || { echo The cause; seq 100000 130000; exit 1; }"
    queue = Queue(repo, checks={"app": noisy})
    waiting = queue.create()
    with queue.person, open_page(queue.person) as page:
        with pytest.raises(PreflightFailed):
            queue.preflight()
        show(page, waiting, "checks")
        said(page, "130000", ".output")

        repos.commit(repo, {"app.txt": "good\n"})
        queue.offer({"app.txt": "bad again\n"}, waiting)
        queue.tick()
        said(page, "This is only the end of its output", ".check")
        press(page, "Show the whole log")
        said(page, "The cause", "dialog")
        press(page, "Close")

        press(page, "Edit")
        page.get_by_label("Hold code that no test notices").check()
        press(page, "Save")
        expect(page.locator("dialog")).to_have_count(0)
        assert queue.card(waiting).require_proof

        held = queue.create(require_approval=True)
        for text in ("first", "second"):
            workspace = Path(do(queue.person, "claim", task_id=held).workspace)
            repos.write(workspace, {"app.txt": f"{text}\n"})
            do(queue.person, "complete", task_id=held, summary="Done")
            show(page, held)
            said(page, text, ".code-line.added")
            expect(page.get_by_role("button", name="Approve")).to_be_enabled()
            page.locator(".composer textarea").fill("Not so")
            press(page, "Reject with feedback")
            expect(page.locator(".pane > .bar .badge")).to_have_text("Ready")
            show(page, waiting)


def test_on_a_forge_a_card_has_its_pull_request_and_can_be_undone(tmp_path, monkeypatch, open_page):
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
    github, repo = GitHub(tmp_path), repos.make_repo(tmp_path / "project", {"app.txt": "one\n"})
    repos.git(repo, "push", "--quiet", github.bare, "main")
    repos.git(repo, "remote", "add", "origin", f"{github.url}/{github.name}.git")
    rules = {"forge": "github", "remote": "origin", "required_checks": (Requirement("test"),)}
    queue = PullQueue(github, repo, **rules)
    with closing(github), queue.person, open_page(queue.person) as page:
        card_id, head = queue.propose()
        queue.create("Built on top", parents=[card_id])
        show(page, card_id)
        pull = page.get_by_role("link", name="Open its pull request")
        expect(pull).to_have_attribute("href", re.compile("/1$"))
        github.job(head)
        assert queue.look(card_id).verified
        press(page, "Undo")
        said(page, "Built on top", "dialog .callout")
        page.get_by_label("Why").fill("It was wrong")
        press(page, "Undo its change")
        said(page, "It was wrong", ".comment")
        queue.look(card_id)
        github.job(github.pulls[2]["head"])
        queue.look(card_id)
        expect(page.locator(".pane > .bar .badge")).to_have_text("Reverted")
        expect(page.get_by_role("button", name="Undo")).to_have_count(0)


def test_every_count_is_the_command_lines(harness, open_page):
    for _ in range(2):
        land(harness, "Waits for a deploy", needs_deploy=True)
    ask_question(harness)
    for _ in range(101):
        harness.create(triage=True)
    needy = str(do(harness.person, "report").counts["needs_you"])
    with open_page(harness.person) as page:
        for view in ("board", "report"):
            page.evaluate(GO_WITHOUT_RELOADING, f"/?view={view}")
            expect(page.locator("h1")).to_have_text(view.title())
            expect(page.locator(".figure.urgent b, .count")).to_have_text([needy, needy])
        page.get_by_role("link", name="Inbox").click()
        expect(page.locator(".pane")).to_be_visible()
        page.get_by_role("link", name="Show more").click()
        expect(page.locator(".item")).to_have_count(int(needy))
