"""A real Gitea server, in a network that has only loopback, with one repository.

It listens on a Unix socket. The test uses that, and a relay gives it a port inside the network.
"""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.agent_clis import NOBODY, TOOLS
from tests.support.netns import Network
from tests.support.programs import missing, require
from tests.support.project import wait_for

SETTINGS = """\
WORK_PATH = {root}
RUN_USER = {user}
[server]
PROTOCOL = http+unix
HTTP_ADDR = {root}/socket
ROOT_URL = {url}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
PATH = {root}/gitea.db
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = 10
[cron.update_checker]
ENABLED = false
[log]
LEVEL = warn
"""


class Gitea:
    def __enter__(self):
        if not (TOOLS / "gitea").exists():
            missing("gitea is not installed: run .ci/install-gitea")
        with ExitStack() as stack:
            self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
            self.network = stack.enter_context(Network())
            listener = stack.enter_context(self.network.listen())
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self.on_request = lambda piece: None  # given each piece once it has been passed on
            self._configure()
            self._gitea("migrate")
            self.tokens = {name: self._add_user(name) for name in ("owner", "colleague")}
            server = subprocess.Popen(self._command("web"), **self._options(), stdout=self._log)
            stack.callback(server.wait)
            stack.callback(server.kill)
            wait_for(lambda: server.poll() is not None or (self.root / "socket").exists())
            assert server.poll() is None, (self.root / "log").read_text()
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()
        self._log.close()

    def ask(self, method, path, body=None, *, user="owner"):
        connection = http.client.HTTPConnection("localhost")
        connection.sock = self._connect()
        headers = {"Authorization": f"token {self.tokens[user]}"}
        headers["Content-Type"] = "application/json"
        connection.request(method, f"/api/v1{path}", body and json.dumps(body), headers)
        response = connection.getresponse()
        said = response.read()
        connection.close()
        assert response.status < 300, f"{method} {path}: {response.status} {said}"
        return json.loads(said) if said else None

    def on_loopback(self):
        """An address outside its network, for a client in the test's own process."""
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        self._stack.callback(listener.shutdown, socket.SHUT_RDWR)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    def _configure(self):
        is_root = os.geteuid() == 0  # which Gitea refuses to be
        user = "nobody" if is_root else subprocess.check_output(["id", "-un"], text=True).strip()
        (self.root / "app.ini").write_text(SETTINGS.format(root=self.root, url=self.url, user=user))
        self._log = (self.root / "log").open("w")
        self._as_user = []
        self._user = user
        if is_root:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", self.root], check=True)
            ids = (f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
            self._as_user = [require("setpriv"), *ids]

    def _add_user(self, name):
        said = self._gitea(
            *("admin", "user", "create", "--username", name, "--password", "made-up-password"),
            *("--email", f"{name}@example.invalid", "--must-change-password=false"),
            *("--access-token", "--access-token-scopes", "write:repository,write:issue,write:user"),
        )
        return next(line for line in said.splitlines() if "Access token" in line).split()[-1]

    def _gitea(self, *words):
        done = subprocess.run(self._command(*words), **self._options(), stdout=subprocess.PIPE)
        assert done.returncode == 0, done.stdout
        return done.stdout.decode()

    def _command(self, *words):
        program = (TOOLS / "gitea").resolve()
        return [*self.network.enter, *self._as_user, program, "-c", self.root / "app.ini", *words]

    def _options(self):
        path = f"{(TOOLS / 'gitea').resolve().parent}:/usr/bin:/bin"
        env = {"HOME": str(self.root), "PATH": path, "USER": self._user}
        return {"env": env, "cwd": self.root, "stderr": subprocess.STDOUT}

    def _connect(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.root / "socket"))
        return connection

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _tell(self, piece):
        self.on_request(piece)

    def _relay(self, client):
        with client, self._connect() as server:
            answers = threading.Thread(target=_copy, args=(server, client), daemon=True)
            answers.start()
            _copy(client, server, self._tell)
            answers.join()


def _copy(source, target, seen=lambda piece: None):
    with suppress(OSError):
        while piece := source.recv(65536):
            target.sendall(piece)
            seen(piece)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
