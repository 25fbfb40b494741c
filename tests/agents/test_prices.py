"""Budgets for the agents that report only tokens."""

import socket
from pathlib import Path

import genai_prices
import pytest

from kanproof.agents.registry import check_reports_cost
from kanproof.model.errors import InvalidConfig
from kanproof.model.settings import Lane
from tests.support.agent_clis_offline import feed, start
from tests.support.project import card, cli, create

MILLION = 1_000_000


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CODEX_HOME", raising=False)


def gemini_result(model):
    tokens = {"input_tokens": 3 * MILLION, "cached": 2 * MILLION, "output_tokens": MILLION // 2}
    return {"type": "result", "stats": {"models": {model: tokens | {"total_tokens": 4 * MILLION}}}}


def test_tokens_are_priced_by_kind_with_no_network(monkeypatch):
    """As a thousand short requests: the second model costs more in a long one."""
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it called out"))
    codex, gemini = start("codex", model="gpt-5"), start("gemini")
    tokens = {"input_tokens": 3 * MILLION, "cached_input_tokens": 2 * MILLION}
    feed(codex, {"type": "turn.completed", "usage": tokens | {"output_tokens": MILLION}})
    feed(gemini, gemini_result("gemini-3-pro-preview"))
    short = genai_prices.Usage(input_tokens=3000, cache_read_tokens=2000, output_tokens=1000)
    for session, model in [(codex, "gpt-5"), (gemini, "gemini-3-pro-preview")]:
        listed = float(genai_prices.calc_price(short, model).total_price)
        assert session.close(0).usage.cost_usd == pytest.approx(1000 * listed) != 0


@pytest.mark.parametrize(("budget", "trouble"), [(None, None), (5, "unpriced")])
def test_a_model_with_no_price_pauses_a_lane_that_has_a_budget(budget, trouble):
    session = start("gemini", budget_usd=budget)
    feed(session, gemini_result("home-made"))
    account = session.close(0)
    assert (account.usage.cost_usd, account.trouble and account.trouble.kind) == (None, trouble)


def test_codex_needs_a_model_whose_price_is_known():
    lane = Lane(name="builder", agent="codex")
    for model, why in [(None, "which model"), ("home-made", "no price is known for home-made")]:
        with pytest.raises(InvalidConfig, match=why):
            check_reports_cost(lane, model)
    (Path.home() / ".codex").mkdir()
    (Path.home() / ".codex/config.toml").write_text('model = "gpt-5"')
    check_reports_cost(lane, None)
    with pytest.raises(InvalidConfig, match="which model"):
        check_reports_cost(Lane(name="builder", agent="codex", args=("-m", "other")), None)


@pytest.mark.slow
def test_a_run_that_no_budget_could_stop_is_not_started(project):
    project.lane("builder", 'touch "$NOTES/ran"')
    card_id = create("a card", "--budget-usd", "1")
    assert cli("run").status == 3
    assert "cannot be enforced on lane builder" in card(card_id)["reason"]
    assert not (project.notes / "ran").exists()
