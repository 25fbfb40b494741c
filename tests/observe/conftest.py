from contextlib import ExitStack

import pytest

from tests.support.sinks import Server


@pytest.fixture
def servers(monkeypatch):
    """Starts a server on loopback each time it is called."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Server())


@pytest.fixture
def sink(servers):
    return servers()


@pytest.fixture
def backend(servers, monkeypatch):
    server = servers()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
    return server
