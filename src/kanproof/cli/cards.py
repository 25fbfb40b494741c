"""The verbs that create and edit cards, with their links, comments and attachments."""

from argparse import BooleanOptionalAction, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from kanproof.cli import output
from kanproof.cli.invocation import Invocation, body_from, json_object
from kanproof.cli.verbs import CARD, OWN_CARD, Argument, arg, flag, repeated, verb
from kanproof.model.cards import Draft
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import ATTACHMENT_BYTES, check_size, format_size
from kanproof.model.text import count_of

_OPTIONS = (
    arg("--body", metavar="TEXT", help="the task, and how to tell that it is done"),
    arg("--body-file", metavar="FILE", help="read the body from a file, or - for stdin"),
    arg("--assignee", metavar="LANE"),
    repeated("--parent", "parents", "ID", "a card that must be done first"),
    arg("--workspace", help="scratch, dir:PATH, worktree or worktree:PATH"),
    arg("--branch", help="a worktree's branch"),
    arg("--base", metavar="BRANCH", help="where it lands, in place of the config's base"),
    arg("--project"),
    arg("--tenant"),
    arg("--priority", type=int, metavar="N", help="higher runs first (default 0)"),
    flag("--triage", "hold it until it is promoted"),
    arg("--initial-status", type=str.lower, choices=("blocked", "running")),
    arg("--idempotency-key", metavar="KEY", help="the same key gives the same card"),
    arg("--created-by", metavar="NAME", default="user"),
    arg("--session", dest="session_id", metavar="ID", help="a label, for `list --session`"),
    arg("--max-runtime", metavar="TIME", help="for each run, such as 90s, 30m or 2h"),
    arg("--max-retries", type=int, metavar="N", help="block on the Nth failure in a row"),
    arg("--budget-usd", type=float, metavar="USD", help="no new run once it has cost this"),
    arg("--model"),
    repeated("--skill", "skills", "SKILL", "a skill for its worker"),
    flag("--goal", "start the agent again until the goal is met"),
    arg("--goal-max-turns", type=int, metavar="N", help="default 20"),
    arg("--check", metavar="CMD", help="must pass, as well as the configured checks"),
    arg("--hidden-check", metavar="CMD", help="a check that the worker never sees"),
    repeated("--may-edit", "may_edit", "GLOB", "protected files or tests that it may change"),
    flag("--require-qc", "have its work reviewed"),
    arg("--qc-threshold", type=float, metavar="X", help="the score that passes (default 0.7)"),
    arg("--reviewer", metavar="LANE", help="the lane that reviews it"),
    arg("--examiner", metavar="LANE", help="the lane that writes its tests first, or none"),
    flag("--require-approval", "hold its work for a person"),
    flag("--require-proof", "hold its work for a person unless a test proves it"),
)


@verb("create", arg("title"), *_OPTIONS)
def create(cli: Invocation, args: Namespace) -> None:
    """Add a card."""
    args.body = body_from(args)
    card = cli.call("create", *Draft.__struct_fields__)
    cli.answer(
        card, f"Created {card['id']}  ({card['status']}, assignee={card['assignee'] or '-'})"
    )


_CHANGES_SHOWN = 20
DRY_RUN = flag("--dry-run", "show the plan's cards, their order and what is skipped, and stop")


@verb("load", arg("plan", help="a file of tasks, or the folder that holds it"), DRY_RUN)
def load(cli: Invocation, args: Namespace) -> None:
    """Add or update cards from a plan, without running them."""
    from kanproof.cli import plan_text
    from kanproof.plans.formats import read_plan

    if args.dry_run:
        show_plan(cli, args.plan)
        return
    cli.warn_all(cli.config.warnings)
    plan = read_plan(Path(args.plan).expanduser())
    loaded = cli.client.load(plan)
    cli.warn_all(loaded["warnings"])
    done = describe_load(args.plan, loaded)
    cli.answer(loaded, f"{done}\n{plan_text.skipped(plan).strip()}".strip())


def show_plan(cli: Invocation, path: str) -> None:
    """Opens the board only if there is one, so that it creates nothing."""
    from kanproof.board import registry
    from kanproof.board.cards.specs import read_specs
    from kanproof.cli import plan_text
    from kanproof.plans.formats import read_plan

    plan = read_plan(Path(path).expanduser())
    paths = registry.locate(cli.config, db=cli.args.db, board=cli.args.board, create=False)
    if paths.is_shared or Path(paths.database).exists():
        loaded = cli.client.load(plan, dry_run=True)
    else:
        specs = list(read_specs(plan, cli.config.repo, plan.warnings))
        loaded = {
            "ids": {},
            "existing": [],
            "changes": [],
            "specs": specs,
            "warnings": plan.warnings,
        }
    cli.warn_all(loaded["warnings"])
    existing = set(loaded["existing"])
    on_board = {key: card_id for key, card_id in loaded["ids"].items() if card_id in existing}
    effects = {name: loaded[name] for name in ("changes", "specs", "warnings")}
    reply = structs.asdict(plan) | effects | {"existing": on_board}
    cli.answer(reply, lambda: plan_text.full(plan, on_board, plan_text.effects(loaded)))


def describe_load(plan: str, loaded: Mapping[str, Any]) -> str:
    from kanproof.cli import plan_text

    created, existing = len(loaded["created"]), len(loaded["existing"])
    already = f"; {existing} already on the board" if existing else ""
    summary = f"Loaded {count_of(created, 'new card')} from {plan}{already}."
    return "\n".join([summary, *plan_text.effects(loaded, _CHANGES_SHOWN)])


def _for_edit(option: Argument) -> Argument:
    """An option that is left out changes nothing, so a flag needs its opposite."""
    is_flag = option.options.get("action") == "store_true"
    changes = {"default": None} | ({"action": BooleanOptionalAction} if is_flag else {})
    return Argument(option.names, option.options | changes)


@verb(
    "edit",
    CARD,
    arg("--title"),
    *map(_for_edit, _OPTIONS),
    arg("--result", help="of a done card"),
    arg("--summary", help="of a done card"),
    arg("--metadata", type=json_object, metavar="JSON", help="of a done card"),
    arg("--if-version", type=int, metavar="N", help="from `show --json`; refuses if edited since"),
)
def edit(cli: Invocation, args: Namespace) -> None:
    """Change a card.

    It takes the options of `create`. A repeated one replaces the card's list, and "" clears a text
    or a list.
    """
    args.body = body_from(args)
    fields = (*Draft.__struct_fields__, "result", "summary", "metadata")
    reply = cli.call("edit", "task_id", "if_version", *fields)
    cli.answer(reply, f"Edited {reply['task_id']}")


_LINK = (arg("parent_id", metavar="PARENT"), arg("child_id", metavar="CHILD"))


@verb("link", *_LINK)
def link(cli: Invocation, args: Namespace) -> None:
    """Make a child wait for a parent."""
    reply = cli.call("link", "parent_id", "child_id")
    cli.answer(reply, f"Linked {reply['parent_id']} -> {reply['child_id']}")


@verb("unlink", *_LINK)
def unlink(cli: Invocation, args: Namespace) -> None:
    """Stop a child waiting for a parent."""
    reply = cli.call("unlink", "parent_id", "child_id")
    cli.answer(reply, f"Unlinked {reply['parent_id']} -> {reply['child_id']}")


@verb("assign", CARD, arg("assignee", metavar="LANE", help="or `none`"))
def assign(cli: Invocation, args: Namespace) -> None:
    """Give a card to a lane."""
    reply = cli.call("assign", "task_id", "assignee")
    cli.answer(reply, f"Assigned {reply['task_id']} to {reply['assignee'] or '(unassigned)'}")


@verb("set-model", CARD, arg("model", metavar="MODEL", help="or `none`, for its lane's"))
def set_model(cli: Invocation, args: Namespace) -> None:
    """Choose the model for a card's next runs."""
    model = None if args.model.lower() in ("none", "-") else args.model
    reply = cli.call("set_model", "task_id", model=model)
    cli.answer(reply, f"{reply['task_id']} will use {model or 'the model of its lane'}")


@verb(
    "comment",
    arg("words", nargs="+", metavar="ID TEXT"),
    arg("--author"),
    arg("--max-len", type=int, metavar="N", help="cut it to this many characters"),
)
def comment(cli: Invocation, args: Namespace) -> None:
    """Add to a card's thread."""
    card_id, words = cli.card_and_words(args.words)
    reply = cli.call("comment", "author", "max_len", task_id=card_id, body=" ".join(words))
    cli.answer(reply, f"Comment added to {reply['task_id']}")


@verb(
    "attach",
    OWN_CARD,
    arg("path"),
    arg("--name", help="default: the file's own"),
    arg("--content-type", metavar="TYPE"),
    arg("--author"),
)
def attach(cli: Invocation, args: Namespace) -> None:
    """Store a file on a card."""
    path = Path(args.path).expanduser()
    if not path.is_file():
        raise InvalidInput(f"There is no file {path}.")
    check_size(str(path), path.stat().st_size, ATTACHMENT_BYTES)
    file = {"filename": args.name or path.name, "content_base64": path.read_bytes()}
    reply = cli.call("attach", "task_id", "content_type", "author", **file)
    facts = f"attachment {reply['attachment_id']}, {reply['size']} bytes"
    cli.answer(reply, f"Attached {file['filename']!s} to {reply['task_id']} ({facts})")


@verb("attachments", OWN_CARD)
def attachments(cli: Invocation, args: Namespace) -> None:
    """List a card's files."""
    found = cli.call("attachments", "task_id")["attachments"]
    rows = ((a["id"], a["filename"], format_size(a["size"]), a["stored_path"]) for a in found)
    cli.answer(found, output.table(rows) or "(no attachments)")


@verb("attach-rm", arg("attachment_id", type=int, metavar="N"))
def detach(cli: Invocation, args: Namespace) -> None:
    """Delete an attachment."""
    reply = cli.call("detach", "attachment_id")
    which = f"{args.attachment_id} ({reply['filename']})"
    cli.answer(reply, f"Deleted attachment {which} from {reply['task_id']}")
