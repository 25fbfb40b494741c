"""Landing work by hand, which needs no worker, and editing a board as an intruder would."""

import base64
import json
from contextlib import closing

import apsw

from kanproof import api
from kanproof.board import registry
from kanproof.sandbox.backends import select_backend
from tests.support import programs, repos
from tests.support.project import ask, card, cli, create


def start(project, files=None, **landing):
    project.set(sandbox="off")
    project.repo(files, **landing)
    return project


def require_sandbox():
    if select_backend("auto").name == "none":
        programs.missing("no sandbox works here")


def hand_in(files, *options, card_id=None):
    card_id = card_id or create("A change", *options)
    ask("claim", card_id)
    repos.write(card(card_id)["workspace_path"], files)
    ask("complete", card_id, "--summary", "Changed")
    return card_id


def land(files, *options, card_id=None):
    card_id = hand_in(files, *options, card_id=card_id)
    ask("dispatch")
    assert card(card_id)["landed_commit"], card(card_id)["reason"]
    return card_id


def board_file():
    return registry.locate(api.read_config(None)).database


def sql(statement, *parameters):
    with closing(apsw.Connection(board_file())) as connection:
        connection.set_busy_timeout(60_000)
        return connection.execute(statement, parameters).fetchall()


def faults(*options):
    """The kinds of finding that fail an audit, whose exit status must agree."""
    result = cli("audit", *options, "--json")
    kinds = {found["kind"] for found in result.json["findings"] if found["fails"]}
    assert (result.status, result.json["ok"]) == ((1, False) if kinds else (0, True))
    return kinds


def payload_of(envelope):
    return base64.b64decode(json.loads(envelope)["payload"]).decode()


def note_on(project, card_id):
    return project.git("notes", "--ref=kanproof", "show", card(card_id)["landed_commit"])
