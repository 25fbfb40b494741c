import os

from kanproof.checks.setup import project_environment
from tests.support.repos import write


def test_the_folders_own_tools_and_source_come_first(tmp_path):
    folder, repo = tmp_path / "checkout", tmp_path / "repo"
    write(folder, {"src/shop/__init__.py": "", ".venv/pyvenv.cfg": ""})
    users = {"PATH": "/bin", "VIRTUAL_ENV": "/theirs", "PYTHONPATH": f"{repo}/lib:/opt/shared"}
    env = project_environment(folder, users, repo=repo)
    assert env["PATH"] == f"{folder}/.venv/bin:{folder}/node_modules/.bin:/bin"
    assert env["PYTHONPATH"] == f"{folder}/src:{folder}:{folder}/lib:/opt/shared"
    assert env["VIRTUAL_ENV"] == f"{folder}/.venv"


def test_a_package_named_src_does_not_shadow_other_modules(tmp_path):
    write(tmp_path, {"src/__init__.py": "", "src/types.py": ""})
    assert project_environment(tmp_path, {}, repo=tmp_path)["PYTHONPATH"] == str(tmp_path)


def test_setup_is_given_no_way_to_the_users_environment(tmp_path):
    folder, repo = tmp_path / "checkout", tmp_path / "repo"
    write(repo, {".venv/pyvenv.cfg": ""})
    users = dict.fromkeys(("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"), str(repo))
    assert str(repo) not in str(project_environment(folder, users, repo=repo, for_setup=True))
    checks_path = project_environment(folder, users, repo=repo)["PATH"]
    assert checks_path.split(os.pathsep)[-1] == f"{repo}/.venv/bin"


def test_a_worker_does_not_run_as_in_ci_and_so_may_write_snapshots(tmp_path):
    assert "CI" not in project_environment(tmp_path, {}, repo=tmp_path)
