"""The report in a browser."""

import pytest
from playwright.sync_api import expect

from kanproof.model.proof import Proof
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
        page.goto("/?view=report&limit=2")
        expect(page.locator(".figure b")).to_have_text(["1", "2", "1", "3", "$0.75"])
        headings = ["Questions", "Landed, NOT proven", "Proven", "Still waiting"]
        expect(page.locator(".page h2")).to_contain_text(headings)
        expect(page.locator(f".row[data-card={lazy}]")).to_contain_text("untested: a.py:3-9")
        expect(page.get_by_text("Each of these 2: It is waiting for")).to_be_visible()
        page.get_by_role("button", name="Show more of 1").click()
        expect(page.get_by_text("Each of these 3: It is waiting for")).to_be_visible()
