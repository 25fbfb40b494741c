"""The files of a night. The product's are on `disk`, which fills up; the test's own are not."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import apsw

from tests.night.backlog import KINDS

HERE = Path(__file__).parent
KANPROOF = (sys.executable, "-m", "kanproof")
CHECK = """sort parts/* >"$TMPDIR/lines" &&
! grep BROKEN "$TMPDIR/lines" && ! uniq --repeated "$TMPDIR/lines" | grep ."""
FLAKY_TEST = "test_luck"
# Each run takes its luck from a pipe, so the test fails as often as planned, whatever the odds.
_SUITE = """#!/bin/sh
{{ {check}; }} || parts='<failure/>'
read -r luck <{pipe} || exit
echo "<testsuite><testcase name='test_parts'>$parts</testcase>
<testcase name='{flaky}'>$luck</testcase></testsuite>" >"$KANPROOF_JUNIT"
[ -z "$parts$luck" ]
"""
_CONFIG = """board = "night"
max_parallel = 6
max_runs = 40
sandbox = "required"

[landing]
checks = {{ parts = "sh check.sh" }}
parallel = 2
readable = [{luck}]
"""
_LANE = """
[lanes.{kind}]
command = {command}
writable = {writable}
max_retries = 6
"""


def compile_preload(folder):
    compiling = ("cc", "-shared", "-fPIC", "-w", "-o", folder / "preload.so")
    subprocess.run([*compiling, HERE / "preload.c", "-ldl"], check=True)
    return folder / "preload.so"


class Environment:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.disk = self.folder / "disk"
        self.repo = self.disk / "repo"
        self.state = self.disk / "state"
        self.journal = self.folder / "journal"
        self.logs = self.folder / "logs"
        self.clock = self.folder / "clock"
        self.kills = self.folder / "kills"
        self.luck = self.folder / "luck" / "pipe"
        self.server = self.url = None  # for a night on PostgreSQL

    def build(self):
        for folder in (self.repo / "parts", self.journal / "locks", self.logs, self.kills):
            folder.mkdir(parents=True)
        self.luck.parent.mkdir()
        os.mkfifo(self.luck)
        (self.folder / ".gitconfig").write_text("[user]\nname = Night\nemail = n@example.invalid\n")
        self.clock.write_bytes(bytes(8))
        compile_preload(self.folder)
        suite = _SUITE.format(check=CHECK, pipe=shlex.quote(str(self.luck)), flaky=FLAKY_TEST)
        files = {"check.sh": suite, "shared.txt": "first\n", "parts/first.txt": "first\n"}
        for name, text in (files | {"kanproof.toml": self._config()}).items():
            (self.repo / name).write_text(text)
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=Start")

    @property
    def plain_variables(self):
        return {"PATH": os.environ["PATH"], "HOME": str(self.folder)}

    @property
    def variables(self):
        return {
            **self.plain_variables,
            **({"KANPROOF_DB": self.url} if self.url else {}),
            "KANPROOF_HOME": str(self.state),
            "LD_PRELOAD": str(self.folder / "preload.so"),
            "NIGHT_KILLS": str(self.kills),
            "NIGHT_CLOCK": str(self.clock),
        }

    def start(self, log, *command):
        with (self.logs / log).open("ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            return subprocess.Popen(command, cwd=self.repo, env=self.variables, **streams)

    def run(self, *command, faulty=True):
        options = {"capture_output": True, "text": True, "timeout": 600}
        variables = self.variables if faulty else self.plain_variables
        return subprocess.run(command, cwd=self.repo, env=variables, **options)

    def kanproof(self, *words):
        return self.run(*KANPROOF, *words)

    def git(self, *words):
        done = self.run("git", *words, faulty=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @property
    def database(self):
        return self.state / "boards" / "night" / "board.db"

    def query(self, sql, *parameters):
        """Read the database directly, so that no check relies on the product."""
        if self.server:
            name = urlsplit(self.url).path[1:]
            return self.server.admin(sql.replace("?", "%s"), parameters or None, name)
        with closing(apsw.Connection(str(self.database))) as connection:
            connection.set_busy_timeout(60_000)
            return connection.execute(sql, parameters).fetchall()

    def note(self, journal, *words):
        with (self.journal / journal).open("a") as file:
            print(*words, file=file)

    def notes(self, name):
        """The words of each whole line in the journals that match."""
        texts = (file.read_text() for file in sorted(self.journal.glob(name)))
        return [line.split() for text in texts for line in text.split("\n")[:-1]]

    def _config(self):
        writable = json.dumps([str(self.journal)])
        commands = {kind: [str(HERE / "worker.sh"), str(self.journal), kind] for kind in KINDS}
        return _CONFIG.format(luck=json.dumps(str(self.luck.parent))) + "".join(
            _LANE.format(kind=kind, command=json.dumps(command), writable=writable)
            for kind, command in commands.items()
        )
