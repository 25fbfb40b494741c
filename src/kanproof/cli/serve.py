"""The daemon, with the web board beside it."""

from argparse import ArgumentTypeError, Namespace
from contextlib import ExitStack
from functools import partial

from kanproof.cli import output, verbs
from kanproof.cli.dispatching import dispatch_until_stopped
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, flag, repeated, verb

DEFAULT_PORT = 7420


def port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise ArgumentTypeError("it must be from 0 to 65535")
    return int(text)


@verb(
    "serve",
    arg("--host", default="127.0.0.1", help="the address to listen on (default 127.0.0.1)"),
    arg("--port", type=port, default=DEFAULT_PORT, help=f"0 picks one (default {DEFAULT_PORT})"),
    repeated("--allow-host", "host_names", "NAME", "another name that browsers reach it by"),
    flag("--new-token", "replace the token, which ends every session and link"),
    *verbs.find("daemon").arguments,
)
def serve(cli: Invocation, args: Namespace) -> None:
    """Do all that `daemon` does, and serve the web board and its API."""
    dispatch_until_stopped(cli, args, partial(_start_server, cli, args))


def _start_server(cli: Invocation, args: Namespace, stack: ExitStack) -> None:
    # Not at the top, since `--help` imports every verb.
    from kanproof.web.server import WebServer, listen
    from kanproof.web.tokens import Tokens

    listener = stack.enter_context(listen(args.host, args.port))
    tokens = Tokens(cli.board.places, renew=args.new_token)
    names = [args.host, *(args.host_names or ())]
    server = stack.enter_context(WebServer(cli.board, listener, tokens, names))
    link, read_only = server.link("write"), server.link("read")
    if cli.json:
        output.say_json({"ok": True, "link": link, "read_only_link": read_only}, indent=0)
    else:
        output.say(link)
        output.note(f"Open that link to sign in. This one can only look: {read_only}")
    if not server.is_local:
        output.warn(
            "Other machines can reach this server, and its token crosses the network unencrypted. "
            "Prefer an SSH tunnel, or put TLS in front."
        )
