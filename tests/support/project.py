"""A scratch project, driven through the command line as a user would."""

import contextlib
import inspect
import io
import json
import os
import shlex
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from kanproof.cli.main import main

KANPROOF = (sys.executable, "-m", "kanproof")
_latest = {}  # the last command that `cli` ran, for a wait that fails


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*words):
    """Run a command in this process, which is many times quicker than starting one."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
    result = Result(status, *(stream.buffer.getvalue().decode() for stream in (out, err)))
    _latest.update(command=words, result=result)
    return result


def ask(*words):
    """The JSON of a command that must succeed."""
    result = cli(*words, "--json")
    assert result.status == 0, result.err
    return result.json


def spawn(*words, **options):
    """Start a command as a process of its own."""
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*KANPROOF, *map(str, words)], **piped | options)


def create(title="a card", *options):
    return ask("create", title, *options)["id"]


def card(card_id):
    return ask("show", card_id)["task"]


def event_kinds(card_id):
    return [event["kind"] for event in ask("show", card_id)["events"]]


def wait_for(condition, seconds=240):  # only to end a test that hangs
    """The condition's first true value. It asks less often as it waits, since asking costs CPU."""
    began = time.monotonic()
    _latest.clear()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"After {seconds} s, {_describe(condition, value)}"
        time.sleep(min(0.02 + waited / 10, 0.5))
    return value


def _describe(condition, value):
    """What a condition last saw: its value, its variables, and the last command that it ran."""
    variables = inspect.getclosurevars(condition).nonlocals if inspect.isfunction(condition) else {}
    seen = variables | _latest
    details = "".join(f"\n  {key} = {each!r:.4000}" for key, each in seen.items())
    return f"{condition!r} still gave {value!r}.{details}"


def wait_for_exit(card_id, runs=1):
    """The card's latest run, once it has had this many and their processes are gone."""

    def ended():
        found = ask("runs", card_id)
        return len(found) >= runs and found[runs - 1]["exit_kind"] and found[runs - 1]

    return wait_for(ended)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def processes_of(card_id):
    """The living processes of this test's that a run of the card has started."""
    home = os.environ["HOME"]
    found = []
    for process in psutil.process_iter(["environ", "status"]):
        env = process.info["environ"] or {}
        is_ours = env.get("KANPROOF_TASK") == card_id and env.get("HOME") == home
        if is_ours and process.info["status"] != psutil.STATUS_ZOMBIE:
            found.append(process)
    return found


def supervisor_of(card_id):
    process = psutil.Process(wait_for(lambda: ask("runs", card_id)[-1]["worker_pid"]))
    return next(parent for parent in process.parents() if "kanproof.supervisor" in parent.cmdline())


class Project:
    """The current folder, its kanproof.toml, and a folder of notes that workers can write."""

    def __init__(self, notes):
        self.folder = Path.cwd()
        self.notes = notes
        self._settings, self._tables = {}, {}
        self._write()

    def set(self, **settings):
        self._settings |= settings
        self._write()

    def lane(self, name, script, **settings):
        """A lane that runs a shell script. In it, $NOTES is the notes folder, and
        `await_file NAME` waits until the test has made that file there."""
        preamble = (
            f"NOTES={shlex.quote(str(self.notes))}\n"
            'await_file() { until [ -e "$NOTES/$1" ]; do sleep 0.02; done; }\n'
        )
        command = ["sh", "-c", preamble + textwrap.dedent(script)]
        self.table(f"lanes.{name}", command=command, writable=[str(self.notes)], **settings)

    def table(self, name, **settings):
        self._tables[name] = settings
        self._write()

    def repo(self, files=None, **landing):
        """Make the folder a repository whose check passes while app.sh prints `ok`."""
        files = {"app.sh": "echo ok\n"} if files is None else files
        self.git("init", "-q", "-b", "main")
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.git("add", *files)
        self.git("commit", "-qm", "Start")
        defaults = {"checks": {"app": 'test "$(cat app.sh | sh)" = ok'}, "canary": False}
        self.table("landing", **defaults | landing)

    def git(self, *words):
        done = subprocess.run(["git", *words], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def note(self, name):
        path = self.notes / name
        return path.read_text(errors="replace") if path.exists() else ""

    def touch(self, name):
        (self.notes / name).touch()

    def run(self, *options):
        """`kanproof run`: its exit status, and the board's cards by title, earlier nights' too."""
        result = cli("run", *options, "--json")
        assert result.status in (0, 3), result.err
        return result.status, {entry["title"]: entry for entry in ask("report")["cards"]}

    def _write(self):
        lines = [f"{key} = {_toml(value)}" for key, value in self._settings.items()]
        for name, settings in self._tables.items():
            lines += [f"[{name}]", *(f"{key} = {_toml(value)}" for key, value in settings.items())]
        draft = self.folder / "kanproof.toml.new"
        draft.write_text("\n".join(lines) + "\n")
        draft.replace(self.folder / "kanproof.toml")


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(inner)}" for key, inner in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
