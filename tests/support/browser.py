"""Chromium, in a network that has only loopback, since by default it calls out."""

import contextlib
import os
import shlex

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require

PATIENCE = 60_000  # milliseconds, for a machine under load
QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@contextlib.contextmanager
def chromium(network, folder):
    launcher = folder / "chromium"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*network.enter, require("chromium")])} "$@"')
    launcher.chmod(0o755)
    expect.set_options(timeout=PATIENCE)
    env = {"HOME": str(folder), "PATH": os.defpath}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=launcher, args=QUIET, env=env)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def visit(browser, link, **options):
    """A signed-in page. Its scripts must not fail, nor ask anything of another origin."""
    origin, faults = link.partition("/sign-in")[0], []
    settings = {"viewport": {"width": 1360, "height": 860}, "reduced_motion": "reduce"}
    with contextlib.closing(browser.new_context(base_url=origin, **settings | options)) as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.goto(link)
        yield page
    assert not faults
