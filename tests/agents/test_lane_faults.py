"""What each CLI says when its lane cannot work. The words are those in the pinned versions."""

from pathlib import Path

import pytest

from kanproof.agents import gemini
from kanproof.model.errors import InvalidConfig
from kanproof.model.settings import Config, Lane
from kanproof.project import doctor
from tests.support.agent_clis_offline import feed, start


def trouble(session, *events):
    feed(session, *events)
    return getattr(session.close(1).trouble, "kind", None)


def test_codex():
    for message, kind in {
        "You hit your spend cap set in your workspace.": "usage_limit",
        "rate limit exceeded: slow down": "usage_limit",
        "To use Codex with your ChatGPT plan, upgrade to Plus": "login",
        "Selected model is at capacity. Please try a different model.": "outage",
        "We\u2019re currently experiencing high demand": "outage",
    }.items():
        assert (
            trouble(start("codex"), {"type": "turn.failed", "error": {"message": message}}) == kind
        )


def test_claude():
    def error(name):
        return {"type": "assistant", "error": name, "message": {"content": [{"text": "No"}]}}

    logins = "cloud_credential_error oauth_org_not_allowed account_on_hold verification_required"
    kinds = dict.fromkeys(logins.split(), "login")
    for name, kind in (kinds | {"overloaded": "outage", "model_not_found": "failing"}).items():
        assert trouble(start("claude"), error(name)) == kind
    assert trouble(start("claude", model="the-cards-own"), error("model_not_found")) is None


def test_a_login_that_gemini_no_longer_serves():
    words = "This client is no longer supported for Gemini Code Assist for individuals."
    for opening in (
        "Error authenticating: IneligibleTierError",
        "An unexpected critical error occurred",
    ):
        assert trouble(start("gemini"), f"{opening}: {words}") == "login"
    assert trouble(start("gemini"), {"type": "init", "session_id": "c1"}, words) is None


def test_gemini_does_not_start_where_it_would_ignore_a_lanes_tools(monkeypatch, tmp_path):
    monkeypatch.setattr(gemini, "SYSTEM_POLICIES", tmp_path)
    (tmp_path / "company.toml").touch()
    start("gemini")
    for lane in {"role": "reviewer"}, {"tools": ("read_file",)}:
        with pytest.raises(InvalidConfig, match="cannot limit the tools"):
            start("gemini", lane)
        lanes = {"a": Lane(name="a", agent="gemini", **lane)}
        assert "cannot limit the tools" in [*doctor.lanes(Config(lanes=lanes))][-1].message


def test_codex_can_read_the_certificate_that_it_is_told_of(monkeypatch):
    monkeypatch.setenv("CODEX_CA_CERTIFICATE", "/company/ca.pem")
    launch = start("codex").launch
    assert launch.env["CODEX_CA_CERTIFICATE"] == "/company/ca.pem"
    assert Path("/company/ca.pem") in launch.readable
