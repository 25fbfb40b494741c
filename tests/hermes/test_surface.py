"""All that real Hermes offers is accepted here, or refused with what to use instead."""

import json
import os
from pathlib import Path

import pytest

import kanproof
from kanproof.board import operations
from kanproof.board.tools import TOOLS
from kanproof.cli import parsing, verbs
from kanproof.hermes import differences
from kanproof.mcp.toolbox import OwnAgent, Toolbox
from kanproof.model.errors import InvalidInput
from tests.support.project import ask, cli, create

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("hermes")]

SAMPLES = {"metadata": "{}", "worker": "lane:title"}
# Hermes gives these to a worker, so that it can open the board. Ours has a socket instead.
KEPT_FROM_WORKERS = {"HERMES_KANBAN_CLAIM_LOCK"}


def spellings(argument):
    values = argument["choices"] or [SAMPLES.get(argument["dest"], "1")]
    count = {0: 0, "+": 2, "*": 2}.get(argument["nargs"], 1)
    for name in argument["names"] or [None]:
        yield from ([name] * bool(name) + [value] * count for value in values)


def command_lines(verb):
    """The verb with its positional words, and then with each spelling of each option."""
    needed = [a for a in verb["arguments"] if a["required"] or not a["names"]]
    needed += [a for a in verb["arguments"] if a["dest"] == "worker"]
    base = [*verb["path"], *(word for argument in needed for word in next(spellings(argument)))]
    yield base
    for option in (argument for argument in verb["arguments"] if argument["names"]):
        yield from ([*base, *words] for words in spellings(option))


def test_every_verb_alias_flag_and_choice(surface):
    refused = {}
    lines = [words for verb in surface["verbs"] for words in command_lines(verb)]
    for words in lines:
        try:
            name, rest = parsing.split(words)
            parsing.parse(verbs.find(name), rest)
        except InvalidInput as error:
            refused[words[-1]] = str(error)
    assert len(lines) > 300
    assert list(refused) == ["--accept-hooks"]
    assert all(f"does not take Hermes's '{word}'. " in told for word, told in refused.items())


def test_every_tool_and_argument(surface):
    ours = Toolbox(OwnAgent()).tools
    for name, theirs in surface["tools"].items():
        schema = ours[name].schema
        assert set(schema.get("required", ())) <= set(theirs["required"]), name
        for argument, described in theirs["properties"].items():
            taken = schema["properties"][argument]
            assert set(described.get("enum", ())) <= set(taken.get("enum", ())), (name, argument)
            if (name, argument) != ("cronjob", "model"):  # shown as text; an object works too
                assert described["type"] == taken["type"], (name, argument)
    unlisted = set(surface["unlisted_cronjob_arguments"])
    assert unlisted <= set(operations.find(TOOLS["cronjob"]).request.__struct_fields__)


def test_every_argument_of_a_job_is_kept_or_refused_by_name(surface):
    samples = {"string": "/", "integer": 7, "boolean": True, "array": ["x"]}
    job = {"action": "create", "schedule": "every 1h", "prompt": "Tidy"}
    toolbox = Toolbox(OwnAgent())

    def created(**more):
        reply = json.loads(toolbox.call("cronjob", job | more).text)
        return reply.get("error") or reply["job"] | {"job_id": None, "next_run_at": None}

    for name, described in surface["tools"]["cronjob"]["properties"].items():
        if name not in (*job, "job_id"):
            reply = created(**{name: samples.get(described["type"], {"model": "m"})})
            assert f"`{name}`. " in reply if isinstance(reply, str) else reply != created(), name


def test_every_setting_is_refused_with_what_to_use(surface):
    for key in (*surface["settings"], "auto_subscribe_on_create"):
        for text, told in ((f"{key} = 1", "a setting of Hermes. "), (f"[kanban]\n{key} = 1", key)):
            Path("kanproof.toml").write_text(text)
            result = cli("list")
            assert result.status == 2
            assert told in result.err.partition("kanproof.toml")[2], key


def test_every_variable_is_read_or_given_to_workers_or_warned_of(surface, project, monkeypatch):
    project.lane("builder", 'env > "$NOTES/env"; kanproof block done')
    create("a card", "--goal-max-turns", 1)
    project.run()
    given = {line.partition("=")[0] for line in project.note("env").splitlines()}
    assert not given & KEPT_FROM_WORKERS
    for name in set(surface["variables"]) - given - KEPT_FROM_WORKERS:
        card_id = create()
        with monkeypatch.context() as patched:
            patched.setenv(name, os.path.abspath("other"))
            result = cli("claim", card_id)
        assert result.status or f"{name} has no effect. " in result.err, name
    assert ask("list")


def test_every_kind_of_event_is_sent_or_explained(surface):
    sources = (Path(kanproof.__file__).parent / "board").rglob("*.py")
    text = "".join(path.read_text() for path in sources)
    unsent = {kind for kind in surface["events"] if f'"{kind}"' not in text}
    assert unsent == set(surface["events"]) & set(differences.EVENTS)
