"""The verbs for receipts, audits, deploys and ratings.

Each imports what it needs itself, since `--help` imports every verb's module.
"""

import os
import threading
from argparse import Namespace
from pathlib import Path
from typing import get_args

import msgspec

from kanproof.board import registry
from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import CARD, OWN_CARD, arg, flag, repeated, verb
from kanproof.git.locate import repo_root
from kanproof.model.cards import RatingValue
from kanproof.model.errors import InvalidConfig, InvalidInput, Refused
from kanproof.model.lifecycle import DISPATCHER

_KEY_HELP = "a public key's file, or its id"


@verb("receipt", CARD, flag("--write-note", "put it in git's notes again, from the board"))
def receipt(cli: Invocation, args: Namespace) -> None:
    """Show a verified card's signed receipt."""
    from kanproof.board.evidence import tracking
    from kanproof.receipts import issuing, rendering, signer, statements, trust
    from kanproof.receipts.statements import BadReceipt
    from kanproof.store import receipts

    tracking.follow(cli.board)
    envelope = issuing.receipt_of(cli.board, args.task_id)
    card = cli.board.card(args.task_id)
    try:
        opened = statements.open_envelope(envelope)
    except BadReceipt as error:
        raise Refused(f"The receipt of {card.id} {error}. Run `kanproof audit`.") from None
    if args.write_note:
        signer.ReceiptSigner(cli.board.acting_as(DISPATCHER)).tick()
        if stored := receipts.of_card(cli.board.db, card):
            signer.publish(cli.board, stored)
    is_trusted = opened.key_id in trust.trusted()
    reply = {
        "ok": True,
        "task_id": card.id,
        "key_id": opened.key_id,
        "trusted": is_trusted,
        "statement": opened.statement,
        "envelope": msgspec.json.decode(envelope),
    }
    cli.answer(reply, lambda: rendering.receipt_page(opened, is_trusted=is_trusted))


@verb(
    "audit",
    flag("--rerun", "run each receipt's checks again, in the sandbox"),
    repeated("--key", "keys", "FILE", f"trust this key too: {_KEY_HELP}"),
)
def audit(cli: Invocation, args: Namespace) -> int:
    """Work every verdict out again from evidence and git; exits 1 if one does not hold.

    With no board, as in a fresh clone, it checks the receipts in git's notes.
    """
    from kanproof.receipts import audit as audits
    from kanproof.receipts import rendering, trust
    from kanproof.receipts.audit import Rerunner

    keys, config = [trust.read_key(named) for named in args.keys or ()], cli.config
    paths = registry.locate(config, db=args.db, board=args.board, create=False)
    board = cli.board if paths.is_shared or os.path.exists(paths.database) else None
    repo = repo_root(Path(config.landing.repo) if config.landing else Path.cwd())
    if board is None and (repo is None or args.db):
        raise InvalidInput(
            f"There is nothing to audit: no board is at {paths.database}. Run this in a "
            "repository that has receipts, or name a board with --board or --db."
        )
    rerun = Rerunner(config, bool(args.config), paths, board, output.note) if args.rerun else None
    # A clone's kanproof.toml can name a board that came with the clone.
    is_own = bool(args.db or not config.db)
    done = audits.audit(board, [repo] if repo else [], keys=keys, rerun=rerun, own_board=is_own)
    cli.answer(done, lambda: rendering.audit_page(done))
    return 0 if done.ok else 1


@verb("key", arg("--trust", metavar="FILE", help=f"trust another's key from now on: {_KEY_HELP}"))
def key(cli: Invocation, args: Namespace) -> None:
    """Print the public key that signs your receipts."""
    from kanproof.receipts import trust
    from kanproof.store import keys

    cli.refuse_in_run()
    key_id = trust.read_key(args.trust) if args.trust else keys.id_of(keys.private_key())
    if args.trust:
        trust.add(key_id)
    pem = trust.as_pem(key_id)
    text = f"Trusting {key_id}" if args.trust else pem.strip()
    cli.answer({"ok": True, "key_id": key_id, "public_key": pem}, text)


@verb(
    "deploy",
    arg(
        "--accept", metavar="COMMIT", help="let agents' edits to the deploy's scripts run, to here"
    ),
)
def deploy(cli: Invocation, args: Namespace) -> int:
    """Deploy the cards that wait for it, now; exits 1 if any still does."""
    from kanproof.board import verdicts
    from kanproof.board.evidence import deploys, tracking
    from kanproof.landing.deploy import accept_edits, deploy_awaited
    from kanproof.receipts.signer import ReceiptSigner

    if not (cli.config.landing and cli.config.landing.deploy):
        raise InvalidConfig("There is no deploy command. Set `deploy` under [landing].")
    board = cli.board.acting_as(DISPATCHER)
    verdicts.check_for_forgeries(board)
    tracking.follow(board)
    waiting = [card.id for group in deploys.awaiting(board).values() for card in group]
    if args.accept:
        accept_edits(cli.board, args.accept)
    deploys.ask_again(board)
    deploy_awaited(board, threading.Event())
    ReceiptSigner(board).tick()
    left = {card.id: card.reason for group in deploys.awaiting(board).values() for card in group}
    deployed = [card_id for card_id in waiting if card_id not in left]
    lines = [*(f"Deployed {each}" for each in deployed), *map("{}: {}".format, left, left.values())]
    reply = {"ok": not left, "deployed": deployed, "waiting": left}
    cli.answer(reply, "\n".join(lines) or "No card is waiting for a deploy.")
    return 1 if left else 0


@verb(
    "rate",
    OWN_CARD,
    arg("rating", choices=get_args(RatingValue)),
    arg("--reasons", metavar="TEXT", required=True),
)
def rate(cli: Invocation, args: Namespace) -> None:
    """As the fidelity lane, rate landed work against its card's criteria."""
    reply = cli.call("rate", "task_id", "rating", "reasons")
    cli.answer(reply, f"Rated {reply['task_id']}: {reply['rating']}")
