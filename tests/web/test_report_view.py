"""The report in a browser."""

import pytest
from playwright.sync_api import expect

from kanproof import api
from kanproof.model.evidence import Judged
from kanproof.model.proof import Part, Proof
from kanproof.store import evidence
from tests.support import proof
from tests.support.browser import visit
from tests.support.mornings import UNTESTED, ask_question, land
from tests.support.web import served

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]


def test_it_puts_proven_work_apart_and_counts_what_it_has_not_loaded(harness, network, browser):
    proven, lazy = land(harness, "Parse dates"), land(harness, "Lazy fix", UNTESTED)
    land(harness, "Only a changelog line", Proof("no-code"), packages=("httpx",))
    asking = ask_question(harness)
    for number in range(3):
        harness.create(f"Later {number}", parents=[asking])
    with (
        served(harness.person, network.listen()) as server,
        visit(browser, server.link("write")) as page,
    ):
        expect(page.locator(f"[data-card={proven}] .badge")).to_have_text("Proven")
        expect(page.locator(f"[data-card={lazy}] .badge")).to_have_text("Verified, not proven")
        page.locator(f"[data-card={proven}]").click()
        expect(page.locator(".pane > .bar .badge")).to_have_text("Proven")
        expect(page.locator(".story")).to_contain_text("test_a.py::test_one")
        page.goto("/?view=report&limit=2")
        expect(page.locator(".figure b")).to_have_text(["1", "2", "1", "3", "$0.75"])
        headings = ["Questions", "Landed, NOT proven", "Proven", "Still waiting"]
        expect(page.locator(".page h2")).to_contain_text(headings)
        expect(page.locator(f".row[data-card={lazy}]")).to_contain_text("untested: a.py:3-9")
        expect(page.get_by_text("Each of these 2: It is waiting for")).to_be_visible()
        page.get_by_role("button", name="Show more of 1").click()
        expect(page.get_by_text("Each of these 3: It is waiting for")).to_be_visible()


def test_its_diff_marks_untested_lines(project, network, browser):
    proof.start(project, {"app.sh": "echo ok\n", "a.txt": "old\n"})
    card_id = proof.hand_in({"a.txt": "seen\nunseen\n"})
    with api.open_board(api.read_config(None)) as board:
        with board.write():
            commit = evidence.latest_hand_in(board.db, card_id).commit
            graded = Proof("untested", untested=(Part("a.txt", 2, 2),))
            evidence.append(board.db, card_id, Judged(commit=commit, proof=graded), 0)
        with (
            served(board, network.listen()) as server,
            visit(browser, server.link("write")) as page,
        ):
            page.goto(f"/?card={card_id}&tab=changes")
            expect(page.locator(".code-line.untested span")).to_have_text(["untestedunseen"])
