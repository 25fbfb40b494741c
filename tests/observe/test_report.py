import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kanproof.cli.run import escaped
from kanproof.dispatch.run_until_idle import run_until_idle
from kanproof.model.text import one_line
from tests.support.boards import do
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

    report = ask("report", "--since", since.format(iso=iso))

    assert [card["title"] for card in report["cards"]] == ["old and blocked", "new"]
    assert report["counts"]["total"] == 2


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
