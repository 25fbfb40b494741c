import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from kanproof.checks import indexes
from kanproof.checks.indexes import Indexes
from kanproof.sandbox.policy import Host
from tests.support.netns import inside_network
from tests.support.programs import require
from tests.support.sandboxes import Site
from tests.support.toolchains import TOOLS, use

BASE = {
    "uv.lock": 'source = { registry = "https://a.test/simple" }\n'
    'sdist = { url = "https://b.test/x.tar.gz" }\n',
    "web/package-lock.json": '{"resolved": "https://c.test/x.tgz",\n"url": "https://sponsor.test"}',
    "requirements-dev.txt": "--extra-index-url=https://me:pw@d.test/simple\r\n",
    ".npmrc": "@acme:registry=https://e.test/\n",
    "Cargo.lock": 'source = "registry+https://forge.test/i"\nsource = "sparse+https://f.test/"\n',
    "pyproject.toml": '[project.urls]\nHome = "https://home.test"\n',
    "README.md": 'url = "https://readme.test"\n',
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(indexes, "_SETTINGS", indexes._SETTINGS.replace("/etc/", "~/etc/"))
    return Site(tmp_path, "none")


def test_the_base_names_indexes_and_later_work_does_not(site, monkeypatch):
    monkeypatch.setattr(indexes, "_QUESTIONS", {})
    repo = site.new_repo("repo")
    for files in (BASE, {"uv.lock": 'url = "https://later.test/x"\n'}):
        for name, text in files.items():
            site.file(repo / name, text)
        site.git("-C", repo, "add", ".")
        site.git("-C", repo, "commit", "-m", "Lock")
    found = set(Indexes(site.paths, repo, "HEAD~").find(()))
    assert found == {Host(f"{letter}.test", 443) for letter in "abcdef"}


def test_an_index_in_the_settings_says_where_its_files_are_once(site, monkeypatch):
    class Index(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'<a href="https://files.test/pip.whl"> {"dl": "https://dl.test/{a}"}')

    asked = []
    monkeypatch.setattr(indexes, "_QUESTIONS", {})
    site.file(
        Path.home() / ".pip/pip.conf",
        "[global]\nproxy = http://proxy.test\n# index-url = https://old.test\n"
        "extra-index-url =\n  http://127.0.0.1:3141/simple\n",
    )
    assert indexes.configured() == ["http://127.0.0.1:3141/simple"]
    packages = Indexes(site.paths, None, "HEAD")
    with inside_network(), HTTPServer(("127.0.0.1", 3141), Index) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        assert not list(packages.find(()))
        for _ in range(2):
            found = set(packages.find({"localhost"}))
            assert found == {
                Host("files.test", 443, True),
                Host("dl.test", 443, True),
            }
        server.shutdown()
    assert asked == ["/simple/pip/", "/simple/config.json"]


@pytest.mark.slow
@pytest.mark.parametrize("program", ["pip3", "bundled", "uv", "npm", "pnpm", "go", "cargo"])
def test_each_package_manager_reports_its_default_with_no_network(program, monkeypatch):
    monkeypatch.setenv("PATH", str(TOOLS / "javascript/node_modules/.bin"), prepend=os.pathsep)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    if program == "bundled":
        monkeypatch.setattr(indexes, "shutil", SimpleNamespace(which=lambda _: None))
    elif program in ("go", "cargo"):
        use(program, monkeypatch)
    else:
        require(program)
    with inside_network():
        urls = indexes._ask_tool(program.replace("bundled", "pip3"))
    assert len(urls) == 1 + (program == "go")  # its checksums have a host of their own
    assert all(url.startswith("https://") for url in urls)
