"""Comments and attachments."""

from argparse import Namespace
from pathlib import Path

from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import OWN_CARD, arg, verb
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import ATTACHMENT_BYTES, check_size, spell_size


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
    rows = ((a["id"], a["filename"], spell_size(a["size"]), a["stored_path"]) for a in found)
    cli.answer(found, output.table(rows) or "(no attachments)")


@verb("attach-rm", arg("attachment_id", type=int, metavar="N"))
def detach(cli: Invocation, args: Namespace) -> None:
    """Delete an attachment."""
    reply = cli.call("detach", "attachment_id")
    which = f"{args.attachment_id} ({reply['filename']})"
    cli.answer(reply, f"Deleted attachment {which} from {reply['task_id']}")
