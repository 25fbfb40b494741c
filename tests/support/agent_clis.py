"""A user's machine in small: real agent CLIs, a scratch home, a repository and a scripted model.

    with Machine() as machine:
        machine.set_up("codex")
        machine.model.play(*answer(42))
        (card,) = machine.work("codex")

Commands get an emptied environment, made-up keys and a network that has only loopback.
`.ci/install-agents` installs the CLIs.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest

import kanproof
from tests.support.models import Call, Model, Shell
from tests.support.netns import Network
from tests.support.programs import missing, require

AGENTS = ("claude", "codex", "gemini", "opencode", "hermes")
TOOLS = Path(os.environ.get("KANPROOF_TEST_TOOLS", "/var/tmp/kanproof-tools"), "bin")
KEY = "sk-made-up-0123456789abcdef"
NOBODY = 65534

TITLE = "Write the answer"
CHECK = "python check.py"
PROJECT = {
    "TODO.md": f"- [ ] {TITLE}\n",
    "answer.py": "ANSWER = 1\n",
    "utils.py": "# Hermes has a module of this name.\n",
    "check.py": "import answer\n\nassert answer.ANSWER > 0, 'the answer must be positive'\n",
}


def answer(value):
    """The steps that do the card in TODO.md. The check passes if `value` is above 0."""
    edit = Shell(f"echo 'ANSWER = {value}' > answer.py && git commit -qam 'Answer {value}'")
    return [edit, Call("kanban_complete", summary=f"The answer is {value}.")]


class Machine:
    def __init__(self, *, as_root=True, sandbox=""):
        """Commands run as whoever runs the tests. With `as_root=False`, root becomes `nobody`."""
        self._sandbox = sandbox  # "bubblewrap" or "landlock"; by default the first that works
        self._drops_root = os.geteuid() == 0 and not as_root

    def __enter__(self):
        with ExitStack() as stack:
            # Not pytest's folder, which is closed to other users, nor /tmp, which Codex distrusts.
            self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
            self.network = stack.enter_context(Network())
            self.model = stack.enter_context(Model(self.network.listen()))
            self.home, self.repo = self.root / "home", self.root / "repo"
            programs = [TOOLS, Path(sys.executable).parent, Path(require("node")).parent]
            self.env = {
                "HOME": str(self.home),
                "KANPROOF_HOME": str(self.root / "state"),
                "PATH": os.pathsep.join([*map(str, programs), "/usr/bin", "/bin"]),
                "LANG": "C.UTF-8",
                "TZ": "UTC",
                "KANPROOF_SANDBOX": self._sandbox,
            }
            self._make_repository()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def set_up(self, agent):
        """Point the agent at the scripted model, as its user would at any other provider."""
        if not (TOOLS / agent).exists():
            missing(f"{agent} is not installed: run .ci/install-agents")
        env, files = _provider_settings(agent, self.model.url)
        self.env |= env
        for name, content in files.items():
            self.write(self.home / name, content)

    def write(self, path, content):
        """A relative path is in the repository. Anything but text is written as JSON."""
        path = self.repo / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def run(self, *argv, expect=0):
        """Run a command in the repository, and give its stdout."""
        if self._drops_root:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", self.root], check=True)
        user = _as_nobody(self.env["PATH"]) if self._drops_root else []
        done = subprocess.run(
            [*self.network.enter, *user, *map(str, argv)],
            cwd=self.repo,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == expect, f"{done.stdout}\n{done.stderr}\n{self.logs()}"
        return done.stdout

    def kanproof(self, *arguments, expect=0):
        """Run a command of ours, and give its JSON."""
        return json.loads(self.run("kanproof", *arguments, "--json", expect=expect))

    def work(self, agent, *options, expect=0):
        """The main job, as a new user types it. Gives the cards."""
        run = ("run", "TODO.md", "--agent", agent, "--check", CHECK, *options)
        return self.kanproof(*run, expect=expect)["cards"]

    def configure(self, lanes):
        """Write a kanproof.toml with these `[lanes.NAME]` tables."""
        landing = f'[landing]\nchecks = {{ tests = "{CHECK}" }}\n'
        self.write("kanproof.toml", f"{textwrap.dedent(lanes)}\n{landing}")

    def runs(self, card):
        return self.kanproof("show", card["id"])["runs"]

    def logs(self):
        """Every run's log, oldest first."""
        logs = Path(self.env["KANPROOF_HOME"]).glob("*/*/logs/*/run-*.log")
        return "".join(log.read_text() for log in sorted(logs, key=lambda log: log.name))

    def _make_repository(self):
        identity = "[user]\nname = Test\nemail = test@example.invalid\n"
        self.write(self.home / ".gitconfig", identity)
        for name, content in PROJECT.items():
            self.write(name, content)
        self.run("sh", "-c", "git init -qb main && git add . && git commit -qm Start")


def _provider_settings(agent, url):
    """The variables, and the files in the home folder."""
    match agent:
        case "claude":
            quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
            return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, **quiet}, {}
        case "codex":
            config = (
                'model = "gpt-5"\n'
                'model_provider = "scripted"\n[model_providers.scripted]\nname = "Scripted"\n'
                f'base_url = "{url}/v1"\nenv_key = "SCRIPTED_KEY"\nwire_api = "responses"\n'
                "[analytics]\nenabled = false\n"  # or it waits at exit for a host it cannot reach
            )
            return {"SCRIPTED_KEY": KEY}, {".codex/config.toml": config}
        case "gemini":
            settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
            env = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}
            return env | {"GEMINI_MODEL": "gemini-2.5-pro"}, {".gemini/settings.json": settings}
        case "opencode":
            provider = {
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": f"{url}/v1", "apiKey": "{env:OPENAI_API_KEY}"},
                "models": {"model": {"cost": {"input": 3, "output": 15}}},
            }
            config = {"model": "scripted/model", "provider": {"scripted": provider}}
            env = {"OPENAI_API_KEY": KEY, "OPENCODE_DISABLE_MODELS_FETCH": "1"}
            return env, {".config/opencode/opencode.json": config}
        case "qwen":
            env = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_MODEL": "model"}
            settings = {"security": {"auth": {"selectedType": "openai"}}}
            settings["memory"] = {"enableManagedAutoMemory": False}  # it would ask the model too
            settings["ui"] = {"enableFollowupSuggestions": False}
            return env, {".qwen/settings.json": settings}
        case "kimi":
            config = (
                'default_model = "scripted"\n[providers.scripted]\ntype = "openai"\n'
                f'base_url = "{url}/v1"\napi_key = "{KEY}"\n[models.scripted]\n'
                'provider = "scripted"\nmodel = "model"\nmax_context_size = 200000\n'
            )
            return {}, {".kimi-code/config.toml": config}
        case "copilot":
            env = {"COPILOT_PROVIDER_BASE_URL": f"{url}/v1", "COPILOT_PROVIDER_API_KEY": KEY}
            return env | {"COPILOT_MODEL": "model", "COPILOT_OFFLINE": "true"}, {}
        case "hermes":
            config = (
                f"model:\n  provider: custom\n  default: scripted\n  base_url: {url}/v1\n"
                "  api_key: ${OPENAI_API_KEY}\n  context_length: 200000\n"
            )
            return {"OPENAI_API_KEY": KEY}, {".hermes/config.yaml": config}


def _as_nobody(search_path):
    """Become an ordinary user, who needs a way to our Python even if that is under /root.

    In a mount namespace of the command's own, each closed folder is replaced by an empty one
    that holds only what is needed. No permission on the machine changes.
    """
    node = Path(shutil.which("node", path=search_path)).resolve()
    needed = {Path(sys.base_prefix), Path(sys.prefix), Path(kanproof.__file__).parents[1], node}
    covers, binds = set(), []
    for path in sorted(needed):
        closed = [folder for folder in path.parents if not folder.stat().st_mode & 0o001]
        if closed:
            covers.add(closed[-1])
            binds += ["--dir", str(path.parent), "--ro-bind", str(path), str(path)]
    return [
        *(require("bwrap"), "--dev-bind", "/", "/"),
        *(word for folder in covers for word in ("--tmpfs", str(folder))),
        *binds,
        *(require("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
        "--inh-caps=-all",
    ]


def mostly_extra(agents):
    """As parameters, of which CI runs only the agents that start quickly."""
    quick = ("claude", "codex")
    return [pytest.param(name, marks=() if name in quick else pytest.mark.extra) for name in agents]
