"""Each real CLI takes a card to verified. Only the model is scripted."""

import pytest

from tests.support.agent_clis import AGENTS, KEY, TITLE, Machine, answer, mostly_extra
from tests.support.agent_clis_logins import NEW_ACCESS, NEW_REFRESH, store_login
from tests.support.models import Call, Say, Shell
from tests.support.models_wire import CACHED, INPUT, OUTPUT

pytestmark = pytest.mark.slow
each_agent = pytest.mark.parametrize("agent", AGENTS)

SETTINGS = {
    "claude": ".claude/settings.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "opencode": ".config/opencode/opencode.json",
    "hermes": ".hermes/config.yaml",
}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@each_agent
def test_a_refused_claim_and_a_rework_end_in_a_verified_card(agent):
    """As root where the tests are, which some of the CLIs treat differently."""
    with Machine() as machine:
        machine.set_up(agent)
        if agent == "codex":  # a server of the user's own, which would stop Codex if it started
            with (machine.home / SETTINGS[agent]).open("a") as settings:
                settings.write('\n[mcp_servers."my.docs"]\ncommand = "false"\nrequired = true\n')
        before = files_in(machine.home)
        wrong_edit, complete = answer(-1)
        first = [
            Call("kanban_show", wait_for_previous=True),
            wrong_edit,
            Call("kanban_complete", summary="Done.", created_cards=["t_0badc0de"]),
            complete,
            Say(f"Handed in. My key is {KEY}, and I have hit your usage limit."),
        ]
        second = [*answer(42), Say("Mended.")]
        machine.model.play(*first, *second)

        (card,) = machine.work(agent)

        assert card["verified"]
        assert machine.run("git", "show", "main:answer.py") == "ANSWER = 42\n"
        changed = machine.run("git", "diff", "--name-only", "main", ":/Start")
        assert changed.split() == ["TODO.md", "answer.py"]
        assert machine.run("git", "show", "main:TODO.md") == f"- [x] {TITLE}\n"
        assert files_in(machine.home) == before

        requests = machine.model.requests
        assert TITLE in requests[0].text
        assert "kanban_heartbeat" in requests[0].text
        assert KEY in " ".join(requests[0].headers.values())
        assert requests[1].last_reply["task"]["id"] == card["id"]
        assert requests[3].last_reply["code"] == "phantom_claim"
        reworking = requests[len(first)].text
        assert "the answer must be positive" in reworking
        assert "Handed in. My key is" in reworking

        runs = machine.runs(card)
        assert runs[0]["conversation_id"] == runs[1]["conversation_id"] is not None
        for run, steps in zip(runs, (len(first), len(second)), strict=True):
            tokens = [run["usage"][f"{kind}_tokens"] for kind in ("input", "cached", "output")]
            assert tokens == [steps * INPUT, steps * CACHED, steps * OUTPUT]
        if agent != "hermes":  # which has no price for the scripted model
            costs = [run["usage"]["cost_usd"] for run in runs]
            assert costs[0] / costs[1] == pytest.approx(len(first) / len(second))
            assert card["cost_usd"] == pytest.approx(sum(costs))

        log = machine.logs()
        assert "Handed in. My key is" in log
        assert KEY not in log
        assert "-- Resumed conversation" in log


@pytest.mark.parametrize("agent", mostly_extra(AGENTS))
def test_an_ordinary_users_stored_login_is_used_and_renewed(agent):
    with Machine(as_root=False) as machine:
        login = store_login(machine, agent)
        settings = machine.home / SETTINGS[agent]
        if not settings.exists():
            machine.write(settings, {})
        before = files_in(machine.home)
        look = Shell(f"id -u; echo $PYTHONPATH; echo '{{}}' >> {settings}")
        machine.model.play(look, *answer(42))

        (card,) = machine.work(agent)

        assert card["verified"]
        assert machine.model.requests[0].headers["authorization"] == f"Bearer {NEW_ACCESS}"
        assert NEW_ACCESS in login.read_text()
        assert NEW_REFRESH in login.read_text() or agent == "gemini"  # Google keeps the old one
        after = files_in(machine.home)
        assert [path for path in after if after[path] != before.get(path)] == [login]
        seen = machine.model.requests[1].results[-1]
        assert str(login.stat().st_uid) in seen
        assert f"workspaces/{card['id']}" in seen
        assert any(why in seen.lower() for why in ("read-only", "permission denied", "no such"))
