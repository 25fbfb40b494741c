"""Files that `copy` gives to workers and checks."""

from pathlib import Path

import pytest

from kanproof.model.settings import Landing
from kanproof.sandbox.environment import copied_secrets
from kanproof.util.globs import expand
from tests.support.project import card, cli, create
from tests.support.repos import git, write


@pytest.mark.slow
def test_globs_are_copied_masked_in_every_log_and_never_handed_in(project, harness):
    show = "cat .env.local api/.env.test && test ! -e .env"
    repo = project.folder
    project.repo(checks={"show": show}, copy=[".env.*", "*/.env.t*", "*.pem"])
    files = {".env.local": "A=first-value\n", "api/.env.test": "B='second value'\n"}
    write(repo, files | {".env": "C=not-given\n"})
    project.lane("builder", f"{show} && echo work > work.txt && git add -Af && kanproof complete")
    card_id = create()

    done = cli("run")

    assert card(card_id)["verified"], done.out
    assert done.err.count("matches nothing") == 1
    assert "`copy` has *.pem" in done.err
    assert ".env" not in git(repo, "ls-tree", "-r", "main")
    logs = [log.read_text() for log in Path(harness.person.paths.home).rglob("*.log")]
    assert sum("A=[masked]\nB='[masked]'" in log for log in logs) >= 2  # a worker's and a check's
    assert not [log for log in logs if "first-value" in log or "second value" in log]


def test_values_are_found_in_files_as_people_save_them(tmp_path):
    files = {
        ".env": "\ufeffFIRST=first-value\r\nexport PIN_KEY=123456\r\nMODE=development\r\n",
        "keys/account.json": '{"type": "service_account", "private_key": "from-json"}',
        "keys/id": "-----BEGIN KEY-----\nb3BlbnNzaC1rZXk0djEAAAAA\n-----END KEY-----\n",
        "app/[id]/.env": "A=in-brackets",
    }
    write(tmp_path, files | {".git/.env": "A=never-copied"})
    found = copied_secrets(Landing(repo=str(tmp_path), copy=("**/.env", "keys")))
    wanted = {"first-value", "123456", "from-json", "b3BlbnNzaC1rZXk0djEAAAAA", "in-brackets"}
    assert set(found) == wanted
    assert expand(tmp_path, ["app/[id]/.env"]) == ["app/[id]/.env"]
