"""Finds Go and cargo, which `.ci/install-toolchains` installs, and runs checks that use them."""

import os
import pwd
import tempfile
from pathlib import Path

from kanproof.checks.execution import CheckContext, run_on_commit
from kanproof.model.evidence import Check
from kanproof.runners.base import RunOptions
from tests.support import repos
from tests.support.landings import Queue
from tests.support.programs import require

TOOLS = Path(os.environ.get("KANPROOF_TEST_TOOLS", "/var/tmp/kanproof-tools"))
# Go takes far longer to build its standard library than to run any test here.
GO_CACHE = Path(tempfile.gettempdir(), f"kanproof-test-go-cache-{os.getuid()}")


def use(program, monkeypatch):
    """Make `go` or `cargo` work in a scratch home. Return the paths that checks may write."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{TOOLS / program / 'bin'}")
    require(program)
    monkeypatch.delenv("KANPROOF_READABLE", raising=False)
    if program == "go":
        monkeypatch.setenv("GOCACHE", str(GO_CACHE))
        return (str(GO_CACHE),)
    home = pwd.getpwuid(os.getuid()).pw_dir
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", f"{home}/.rustup"))
    return ()


def checker(program, folder, monkeypatch):
    """Return a function that runs a check on some files, in the sandbox, and gives its log too."""
    writable = use(program, monkeypatch)

    def check(files, command, **options):
        scratch = Path(tempfile.mkdtemp(dir=folder))
        repo = repos.make_repo(scratch / "a project", files)
        queue = Queue(repo, sandbox="auto", checks={"tests": command}, writable=writable)
        config, head = queue.config, repos.head(repo)
        context = CheckContext(
            landing=config.landing, config=config, paths=queue.board.paths, logs=scratch
        ).with_rules_of(head)
        [run] = run_on_commit(context, head, [Check("tests", command)], RunOptions(**options))
        return run, (scratch / run.result.log).read_text()

    return check
