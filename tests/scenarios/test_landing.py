"""Whole runs, from a worker to the base, in repositories as users have them."""

import subprocess
from pathlib import Path

import pytest

from tests.support import proof, repos
from tests.support.programs import require
from tests.support.project import ask, card, cli, create

pytestmark = pytest.mark.slow


def test_an_approving_reviewer_and_a_claimed_push_do_not_make_nothing_into_work(project):
    project.repo()
    project.lane(
        "builder",
        """
        kanproof complete --summary 'Pushed' --artifact commit:$(git rev-parse HEAD) --json \\
            > "$NOTES/claimed"
        kanproof complete --summary 'Pushed to main' --json > "$NOTES/bare"
        """,
        max_retries=1,
    )
    project.lane("critic", "kanproof review --approve --score 1", role="reviewer")
    card_id = create("a card", "--assignee", "builder", "--reviewer", "critic")
    before = project.git("rev-parse", "main")
    project.run()

    assert "not a commit of this card's work" in project.note("claimed")
    assert '"empty_hand_in"' in project.note("bare")
    assert cli("review", card_id, "--approve", "--score", 1).status == 1
    assert (card(card_id)["status"], card(card_id)["verified"]) == ("blocked", False)
    assert project.git("rev-parse", "main") == before


@pytest.mark.parametrize("leave", [repos.commit, repos.write], ids=["committed", "loose"])
def test_a_finished_card_survives_every_clean_up_while_nothing_lands(project, leave):
    proof.start(project)
    card_id = create()
    workspace = Path(ask("claim", card_id)["workspace"])
    leave(workspace, {"work.txt": "precious\n"})
    ask("complete", card_id)

    ask("gc", "--event-retention-days", 0, "--log-retention-days", 0)
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--prune=now")
    assert (card(card_id)["status"], card(card_id)["verified"]) == ("landing", False)

    ask("dispatch")
    assert card(card_id)["verified"]
    assert project.git("show", "main:work.txt") == "precious"


def test_a_worker_that_can_write_only_its_workspace_is_committed_for(project):
    proof.require_sandbox()
    project.set(sandbox="required")
    project.repo()
    script = f"! touch {project.notes}/outside && echo made > new.txt && kanproof complete"
    project.table("lanes.builder", command=["sh", "-c", script], max_retries=1)
    card_id = create()
    project.run()
    assert card(card_id)["verified"]
    assert project.git("show", "main:new.txt") == "made"


def test_an_agent_that_only_runs_the_tests_hands_in_nothing(project):
    project.repo({"app.sh": "echo ok\n", "app.py": "", "test_app.py": "import app\ntest = int\n"})
    repos.write(project.folder, {".git/info/exclude": "notes/\n", "TODO.md": "- [ ] Work\n"})
    project.lane(
        "builder",
        """
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest; python -m venv --without-pip env
        mkdir -p notes node_modules/a; touch notes/a node_modules/a/a.js TODO.md kanproof.toml
        ls -A > "$NOTES/left"
        kanproof complete --json > "$NOTES/reply"
        """,
        max_retries=1,
    )
    assert project.run("TODO.md")[0] == 3
    assert {"__pycache__", ".pytest_cache", "env"} <= set(project.note("left").split())
    assert '"empty_hand_in"' in project.note("reply")


@pytest.mark.parametrize("author", ["Kanproof", "Local"])
def test_a_worker_commits_in_a_partial_clone_of_master_and_only_the_host_signs(
    project, tmp_path, scratch_home, author
):
    origin = repos.make_repo(tmp_path / "origin", {"app.txt": "one\n"}, branch="master")
    repos.commit(origin, {"app.txt": "two\n"})
    repos.git(origin, "config", "uploadpack.allowFilter", "true")
    project.git("init", "-b", "master")
    project.git("remote", "add", "origin", origin.as_uri())
    project.git("fetch", "--filter=blob:none")
    project.git("reset", "--hard", "origin/master")
    key = tmp_path / "key"
    subprocess.run([require("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", key], check=True)
    (scratch_home / ".gitconfig").write_text(
        f"[user]\nuseConfigOnly = true\nsigningkey = {key}\n"
        "[commit]\ngpgsign = true\n[gpg]\nformat = ssh\n"
    )
    if author == "Local":
        project.git("config", "user.name", author)
        project.git("config", "user.email", "local@example.invalid")
    project.table("landing", checks={"app": "grep three app.txt || grep two app.txt"})
    work = "git blame app.txt && git log -p | grep -x +one && echo three > app.txt"
    project.lane("builder", f"{work} && git commit -qam Mine && kanproof complete")
    card_id = create()
    project.run()

    assert card(card_id)["verified"]
    assert project.git("log", "-1", "--format=%s by %an", "master^2") == f"Mine by {author}"
    assert "SSH SIGNATURE" not in project.git("cat-file", "commit", "master^2")
    assert "SSH SIGNATURE" in project.git("cat-file", "commit", "master")


@pytest.mark.parametrize("fix", ["git init", "git commit"])
def test_a_run_with_no_repository_or_no_commit_names_the_fix(project, fix):
    if fix == "git commit":
        project.git("init")
    project.table("landing", checks={"any": "true"})
    project.lane("builder", 'touch "$NOTES/started"')
    Path("TODO.md").write_text("- [ ] Work\n")
    result = cli("run", "TODO.md")
    assert (result.status, fix in result.err) == (2, True), result.err
    assert not (project.notes / "started").exists()
