"""The plugin that makes pytest report to Kanproof, and run only the chosen tests."""

from __future__ import annotations

import json
import os
import re
from typing import Any

import pytest
from _pytest.junitxml import LogXML

NO_TESTS = 5  # pytest's exit status


class Plugin:
    def __init__(self, pipe: str) -> None:
        self.pipe = pipe
        with open(f"{pipe}.json", encoding="utf-8") as file:
            self.only = json.load(file)["only"]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> Any:
        # That flag is for a pytest without this plugin. It would displace the project's own.
        args[:] = [arg for arg in args if arg != f"--junitxml={self.pipe}"]
        if self.only:
            early_config.known_args_namespace.cov_fail_under = 0
        yield

    def pytest_configure(self, config: Any) -> None:
        if not hasattr(config, "workerinput"):  # under xdist, the main process reports for all
            config.pluginmanager.register(Report(self.pipe, config.rootdir))
        if self.only and hasattr(config, "stash"):  # before pytest 7, the hooks differ
            config.pluginmanager.register(Selection(self.only))


class Report(LogXML):
    """pytest's own JUnit XML, with a mark at the start and the full path of each test's file."""

    def __init__(self, pipe: str, root: Any) -> None:
        super().__init__(pipe, None)
        self.root = root

    def pytest_sessionstart(self) -> None:
        super().pytest_sessionstart()
        with open(self.logfile, "w", encoding="utf-8") as pipe:
            pipe.write("<!--started-->")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "setup":
            file = os.path.join(self.root, report.nodeid.partition("::")[0])
            self.node_reporter(report).add_attribute("file", file)
        super().pytest_runtest_logreport(report)


class Selection:
    def __init__(self, only: list[str]) -> None:
        self.paths = tuple(f"/{entry}" for entry in only if "::" not in entry)
        self.tests = {dotted(entry) for entry in only}
        self.prefixes = {
            test[: dot.start()] for test in self.tests for dot in re.finditer(r"\.|$", test)
        }

    def pytest_ignore_collect(self, collection_path: Any, config: Any) -> bool | None:
        """Other test files are not even imported."""
        path = collection_path
        if path.suffix != ".py" or path.stem == "__init__" or config.rootpath not in path.parents:
            return None
        module = dotted(path.relative_to(config.rootpath).as_posix())
        return None if module in self.prefixes or str(path).endswith(self.paths) else True

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        # Where no test has a chosen id, its parameters may hold a path, so run the whole function.
        unmatched = self.tests - {dotted(item.nodeid) for item in items}
        wanted = self.tests | {test.partition("[")[0] for test in unmatched}
        kept: list[Any] = []
        others: list[Any] = []
        for item in items:
            test, file = dotted(item.nodeid), dotted(item.nodeid.partition("::")[0])
            is_named = wanted & {test, test.partition("[")[0], file}
            (kept if is_named or str(item.path).endswith(self.paths) else others).append(item)
        config.hook.pytest_deselected(items=others)
        items[:] = kept

    def pytest_sessionfinish(self, session: Any) -> None:
        """The chosen tests may belong to a later command, which must still be started."""
        if session.exitstatus == NO_TESTS:
            session.exitstatus = 0


def dotted(test: str) -> str:
    """Write an id as JUnit XML does, the one form that all of a report's ids can be put in."""
    path, *names = test.split("::")
    return ".".join([re.sub(r"\.py$", "", path).replace("/", "."), *names])
