"""Finds what a command starts, by following it through shell scripts, make and package.json.

A tracked file that a command names is guarded unless it is known to be what the command tests.
So a program that is missing from the lists below makes more files guarded, never fewer.
"""

import fnmatch
import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, takewhile

from msgspec.structs import replace

from kanproof.guard import file_roles, makefiles
from kanproof.guard.shell import (
    ASSIGNMENT,
    BOOKKEEPING,
    INLINE_SCRIPT,
    INTERPRETER,
    SHELL,
    UNKNOWN,
    SimpleCommand,
    Variables,
    simple_commands,
)
from kanproof.guard.trees import Tree
from kanproof.runners.registry import RUNNERS, one_of

_MAKE = re.compile(r"g?make")
_PACKAGE_MANAGER = re.compile(r"npm|pnpm|yarn|bun|npm-run-all|run-[sp]")
# These start the rest of their line here, and in the same environment.
_WRAPPER = re.compile(
    r"env|exec|time|timeout|nice|nohup|stdbuf|xvfb-run|npx|uvx?|poetry|pipenv|pdm|hatch|c8"
)
# These start it in another environment, or perhaps not at all.
_OTHER_WRAPPER = re.compile(r"sudo|doas|xargs|command")
_STATIC_TOOL = one_of(runner.linters for runner in RUNNERS)
_TEST_RUNNER = one_of(runner.test_programs for runner in RUNNERS)
_OTHER_RUNNER = one_of(runner.other_programs for runner in RUNNERS)
_LAUNCHERS = (SHELL, INTERPRETER, _MAKE, _PACKAGE_MANAGER, _TEST_RUNNER, _OTHER_RUNNER)
_START_ANY_TOOL = {"tox", "nox", "just", "task", "pre-commit", "hatch", "poe"}
# These examine the files that they are given, but for the one after a config option.
_EXAMINER = re.compile(
    r"doctest|py_compile|compileall|json\.tool|pyflakes|pycodestyle|bandit|codespell|yamllint|shfmt"
    r"|stylelint|rubocop|luacheck|hadolint|xmllint|esbuild|pip3?"
)
# These only read, copy or look for them. A filter takes its own program from `-f FILE`.
_FILTER = re.compile(r"[ef]?grep|rg|sed|[gm]?awk|[jy]q")
_FILE_UTILITY = re.compile(
    r"\[\[?|test|cat|head|tail|wc|sort|uniq|cut|tr|tee|diff|cmp|ls|stat|file|du|(md5|sha\d+)sum"
    r"|dirname|basename|realpath|readlink|printf|touch|chmod|chown|mkdir|rm|tar|zip|gzip|git"
)
_COPIER = re.compile(r"cp|mv|ln|install|scp|rsync")
_LITERAL_OUTPUT = {"echo", "printf", "cat"}
_SYSTEM_QUERY = re.compile(r"pwd|date|mktemp|nproc|uname|id|which|command|seq|find")

_CONFIG_OPTION = re.compile(r"-c|--(config(-file)?|rcfile|require|import|loader|env-file|project)")
_PROGRAM_OPTION = re.compile(r"-f|--(from-)?file")
_PRELOAD_OPTION = re.compile(r"-r")
_FOLDER_OPTION = re.compile(r"-C|--(chdir|directory|cwd)")
# The value of one of these can look like the program that a wrapper starts.
_NAMING_OPTION = re.compile(r"-[puw]|--(with|from|package|group|extra|python|user|name)")
_CODE_OPTION = re.compile(r"-[BIOSEbsu]*c|-[lnw]*[ep]|--(eval|print)")
_SYNTAX_CHECKS = {"sh -n", "bash -n", "zsh -n", "node --check", "node -c", "ruby -c", "php -l"}
_PATH = re.compile(r"""(?:\$\{\w+\}|[^\s=:,;&|()<>'"`@])+""")
_SHELL_ENDINGS = (".sh", ".bash")
_SETTINGS_ENDINGS = (".json", ".toml", ".ini", ".cfg", ".yml", ".yaml")
_MAX_DEPTH = 24
_MAX_SCRIPTS = 2000


class CommandFiles:
    """The files and programs that some commands use.

    They are read from the base, since a hand-in must not say what judges it.
    """

    def __init__(self, tree: Tree, commands: Iterable[str]) -> None:
        self.scripts: set[str] = set()  # files whose verdict is a check's, and their configs
        self.started: set[str] = set()  # every file that is run, under test or not
        self.named: set[str] = set()  # files given to a program that may run or obey them
        self.sourced: set[str] = set()  # files that run in the shell of their caller
        self.test_files: set[str] = set()  # files given to a runner
        self.expected: set[str] = set()  # files that a program's output is compared with
        self.modules: set[str] = set()  # started with `python -m`
        self.goals: dict[str, set[str]] = {}  # by Makefile; "" is its default goal
        self.package_scripts: set[str] = set()
        self.words: set[str] = set()
        self.programs: list[tuple[str, ...]] = []  # all that could not be followed further
        self._tree = tree
        self._commands = list(commands)
        self._read: set[tuple[object, ...]] = set()
        self._calls: set[file_roles.Call] = set()
        self._script = ""  # the file that is being read
        self._is_under_test = False  # if that file is, then so is what it runs
        self._libraries: set[str] = set()  # the files that the checks themselves source
        self._depth = 0
        self._scripts_left = _MAX_SCRIPTS
        for command in self._commands:
            self._read_script(command, [""])
        for path in self._libraries:
            if not file_roles.is_library_under_test(path, tree, self._calls):
                self.scripts.add(path)

    @property
    def is_static(self) -> bool:
        """Whether only linters and type checkers run, so that no test is needed to pass."""
        return bool(self.programs) and all(
            any(map(_STATIC_TOOL.fullmatch, words[:2]))
            and not (_TEST_RUNNER.fullmatch(words[0]) or words[0] == "unittest")  # `pytest black`
            and not any(runner.builds(words, self._tree.text) for runner in RUNNERS)
            for words in self.programs
        )

    @property
    def runs_bare_code(self) -> bool:
        """Whether some code may run outside any runner that gives a report."""
        return any(path not in self._tree for path in self.started) or any(
            program in ("unittest", "doctest", *self.started)
            or (INTERPRETER.fullmatch(program) and "--test" not in arguments)
            for program, *arguments in self.programs
        )

    @property
    def doctested(self) -> set[str]:
        return {_join("", word) for words in self.starts("doctest") for word in words[1:]}

    def starts(self, program: str) -> list[tuple[str, ...]]:
        return [words for words in self.programs if words[0] == program]

    def mentions(self, text: str) -> bool:
        """Whether the text is anywhere in the commands, or in their scripts and Makefiles."""
        files = map(self._tree.text, {*self.scripts, *self.goals})
        return any(text in each for each in (*self._commands, *files))

    def may_start(self, tools: Iterable[str]) -> list[str]:
        any_tool = any(words[0] in _START_ANY_TOOL for words in self.programs)
        return [tool for tool in tools if any_tool or tool in self.words]

    def _read_script(self, text: str, folders: list[str], arguments: Sequence[str] = ()) -> None:
        """`folders` are those where a relative path may start, with the likeliest first."""
        key = (text, self._is_under_test, folders[0], *arguments)
        if key in self._read:
            return
        self._read.add(key)
        self._scripts_left -= 1
        if self._depth >= _MAX_DEPTH or self._scripts_left < 0:
            unread = set(self._files_in([text, *arguments], folders))
            self.named |= unread
            self.scripts |= unread
            return
        self._depth += 1
        self._read_commands(simple_commands(text), folders, Variables(arguments))
        self._depth -= 1

    def _read_commands(
        self, commands: list[SimpleCommand], start: list[str], variables: Variables
    ) -> None:
        by_subshell: dict[tuple[int, ...], list[str]] = {(): [*start]}
        has_output = False
        for written in commands:
            for size in range(1, len(written.subshell) + 1):
                inner = written.subshell[:size]
                by_subshell.setdefault(inner, [*by_subshell[inner[:-1]]])
            folders = by_subshell[written.subshell]
            written.fed_by = _with_find_globs(written.fed_by)
            variables.learn(written, partial(self._glob, folders=folders))
            self._note_environment(written, folders)
            for words in filter(None, variables.expand(written.words)):
                if has_output and words[0] in ("diff", "cmp"):
                    self._note_expected(words[1:], folders)
                has_output |= written.observed and words[0] not in _LITERAL_OUTPUT
                self.words.update(map(posixpath.basename, words))
                if words[0] in ("cd", "pushd"):
                    folders.insert(0, _join(folders[0], words[-1]))
                elif words[0] not in BOOKKEEPING:
                    self._note_calls(words, is_judged=written.observed or self._is_under_test)
                    program = self._on_path(words[0], variables.values("PATH"), folders)
                    self._follow(replace(written, words=(program, *words[1:])), folders)

    def _note_calls(self, words: Sequence[str], *, is_judged: bool) -> None:
        """Any word may name a function, as in `retry run_all`."""
        known = (*_LAUNCHERS, _SYSTEM_QUERY)
        for at, word in enumerate(words):
            is_unknown = at == 0 and not (
                "/" in word or _only_reads(word) or any(names.fullmatch(word) for names in known)
            )
            self._calls.add(file_roles.Call(word, self._script, is_judged, is_unknown))

    def _note_environment(self, command: SimpleCommand, folders: list[str]) -> None:
        exported = command.words[1:] if command.words[:1] == ("export",) else ()
        if command.words:
            assignments = map(ASSIGNMENT.fullmatch, command.assignments + exported)
            values = [each[2] for each in assignments if each and not each[1].endswith("PATH")]
            self._note_given(values, command, folders, of_own_script=True)

    def _on_path(self, program: str, search_paths: list[str], folders: list[str]) -> str:
        paths = (f"{folder}/{program}" for each in search_paths for folder in each.split(":"))
        own = (path for path in paths if "$PATH" not in path and self._find(path, folders))
        return next(own, program)

    def _note_expected(self, words: Sequence[str], folders: list[str]) -> None:
        """Where both sides are committed, either could be the one that is under test."""
        files = {path for word in words if (path := self._find(word, folders))}
        if len(files) == 1:
            self.expected |= files

    def _follow(self, command: SimpleCommand, folders: list[str]) -> None:
        first, *arguments = command.words
        program = posixpath.basename(first)
        if "/" in first and (self._find(first, folders) or re.match(r"\./\w", first)):
            self._follow_file(first, arguments, command, folders)
        elif " ".join([program, *arguments[:1]]) in _SYNTAX_CHECKS:
            self.programs.append((program, *arguments))
        elif SHELL.fullmatch(program):
            self._follow_shell(command, folders)
        elif _MAKE.fullmatch(program):
            self._follow_make(command, folders)
        elif _PACKAGE_MANAGER.fullmatch(program):
            self._follow_package(command, folders)
        elif INTERPRETER.fullmatch(program) or ("$" in program and arguments[:1] == ["-m"]):
            self._follow_interpreter(command, folders)
        elif _TEST_RUNNER.fullmatch(program):
            self._note_runner(command, folders)
        elif _only_reads(program):
            self._note_reader(command, folders)
        else:
            self._follow_unknown(command, folders)

    def _follow_unknown(self, command: SimpleCommand, folders: list[str]) -> None:
        """An unknown program may start the rest of its line or any argument, or obey a file."""
        first, *arguments = command.words
        program = posixpath.basename(first)
        is_wrapper = _WRAPPER.fullmatch(program) is not None
        for option, value in pairwise(_split_options(arguments)):
            if _FOLDER_OPTION.fullmatch(option):
                folders = [_join(folders[0], value), *folders]
        at = self._inner_command(
            arguments, folders, is_wrapper or bool(_OTHER_WRAPPER.fullmatch(program))
        )
        own, inner = arguments[:at], arguments[at:]
        if inner and self._find(inner[0], folders) and "/" not in inner[0]:
            inner[0] = f"./{inner[0]}"
        if program == "find":  # what it finds is at most input for what it starts
            own, command = [], replace(command, fed_by=_with_find_globs(("find", *own)))
        with self._only_guarding():
            for line in (*own, command.document):
                if len(line.split()) > 1:
                    self._read_script(line, folders)
            if inner and not is_wrapper:
                self._follow(replace(command, words=tuple(inner)), folders)
        given = [word for word in own if len(word.split()) == 1]
        given += command.fed_by if program == "eval" else ()
        self._note_given([*given, *(() if inner else command.reads)], command, folders)
        if inner and is_wrapper:
            self._follow(replace(command, words=tuple(inner)), folders)
        else:
            self.programs.append((program, *arguments))

    @contextmanager
    def _only_guarding(self) -> Iterator[None]:
        """Guard the files found in this block, but expect no report from its programs.

        They may run elsewhere, as in a container.
        """
        count, read = len(self.programs), set(self._read)
        yield
        del self.programs[count:]
        # Where the same script is also run plainly, its programs count.
        self._read = read

    def _inner_command(self, arguments: list[str], folders: list[str], is_wrapper: bool) -> int:
        """Return the index at which another command starts, or the length if none does."""
        is_next = is_wrapper  # further on, `install` and `test` are some other tool's verbs
        for at, (before, word) in enumerate(pairwise(["", *arguments])):
            name = posixpath.basename(word)
            if path := self._find(word, folders):
                is_run = self._is_runnable(path) or (is_next and not before.startswith("-"))
                if is_run and not _CONFIG_OPTION.fullmatch(before):
                    return at
            elif name == "." or " " in word or _NAMING_OPTION.fullmatch(before):
                continue
            elif any(names.fullmatch(name) for names in _LAUNCHERS) or _examines(name):
                return at
            is_plain = _only_reads(name) or (word.startswith("./") and before[:1] != "-")
            if is_next and is_plain:
                return at
            is_next &= bool(re.match(r"-|\d|\w+=|run$", word))
        return len(arguments)

    def _follow_shell(self, command: SimpleCommand, folders: list[str]) -> None:
        _, *arguments = command.words
        is_inline = False
        for at, (before, word) in enumerate(pairwise(["", *arguments])):
            if word == "-s":
                break
            if word.startswith(("-", "+")) or re.fullmatch(r"[-+]\w*[oO]|--rcfile", before):
                is_inline |= INLINE_SCRIPT.fullmatch(word) is not None
                continue
            if is_inline:
                self._read_script(word, folders, arguments[at + 2 :])
                self._note_given(arguments[at + 1 : at + 2], command, folders)
            elif word != "{}":
                self._follow_file(word, arguments[at + 1 :], command, folders)
            if not re.search(r"^\$_$|\{\}|^/dev/stdin|\$[01@]", word):
                return
            break
        self._read_script(command.document, folders)
        self._follow_input(command, folders)

    def _follow_interpreter(self, command: SimpleCommand, folders: list[str]) -> None:
        first, *arguments = command.words
        program = posixpath.basename(first)
        for at, (before, word) in enumerate(pairwise(["", *arguments])):
            own, rest = arguments[:at], arguments[at + 1 :]
            if word == "--test" or (program, word) == ("deno", "test"):
                self._note_runner(command, folders)
                return
            if module := re.fullmatch(r"-[BIOSEbsu]*m(.*)", word):
                self._follow_module([module[1], *rest] if module[1] else rest, command, folders)
            elif _CODE_OPTION.fullmatch(word) and rest and self._is_code(rest[0], folders):
                self._note_given(rest, replace(command, observed=True), folders)
                self.programs.append((program, *arguments))
            elif script := self._script_operand(before, word, folders):
                self._follow_file(script, rest, command, folders)
            else:
                continue
            self._note_configs(own, folders, _PRELOAD_OPTION)
            self._note_given(own, command, folders, of_own_script=True)
            return
        self._note_given([command.document], replace(command, observed=True), folders)
        self._follow_input(command, folders)

    def _is_code(self, word: str, folders: list[str]) -> bool:
        return not (word.startswith("-") or self._find(word, folders))

    def _script_operand(self, before: str, word: str, folders: list[str]) -> str | None:
        if word.startswith("-") or re.fullmatch(r"-[rWXI]|--(source|omit|include)", before):
            return None
        if _CONFIG_OPTION.fullmatch(before) or word.endswith(_SETTINGS_ENDINGS):
            return None
        spellings = (word + ending for ending in ("", ".js", "/index.js", "/__main__.py"))
        found = next((each for each in spellings if self._find(each, folders)), None)
        return found or (word if re.search(r"\.\w+$", word) else None)

    def _follow_input(self, command: SimpleCommand, folders: list[str]) -> None:
        """A shell or an interpreter that names no script runs what it is fed."""
        fed = [*command.reads, *command.fed_by]
        for path in self._files_in(fed, folders):
            self._follow_path(path, [], command, folders)
        self._note_given(fed, command, folders)
        self.programs.append((posixpath.basename(command.words[0]), *command.words[1:]))

    def _follow_module(self, words: list[str], command: SimpleCommand, folders: list[str]) -> None:
        if not words:
            return
        self.modules.add(words[0].partition(".")[0])
        stem = words[0].replace(".", "/")
        for name in (f"{stem}.py", f"{stem}/__main__.py"):
            if self._find(name, folders):
                self._follow_file(name, words[1:], command, folders)
                return
        self._follow(replace(command, words=tuple(words)), folders)

    def _follow_file(
        self, word: str, arguments: list[str], command: SimpleCommand, folders: list[str]
    ) -> None:
        found = self._find(word, folders)
        for path in [found] if found else self._matches(word, folders) or [_join(folders[0], word)]:
            self._follow_path(path, arguments, command, folders)

    def _follow_path(
        self, path: str, arguments: list[str], command: SimpleCommand, folders: list[str]
    ) -> None:
        self.started.add(path)
        if command.is_sourcing:
            self.sourced.add(path)
        is_judged = command.observed or self._is_under_test
        is_library = command.is_sourcing and not is_judged
        if is_library:  # its role is decided once all the calls are known
            self._libraries.add(path)
        elif file_roles.is_check_script(path, self._tree, is_judged=is_judged):
            self.scripts.add(path)
        text = self._tree.text(self._tree.follow(path))
        by_shell = SHELL.fullmatch(posixpath.basename(command.words[0]))
        if by_shell or path.endswith(_SHELL_ENDINGS) or re.match(r"#!.*sh\b", text):
            count, starts = len(self.programs), [*folders, posixpath.dirname(path)]
            is_under_test = not is_library and path not in self.scripts
            with self._inside(path, is_under_test=is_under_test):
                self._read_script(text, starts, arguments)
            if any(_TEST_RUNNER.fullmatch(words[0]) for words in self.programs[count:]):
                self.scripts.add(path)  # so it is part of the check after all
                with self._inside(path, is_under_test=False), self._only_guarding():
                    self._read_script(text, starts, arguments)
        else:
            self.programs.append((path,))
            if path in self.scripts:
                self._follow_mentions(path, text)
        is_input = command.observed or path not in self.scripts
        given = [*arguments, *command.reads]
        self._note_given(given, replace(command, observed=is_input), folders, of_own_script=True)

    @contextmanager
    def _inside(self, script: str, *, is_under_test: bool) -> Iterator[None]:
        outer = self._script, self._is_under_test
        self._script, self._is_under_test = script, is_under_test
        yield
        self._script, self._is_under_test = outer

    def _note_reader(self, command: SimpleCommand, folders: list[str]) -> None:
        program, arguments = posixpath.basename(command.words[0]), command.words[1:]
        self.programs.append((program, *arguments))
        if _FILTER.fullmatch(program):
            self._note_configs(arguments, folders, _PROGRAM_OPTION)
        elif _COPIER.fullmatch(program):  # a script's copy may be run under another name
            scripts = [word for word in arguments if word.endswith(_SHELL_ENDINGS)]
            self._note_given(scripts, replace(command, observed=True), folders)
        elif _examines(program):
            self._note_configs(arguments, folders)

    def _note_runner(self, command: SimpleCommand, folders: list[str]) -> None:
        first, *arguments = command.words
        self._note_configs(arguments, folders)
        if not any(word.startswith("--doctest") for word in arguments):
            for before, word in pairwise(["", *_split_options(arguments)]):
                path = self._find(word.partition("::")[0], folders)
                if path and not _CONFIG_OPTION.fullmatch(before):
                    self.test_files.add(path)
        self.programs.append((posixpath.basename(first), *arguments))

    def _note_configs(
        self, words: Sequence[str], folders: list[str], options: re.Pattern[str] = _CONFIG_OPTION
    ) -> None:
        parts = [part for word in words for part in word.split()]
        for option, value in pairwise(_split_options(parts)):
            path = self._find(value, folders) if options.fullmatch(option) else None
            if path and not file_roles.COMPILED.fullmatch(path):  # a compiler's -c names no config
                self.scripts.add(path)

    def _note_given(
        self,
        words: Sequence[str],
        command: SimpleCommand,
        folders: list[str],
        *,
        of_own_script: bool = False,
    ) -> None:
        """Guard the files in these words, but for those known to be under test."""
        self._note_configs(words, folders)
        exact = set(self._files_in(words, folders, or_globs=False))
        for path in [*self._files_in(words, folders), *self._scripts_under(words, folders)]:
            if file_roles.CONTENT.fullmatch(path):
                continue
            self.named.add(path)
            # A glob or a folder is most often the project's source, for a tool that we do not know.
            is_judged = command.observed or self._is_under_test or path not in exact
            if file_roles.is_test(path) and not path.endswith(".sh"):
                self.test_files.add(path)
            elif not file_roles.is_argument_under_test(
                path, self._tree, of_own_script=of_own_script, is_judged=is_judged
            ):
                self.scripts.add(path)
                if self._is_runnable(path) and path not in self.started:
                    with self._only_guarding():
                        self._follow_path(path, [], SimpleCommand(words=(UNKNOWN,)), folders)

    def _follow_mentions(self, path: str, text: str) -> None:
        """A script in another language is not parsed: it counts with the helpers that it names."""
        mentioned = set(re.findall(r"[\w-]+", text))
        self.words |= mentioned
        folder = posixpath.dirname(path)
        for other in self._tree if file_roles.TOOLING.search(folder) else ():
            stem = posixpath.splitext(posixpath.basename(other))[0]
            if posixpath.dirname(other) == folder and stem in mentioned:
                self.scripts.add(other)

    def _follow_make(self, command: SimpleCommand, folders: list[str]) -> None:
        call = makefiles.read_call(command.words[1:])
        self._note_given(call.values, command, folders, of_own_script=True)
        names, goals = call.files or makefiles.NAMES, call.goals
        candidates = [_join(folder, call.folder) for folder in folders]
        with_one = (each for each in candidates if any(_join(each, n) in self._tree for n in names))
        folder = next(with_one, candidates[0])
        paths = [_join(folder, name) for name in names]
        for path in paths:  # grows by what each includes
            makefile = makefiles.Makefile(self._tree.text(self._tree.follow(path)))
            self.goals.setdefault(path, set()).update(goals)
            paths += {_join(folder, name) for name in makefile.includes} - {*paths}
            goals = goals | {need for rule in makefile.rules_for(goals) for need in rule.needs}
            self._read_script(makefile.script(goals), [folder])

    def _follow_package(self, command: SimpleCommand, folders: list[str]) -> None:
        """Every package.json is searched, as flags and workspaces may lead to any of them."""
        arguments = command.words[1:]
        named = {"test" if word == "t" else word for word in arguments}
        wanted = {prefix + name for name in named for prefix in ("", "pre", "post")}
        self.package_scripts |= wanted
        found = [
            (path, script)
            for path in self._tree
            if posixpath.basename(path) == "package.json"
            for name, script in _package_scripts(self._tree.text(path)).items()
            if name in wanted
        ]
        for path, script in found:
            self._read_script(str(script), [posixpath.dirname(path)])
        if found:
            self._note_given(arguments, command, folders, of_own_script=True)
        else:
            self._follow_unknown(command, folders)

    def _files_in(
        self, words: Sequence[str], folders: list[str], *, or_globs: bool = True
    ) -> Iterator[str]:
        """Yield the tracked files that the words name, even inside one, as in `--rules=a,b`."""
        for word in _split_options(words):
            for part in dict.fromkeys([word, *_PATH.findall(word)]):
                if path := self._find(part, folders):
                    yield path
                elif or_globs and part == word:
                    yield from self._matches(part, folders)

    def _scripts_under(self, words: Sequence[str], folders: list[str]) -> Iterator[str]:
        for word in words:
            if self._tree.has_folder(folder := _join(folders[0], word)):
                inside = (path for path in self._tree if path.startswith(f"{folder}/"))
                yield from (path for path in inside if path.endswith(_SHELL_ENDINGS))

    def _is_runnable(self, path: str) -> bool:
        return path.endswith(_SHELL_ENDINGS) or (
            not posixpath.splitext(path)[1] and self._tree.text(path).startswith("#!")
        )

    def _glob(self, word: str, folders: list[str]) -> list[str]:
        paths = self._matches(word, folders)
        return [f"./{posixpath.relpath(path, folders[0] or '.')}" for path in paths]

    def _matches(self, word: str, folders: list[str]) -> list[str]:
        """A variable in a name, as in `checks/$name.sh`, can stand for any text."""
        pattern = re.sub(r"\$\w+|\$?\{[^{}]*\}", "*", _join(folders[0], word))
        if not re.search(r"[*?\[]", pattern) or (pattern == "*" and word != "*"):
            return []
        depth = pattern.count("/")
        paths = fnmatch.filter(self._tree, pattern)
        return [path for path in paths if "**" in pattern or path.count("/") == depth]

    def _find(self, word: str, folders: list[str]) -> str | None:
        paths = [_join(folder, word) for folder in folders]
        if word.startswith("/") and not word.startswith(("/usr/bin/", "/bin/", "/dev/")):
            # The checkout may be mounted or copied there.
            paths += [word[slash.end() :] for slash in re.finditer("/", word)]
        return next((path for path in paths if path in self._tree), None)


def _join(folder: str, word: str) -> str:
    """A leading variable, as in "$ROOT/ci.sh", is taken to be a folder that is searched anyway."""
    path = posixpath.normpath(posixpath.join(folder, re.sub(r"^\$[^/]*(/|$)", "", word)))
    return "" if path == "." else path


def _split_options(words: Sequence[str]) -> list[str]:
    """Split `--file=x` and `-fx` into an option and its value."""
    joined = (re.fullmatch(r"(--[\w-]+)=(.*)|(-[a-zA-Z])(\S*[./]\S*)", word) for word in words)
    return [
        part
        for word, match in zip(words, joined, strict=True)
        for part in (filter(None, match.groups()) if match else [word])
    ]


def _examines(program: str) -> bool:
    return bool(_STATIC_TOOL.fullmatch(program) or _EXAMINER.fullmatch(program))


def _only_reads(program: str) -> bool:
    utilities = (_FILTER, _FILE_UTILITY, _COPIER)
    return _examines(program) or any(names.fullmatch(program) for names in utilities)


def _with_find_globs(words: tuple[str, ...]) -> tuple[str, ...]:
    """Add the globs that stand for a `find FOLDER -name PATTERN` among the words."""
    if "find" not in words:
        return words
    roots = list(takewhile(lambda word: word[:1] != "-", words[words.index("find") + 1 :]))
    names = [name for option, name in pairwise(words) if option in ("-name", "-iname")] or ["*"]
    return (*words, *(f"{root}/**{name}" for root in roots or ["."] for name in names))


def _package_scripts(package_json: str) -> dict[str, object]:
    try:
        return dict(json.loads(package_json)["scripts"])
    except (ValueError, KeyError, TypeError):
        return {}
