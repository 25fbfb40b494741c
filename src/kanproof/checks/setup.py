"""Running a project's own commands in a workspace or checkout: its set-up, and its checks.

Pointing a command at the project's copy in one folder, rather than at the user's own.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from kanproof.model.settings import Config, Landing
from kanproof.process import command as process_command
from kanproof.process.command import Command, Finished
from kanproof.sandbox.environment import allowed_environment, granted_secrets
from kanproof.sandbox.rights import confine
from kanproof.util import files
from kanproof.util.paths import BoardPaths
from kanproof.util.untrusted_folders import remove_path

VENV = ".venv"

# Each of these would send an installer, or an import, to the user's environment.
_USERS_OWN = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT", "PYTHONPATH")


def project_environment(
    folder: Path, env: dict[str, str], *, repo: Path, for_setup: bool = False
) -> dict[str, str]:
    """`env` with the folder's own tools first on PATH, and its source first for Python."""
    venv = folder / VENV
    result = {name: value for name, value in env.items() if name not in _USERS_OWN}
    path = [str(venv / "bin"), str(folder / "node_modules" / ".bin"), env.get("PATH", os.defpath)]
    if venv.is_dir():
        result["VIRTUAL_ENV"] = str(venv)
    if for_setup:
        result["UV_VENV_CLEAR"] = "1"  # `uv venv` may replace the one that was made for it
    else:
        result["PYTHONPATH"] = os.pathsep.join(_import_path(folder, repo, env))
        if (repo / VENV).is_dir():  # the last resort, for a user who has not activated it
            path.append(str(repo / VENV / "bin"))
    return result | {"PATH": os.pathsep.join(path)}


def _import_path(folder: Path, repo: Path, env: dict[str, str]) -> list[str]:
    source = folder / "src"
    roots = [source] if source.is_dir() and not (source / "__init__.py").exists() else []
    granted = [Path(entry) for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
    moved = [folder / e.relative_to(repo) if e.is_relative_to(repo) else e for e in granted]
    return list(dict.fromkeys(map(str, [*roots, folder, *moved])))


_PYTHON_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile")
_USES_PIP = r"\bpip3?\b"
_MAKES_ITS_OWN_VENV = r"\b(uv (sync|venv)|poetry|pdm|pipenv|virtualenv)\b|-m venv\b"


class ProjectDir(Struct, frozen=True, kw_only=True):
    """A folder in which commands run by the landing rules: confined, and with little inherited."""

    folder: Path
    private: Path  # a throw-away folder for its temporary files and caches
    repo: Path | None  # None where the folder is no copy of a repository
    landing: Landing
    config: Config
    places: BoardPaths
    cancelled: Callable[[], bool] | None = None
    hidden: tuple[Path, ...] = ()  # the files of hidden checks
    readable: tuple[Path, ...] = ()

    def set_up(self, log: Path | None) -> Finished | None:
        if not (setup := self.landing.setup):
            return None
        self_sufficient = bool(re.search(_MAKES_ITS_OWN_VENV, setup))
        if command := self._venv_maker(setup, bare=self_sufficient):
            made = self._run(command, log)
            if not (made.succeeded or self_sufficient):
                return made
        return self._run(self._command(process_command.shell(setup), for_setup=True), log)

    def run(self, line: str, log: Path | None, variables: dict[str, str]) -> Finished:
        command = self._command(process_command.shell(line))
        command.env.update(variables)
        return self._run(command, log)

    def _venv_maker(self, setup: str, *, bare: bool) -> Command | None:
        is_python = any((self.folder / name).exists() for name in _PYTHON_PROJECT)
        python = shutil.which("python") or shutil.which("python3")
        if not (python and (is_python or re.search(_USES_PIP, setup))):
            return None
        if os.path.lexists(self.folder / VENV):
            return None
        options = ("--bare",) if bare else ()
        script = Path(__file__).with_name("own_venv.py")
        return self._command((python, "-I", str(script), str(self.folder / VENV), *options))

    def _command(self, argv: tuple[str, ...], *, for_setup: bool = False) -> Command:
        repo, granted = self.repo or self.folder, self.landing.env
        rights = confine(
            self.config,
            self.places,
            workdir=self.folder,
            private=self.private,
            repo=self.repo,
            writable=map(Path, self.landing.writable),
            readable=self.readable,
            hidden=self.hidden,
        )
        env = allowed_environment(granted) | rights.env
        return Command(
            argv=argv,
            cwd=self.folder,
            env=project_environment(self.folder, env, repo=repo, for_setup=for_setup),
            confinement=rights.confinement,
            secrets=granted_secrets(granted),
        )

    def _run(self, command: Command, log: Path | None) -> Finished:
        """Raises where the machine failed, for which the work must not get the blame."""
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
        timeout = self.landing.timeout
        finished = process_command.run(command, timeout=timeout, log=log, cancelled=self.cancelled)
        if finished.lost_keeper:
            raise ChildProcessError("A check or set-up was cut short, as its keeper was killed")
        if not (finished.succeeded or finished.cancelled):
            files.check_disk_space(self.places.state, self.folder, self.private)
        return finished


def run_setup(
    folder: Path,
    landing: Landing,
    config: Config,
    places: BoardPaths,
    *,
    log: Path,
    cancelled: Callable[[], bool] | None = None,
    hidden: Iterable[Path] = (),
) -> Finished | None:
    """Set a workspace up. None means that the project has no set-up."""
    if not landing.setup:
        return None
    private = Path(tempfile.mkdtemp(prefix="kanproof-setup-"))
    try:
        site = ProjectDir(
            folder=folder,
            private=private,
            repo=Path(landing.repo),
            landing=landing,
            config=config,
            places=places,
            cancelled=cancelled,
            hidden=tuple(hidden),
        )
        return site.set_up(log)
    finally:
        remove_path(private)
