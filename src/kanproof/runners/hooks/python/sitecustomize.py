"""Python imports this at start-up, as a check has its folder first on PYTHONPATH.

It hooks each test runner once that is imported, and then gives way to any other sitecustomize.
The files in this folder run in the project's interpreter, so they keep to what Python 3.7 has.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from typing import Any

FOLDER = os.path.dirname(__file__)
PASSED_THROUGH_TOX = (
    *("CI", "KANPROOF_JUNIT", "KANPROOF_PYTEST", "KANPROOF_UNITTEST", "KANPROOF_SKIP"),
    *("PYTEST_ADDOPTS", "PYTEST_CURRENT_TEST"),
)


def load(name: str) -> Any:
    from importlib.machinery import SourceFileLoader

    module = type(sys)(f"kanproof_{name}")
    module.__file__ = os.path.join(FOLDER, f"{name}.py")
    SourceFileLoader(module.__name__, module.__file__).exec_module(module)
    return module


def is_skipped(argv: Any) -> bool:
    """Whether it starts a linter, in a run that leaves those out."""
    if "KANPROOF_SKIP" not in os.environ or not isinstance(argv, (list, tuple)):
        return False
    import re

    line = " ".join(os.path.basename(str(word)) for word in argv)
    return re.search(os.environ["KANPROOF_SKIP"], line) is not None


def hook_pytest(config: Any) -> None:
    """Register the plugin here, as pytest stops if `-p` names one that is not on its path."""
    consider_env = config.PytestPluginManager.consider_env

    def with_plugin(manager: Any) -> None:
        os.environ.pop("KANPROOF_SKIP", None)
        consider_env(manager)
        # A pytest that one of the tests starts is no part of the report.
        if "KANPROOF_PYTEST" in os.environ and "PYTEST_CURRENT_TEST" not in os.environ:
            manager.register(load("pytest_hook").Plugin(os.environ["KANPROOF_PYTEST"]))

    config.PytestPluginManager.consider_env = with_plugin


def hook_unittest(unittest: Any) -> None:
    load("unittest_hook").install()


def hook_tox(tox: Any) -> None:
    """tox withholds most variables from the commands that it starts, so give ours back."""
    import subprocess

    start: Any = subprocess.Popen.__init__

    def with_variables(process: Any, args: Any, *more: Any, **keywords: Any) -> None:
        if keywords.get("env") is not None:
            env = {name: os.environ[name] for name in PASSED_THROUGH_TOX if name in os.environ}
            env.update(keywords["env"])
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [FOLDER, env.get("PYTHONPATH")]))
            keywords["env"] = env
        start(process, ["true"] if is_skipped(args) else args, *more, **keywords)

    subprocess.Popen.__init__ = with_variables  # type: ignore[assignment, method-assign]


class ImportWatcher:
    """Calls a function with a module, just after its first import."""

    def __init__(self, hooks: dict[str, Any]) -> None:
        self.hooks = hooks

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.hooks:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        others = (each for each in later if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, (each.find_spec(name, path) for each in others)), None)
        if spec and hasattr(spec.loader, "path"):  # then the loader serves this module alone
            execute = spec.loader.exec_module

            def execute_and_hook(module: Any) -> None:
                execute(module)
                self.hooks[name](module)

            spec.loader.exec_module = execute_and_hook
        return spec


def watch_imports() -> None:
    hooks = {"_pytest.config": hook_pytest, "unittest": hook_unittest, "tox": hook_tox}
    for name in hooks.keys() & sys.modules.keys():  # a .pth file imported it
        hooks[name](sys.modules[name])
    sys.meta_path.insert(0, ImportWatcher(hooks))


def give_way() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if is_skipped(getattr(sys, "orig_argv", sys.argv)):
    os._exit(0)
watch_imports()
give_way()
