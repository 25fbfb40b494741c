"""Grades a change to a small project, with real runners and no queue."""

from contextlib import contextmanager

from msgspec.structs import replace

from kanproof.checks import execution
from kanproof.checks.execution import CheckContext
from kanproof.checks.shared_checkouts import SharedCheckouts
from kanproof.git.command import Git
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import tree_of
from kanproof.model.evidence import HIDDEN_CHECK, OWN_CHECK, WITHHELD, Check
from kanproof.model.settings import Config, Landing
from kanproof.proof.grading import grade
from tests.support import repos, toolchains
from tests.support.boards import open_board
from tests.support.javascript import use_javascript_tools
from tests.support.programs import require


def use_runner(check, monkeypatch):
    """Make the check's program work. Return the paths that it may write."""
    program = check.split()[0]
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # ours would triple each start
    if program in ("jest", "vitest", "mocha"):
        use_javascript_tools(monkeypatch)
    writable = toolchains.use(program, monkeypatch) if program in ("go", "cargo") else ()
    require(program)
    return writable


@contextmanager
def merged(folder, project, files, *, writable=(), own=None, hidden=None):
    """Commit the edits, run the checks before and after, and yield the arguments of `grade`."""
    repo = repos.make_repo(folder / "calc", project.files)
    onto, git = repos.head(repo), Git(repo)
    repos.commit(repo, files)
    commit = repos.head(repo)
    landing = Landing(repo=str(repo), env=("PYTEST_DISABLE_*",), writable=writable)
    config = Config(repo=str(repo), sandbox="auto", landing=landing)
    checks = [Check("tests", project.check), *([Check(OWN_CHECK, own)] if own else [])]
    rules = ProtectionRules(tree_of(git, onto), filter(None, [project.check, own, hidden]))
    context = CheckContext(
        landing=landing,
        config=config,
        paths=open_board(config).paths,
        rules=rules,
        hidden_check=hidden,
    )
    base = execution.run_uncached(context, onto, checks)
    checks += [Check(HIDDEN_CHECK, WITHHELD)] if hidden else []
    with SharedCheckouts(commit) as shared:
        context = replace(context, executor=shared)
        new = execution.run_uncached(context, commit, checks)
        assert all(run.exited_zero for run in new.values()), [r.result.output for r in new.values()]
        yield context, onto, commit, new, base


def graded(folder, project, files, **options):
    with merged(folder, project, files, **options) as arguments:
        return grade(*arguments)
