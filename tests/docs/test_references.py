"""Each reference table names all that the code has, and nothing else."""

import configparser
import pkgutil
import re
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest
from msgspec import Struct, structs

import kanproof
from kanproof.board import subscriptions
from kanproof.board.tools import TOOLS, offered_to
from kanproof.config import values
from kanproof.config.loading import load_config
from kanproof.model import limits, runs, settings
from kanproof.model.cards import STATUSES
from kanproof.supervisor import watchdog
from kanproof.web import auth
from tests.docs import pages

# The least that must be in a file for each table's keys to be read, and the table's record.
TABLES = {
    "Top level": ("", lambda config: config),
    "`[lanes.NAME]`": ('[lanes.a]\nagent = "claude"\n', lambda config: config.lanes["a"]),
    "`[landing]`": ('[landing]\nforge = "github"\n', lambda config: config.landing),
    "`[notify]`": ("[notify]\n", lambda config: None),
}


def load(text):
    Path("kanproof.toml").write_text(text)
    return load_config(Path("kanproof.toml"))


def keys_in(heading):
    return pages.by_name(pages.section(pages.read("configuration.md"), heading), "Key")


@pytest.mark.parametrize("heading", TABLES)
def test_the_keys_are_those_that_the_config_takes(heading, monkeypatch):
    known, read_table = [], values.read_table

    def spy(value, readers, *rest):
        known.append(set(readers))
        return read_table(value, readers, *rest)

    monkeypatch.setattr(values, "read_table", spy)
    load(TABLES[heading][0])
    assert set(keys_in(heading)) == known[-1] - {"lanes", "landing", "notify"}


@pytest.mark.parametrize("heading", TABLES)
def test_the_defaults_are_the_configs(heading):
    start, record = TABLES[heading]
    stated = {key: cells[0][1:-1] for key, cells in keys_in(heading).items() if cells[0][:1] == "`"}
    assert set(with_defaults(record(load(start)))) - {"path", "name", "agent", "repo"} <= {*stated}
    for key, default in stated.items():
        if key == "max_retries":  # left open, for `--failure-limit` to set
            assert int(default) == runs.DEFAULT_FAILURE_LIMIT
        else:
            before = "[landing]\n" if key == "forge" else start
            assert load(f"{before}{key} = {default}") == load(before), key


def with_defaults(record):
    for name, value in (structs.asdict(record) if record else {}).items():
        if isinstance(value, Struct):
            yield from with_defaults(value)
        elif value or value is False:
            yield name


def test_the_grace_of_each_kind_of_lane():
    default, _ = keys_in("`[lanes.NAME]`")["exit_grace"]
    assert re.findall(r"\d+", default) == [str(watchdog.AGENT_GRACE), str(watchdog.COMMAND_GRACE)]


def test_the_tools_and_who_is_offered_them():
    def is_offered(tool, role):
        purposes = get_args(runs.Purpose)
        return any(tool in offered_to(role, p, has_codex=True, may_fetch=True) for p in purposes)

    roles = get_args(settings.LaneRole)
    offered = {tool: ", ".join(role for role in roles if is_offered(tool, role)) for tool in TOOLS}
    listed = pages.by_name(pages.read("api.md"), "Tools")
    assert {tool: cells[0] for tool, cells in listed.items()} == offered


def test_the_error_codes_and_their_statuses():
    for module in pkgutil.walk_packages(kanproof.__path__, "kanproof."):
        if "    code = " in Path(module.module_finder.find_spec(module.name).origin).read_text():
            import_module(module.name)
    actual = {
        kind.code: [str(kind.exit_status), str(auth.STATUSES.get(kind.code, auth.CONFLICT))]
        for kind in family(kanproof.KanproofError)
    }
    listed = pages.by_name(pages.read("commands.md"), "Code")
    assert {code: cells[:2] for code, cells in listed.items()} == actual


def family(kind):
    return [kind, *(member for child in kind.__subclasses__() for member in family(child))]


def test_the_statuses():
    assert set(pages.by_name(pages.read("cards.md"), "Status")) == set(STATUSES)


def test_the_outcomes_of_a_run():
    endings = pages.rows(pages.read("running.md"), "Ending")
    assert {outcome for row in endings for outcome in pages.quoted(row[1])} == set(
        get_args(runs.Outcome)
    )


def test_the_events_that_can_be_subscribed_to():
    listed = pages.by_name(pages.read("watching.md"), "`--event`")
    assert set(listed) == set(get_args(subscriptions.Topic))
    by_default = {topic for topic, cells in listed.items() if cells[-1] == "Yes"}
    assert by_default == set(subscriptions.DEFAULT_TOPICS)


def test_the_python_api():
    listed = pages.by_name(pages.read("api.md"), "Name")
    assert {name.partition("(")[0] for name in listed} == set(kanproof.__all__)
    methods = {name for name in vars(kanproof.Client) if not name.startswith("_")}
    assert set(pages.quoted(listed["Client"][0])) == methods


def test_every_size_limit_is_listed():
    for name, size in vars(limits).items():
        if name.endswith("_BYTES"):
            assert limits.format_size(size) in pages.read("limits.md"), name


def test_the_packages_are_in_the_order_of_their_layers():
    contracts = configparser.ConfigParser()
    contracts.read(pages.ROOT / ".importlinter")
    layers = re.findall(r"\w+", contracts["importlinter:contract:layers"]["layers"])
    assert list(pages.by_name(pages.read("architecture.md"), "Package")) == layers


def test_each_source_file_that_the_docs_name_exists():
    source = Path(kanproof.__file__).parent
    packages = {folder.name for folder in source.iterdir() if folder.is_dir()}
    named = set()
    for page in pages.PAGES:
        paths = re.findall(r"`([a-z_]+/[a-z_/]+\.py)`", pages.prose(page))
        # The manual's other pages also name the files of example projects.
        is_about_the_code = page.name in ("architecture.md", "CONTRIBUTING.md")
        named.update(path for path in paths if is_about_the_code or path.split("/")[0] in packages)
    assert named
    assert [path for path in sorted(named) if not (source / path).is_file()] == []
