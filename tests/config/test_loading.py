import subprocess
import sys
from importlib import metadata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kanproof.config.loading import find_config, load_config
from kanproof.model.errors import InvalidConfig
from kanproof.model.settings import Config, Landing, Lane, Needs

EVERYTHING = """\
board = "Shop"
max_parallel = 3
max_runs = 9
default_lane = "Builder"
sandbox = "Required"
engine = "local"
budget_usd = 20

[lanes.BUILDER]
agent = "Claude"
model = "sonnet"
description = "Écrit du Python"
role = "worker"
max_parallel = 2
max_runtime = "30m"
max_retries = 2
exit_grace = 5
budget_usd = 2.5
args = ["--verbose"]
tools = ["Read", "Edit"]
skills = "skills/style.md"
env = "API_KEY"
writable = ["~/.cache/uv", "out"]

[lanes.script]
command = ["./bin/agent", "./as-typed"]
complete_on_exit = true

[landing]
base = "main"
setup = "uv sync"
checks = { tests = "pytest -q", lint = "ruff check" }
timeout = 90
env = ["DATABASE_URL"]
writable = "/srv/data"
copy = ["./.env"]
canary = "tests"
parallel = 2
protected = ["scripts/ci/**"]
tests = "spec/**"
forge = "local"
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/HEAD").write_text("ref: refs/heads/main\n")
    return tmp_path


def load(folder, text):
    path = folder / "kanproof.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path)


def test_every_setting_is_read(folder, scratch_home):
    builder = Lane(
        name="builder",
        agent="claude",
        model="sonnet",
        description="Écrit du Python",
        max_parallel=2,
        max_runtime=1800,
        max_retries=2,
        exit_grace=5,
        budget_usd=2.5,
        args=("--verbose",),
        tools=("Read", "Edit"),
        skills=(f"{folder}/skills/style.md",),
        env=("API_KEY",),
        writable=(f"{scratch_home}/.cache/uv", f"{folder}/out"),
    )
    command = (f"{folder}/bin/agent", "./as-typed")
    assert load(folder, EVERYTHING) == Config(
        path=f"{folder}/kanproof.toml",
        repo=str(folder),
        board="shop",
        max_parallel=3,
        max_runs=9,
        default_lane="builder",
        sandbox="required",
        budget_usd=20,
        lanes={
            "builder": builder,
            "script": Lane(name="script", command=command, complete_on_exit=True),
        },
        landing=Landing(
            repo=str(folder),
            base="main",
            setup="uv sync",
            checks={"tests": "pytest -q", "lint": "ruff check"},
            timeout=90,
            env=("DATABASE_URL",),
            writable=("/srv/data",),
            copy=(".env",),
            canary=("tests",),
            parallel=2,
            protected=("scripts/ci/**",),
            tests=("spec/**",),
        ),
    )


@pytest.mark.parametrize(
    ("table", "field"),
    [
        (table, field)
        for table, record in (("lanes.a", Lane), ("landing", Landing))
        for field in (*record.__struct_fields__, *Needs.__struct_fields__)
        if field not in ("name", "needs")
    ],
)
def test_each_field_of_the_model_is_a_key_with_a_checked_value(folder, table, field):
    with pytest.raises(InvalidConfig, match=rf"toml:2: {table}\.{field} must "):
        load(folder, f"[{table}]\n{field} = 1979-05-27")


@pytest.mark.parametrize("ending", ["\r\n", "\r", " \n\n"])
def test_a_file_saved_elsewhere_reads_like_a_clean_one(folder, ending):
    assert load(folder, "\ufeff" + EVERYTHING.replace("\n", ending)) == load(folder, EVERYTHING)


LANE = '[lanes.a]\nagent = "codex"\n'


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("\nmax_paralel = 2", 2, "max_paralel is not a known key. Did you mean 'max_parallel'"),
        ('[lane.a]\nagent = "codex"', 1, "Did you mean 'lanes'"),
        (LANE + "Max-Runtime = 5", 3, "Did you mean 'max_runtime'"),
        (LANE + 'sandbox = "off"', 3, "lanes.a.sandbox is a top-level key. Move it above"),
        ("[landing]\nmax_parallel = 2", 2, "is a top-level key"),
        ('checks = "pytest"', 1, "belongs in the [landing] table"),
        ('[lanes]\nagent = "codex"', 2, "belongs in a [lanes.NAME] table"),
        ('[[lanes]]\nname = "a"', 1, "lanes must be a table, not a list"),
        (LANE + 'command = "x"', 3, "cannot stand beside `agent`"),
        (LANE + '\n[lanes.b]\nmodel = "x"', 4, "lanes.b needs a way to start a worker"),
        (LANE + '[lanes.A]\nagent = "codex"', 3, "defined twice"),
        ('[lanes."a b"]\nagent = "codex"', 1, "not a usable name"),
        ('[lanes.a]\nagent = "cluade"', 2, "Did you mean 'claude'"),
        ("[lanes.a]\ncommand = []", 2, "cannot be empty"),
        ('[lanes.a]\ncommand = ["sleep", 5]', 2, "command[2] must be text in quotes, not 5"),
        (LANE + 'role = "reveiwer"', 3, "Did you mean 'reviewer'"),
        (LANE + 'max_runtime = "30 parsecs"', 3, "not a duration"),
        (LANE + "max_runtime = true", 3, "must be a duration"),
        (LANE + "max_runtime = -5", 3, "not a duration"),
        (LANE + 'complete_on_exit = "yes"', 3, "true or false"),
        ('default_lane = "aa"\n' + LANE, 1, "which is not a lane. Did you mean 'a'"),
        ('[landing]\nfidelity = "judge"', 2, "Add a [lanes.judge] table"),
        ('board = "my shop"', 1, "cannot name a board"),
        ("sandbox = false", 1, "one of auto, required, off"),
        ("max_parallel = 0", 1, "whole number"),
        ("max_parallel = true", 1, "not true"),
        ('max_parallel = "4"', 1, 'not the text "4"'),
        ("budget_usd = nan", 1, "not nan"),
        ("budget_usd = inf", 1, "not inf"),
        ("budget_usd = -1", 1, "above 0"),
        ('[landing.checks]\na = "x"\nb = " "', 3, "landing.checks.b cannot be blank"),
        ('[landing]\nchecks = ["pytest", "-q"]', 2, "a whole command in each entry"),
        ('[landing]\nchecks.tests = "x"\ncanary = ["test"]', 3, "Did you mean 'tests'"),
        ('[landing]\ncopy = "../secrets"', 2, "among the working files"),
        ('[landing]\ncopy = "~/.netrc"', 2, "among the working files"),
        ('[landing]\ncopy = ".git/config"', 2, "among the working files"),
        ('[landing]\nbase = "a..b"', 2, "not a name that git allows"),
        ('[landing]\nsetup = """\nbas = 1\n[x]\n"""  # "\nbas = "x"', 6, "Did you mean 'base'"),
        ("\nboard = shop", 2, 'Put text in straight "quotes"'),
        ('board =\xa0"shop"', 1, "invisible no-break space"),
        ('board = "a"\nboard = "b"\n', 2, "set twice"),
        ('db = "C:\\Users"', 1, "Double the backslash"),
        ("```toml\n", 1, "Remove the Markdown fence"),
        ("\n# caf\xe9".encode("cp1252"), 2, "Save the file as UTF-8"),
        ('board = "a"'.encode("utf-16-le"), 1, "Save the file as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_line(folder, text, line, cause):
    with pytest.raises(InvalidConfig) as refusal:
        load(folder, text)
    assert str(refusal.value).startswith(f"{folder}/kanproof.toml:{line}: ")
    assert cause in str(refusal.value)


@pytest.mark.parametrize("value", ['["KEY=hunter2"]', '{ KEY = "hunter2" }'])
def test_a_value_in_env_is_refused_without_being_repeated(folder, value):
    with pytest.raises(InvalidConfig, match="names only") as refusal:
        load(folder, f"{LANE}env = {value}")
    assert "hunter2" not in str(refusal.value)


def test_files_that_cannot_be_read(folder):
    for text, cause in ("#" * 2**20 + "#", "limit of 1 MiB"), ("a = " + "[" * 9999, "nested"):
        with pytest.raises(InvalidConfig, match=cause):
            load(folder, text)
    for path in folder / "missing.toml", folder:
        with pytest.raises(InvalidConfig, match="cannot be read"):
            load_config(path)


@given(line=st.integers(0, EVERYTHING.count("\n") - 1), value=st.data())
def test_any_value_anywhere_is_read_or_refused(tmp_path, line, value):
    odd = ["''", "0", "1e400", "[]", "[[]]", "[{}]", "{ '' = 1 }", "'~no-one'", '"\\u0000"', "'/'"]
    lines = EVERYTHING.split("\n")
    lines[line] = f"{lines[line].split('=')[0].strip('[]')} = {value.draw(st.sampled_from(odd))}"
    try:
        outcome = load(tmp_path, "\n".join(lines)).path
    except InvalidConfig as refusal:
        outcome = str(refusal)
    assert outcome.startswith(f"{tmp_path}/kanproof.toml")


@pytest.mark.parametrize(
    ("written", "checks"),
    [('"a b"', {"check": "a b"}), ('["a", "b"]', {"check-1": "a", "check-2": "b"}), ("[]", {})],
)
def test_checks_without_names(folder, written, checks):
    assert load(folder, f"[landing]\nchecks = {written}").landing.checks == checks


def test_a_string_command_runs_in_a_shell_and_a_bare_program_comes_from_path(folder):
    lanes = load(folder, 'lanes.a.command = "./x | y"\nlanes.b.command = ["sh", ""]').lanes
    assert [lane.command for lane in lanes.values()] == [("/bin/sh", "-c", "./x | y"), ("sh", "")]


@pytest.mark.parametrize(
    ("roles", "default"),
    [(["reviewer"], "l0"), (["reviewer", "worker"], "l1"), (["worker"] * 2, None), ([], None)],
)
def test_the_default_lane_is_the_only_candidate(folder, roles, default):
    text = "".join(f'[lanes.l{n}]\ncommand = "x"\nrole = "{r}"\n' for n, r in enumerate(roles))
    assert load(folder, text).default_lane == default


def test_a_lane_key_that_a_release_accepted_is_ignored_with_a_warning(folder):
    text = (
        f'engine = "ray"\n{LANE}goal = true\n[landing]\nforge = "GitHub"\n[notify]\nurls = "x://"'
    )
    config = load(folder, text)
    assert config.notify_urls == ("x://",)
    assert {w.removeprefix(config.path).split(" is ignored")[0] for w in config.warnings} == {
        ":4: lanes.a.goal",
    }


def test_paths_start_at_the_file_also_below_the_top_of_the_repository(folder):
    (folder / "app/deep").mkdir(parents=True)
    text = 'db = "b.db"\n[landing]\ncopy = [".env", "../key"]\nprotected = "ci/**"'
    config = load(folder / "app", text)
    assert str(find_config(folder / "app/deep")) == config.path
    assert config.db == f"{folder}/app/b.db"
    assert config.landing == Landing(
        repo=str(folder), copy=("app/.env", "key"), protected=("app/ci/**",)
    )


def test_landing_outside_a_repository_still_loads(tmp_path):
    config = load(tmp_path, "[landing]")
    assert replace(config, path=None) == Config(landing=Landing(repo=str(tmp_path)))


def test_an_agent_from_another_package(folder, monkeypatch):
    package = folder / "aider_lane-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: aider-lane\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[kanproof.agents]\naider = aider_lane:Adapter\n")
    monkeypatch.syspath_prepend(folder)
    assert metadata.version("aider-lane") == "1"
    assert load(folder, 'lanes.a.agent = "Aider"').lanes["a"].agent == "aider"


@pytest.mark.parametrize("has_file", [True, False])
def test_a_sound_config_loads_nothing_heavy(folder, has_file):
    if has_file:
        load(folder, EVERYTHING)
    script = (
        "import sys, pathlib, kanproof.config.loading as c\n"
        "c.load_config(c.find_config(pathlib.Path.cwd())); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).split()
    heavy = {"difflib", "importlib.metadata", "subprocess", "unicodedata"}
    assert not heavy & set(loaded)
    assert ("tomllib" in loaded) == has_file
