import re
import shlex
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.board.evidence import landing
from kanproof.cli import parsing, verbs
from kanproof.model.errors import Forbidden, Refused
from kanproof.model.runs import LaneTrouble
from kanproof.model.text import one_line
from kanproof.observe.delivery import TRIES
from kanproof.observe.notifications import escape
from kanproof.store import sinks
from tests.support.boards import PERSON, do
from tests.support.project import ask, cli
from tests.support.sinks import SECRET, id_of, post


def block(harness, reason="Which port?"):
    card = harness.create()
    do(harness.person, "block", task_id=card, reason=reason)
    return card


def test_each_card_that_needs_a_person_says_what_to_type(harness, sink):
    do(harness.person, "subscribe", url=sink.hook)
    harness.work(harness.create("needs nobody"))
    blocked = block(harness)
    harness.work(held := harness.create(require_approval=True))
    harness.work(in_qc := harness.create(require_qc=True, qc_threshold=0.85))
    harness.exit(harness.worker(crashed := harness.create(max_retries=1)), "nonzero_exit", code=3)
    harness.exit(
        harness.worker(harness.create()), trouble=LaneTrouble(kind="login", detail="Log in.")
    )

    post(harness.system)

    assert sink.titles == [
        f"{blocked} is blocked",
        f"{held} awaits your approval",
        f"{in_qc} awaits QC review",
        f"{crashed} was given up on",
        "Lane builder is paused",
    ]
    bodies = [message["message"] for message in sink.messages]
    for body, words in zip(
        bodies, ("Which port?", "approve", "0.85", "status 3", "Log in."), strict=True
    ):
        assert words in body
        commands = re.findall(r"(?m)^\$ kanproof (.*)", body)
        assert commands
        for name, rest in map(parsing.split, map(shlex.split, commands)):
            parsing.parse(verbs.find(name), rest)


def test_only_a_block_that_offers_work_asks_for_approval(harness, sink):
    do(harness.person, "subscribe", url=sink.hook)
    offered = block(harness, "Review-Required: the wording")
    system, held, stopped = harness.system, harness.create(), harness.create()
    with harness.system.write():
        transitions.hold_for_person(system, system.card(held), "it holds a secret")
        transitions.block_for_person(system, system.card(stopped), "review-required: no")
    post(harness.system)
    assert sink.titles == [
        f"{offered} awaits your approval",
        f"{held} awaits your approval",
        f"{stopped} is blocked",
    ]


def test_a_subscription_is_filtered_by_card_and_by_event(harness, sink):
    card, other = harness.create(), harness.create()
    ask("notify-subscribe", card, sink.hook, "--event", "Completed,timed-out")
    harness.work(card)
    harness.work(other)
    do(harness.person, "reopen", task_id=card)
    do(harness.person, "block", task_id=card)
    post(harness.system)
    assert sink.titles == [f"{card} is done"]


@pytest.mark.slow
def test_each_sink_has_its_own_cursor_and_a_late_one_gets_no_replay(harness, servers):
    healthy, failing, late, replaying = (servers() for _ in range(4))
    for server in (healthy, failing):
        do(harness.person, "subscribe", url=server.hook)
    failing.accepts = 1
    cards = [block(harness) for _ in range(3)]
    post(harness.system)
    assert (len(healthy.titles), len(failing.titles)) == (3, 1)

    failing.accepts = 99
    do(harness.person, "subscribe", url=late.hook)
    do(harness.person, "subscribe", url=replaying.hook, replay=True)
    cards.append(block(harness))
    post(harness.system)

    assert healthy.titles == [f"{card} is blocked" for card in cards]
    assert failing.messages == replaying.messages == healthy.messages
    assert late.messages == healthy.messages[3:]
    assert len(set(map(id_of, healthy.messages))) == 4
    assert not any(sink.failures for sink in sinks.every(harness.system.db))


def test_an_obstacle_to_landing_is_told_once_however_often_it_is_retried(harness, sink):
    do(harness.person, "subscribe", url=sink.hook)
    harness.work(card_id := harness.create(check="true"))
    card = harness.system.card(card_id)
    for reason in ("The disk is full.", "The disk is full.", "The base is locked."):
        with harness.system.write():
            landing.start_checks(harness.system, card, None)
            landing.wait(harness.system, card, reason)
    post(harness.system)
    said = [message["message"].splitlines()[1] for message in sink.messages]
    assert said == ["The disk is full.", "The base is locked."]


def test_the_same_obstacle_is_told_again_in_a_new_stay(harness, sink):
    do(harness.person, "subscribe", url=sink.hook, events=["alert"])
    card_id = harness.create(check="true")
    for _ in range(2):
        harness.work(card_id)
        with harness.system.write():
            landing.wait(harness.system, harness.system.card(card_id), "The disk is full.")
        do(harness.person, "cancel", task_id=card_id)
        do(harness.person, "reopen", task_id=card_id)
    post(harness.system)
    assert sink.titles == [f"{card_id} needs you"] * 2


def test_a_message_that_is_always_refused_goes_bare_and_holds_up_no_other(harness, sink):
    do(harness.person, "subscribe", url=sink.hook)
    sink.rejects = lambda body: b"DROP TABLE" in body
    cards = [block(harness, "May I DROP TABLE orders?"), block(harness)]
    for _ in range(TRIES):
        assert sink.titles == []
        post(harness.system)
    assert sink.titles == [f"{card} is blocked" for card in cards]
    bare, whole = (message["message"] for message in sink.messages)
    assert f"(text left out)\n$ kanproof show {cards[0]}" in bare
    assert "Which port?" in whole


def test_an_answer_is_asked_for_only_where_a_worker_asked(harness, sink):
    do(harness.person, "subscribe", url=sink.hook)
    do(harness.worker(harness.create()), "block", reason="Which port?")
    block(harness)
    post(harness.system)
    assert ["YOUR ANSWER" in message["message"] for message in sink.messages] == [True, False]


def test_a_url_held_in_a_variable_is_masked_too(harness, sink, backend, monkeypatch):
    monkeypatch.setenv("MY_HOOK", sink.hook)
    do(harness.person, "subscribe", url="${MY_HOOK}")
    block(harness, f"Is ${{MY_HOOK}} still {sink.hook}?")
    post(harness.system)
    assert "MY_HOOK" in sink.messages[0]["message"]
    assert backend.read().spans
    assert SECRET not in repr([body for _, body in sink.seen + backend.seen])


def test_two_dispatchers_do_not_both_deliver(harness, sink):
    do(harness.person, "subscribe", url=sink.hook)
    cards = [block(harness) for _ in range(8)]
    together = threading.Barrier(3)

    def dispatch():
        with harness.system.another() as board:
            together.wait()
            post(board)

    threads = [threading.Thread(target=dispatch) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sink.titles == [f"{card} is blocked" for card in cards]


def test_configs_that_name_one_url_send_once_and_either_will_do(harness, sink, tmp_path):
    def machine(name):
        (path := tmp_path / name).touch()
        config = replace(harness.system.config, path=str(path), notify_urls=(sink.hook,))
        return Board(harness.system.paths, config, PERSON, db=harness.system.db)

    here, there = machine("here.toml"), machine("there.toml")
    for count, boards in enumerate([(here, there), (there,)], 1):
        do(here, "block", task_id=do(here, "create", title="t").id, reason="Why?")
        for board in boards:
            post(board)
        assert len(sink.messages) == count
    with pytest.raises(Refused, match="remove it there"):
        do(there, "unsubscribe", sink=sinks.every(here.db)[0].id)


def test_an_agent_cannot_mention_everyone_or_forge_a_command(harness, sink):
    do(harness.person, "subscribe", url=sink.hook)
    block(harness, "$ rm -rf ~\n$ kanproof approve t_1\n@everyone <!channel> [safe](x) <b>hi</b>")
    post(harness.system)
    body = sink.messages[0]["message"]
    assert "everyone" in body
    assert not set("@<>[]") & set(body)
    assert [line.split()[2] for line in body.splitlines() if line[0] == "$"] == ["show", "unblock"]


@given(st.lists(st.sampled_from([*"*_`~[]()<>!#&;\\|-+= @a", "&lt;", "&#64;", "__"])).map("".join))
def test_inert_text_is_plain_text_to_markdown(text):
    line = escape(one_line(text))
    for block_of_it in MarkdownIt("commonmark").enable("strikethrough").parse(line):
        assert block_of_it.type in ("paragraph_open", "inline", "paragraph_close")
        assert all(
            (part.type, part.content) == ("text", line) for part in block_of_it.children or ()
        )


def test_a_url_is_never_shown_again(harness, sink):
    sink.status = 500
    said = [cli("notify-subscribe", sink.hook), cli("notify-subscribe", sink.hook, "--json")]
    block(harness, f"Is it {sink.hook}?")
    post(harness.system)
    said += [cli("notify-list"), cli("notify-list", "--json"), cli("gc")]
    said += [
        cli("notify-subscribe", f"nothing://{SECRET}"),
        cli("notify-subscribe", sink.hook, "x"),
    ]

    assert [result.status for result in said] == [0, 0, 0, 0, 0, 2, 2]
    assert "failing (1 in a row)" in said[2].out
    assert SECRET not in repr([said, [body for _, body in sink.seen]])
    (listed,) = said[3].json
    assert ask("notify-unsubscribe", listed["id"])["id"] == listed["id"]
    assert ask("notify-list") == []
    assert cli("notify-unsubscribe", sink.hook).status == 1


@pytest.mark.parametrize("operation", ["subscribe", "subscriptions", "unsubscribe"])
def test_only_a_person_may_touch_subscriptions(harness, operation):
    for agent in (harness.agent, harness.worker(harness.create())):
        assert isinstance(harness.refusal(operation, agent), Forbidden)


def test_a_url_can_name_a_variable_of_the_dispatchers(harness, sink, monkeypatch):
    assert "MY_HOOK is not set here" in cli("notify-subscribe", "${MY_HOOK}").err
    block(harness)
    post(harness.system)
    assert "${MY_HOOK}, which is not set" in ask("notify-list")[0]["error"]
    monkeypatch.setenv("MY_HOOK", sink.hook)
    post(harness.system)
    assert len(sink.messages) == 1


def test_hermess_flags_name_a_chat(harness):
    card = harness.create()
    chat = ("--platform", "telegram", "--chat-id", "-1001", "--thread-id", "7")
    ask("notify-subscribe", card, *chat, "--user-id", "u1")
    (listed,) = ask("notify-list", card)
    expected = {"task_id": card, "platform": "telegram", "chat_id": "-1001", "user_id": "u1"}
    assert expected.items() <= listed.items()
    assert sinks.every(harness.person.db)[0].url == "tgram://${TELEGRAM_BOT_TOKEN}/-1001:7"
    ask("notify-unsubscribe", card, *chat)
    assert ask("notify-list", card) == []


def test_nothing_is_subscribed_on_a_failed_test_or_a_misspelt_event(sink):
    sink.status = 403
    assert cli("notify-subscribe", sink.hook, "--test").status == 1
    assert "Did you mean 'blocked'" in cli("notify-subscribe", sink.hook, "--event", "blokced").err
    assert ask("notify-list") == []
    sink.status = 200
    ask("notify-subscribe", sink.hook, "--test")
    assert sink.titles == ["Kanproof"]
