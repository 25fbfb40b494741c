"""Support for JavaScript and TypeScript: `node --test`, jest, vitest and mocha."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from kanproof.runners.base import (
    Commands,
    ReportedCase,
    Runner,
    RunOptions,
    Sections,
    dig,
    pick,
)
from kanproof.runners.node_hooks import hook_environment
from kanproof.runners.results import Results, read_json_lines

# A check that names none of these gets no hooks, so another language's tests may start node freely.
_LAUNCHERS = "node npm npx pnpm yarn turbo nx lerna jest vitest mocha _mocha react-scripts"
_MOST_CONFIGS = 20
_PACKAGE = "jest mocha ava tap c8 nyc config scripts.preinstall scripts.install scripts.postinstall"


def _package(text: str, commands: Commands) -> Sections:
    document = json.loads(text or "{}")
    lint = ["eslintConfig"] if "eslint" in commands.words else []
    parts = pick(document, [*_PACKAGE.split(), *lint])
    for name, script in _table(document, "scripts"):
        if name in commands.package_scripts:
            parts[f"scripts.{name}"] = script
    # A program that a check starts can be swapped for a local one of the same name.
    for table in ("dependencies", "devDependencies", "overrides", "resolutions", "bin"):
        for name, source in _table(document, table):
            if name in commands.words and re.search("[:/]", str(source)):
                parts[f"{table}.{name}"] = source
    return parts


def _table(document: Any, key: str) -> Iterator[tuple[str, object]]:
    table = dig(document, key)
    yield from table.items() if isinstance(table, dict) else ()


class Node(Runner):
    name = language = "node"
    suffixes = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts")
    line_end = r"\r\n?|[\u2028\u2029]"

    test_files = """
        *.spec.[jt]s *.spec.[jt]sx *.spec.[cm][jt]s
        test.js test.[cm]js test-*.js test-*.[cm]js *[-_]test.js *[-_]test.[cm]js
    """
    test_data = "__tests__ __mocks__ __snapshots__"
    protected_files = """
        jest.config.* jest.setup.* vitest.config.* vitest.setup.* vitest.workspace.* setupTests.*
        .mocharc* ava.config.* karma.conf.* playwright.config.* cypress.config.* node.config.json
        .c8rc* .nycrc* .taprc .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs .pnp.cjs bunfig.toml
        /node_modules **/node_modules/.bin
    """
    build_scripts = "gulpfile.* gruntfile.*"
    tool_files = {
        "eslint": "eslint.config.* .eslintrc* .eslintignore",
        "biome": "biome.json*",
        "prettier": ".prettierrc* .prettierignore prettier.config.*",
        "tsc": "tsconfig*.json",
        "vitest": "vite.config.*",
        "jest": "babel.config.* .babelrc*",
    }
    test_programs = "jest vitest mocha"
    linters = """
        eslint biome prettier tsc vue-tsc svelte-check xo standard ts-standard oxlint dprint tslint
        jshint stylelint knip
    """

    suspicious = {"names the test report": "KANPROOF_NODE_"}
    suspicious_in_source = {"asks whether it is under test": "NODE_TEST_CONTEXT|JEST_WORKER_ID"}

    config_files = {"package.json": _package}
    caches = {
        "npm_config_cache": "~/.npm",
        "PNPM_HOME": "~/.local/share/pnpm",
        "YARN_GLOBAL_FOLDER": "~/.yarn/berry",
        "BUN_INSTALL_CACHE_DIR": "~/.bun/install/cache",
    }

    report_pipe = "node"

    def report_options(self, pipe: Path, commands: Commands, options: RunOptions) -> dict[str, str]:
        may_run = commands.may_start(_LAUNCHERS.split())
        return hook_environment(pipe, options.only) if may_run else {}

    def builds(self, words: Sequence[str], read: Callable[[str], str]) -> bool:
        """tsc writes JavaScript, unless an option or its config says otherwise."""
        if not {"tsc", "vue-tsc"}.intersection(words[:2]):
            return False
        following = dict(pairwise([*words, ""]))
        if "--noEmit" in following:
            return following["--noEmit"] == "false"
        named = (following.get(option, "-") for option in ("-p", "--project", "-b", "--build"))
        configs = [next((path for path in named if not path.startswith("-")), "")]
        for config in islice(configs, _MOST_CONFIGS):  # grows by what each extends or refers to
            path = config if config.endswith(".json") else posixpath.join(config, "tsconfig.json")
            text = re.sub(r"(?m)^\s*(//|/\*).*", "", read(posixpath.normpath(path)))
            if setting := re.search(r'"noEmit"\s*:\s*(\w+)', text):
                return setting[1] != "true"
            others = re.findall(r'"(?:extends|path)"\s*:\s*"([^"]+)"', text)
            configs += [posixpath.join(posixpath.dirname(path), other) for other in others]
        return True

    def read_results(self, data: bytes) -> list[Results]:
        return read_json_lines(data)

    def expects_report(self, commands: Commands) -> bool:
        by_node = any("--test" in words for words in commands.starts("node"))
        return by_node or any(map(commands.starts, self.test_programs.split()))

    def test_id(self, case: ReportedCase, is_file: Callable[[str], bool]) -> str:
        return "::".join(filter(None, [case.file, case.name]))
