"""A real Ray cluster of two nodes, with PostgreSQL, in a network that has only loopback.

Each node has its own host name, processes, HOME and state folder. It cannot see the other's, nor
the `hidden` folder, where the dispatcher's repository and state belong. Both see `notes`.
The node `far` reaches the database through `relay`.

with Cluster(hidden) as cluster:
    url = cluster.postgres.new_board()
    cluster.kanproof("run")     # a command that needs Ray must run inside the network
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.support.netns import Network
from tests.support.postgres import PASSWORD, Postgres
from tests.support.programs import require, require_library
from tests.support.project import KANPROOF, Result, wait_for
from tests.support.relays import Relay

ADDRESS = "127.0.0.1:6379"
CPUS = 2  # of each node
_PORTS = "dashboard-agent-grpc dashboard-agent-listen runtime-env-agent metrics-export min-worker"
_RAY_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "made-up-ray-token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_health_check_initial_delay_ms": "1000",  # so that a killed node is soon known to be dead
    "RAY_health_check_period_ms": "1000",
    # For a machine that is busy with other tests.
    "RAY_agent_register_timeout_ms": "180000",
    "RAY_worker_register_timeout_seconds": "180",
    "RAY_gcs_server_request_timeout_seconds": "180",
    "RAY_NUM_REDIS_GET_RETRIES": "120",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_worker_prestart": "false",
}


class Node:
    """Its custom resource has its name, by which a lane can ask for it."""

    def __init__(self, cluster, name, options, binds=()):
        self.name = name
        self.folder = cluster.root / "nodes" / name
        self.state = self.folder / "state"
        self.folder.mkdir(parents=True)
        self._cluster, self._options, self._binds = cluster, options, binds
        self._process = self._id = None

    def start(self):
        log, self._id = self.folder / "ray-start.log", os.urandom(28).hex()
        self._spawn(log)

        def is_settled():
            self._tell_agents_port()
            return not self.is_up or "Ray runtime started" in log.read_text()

        wait_for(is_settled, 180)
        assert self.is_up, log.read_text()

    def _tell_agents_port(self):
        """`ray start` passes the raylet every port but this one. The raylet waits a fixed 15 s for
        its agent to write it to a file, and aborts if a busy machine starts the agent later."""
        draft = self._cluster.root / "port"
        for session in self._cluster.root.glob("ray/session_2*"):
            draft.write_text(str(self._ports()["dashboard-agent-listen"]))
            draft.replace(session / f"dashboard_agent_listen_port_{self._id}")

    def _spawn(self, log):
        cluster = self._cluster
        apart = [
            *(require("bwrap"), "--dev-bind", "/", "/", "--die-with-parent"),
            *("--unshare-pid", "--proc", "/proc", "--unshare-uts", "--hostname", self.name),
            *("--tmpfs", cluster.hidden, "--tmpfs", self.folder.parent),
            *("--bind", self.folder, self.folder, *self._binds, "--chdir", self.folder),
        ]
        ray = [
            *(Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats"),
            "--include-log-monitor=false",  # it polls every log, for drivers that ask for none
            *(f"--num-cpus={cluster.cpus}", f"--object-store-memory={80 << 20}"),
            *(f"--resources={json.dumps({self.name: 100})}", *self._options),
            *(f"--{name}-port={port}" for name, port in self._ports().items()),
        ]
        own = {"HOME": self.folder, "KANPROOF_HOME": self.state, "NODE_NAME": self.name}
        own["PGPASSWORD"] = PASSWORD  # the dispatcher does not send it
        own |= {"PYTHONUNBUFFERED": "1", "RAY_OVERRIDE_NODE_ID_FOR_TESTING": self._id}
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [*cluster.network.enter, *apart, *ray],
                env=_environment(own),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _ports(self):
        """A range of its own, since the nodes share one network."""
        first = 10_000 if self.name == "head" else 20_000
        ports = {name: first + n for n, name in enumerate(_PORTS.split())}
        return ports | {"max-worker": first + 9_999}

    @property
    def is_up(self):
        return self._process is not None and self._process.poll() is None

    def processes(self, word=""):
        """Those with this in their command line."""
        below = psutil.Process(self._process.pid).children(recursive=True) if self.is_up else []
        return [process for process in _alive(below) if word in command_line(process)]

    def kill(self):
        """All its processes at once, as when the power goes."""
        if self.is_up:
            doomed = self.processes()
            self._process.kill()
            self._process.wait()
            wait_for(lambda: not _alive(doomed))


class Cluster:
    def __init__(self, hidden, cpus=CPUS, **server_settings):
        self.hidden, self.cpus = hidden, cpus
        self._server_settings = server_settings

    def __enter__(self):
        require_library("ray")
        with ExitStack() as stack:
            # Not under /tmp, as the paths of Ray's sockets must be short.
            self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
            self.notes = self.root / "notes"
            self.notes.mkdir()
            self.network = stack.enter_context(Network())
            self.postgres = stack.enter_context(Postgres(self.network, **self._server_settings))
            self.relay = stack.enter_context(Relay(self.postgres.socket, self.root / "relay"))
            head = ["--head", "--include-dashboard=false", f"--temp-dir={self.root}/ray"]
            self.head = Node(self, "head", [*head, "--node-ip-address=127.0.0.1", "--num-gpus=0"])
            far = [f"--address={ADDRESS}", "--node-ip-address=127.0.0.2", "--num-gpus=2"]
            self.far = Node(self, "far", far, ("--bind", self.relay.folder, self.postgres.root))
            stack.callback(self.stop_ray)
            self.mend()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def mend(self):
        """Undo what a test has broken."""
        self.relay.mend()
        for node in (self.head, self.far):
            if not node.is_up:
                node.start()

    def stop_ray(self):
        """Until the next `mend`."""
        self.far.kill()
        self.head.kill()

    def spawn(self, *words, env=(), **options):
        """Start a command on the dispatcher's machine: the current folder, HOME and state."""
        kept = {name: os.environ[name] for name in ("HOME", "KANPROOF_HOME")}
        return subprocess.Popen(
            [*self.network.enter, *KANPROOF, *map(str, words)],
            env=_environment(kept | dict(env)),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
        )

    def kanproof(self, *words, env=()):
        with self.spawn(*words, env=env) as command:
            try:
                out, err = command.communicate(timeout=300)
            finally:
                command.kill()
        return Result(command.returncode, out, err)


def command_line(process):
    """Empty once it has gone, as any process may at any moment."""
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def _environment(own):
    path = os.pathsep.join([str(Path(sys.executable).parent), "/usr/local/bin", os.defpath])
    return {"PATH": path, **_RAY_SETTINGS, **{name: str(value) for name, value in own.items()}}


def _alive(processes):
    states = [(process, _status(process)) for process in processes]
    return [process for process, status in states if status != psutil.STATUS_ZOMBIE]


def _status(process):
    try:
        return process.status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE
