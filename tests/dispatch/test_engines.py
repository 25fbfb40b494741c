"""What `engine = "ray"` says when it cannot work. None of this gets as far as starting Ray."""

import socket

import pytest
from msgspec import json

from kanproof.cluster import ray_client
from kanproof.cluster.engine import check_health
from kanproof.model.settings import NodeHealth
from tests.support.programs import require_library
from tests.support.project import ask, card, cli, create


@pytest.fixture
def with_ray(project, postgres, chosen_database, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("KANPROOF_DB", postgres.new_board())
    project.set(engine="ray")
    project.lane("only", "true")
    return project


@pytest.mark.sqlite_only
def test_a_sqlite_board_is_refused(project):
    project.set(engine="ray")
    project.lane("only", "true")

    assert "this one is a SQLite file" in card(create())["reason"]
    assert "this one is a SQLite file" in cli("run").err


def test_a_missing_extra_is_named(with_ray, monkeypatch):
    monkeypatch.setattr(ray_client, "find_spec", lambda _: None)

    assert "pip install '.[ray]'" in cli("dispatch").err


def test_no_cluster_is_ever_started(with_ray, monkeypatch):
    require_library("ray")
    assert "Kanproof starts none" in cli("dispatch").err

    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert "RAY_ADDRESS must be the head's address" in cli("dispatch").err


def test_cards_wait_for_a_cluster_that_is_down_and_say_so(with_ray):
    require_library("ray")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with_ray.set(ray_address=f"127.0.0.1:{closed.getsockname()[1]}")
        card_id = create()

        assert with_ray.run()[0] == 3

    assert "cannot be reached" in card(card_id)["reason"]
    assert ask("runs", card_id) == []


def test_a_node_with_another_version_says_so_without_opening_the_board():
    found = json.decode(check_health(("0.0.0", b"not even read")), type=NodeHealth)

    assert found.fault.endswith("and the dispatcher 0.0.0")
