"""A real PostgreSQL server, in a network that has only loopback, reached by its Unix socket.

with Postgres() as server:
    url = server.new_board()
    server.restart()
"""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from urllib.parse import quote, urlsplit

import psycopg

from kanproof.store import schema
from tests.support.agent_clis import NOBODY, TOOLS
from tests.support.boards import empty
from tests.support.netns import Network
from tests.support.programs import missing, require
from tests.support.project import wait_for

PASSWORD = "made-up-s3cret"  # that of the user `guarded`. `kanproof` and `admin` need none
ACCESS = (
    "local all guarded scram-sha-256\nlocal all all trust\nhost all all 127.0.0.0/8 scram-sha-256\n"
)
# A locale that sorts unlike SQLite, as most servers' does.
LOCALE = ("--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US")


class Postgres:
    def __init__(self, network=None, **settings):
        """`settings` are the server's own. Without `fsync` it still survives being killed."""
        self.network = network
        self._settings = {"fsync": "off", "shared_buffers": "32MB", "listen_addresses": "127.0.0.1"}
        self._settings |= settings
        self._numbers = count(1)
        self._server = None
        self._has_spare = False

    def __enter__(self):
        if not (TOOLS / "postgres").exists():
            missing("PostgreSQL is not installed: run .ci/install-postgres")
        with ExitStack() as stack:
            self.root, self._data = (
                Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
                for parent in ("/var/tmp", self._place_for_data())
            )
            self.network = self.network or stack.enter_context(Network())
            self.socket = self.root / ".s.PGSQL.5432"
            if os.geteuid() == 0:
                os.chown(self.root, NOBODY, NOBODY)
                os.chown(self._data, NOBODY, NOBODY)
            self._initialize()
            stack.callback(self.stop, crash=True)
            self.start()
            self.admin("CREATE ROLE kanproof LOGIN")
            self.admin(f"CREATE ROLE guarded LOGIN PASSWORD '{PASSWORD}' IN ROLE kanproof")
            self.admin("CREATE DATABASE migrated OWNER kanproof")
            schema.connect(self.url("migrated")).close()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        settings = self._settings | {"unix_socket_directories": self.root}
        options = [f"--{name}={value}" for name, value in settings.items()]
        self._server = self._spawn("postgres", "-D", self._data, *options)
        wait_for(lambda: self._server.poll() is not None or self._answers())
        assert self._server.poll() is None, (self.root / "log").read_text()

    def stop(self, *, crash=False):
        """After a `crash` the next start recovers from the write-ahead log."""
        self._server.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._server.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def new_board(self, *, password=False, migrated=True, folder=None):
        """The URL of a database of its own, which is some hundreds of files."""
        name = f"board{next(self._numbers)}"
        template = "migrated" if migrated else "template0"
        self.admin(f"CREATE DATABASE {name} OWNER kanproof TEMPLATE {template}")
        return self.url(name, f"guarded:{PASSWORD}" if password else "kanproof", folder)

    def emptied_board(self, *, password=False):
        """The same database each time, as new. Those who were using it are cut off."""
        if not self._has_spare:
            self._has_spare = True
            self.admin("CREATE DATABASE spare OWNER kanproof TEMPLATE migrated")
        self.admin("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'spare'")
        with schema.connect(self.url("spare")) as db:
            empty(db)
        return self.url("spare", f"guarded:{PASSWORD}" if password else "kanproof")

    def url(self, database, user="kanproof", folder=None):
        """`folder` holds another socket that leads here, such as a relay's that a test can cut."""
        return f"postgresql://{user}@/{database}?host={quote(str(folder or self.root))}"

    def over_tcp(self, url, port=5432):
        """The same board, with a password, for a process inside the server's network."""
        return f"postgresql://guarded:{PASSWORD}@127.0.0.1:{port}{urlsplit(url).path}"

    def admin(self, sql, parameters=None, database="postgres"):
        """The rows of one statement, run by the superuser."""
        with psycopg.connect(self.url(database, "admin"), autocommit=True) as connection:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else []

    def _place_for_data(self):
        """Memory, where there is room: on a disk, deleting its files can take a minute."""
        has_room = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 2**31
        return "/dev/shm" if has_room and self._settings["fsync"] == "off" else "/var/tmp"

    def _answers(self):
        return psycopg.pq.PGconn.ping(self.url("postgres", "admin").encode()) == psycopg.pq.Ping.OK

    def _initialize(self):
        made = self._spawn("initdb", "--no-sync", "--username=admin", *LOCALE, self._data)
        assert made.wait() == 0, (self.root / "log").read_text()
        (self._data / "pg_hba.conf").write_text(ACCESS)

    def _spawn(self, program, *arguments):
        as_nobody = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        user = as_nobody if os.geteuid() == 0 else []
        path = (TOOLS / "postgres").resolve().with_name(program)
        tied = [require("setpriv"), *user, "--pdeathsig=QUIT"]  # so that it ends with the tests
        with open(self.root / "log", "ab") as log:
            return subprocess.Popen(
                [*self.network.enter, *tied, path, *arguments],
                cwd=self.root,
                env={"HOME": str(self.root), "PATH": os.defpath},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
