import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kanproof.util import http
from tests.support.programs import require


class EchoHost(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(self.headers["Host"].encode())


@pytest.fixture
def port(tmp_path):
    """Of a server on this machine with a self-signed certificate for files.example."""
    require("openssl")
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=files.example -addext subjectAltName=DNS:files.example"
    subprocess.run(f"{make} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with HTTPServer(("127.0.0.1", 0), EchoHost) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def get(url, limit=100, **options):
    return http.send("GET", url, {}, limit=limit, ip_address="127.0.0.1", **options).body.decode()


def test_a_body_is_read_only_up_to_its_limits(port, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    url = f"https://files.example:{port}/"
    assert (get(url, limit=5), get(url, limit=13, tail=7)) == ("files", "example")
    with pytest.raises(ConnectionError, match="took over"):
        get(url, seconds=-1)


def test_a_certificate_must_be_trusted_by_the_system_and_name_the_host(port, tmp_path, monkeypatch):
    with pytest.raises(ConnectionError, match="certificate verify failed") as failure:
        get(f"https://files.example:{port}/?signature=secret")
    assert "secret" not in str(failure.value)

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    assert get(f"https://files.example:{port}/") == f"files.example:{port}"
    with pytest.raises(ConnectionError, match="mismatch"):
        get(f"https://other.example:{port}/")
