"""The verbs for watching a board: events, logs, traces, diagnostics and notifications."""

import time
from argparse import SUPPRESS, Namespace
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kanproof.api import user_name
from kanproof.board.subscriptions import DEFAULT_TOPICS, TOPICS, bot_url
from kanproof.cli import output, viewing
from kanproof.cli.invocation import Invocation, seconds
from kanproof.cli.verbs import CARD, OWN_CARD, arg, flag, repeated, verb
from kanproof.hermes import differences
from kanproof.model.errors import InvalidInput, KanproofError
from kanproof.model.limits import format_duration
from kanproof.model.text import one_line
from kanproof.observe import notifications
from kanproof.observe.delivery import Undelivered
from kanproof.observe.diagnostics import SEVERITIES, Diagnosed, diagnose
from kanproof.observe.notifications import Notice
from kanproof.observe.spans import Span
from kanproof.observe.trace_builder import build_traces


@verb(
    "tail",
    CARD,
    arg("--interval", type=seconds, default=1.0, metavar="SECONDS"),
    flag("--once", "print its events so far, and exit"),
)
def tail(cli: Invocation, args: Namespace) -> None:
    """Print a card's events, and follow them until Ctrl-C."""
    _follow(cli, after=0, once=args.once, task_id=args.task_id)


@verb(
    "watch",
    arg("--assignee", metavar="LANE"),
    arg("--tenant"),
    arg("--kinds", default="", metavar="A,B", help="only events of these kinds"),
    arg("--interval", type=seconds, default=0.5, metavar="SECONDS"),
)
def watch(cli: Invocation, args: Namespace) -> None:
    """Follow the whole board's new events until Ctrl-C."""
    kinds = args.kinds.replace(",", " ").split()
    cli.warn_all(differences.unsent_events(kinds))
    start = cli.call("events")["cursor"]
    output.note("Watching for events. Ctrl-C stops.")
    _follow(cli, after=start, once=False, kinds=kinds, assignee=args.assignee, tenant=args.tenant)


def _follow(cli: Invocation, *, after: int, once: bool, **filters: Any) -> None:
    try:
        while True:
            page = cli.call("events", after=after, **filters)
            for event in page["events"]:
                if cli.json:
                    output.say_json(event, indent=0)
                else:
                    output.say(viewing.event_line(event, with_card="task_id" not in filters))
            after = page["cursor"]
            if not page["more"]:
                if once:
                    return
                time.sleep(cli.args.interval)
    except KeyboardInterrupt:
        return  # the usual way out, and no failure


@verb("log", CARD, arg("--tail", type=int, metavar="BYTES", help="only the end"))
def log(cli: Invocation, args: Namespace) -> None:
    """Print what a card's workers printed."""
    reply = cli.call("log", "task_id", "tail")
    if not reply["log"] and not cli.json:
        output.note("(nothing logged)")
    cli.answer(reply, reply["log"].removesuffix("\n"))


_BAR_WIDTH = 24
_TOKENS = {"gen_ai.usage.input_tokens": "tokens_in", "gen_ai.usage.output_tokens": "tokens_out"}
_HIDDEN_FACTS = ("event", "purpose")


@verb("trace", CARD)
def trace(cli: Invocation, args: Namespace) -> None:
    """Draw a trace for each of a card's runs. It needs no tracing backend."""
    card = cli.board.card(args.task_id)
    traces: dict[str, list[Span]] = defaultdict(list)
    for span in build_traces(cli.board, card).spans:
        traces[span.ids.trace_id].append(span)
    reply = {
        "task_id": card.id,
        "traces": [
            {"trace_id": key, "run_id": spans[0].ids.run_id, "spans": list(map(_span_json, spans))}
            for key, spans in traces.items()
        ],
    }
    heading = f"{card.id}  {one_line(card.title, 100)}  ({card.status})"
    drawn = list(map(_draw, traces.values())) or [
        "It has had no run, or gc has dropped its events."
    ]
    cli.answer(reply, "\n\n".join([heading, *drawn]))


def _span_json(span: Span) -> dict[str, Any]:
    own = {name: getattr(span, name) for name in ("parent_id", "start_ns", "end_ns", "status")}
    attributes = span.facts | span.text | span.standard
    return {"name": span.name, "span_id": span.ids.span_id, **own, "attributes": attributes}


def _draw(spans: list[Span]) -> str:
    start, end = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
    ids, children = {span.ids.span_id for span in spans}, defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start_ns):
        # A turn or a landing that is still under way has no span yet.
        parent = span.parent_id if span.parent_id in ids else spans[0].ids.span_id
        children[None if span is spans[0] else parent].append(span)

    def rows(parent: str | None, indent: str) -> Iterator[tuple[str, Span]]:
        for span in children[parent]:
            is_last = span is children[parent][-1]
            branch, below = ("", "") if not parent else ("└ ", "  ") if is_last else ("├ ", "│ ")
            yield f"{indent}{branch}{one_line(span.name, 40)}", span
            yield from rows(span.ids.span_id, indent + below)

    named, root = list(rows(None, "")), spans[0].ids
    width = max(len(name) for name, _ in named)
    run = f"Run {root.run_id}" if root.run_id else "By hand"
    lane = f", lane {root.lane}" if root.lane else ""
    lines = [f"{run}{lane}, {output.moment(start // 10**9)}, trace {root.trace_id}"]
    for name, span in named:
        timing = f"{_bar(span, start, end)} {_duration(span):>6}"
        lines.append(f"  {name:<{width}}  {timing}  {_describe_span(span)}".rstrip())
    return "\n".join(lines)


def _bar(span: Span, start: int, end: int) -> str:
    first, last = (
        (moment - start) * (_BAR_WIDTH - 1) // max(end - start, 1)
        for moment in (span.start_ns, span.end_ns)
    )
    mark = "█" * (last - first + 1) if span.end_ns > span.start_ns else "|"
    return f"{' ' * first}{mark}".ljust(_BAR_WIDTH)


def _duration(span: Span) -> str:
    seconds = (span.end_ns - span.start_ns) / 1e9
    return "" if not seconds else f"{seconds:.2f}s" if seconds < 60 else format_duration(seconds)


def _describe_span(span: Span) -> str:
    tokens = {name: span.standard[key] for key, name in _TOKENS.items() if key in span.standard}
    facts = [
        f"{name}={_format_value(name, value)}"
        for name, value in (span.facts | tokens).items()
        if name not in _HIDDEN_FACTS and not name.endswith("_seconds") and "seconds_" not in name
    ]
    words = [f'"{one_line(text, 100)}"' for text in span.text.values()]
    return one_line(" ".join(["ERROR"] * (span.status == "error") + facts + words))


def _format_value(name: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)[:10] if name == "commit" else str(value)


@verb(
    "diagnostics",
    arg("--severity", choices=SEVERITIES, default="warning", help="this, and worse"),
    arg("--task", metavar="ID", help="only this card"),
)
def diagnostics(cli: Invocation, args: Namespace) -> None:
    """Find cards that are stuck, keep failing, or claim things that do not exist."""
    found = diagnose(cli.board, args.task, args.severity)
    cli.answer(
        found, "\n\n".join("\n".join(_diagnostic_lines(each)) for each in found) or "Nothing found."
    )


def _diagnostic_lines(card: Diagnosed) -> Iterator[str]:
    yield f"{card.task_id}  {one_line(card.title, 100)}  ({card.status})"
    for finding in card.diagnostics:
        yield f"  {finding.severity}: {finding.title} [{finding.kind}]"
        if finding.detail:
            yield f"      {finding.detail}"
        for action in finding.actions:
            yield f"      $ {action.label}"


_CHAT = (
    arg("--platform", help="telegram or slack, by its bot token; or an Apprise scheme"),
    arg("--chat-id", help="with --platform, in place of a URL"),
    arg("--thread-id"),
)
_LABELS = ("platform", "chat_id", "thread_id", "user_id", "notifier_profile")
_EVENTS = f"one of {', '.join(TOPICS)} (default: those up to {DEFAULT_TOPICS[-1]})"


@verb(
    "notify-subscribe",
    arg("words", nargs="*", metavar="[ID] URL", help="a card, or the whole board; an Apprise URL"),
    repeated("--event", "events", "NAME", _EVENTS),
    flag("--replay", "also send what has already happened"),
    flag("--test", "first send a test message, and subscribe only if it arrives"),
    *_CHAT,
    arg("--user-id", help=SUPPRESS),  # Hermes's, only listed again
    arg("--notifier-profile", help=SUPPRESS),
)
def subscribe(cli: Invocation, args: Namespace) -> None:
    """Be told when a card needs you. ${NAME} in the URL is the dispatcher's variable."""
    cli.refuse_in_run()
    card_id, url = _card_and_sink(args)
    _check_url(url, cli.board.paths.name, send=args.test)
    if args.platform:
        args.notifier_profile = args.notifier_profile or user_name()
    reply = cli.call(
        "subscribe",
        "replay",
        task_id=card_id,
        url=url,
        events=[name for names in args.events or () for name in names.split(",")],
        labels={name: value for name in _LABELS if (value := getattr(args, name))},
    )
    made = reply["subscription"]
    cli.answer(
        reply,
        f"Subscribed {made['id']} to {made['task_id'] or 'the board'}: "
        f"{', '.join(made['events'])}. `run`, `dispatch`, `daemon` and `serve` do the sending.",
    )


def _check_url(url: str, board_name: str, *, send: bool) -> None:
    if (unset := notifications.unset_variables(url)) and not send:
        output.warn(f"{unset[0]} is not set here; the dispatcher will need it.")
        return
    try:
        notifications.service_at(url)
    except Undelivered as error:
        raise InvalidInput(f"{error} One looks like ntfy://TOPIC or json://HOST/PATH.") from None
    try:
        if send:
            notifications.send(url, Notice("Kanproof", f"A test, from board {board_name}.", False))
    except Undelivered as error:
        raise KanproofError(f"The test failed, so nothing was subscribed. {error}") from None


@verb("notify-list", OWN_CARD)
def list_subscriptions(cli: Invocation, args: Namespace) -> None:
    """List subscriptions, and any trouble in reaching them. Their URLs are never shown."""
    found = cli.call("subscriptions", "task_id")["subscriptions"]
    rows = [("ID", "FOR", "EVENTS", "NOTE"), *map(_row, found)]
    nothing = "No subscriptions. `kanproof notify-subscribe URL` makes one."
    cli.answer(found, output.table(rows) if found else nothing)


def _row(found: dict[str, Any]) -> tuple[object, ...]:
    events = (
        "the defaults" if found["events"] == list(DEFAULT_TOPICS) else ",".join(found["events"])
    )
    origin = "from the config" if found["origin"] == "config" else found["chat_id"] or None
    failure = found["error"] and f"failing ({found['failures']} in a row): {found['error']}"
    return found["id"], found["task_id"] or "the board", events, failure or origin


@verb(
    "notify-unsubscribe",
    arg("words", nargs="*", metavar="[ID] SINK", help="its id from notify-list, or its URL"),
    *_CHAT,
)
def unsubscribe(cli: Invocation, args: Namespace) -> None:
    """End a subscription."""
    card_id, sink = _card_and_sink(args)
    reply = cli.call("unsubscribe", task_id=card_id, sink=sink)
    cli.answer(reply, f"Unsubscribed {reply['id']}")


def _card_and_sink(args: Namespace) -> tuple[str | None, str]:
    """Split the words into a card and a sink. Errors never quote them: a URL may be secret."""
    words = [*args.words, *_chat_url(args)]
    if not 1 <= len(words) <= 2 or any("://" in word for word in words[:-1]):
        raise InvalidInput("Give one URL, after a card's id unless it is for the whole board.")
    return (words[0] if words[1:] else None), words[-1]


def _chat_url(args: Namespace) -> list[str]:
    if not (args.platform or args.chat_id):
        return []
    if not (args.platform and args.chat_id):
        raise InvalidInput("--platform and --chat-id go together.")
    platform = args.platform.lower()
    if url := bot_url(platform, args.chat_id, args.thread_id):
        return [url]
    if args.thread_id:
        output.warn(f"--thread-id is only a label for {platform}. An Apprise URL can name one.")
    return [f"{platform}://{args.chat_id}"]
