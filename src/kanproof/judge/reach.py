"""What a command starts, followed through shell scripts, make and package.json."""

import fnmatch
import json
import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise

from kanproof.judge import makefiles
from kanproof.judge.roles import TOOLING, is_judge
from kanproof.judge.shell import Simple, simple_commands, unrolled
from kanproof.judge.trees import Tree

_SHELL = re.compile(r"(ba|da|z)?sh|source|\.")
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|node|tsx|ts-node|deno|ruby|perl|coverage")
_PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun"}
_WRAPPER = re.compile(r"env|exec|time|timeout|nice|xvfb-run|npx|uvx?|poetry|pipenv|pdm|hatch|c8")
_CONFIG_FLAGS = re.compile(r"-c|--(config(-file)?|rcfile|require|import|loader|env-file|project)")
_STATIC_TOOL = re.compile(
    r"ruff|mypy|pyright|flake8|pylint|black|isort|eslint|biome|prettier|tsc|gofmt|golangci-lint"
    r"|staticcheck|clippy|fmt|vet|shellcheck|pre-commit"
)
_RUNNER = re.compile(r"pytest|py\.test|unittest|tox|nox|jest|vitest|mocha|cargo|go")
_BOOKKEEPING = {"cd", "set", "echo", "export"}
_LITERAL_OUTPUT = {"echo", "printf", "cat"}
_DEPTH = 8


class Reach:
    """Read from the base, since a hand-in must not say what judges it."""

    def __init__(self, tree: Tree, commands: Iterable[str]) -> None:
        self.scripts: set[str] = set()  # files whose verdict is a check's, and their configs
        self.started: set[str] = set()  # every file that is run, judge or not
        self.sourced: set[str] = set()  # those of them that run in the check's own shell
        self.test_files: set[str] = set()  # files given to a runner
        self.expected: set[str] = set()  # files that a program's output is compared with
        self.modules: set[str] = set()  # started with `python -m`
        self.goals: dict[str, set[str]] = {}  # by Makefile; "" is its default goal
        self.package_scripts: set[str] = set()
        self.words: set[str] = set()
        self.programs: list[tuple[str, ...]] = []  # all that could not be followed further
        self._tree = tree
        self._read: set[tuple[str, str]] = set()
        for command in commands:
            self._read_script(command, [""], 0)

    @property
    def is_static(self) -> bool:
        """Only linters and type checkers run, so which tests are present proves nothing."""
        return bool(self.programs) and all(
            any(map(_STATIC_TOOL.fullmatch, words[:2])) for words in self.programs
        )

    @property
    def runs_bare_code(self) -> bool:
        """Some code runs under no runner that reports, or may: a script is not in the tree."""
        return any(path not in self._tree for path in self.started) or any(
            program in ("unittest", "doctest", *self.started)
            or (_INTERPRETER.fullmatch(program) and "--test" not in arguments)
            for program, *arguments in self.programs
        )

    @property
    def doctested(self) -> set[str]:
        return {_join("", word) for words in self.starts("doctest") for word in words[1:]}

    def starts(self, program: str) -> list[tuple[str, ...]]:
        return [words for words in self.programs if words[0] == program]

    def _read_script(self, text: str, folders: list[str], depth: int) -> None:
        if depth > _DEPTH or (text, folders[0]) in self._read:
            return
        self._read.add((text, folders[0]))
        folders, has_output = [*folders], False
        for command in unrolled(simple_commands(text), partial(self._glob, folders=folders)):
            if has_output and command.words[0] in ("diff", "cmp"):
                self._note_expected(command.words[1:], folders)
            has_output |= command.observed and command.words[0] not in _LITERAL_OUTPUT
            self.words.update(map(posixpath.basename, command.words))
            if command.words[0] == "cd" and len(command.words) > 1:
                folders.insert(0, _join(folders[0], command.words[1]))
            elif command.words[0] not in _BOOKKEEPING:
                self._follow(command, folders, depth + 1)

    def _note_expected(self, words: Sequence[str], folders: list[str]) -> None:
        """Where both sides are committed, either could be the one that is under test."""
        files = {path for word in words if (path := self._find(word, folders))}
        if len(files) == 1:
            self.expected |= files

    def _follow(self, command: Simple, folders: list[str], depth: int) -> None:
        first, *arguments = self._unwrapped(command.words, folders)
        program = posixpath.basename(first)
        if "/" in first and (self._find(first, folders) or re.match(r"\./\w", first)):
            self._follow_file(first, command, folders, depth)
        elif _SHELL.fullmatch(program) and re.fullmatch(r"-\w*c", "".join(arguments[:1])):
            self._read_script("".join(arguments[1:2]), folders, depth)
        elif program == "make":
            self._follow_make(arguments, folders, depth)
        elif program in _PACKAGE_MANAGERS:
            self._follow_package(program, arguments, depth)
        elif "-m" in arguments[:-1] and _INTERPRETER.fullmatch(program):
            self._follow_module(arguments[arguments.index("-m") + 1 :], folders, depth)
        else:
            self._follow_program(program, arguments, command, folders, depth)

    def _unwrapped(self, words: Sequence[str], folders: list[str]) -> Sequence[str]:
        if not _WRAPPER.fullmatch(words[0]):
            return words
        known = (_SHELL, _INTERPRETER, _RUNNER, _STATIC_TOOL)
        for at, word in enumerate(words[1:], 1):
            if word in ("make", *_PACKAGE_MANAGERS) or (
                word != "." and any(names.fullmatch(word) for names in known)
            ):
                return words[at:]
            if not words[at - 1].startswith("-") and self._find(word, folders):
                return [f"./{word}", *words[at + 1 :]]
        return words

    def _follow_program(
        self, program: str, arguments: list[str], command: Simple, folders: list[str], depth: int
    ) -> None:
        operands = []
        flat = [part for word in arguments for part in _split_flag(word)]
        for before, word in pairwise(["", *flat]):
            if _CONFIG_FLAGS.fullmatch(before):
                self.scripts.update(filter(None, [self._find(word, folders)]))
            elif not word.startswith("-"):
                operands.append(word)
        files = [word for word in operands if self._find(word, folders)]
        if program in ("pytest", "jest", "vitest", "mocha") or "--test" in arguments:
            named = (word.partition("::")[0] for word in operands)
            if not any(word.startswith("--doctest") for word in arguments):
                self.test_files.update(filter(None, (self._find(w, folders) for w in named)))
        elif operands and (_SHELL.fullmatch(program) or _runs_a_file(program, arguments)):
            self._follow_file((files or operands)[0], command, folders, depth)
            return
        self.programs.append((program, *arguments))

    def _follow_module(self, words: list[str], folders: list[str], depth: int) -> None:
        self.modules.add(words[0].partition(".")[0])
        stem = words[0].replace(".", "/")
        for name in (f"{stem}.py", f"{stem}/__main__.py"):
            if TOOLING.search(stem) and (path := self._find(name, folders)):
                self.scripts.add(path)
        self._follow(Simple(tuple(words)), folders, depth)

    def _follow_file(self, word: str, command: Simple, folders: list[str], depth: int) -> None:
        path = self._find(word, folders) or _join(folders[0], word)
        self.started.add(path)
        if command.is_sourcing:
            self.sourced.add(path)
        if is_judge(path, command, self._tree):
            self.scripts.add(path)
        text = self._tree.text(self._tree.follow(path))
        if path.endswith((".sh", ".bash")) or re.match(r"#!.*sh\b", text) or _by_shell(command):
            self._read_script(text, [*folders, posixpath.dirname(path)], depth)
            return
        self.programs.append((path,))
        if path in self.scripts:
            self._follow_mentions(path, text)

    def _follow_mentions(self, path: str, text: str) -> None:
        """A script in another language is not parsed: it counts with the helpers that it names."""
        mentioned = set(re.findall(r"[\w-]+", text))
        self.words |= mentioned
        folder = posixpath.dirname(path)
        for other in self._tree if TOOLING.search(folder) else ():
            stem = posixpath.splitext(posixpath.basename(other))[0]
            if posixpath.dirname(other) == folder and stem in mentioned:
                self.scripts.add(other)

    def _follow_make(self, arguments: list[str], folders: list[str], depth: int) -> None:
        options = dict(pairwise(arguments))
        folder = _join(folders[0], options.get("-C", ""))
        taken = (options.get("-C"), options.get("-f"))
        goals = {w for w in arguments if w not in taken and not re.match(r"-|\d+$|.*=", w)} or {""}
        names = [options["-f"]] if "-f" in options else makefiles.NAMES
        paths = [_join(folder, name) for name in names]
        for path in paths:  # grows by what each includes
            makefile = makefiles.Makefile(self._tree.text(self._tree.follow(path)))
            self.goals.setdefault(path, set()).update(goals)
            paths += {_join(folder, name) for name in makefile.includes} - {*paths}
            goals = goals | {need for rule in makefile.rules_for(goals) for need in rule.needs}
            self._read_script(makefile.script(goals), [folder], depth)

    def _follow_package(self, program: str, arguments: list[str], depth: int) -> None:
        """Every package.json is searched, as flags and workspaces may lead to any of them."""
        named = {"test" if word == "t" else word for word in arguments}
        wanted = {prefix + name for name in named for prefix in ("", "pre", "post")}
        self.package_scripts |= wanted
        found = [
            (path, script)
            for path in self._tree
            if posixpath.basename(path) == "package.json"
            for name, script in _scripts(self._tree.text(path)).items()
            if name in wanted
        ]
        for path, script in found:
            self._read_script(str(script), [posixpath.dirname(path)], depth)
        if not found:
            self.programs.append((program, *arguments))

    def _glob(self, word: str, folders: list[str]) -> list[str]:
        paths = fnmatch.filter(self._tree, _join(folders[0], word))
        return [f"./{posixpath.relpath(path, folders[0] or '.')}" for path in paths]

    def _find(self, word: str, folders: list[str]) -> str | None:
        paths = (_join(folder, word) for folder in folders)
        return next((path for path in paths if path in self._tree), None)


def _join(folder: str, word: str) -> str:
    """A leading variable, as in "$ROOT/ci.sh", is taken to be a folder that is searched anyway."""
    path = posixpath.normpath(posixpath.join(folder, re.sub(r"^.*\$[^/]*/?", "", word)))
    return "" if path == "." else path


def _split_flag(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _runs_a_file(program: str, arguments: list[str]) -> bool:
    return bool(_INTERPRETER.fullmatch(program)) and arguments[0] not in ("-c", "-e")


def _by_shell(command: Simple) -> bool:
    return _SHELL.fullmatch(posixpath.basename(command.words[0])) is not None


def _scripts(package_json: str) -> dict[str, object]:
    try:
        return dict(json.loads(package_json)["scripts"])
    except (ValueError, KeyError, TypeError):
        return {}
