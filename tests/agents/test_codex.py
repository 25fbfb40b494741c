"""The user's config.toml is Codex's to judge: whatever its shape, it must not trip us."""

import pytest

from kanproof.agents.codex import Codex
from kanproof.model.settings import Lane
from tests.support.agent_clis_offline import start


@pytest.mark.parametrize(
    "config",
    [
        'model_providers = "openai"',
        '[[model_providers]]\nenv_key = "MY_KEY"',
        "[model_providers]\nrequest_max_retries = 4",
        "[model_providers.mine]\nenv_key = true",
        "mcp_servers = false",
        '[[mcp_servers]]\ncommand = "mail-server"',
    ],
)
def test_a_table_of_the_wrong_shape_is_left_for_codex_to_report(config, scratch_home):
    (scratch_home / ".codex").mkdir()
    (scratch_home / ".codex/config.toml").write_text(config)
    assert start("codex").launch.argv[:2] == ("codex", "exec")
    missing = Codex().missing_login(Lane(name="a", agent="codex"))
    assert missing == scratch_home / ".codex/auth.json"
