"""Every server here is the test's own, in a network that has only loopback."""

import os
import socket
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from kanproof.checks.indexes import Indexes
from kanproof.checks.network import CLOSED, explain_failure, network_for, with_network
from kanproof.process.command import run
from kanproof.process.process_tree import ProcessTree
from kanproof.sandbox import hosts, own_ports
from kanproof.sandbox.environment import allowed_environment
from tests.support.agent_clis import Machine
from tests.support.netns import inside_network
from tests.support.postgres import PASSWORD, Postgres
from tests.support.programs import require
from tests.support.project import wait_for
from tests.support.sandboxes import PATIENCE

PUBLIC, PRIVATE = "11.22.33.44", "10.1.2.3"


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append((self.command, self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.server.server_address[0]} {len(body)}".encode())

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.asked.append((self.command, self.path, self.headers["Proxy-Authorization"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = False

    def log_message(self, *_):
        pass


@pytest.fixture
def world(monkeypatch):
    """Names resolve as `names` says, and PUBLIC counts as another machine's."""
    names, looked_up, real = {}, [], socket.getaddrinfo

    def look_up(name, *rest, **options):
        if not hosts.as_address(name):
            looked_up.append(name)
            if name not in names:
                raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return real(names.get(name, name), *rest, **options)

    def serve(address, port):
        server = stack.enter_context(ThreadingHTTPServer((address, port), Echo))
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return server.asked

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket, "getfqdn", str)
    monkeypatch.setattr(hosts, "_is_this_machine", lambda address: address != PUBLIC)
    monkeypatch.setattr(Indexes, "find", lambda *_: ())
    with inside_network(PUBLIC, PRIVATE), ExitStack() as stack:
        yield SimpleNamespace(serve=serve, names=names, looked_up=looked_up)


def command(site, line, setting=(), granted=(), optional=()):
    plain = site.command(line)
    plain = replace(plain, env=allowed_environment(granted) | plain.env)
    packages = Indexes(site.paths, None, "HEAD")
    return with_network(plain, network_for(setting, plain.env, packages, optional=optional))


def fetch(site, *requests, **options):
    """What curl prints for each request, or `no`; and the hosts that were refused."""
    line = "".join(f"{require('curl')} -sf {each} || printf no; echo; " for each in requests)
    finished = run(command(site, line, **options), timeout=PATIENCE)
    return finished.tail.splitlines(), finished.refused_hosts


def test_the_proxy_passes_allowed_hosts_and_names_the_others(confined, world):
    world.names.update({"a.test": PUBLIC, "x.b.test": PUBLIC, "c.test": PUBLIC})
    world.names.update({"inner.b.test": PRIVATE, "own.b.test": "127.0.0.1", "lan.test": PRIVATE})
    asked = [world.serve(address, 80) for address in (PUBLIC, PRIVATE, "127.0.0.1")]
    (confined.workdir / "big").write_bytes(bytes(3_000_000))
    answers, refused = fetch(
        confined,
        *("a.test/one?q", "-p x.b.test/two", "--data-binary @big a.test/three", "lan.test/four"),
        *("c.test", "-p inner.b.test", "own.b.test", "a.test:8080", PRIVATE, "stats.test"),
        *("localhost", "--noproxy '' localhost", f"--noproxy '*' {PUBLIC}"),
        setting=("a.test", "*.b.test", "lan.test:80"),
        optional=("stats.test",),
    )
    assert answers == [*[f"{PUBLIC} 0"] * 2, f"{PUBLIC} 3000000", f"{PRIVATE} 0", *["no"] * 9]
    paths = [[path for _, path, _ in each] for each in asked]
    assert paths == [["/one?q", "/two", "/three"], ["/four"], []]
    assert refused[:5] == ("c.test", "inner.b.test:80", "own.b.test:80", "a.test:8080", PRIVATE)
    assert "stats.test" not in refused
    # Once for each connection, and never for a refused name, which could itself carry a secret.
    assert (world.looked_up.count("x.b.test"), world.looked_up.count("c.test")) == (1, 0)


def test_the_users_proxy_is_used_but_not_shown(confined, world, monkeypatch):
    world.names.update({"near.test": PUBLIC, "inner.test": PRIVATE})
    upstream, direct = world.serve("127.0.0.1", 3128), world.serve(PUBLIC, 80)
    for name in ("http_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "http://me:p%40ss@127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", "near.test")
    answers, refused = fetch(
        confined,
        *("far.test/one", "-p far.test/two", "near.test", "other.test", "inner.test"),
        "-V >/dev/null && env | grep me:",
        setting=("far.test", "near.test", "inner.test"),
    )
    assert answers == ["127.0.0.1 0", "127.0.0.1 0", f"{PUBLIC} 0", "no", "no", "no"]
    login = "Basic bWU6cEBzcw=="
    assert upstream[:2] == [
        ("GET", "http://far.test/one", login),
        ("CONNECT", "far.test:80", login),
    ]
    assert (len(upstream), len(direct), refused) == (3, 1, ("other.test", "inner.test:80"))


def test_granted_hosts_need_no_proxy_and_a_closed_network_has_none(confined, world, monkeypatch):
    for address, port in (("127.0.0.1", 5432), ("127.0.0.1", 6379), (PRIVATE, 3306)):
        world.serve(address, port)
    monkeypatch.setenv("DATABASE_URL", "postgres://localhost/shop")
    monkeypatch.setenv("DB_HOST", f"{PRIVATE}:3306")
    monkeypatch.setenv("REDIS_URL", "redis://localhost")
    requests = [
        f"--noproxy '*' {each}" for each in ("localhost:5432", "$DB_HOST", "127.0.0.1:6379")
    ]
    granted = ("DATABASE_URL", "DB_HOST")
    assert fetch(confined, *requests, granted=granted)[0] == ["127.0.0.1 0", f"{PRIVATE} 0", "no"]
    assert "no" not in fetch(confined, *requests, granted=granted, setting="open")[0]
    reach = command(confined, f"curl -s localhost:5432 || curl -s {PRIVATE}:3306", granted=granted)
    assert run(with_network(reach, CLOSED), timeout=PATIENCE).exit.code == 7
    if confined.backend == "bubblewrap":  # under Landlock the command asks the real DNS
        world.names["db.test"] = PRIVATE
        found = fetch(confined, "--noproxy '*' db.test:3306", setting=("db.test:3306",))
        assert found[0] == [f"{PRIVATE} 0"]


SERVER = """
import select, socket, sys
servers = [socket.create_server(("", 3000)), socket.create_server(("::", 3001), family=10)]
for server, address in zip(servers, [("localhost", 3000), ("::1", 3001)]):
    socket.create_connection(address, 30).sendall(sys.argv[1].encode())
    print(server.accept()[0].recv(9).decode(), end=" ")
print(flush=True)
select.select([], [], [])
"""


@pytest.mark.parametrize("as_in_docker", [False, True])
def test_no_two_commands_share_a_port(confined, world, monkeypatch, as_in_docker):
    if as_in_docker:
        monkeypatch.setattr(own_ports, "_borrow", lambda *_: None)
    monkeypatch.setenv("BASE_URL", "http://localhost:3000")  # the command's own server
    with ExitStack() as stack:
        for name in ("one", "two"):
            argv = (sys.executable, "-ISc", SERVER, name)
            tree = stack.enter_context(ProcessTree(command(confined, argv, granted=["BASE_URL"])))
            output = b""
            while not output.endswith(b"\n") and tree.ready(PATIENCE):
                output += tree.read()
            assert output.decode().split() == [name, name]
        look = command(confined, "curl -s localhost:3000", granted=["BASE_URL"])
        assert run(look, timeout=PATIENCE).exit.code == 7
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", 3000))


def test_udp_and_multipath_tcp_do_not_get_out(confined, world):
    attempts = f"""
import socket
for kind in ((2, 0), (1, 262)):
    try:
        out = socket.socket(2, *kind)
        out.sendto(b"x", ("{PUBLIC}", 53)) if kind[0] == 2 else out.connect(("{PUBLIC}", 80))
        print(kind[0])
    except OSError:
        pass
"""
    world.serve(PUBLIC, 80)
    finished = run(command(confined, (sys.executable, "-ISc", attempts)), timeout=PATIENCE)
    admitted = "use UDP" in confined.command(":").sandbox.backend.limits
    assert (finished.exit.code, finished.tail) == (0, "2\n" * admitted)


def test_a_command_leaves_no_descriptor_behind(confined, world):
    before = set(os.listdir("/proc/self/fd"))
    assert run(command(confined, ":", setting=("localhost:5432",)), timeout=PATIENCE).succeeded
    assert set(os.listdir("/proc/self/fd")) <= before


def test_a_connection_ends_with_its_command_though_the_server_keeps_it(confined, world):
    with socket.create_server(("127.0.0.1", 5432)):  # it never reads, nor closes
        before = set(threading.enumerate())
        line = "curl -s -m 0.3 --noproxy '' localhost:5432 -p"
        run(command(confined, line, setting=("localhost:5432",)), timeout=PATIENCE)
        wait_for(lambda: set(threading.enumerate()) <= before)


def test_a_failed_check_is_told_of_this_machines_servers_that_it_names(confined, world):
    for port in (5432, 6379, 3306, 9200, 8000):
        world.serve("127.0.0.1", port)
    line = """
        echo 'server at "localhost" (127.0.0.1), port 5432 failed' "('127.0.0.1', 3306)"
        echo ECONNREFUSED ::1:9200 localhost:8000 localhost:3000; curl -sS localhost:6379
    """
    check = command(confined, line, setting=("localhost:8000",))
    lines = explain_failure(check, run(check, timeout=PATIENCE))
    named = [line.split('"')[1] for line in lines]
    assert named == [f"localhost:{port}" for port in (5432, 3306, 9200, 6379)]


NIGHT = """
[lanes.builder]
command = "curl -s docs.test; python query.py && echo 'ANSWER = 2' > answer.py"
complete_on_exit = true
max_retries = 1
env = ["DATABASE_URL"]

[landing]
env = ["DATABASE_URL"]
canary = false
checks = { tests = "curl -s localhost:5432; test $? = 52" }  # it answers, though not in HTTP
"""
QUERY = "import os, psycopg\npsycopg.connect(os.environ['DATABASE_URL']).execute('SELECT 1')\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "sandbox", ["bubblewrap", pytest.param("landlock", marks=pytest.mark.extra)]
)
def test_a_night_with_a_database_a_refused_host_and_a_hidden_check(sandbox):
    with Machine(sandbox=sandbox, as_root=False) as machine, Postgres(machine.network):
        machine.env["DATABASE_URL"] = f"postgresql://guarded:{PASSWORD}@localhost/postgres"
        machine.write("query.py", QUERY)
        machine.run("sh", "-c", "git add . && git commit -qm Query")
        machine.write("kanproof.toml", NIGHT)
        closed = 'curl -s localhost:5432; test $? = 7 && test -z "$HTTPS_PROXY"'
        first = machine.kanproof("create", "Answer", "--hidden-check", closed)["id"]
        assert machine.kanproof("run")["cards"][0]["verified"]
        (comment,) = machine.kanproof("show", first)["comments"]
        assert 'add `network = ["docs.test"]` to [lanes.builder]' in comment["body"]
        machine.write("kanproof.toml", NIGHT.replace("localhost:5432", "cdn.test"))
        machine.kanproof("create", "Again")
        said = machine.run("sh", "-c", "kanproof run 2>&1 || true")
        assert 'add `network = ["cdn.test"]` to [landing]' in said
