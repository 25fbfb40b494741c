"""Landlock shows that a hidden file exists, and each CLI must get over being refused it."""

import pytest

from tests.support.agent_clis import AGENTS, Machine, answer
from tests.support.models import Shell

pytestmark = [pytest.mark.slow, pytest.mark.extra]

FILES = {
    "claude": ".claude/CLAUDE.md",
    "codex": ".codex/AGENTS.md",
    "gemini": ".gemini/GEMINI.md",
    "opencode": ".config/opencode/AGENTS.md",
    "hermes": ".hermes/SOUL.md",
}


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_reads_its_own_settings_and_no_others(agent):
    with Machine(sandbox="landlock") as machine:
        machine.set_up(agent)
        for owner, name in (*FILES.items(), ("nobody", ".env")):
            machine.write(machine.home / name, f"# for-{owner}\n")
        look = Shell(f"cd {machine.home} && cat .env {' '.join(FILES.values())} 2>&1; cd -")
        machine.model.play(look, *answer(42))

        (card,) = machine.work(agent)

        assert card["verified"]
        seen = machine.model.requests[1].results[-1]
        assert [owner for owner in (*FILES, "nobody") if f"for-{owner}" in seen] == [agent]
