import pytest

from kanproof.agents.adapter import Account
from kanproof.agents.registry import adapter_for
from kanproof.config.values import BUILT_IN_AGENTS
from kanproof.model.errors import InvalidConfig
from kanproof.model.settings import Lane
from tests.support.agent_clis_offline import feed, start


@pytest.mark.parametrize("agent", BUILT_IN_AGENTS)
def test_each_built_in_agent_has_an_adapter(agent):
    assert adapter_for(Lane(name="a", agent=agent)).program == agent


def test_an_unknown_agent_is_refused_with_a_suggestion():
    with pytest.raises(InvalidConfig, match="Did you mean 'claude'"):
        adapter_for(Lane(name="a", agent="cluade"))


def test_another_package_can_provide_an_adapter(tmp_path, monkeypatch):
    (tmp_path / "my_adapter.py").write_text("class Mine:\n    program = 'my-agent'\n")
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(
        "[kanproof.agents]\nmine = my_adapter:Mine\nbroken = my_adapter:Gone\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert adapter_for(Lane(name="a", agent="mine")).program == "my-agent"
    with pytest.raises(InvalidConfig, match="cannot be loaded"):
        adapter_for(Lane(name="a", agent="broken"))


def test_a_command_gets_the_prompt_and_its_output_means_nothing():
    session = start(None, {"command": ("./agent", "go"), "args": ("--fast",)})
    assert session.launch.argv == ("./agent", "go", "--fast")
    assert session.launch.stdin == "- Do the card"
    assert feed(session, "401 usage limit") == "401 usage limit\n"
    assert session.close(1) == Account()
