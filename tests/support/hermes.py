"""Real Hermes, with an emptied environment, a scratch home and a network that has only loopback.

with Hermes(folder) as hermes:
    hermes.command(["kanban", "create", "a card"]).out
"""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.support.agent_clis import KEY, TOOLS
from tests.support.netns import Network
from tests.support.programs import missing
from tests.support.project import Result

DRIVER = Path(__file__).with_name("hermes_driver.py")


class Hermes:
    def __init__(self, home):
        self.home = home
        self.program = (TOOLS / "hermes").resolve()
        self.env = {
            "HOME": str(home),
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "OPENAI_API_KEY": KEY,
        }

    def __enter__(self):
        if not self.program.exists():
            missing("hermes is not installed: run .ci/install-agents")
        with ExitStack() as stack:
            self._network = stack.enter_context(Network())
            driver = (self.program.with_name("python"), "-I", DRIVER)
            self._driver = stack.enter_context(self._start(driver, {}, stdin=subprocess.PIPE))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def surface(self):
        return self._ask("surface")

    def command(self, words, env=None):
        """In the shared process. The status is the one that the command's handler gave."""
        return Result(**self._ask("command", words, env or {}))

    def tool(self, name, arguments, env=None):
        return self._ask("tool", name, arguments, env or {})

    def process(self, words, env=None):
        """As a user's script runs it."""
        with self.start(words, env) as started:
            out, err = started.communicate()
        return Result(started.returncode, out, err)

    def start(self, words, env=None):
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        return self._start((self.program, *words), env or {}, **streams)

    def _start(self, argv, env, **streams):
        return subprocess.Popen(
            [*self._network.enter, *argv],
            cwd=self.home,
            env=self.env | env,
            stdout=subprocess.PIPE,
            text=True,
            **streams,
        )

    def _ask(self, *request):
        print(json.dumps(request), file=self._driver.stdin, flush=True)
        return json.loads(self._driver.stdout.readline())
