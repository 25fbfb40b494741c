from pathlib import Path

import pytest

from kanproof.board import registry
from kanproof.model.errors import InvalidConfig
from kanproof.model.settings import Config
from kanproof.util.postgres_url import socket_paths, split


@pytest.mark.parametrize(
    ("typed", "shown", "password"),
    [
        ("postgres://ada@db/shop", "ada@db/shop", None),
        ("PostgreSQL://ada:p%40ss@db:5432/shop", "ada@db:5432/shop", "p@ss"),
        ("postgresql://ada:p@s/s?w#d:@db/shop", "ada@db/shop", "p@s/s?w#d:"),
        ("postgresql://ada:12/34@db/shop", "ada@db/shop", "12/34"),
        ("postgresql://db/shop?password=a@b&user=ada", "db/shop?user=ada", "a@b"),
        ("postgresql://db/shop?user=ada&password=pw", "db/shop?user=ada", "pw"),
        ("postgresql://db:5432/shop?user=ada@corp", "db:5432/shop?user=ada@corp", None),
        ("postgresql://ada:pw@db/shop?user=ada@corp", "ada@db/shop?user=ada@corp", "pw"),
        ("postgresql://db:1/s?keepalives=1&user=a@b", "db:1/s?keepalives=1&user=a@b", None),
        ("postgresql://[::1]:5432/shop", "[::1]:5432/shop", None),
    ],
)
def test_a_password_is_taken_out_of_its_url(typed, shown, password):
    assert split(typed) == (f"postgresql://{shown}", password)


@pytest.mark.parametrize(
    "typed", ["host=db dbname=shop password=s3cret", "postgresql:/ada:s3cret@db/shop"]
)
def test_what_was_meant_for_a_server_does_not_become_a_file(typed):
    with pytest.raises(InvalidConfig, match="by a URL") as refusal:
        registry.locate(Config(), db=typed)
    assert "s3cret" not in str(refusal.value)


def test_another_scheme_is_refused_without_quoting_the_rest():
    with pytest.raises(InvalidConfig, match="no mysql:// boards") as refusal:
        split("mysql://ada:s3cret@db/shop")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "folder"),
    [
        ("postgresql:///shop", "/run/postgresql"),
        ("postgresql://ada@localhost:5433/shop", "/run/postgresql"),
        ("postgresql://%2Fsrv%2Fpg/shop", "/srv/pg"),
        ("postgresql://ada@/shop?host=/srv/pg", "/srv/pg"),
        ("postgresql://db.example/shop", None),
    ],
)
def test_the_sockets_of_a_server_on_this_machine_are_found(url, folder, monkeypatch):
    monkeypatch.delenv("PGHOST", raising=False)
    assert socket_paths(url)[:1] == ([Path(folder)] if folder else [])
