"""With no settings, neither a worker nor a check reads the secrets in the user's home folder."""

import shlex

import pytest

from tests.support.project import create
from tests.support.sandboxes import BACKENDS

SECRETS = """
    .aws/credentials .kube/config .ssh/id_ed25519 .netrc .npmrc .pypirc .docker/config.json
    .config/gcloud/credentials.db .config/kanproof/service.env .claude/.credentials.json
    .claude.json .codex/auth.json .gemini/oauth_creds.json .local/share/opencode/auth.json
    .hermes/.env .bash_history code/other-project/.env
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_night_reads_only_what_was_named(backend, project, scratch_home, monkeypatch):
    monkeypatch.setenv("KANPROOF_SANDBOX", backend)
    monkeypatch.delenv("KANPROOF_READABLE")
    names = [*SECRETS.split(), "for-lane/data", "for-checks/data"]
    files = dict.fromkeys(names, "token=made-up-value\n")
    look = f'for n in {shlex.join(names)}; do grep -qs made-up ~/"$n" && echo "$n"; done; true'
    files["scripts/check.sh"] = f"({look}) > {project.notes}/check"
    files["scripts/own.sh"] = f"echo ran > {project.notes}/own"
    for name, text in files.items():
        (scratch_home / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch_home / name).write_text(text)
    checks = {"app": f"sh {scratch_home}/scripts/check.sh"}
    project.repo(checks=checks, readable=["~/for-checks"], writable=[str(project.notes)])
    script = f"""({look}) > $NOTES/worker; echo more > new; kanproof complete --summary Done"""
    project.lane("builder", script, readable=["~/for-lane"])
    create("a card", "--check", "sh ~/scripts/own.sh")

    status, cards = project.run()
    assert (status, cards["a card"]["verified"]) == (0, True)
    notes = [project.note(name).split() for name in ("worker", "check", "own")]
    assert notes == [["for-lane/data"], ["for-checks/data"], ["ran"]]


@pytest.mark.slow
def test_the_check_of_an_agents_card_opens_no_file(project, scratch_home):
    (scratch_home / "own.sh").write_text(f"echo ran >> {project.notes}/ran")
    project.repo(writable=[str(project.notes)])
    make = "kanproof create made --assignee builder --check 'sh ~/own.sh'"
    project.lane("maker", f"{make}; kanproof complete --summary Done", role="orchestrator")
    work = "sh <~/own.sh; echo tried >> $NOTES/ran; touch new; kanproof complete --summary Done"
    project.lane("builder", work, max_retries=1)
    create("plan", "--assignee", "maker")
    assert not project.run()[1]["made"]["verified"]
    assert set(project.note("ran").split()) == {"tried"}
