import json
from pathlib import Path

from kanproof.cli.main import main
from tests.support.repos import make_repo


def test_init_makes_the_config_and_the_board_and_is_safe_to_repeat(capsys):
    make_repo(Path.cwd())
    assert main(["init", "--agent", "codex", "--check", "true", "--board", "Shop", "--json"]) == 0
    made = json.loads(capsys.readouterr().out)
    assert (made["created"], made["board"], made["lanes"]) == (True, "shop", ["builder"])
    assert Path(made["db_path"]).is_file()
    written = Path(made["config"]).read_text()

    assert main(["init", "--check", "false"]) == 0
    said = capsys.readouterr()
    assert said.out.startswith("Kept ")
    assert f"{made['db_path']}\n\nNext:\n  1. " in said.out
    assert "--check was not applied" in said.err
    assert Path(made["config"]).read_text() == written


def test_doctor_fails_on_an_error_but_not_on_a_warning(capsys):
    assert main(["doctor"]) == 1
    assert "fix: Run `kanproof init`" in capsys.readouterr().out
    make_repo(Path.cwd())
    Path("kanproof.toml").write_text('lanes.a.command = ["true"]\nlanding.checks = "false"')
    assert main(["doctor", "--skip-checks"]) == 0
    assert "They were not tried" in capsys.readouterr().out
    Path("kanproof.toml").write_text("[lanes")
    assert main(["doctor", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert not report["ok"]
    assert "kanproof.toml:1: not valid TOML" in report["findings"][0]["message"]
