"""Reads make's command line, and the part of a Makefile that some goals depend on."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

NAMES = ("GNUmakefile", "makefile", "Makefile")  # in the order that make looks for them

_VARIABLE = re.compile(r"([\w.-]+)\s*[:?+!]{0,3}=\s*(.*)")
_RULE = re.compile(r"([^\s:=#][^:=]*)::?([^;]*);?(.*)")
_REFERENCE = re.compile(r"(?<!\$)\$[({]([\w.-]+)[)}]")
_INCLUDE = re.compile(r"[-s]?include\s+(.*)")
# These reach a recipe without being named in it.
_IMPLICIT_VARIABLE = re.compile(r"\..*|SHELL|MAKE.*|.*PATH|PYTEST.*|PYTHON[A-Z]+|NODE_.*")
_OPTION_WITH_VALUE = re.compile(r"(?:-[Bdeiknrsw]*([CfIoW])|--(directory|file|makefile)=?)(.*)")
_EXPANSIONS = 4
_LONGEST_RECIPE_LINE = 65536


class Rule(Struct):
    targets: list[str]
    needs: list[str]
    recipe: list[str]


class Call(Struct):
    """What make's command line asks for."""

    folder: str = ""
    files: list[str] = []
    goals: set[str] = set()  # "" is the default goal
    values: list[str] = []  # of the variables that it sets


def read_call(arguments: Sequence[str]) -> Call:
    call, words = Call(), iter(arguments)
    for word in words:
        if option := _OPTION_WITH_VALUE.fullmatch(word):
            name, value = option[1] or option[2], option[3] or next(words, "")
            if name in ("C", "directory"):
                call.folder = posixpath.join(call.folder, value)
            elif name in ("f", "file", "makefile"):
                call.files.append(value)
        elif variable := _VARIABLE.fullmatch(word):
            call.values.append(variable[2])
        elif not re.match(r"-|\d+$|\$_$", word):
            call.goals.add(word)
    call.goals = call.goals or {""}
    return call


class Makefile:
    def __init__(self, text: str) -> None:
        self.phony: set[str] = set()
        self._rules: list[Rule] = []
        self._variables: list[tuple[str, str]] = []
        self._directives: list[str] = []
        for line in text.replace("\\\n", " ").split("\n"):
            if line.strip() and not line.lstrip().startswith("#"):
                self._read(line)

    def _read(self, line: str) -> None:
        if line.startswith("\t") and self._rules:
            self._rules[-1].recipe.append(line.strip())
        elif variable := _VARIABLE.fullmatch(line.strip()):
            self._variables.append((variable[1], variable[2]))
        elif line.startswith(".PHONY"):
            self.phony.update(line.partition(":")[2].split())
        elif not line.startswith(("export", "override")) and (rule := _RULE.fullmatch(line)):
            needs = rule[2].partition("#")[0].split()
            self._rules.append(Rule(rule[1].split(), needs, [rule[3]] if rule[3] else []))
        else:
            self._directives.append(line.strip())

    @property
    def includes(self) -> list[str]:
        found = filter(None, map(_INCLUDE.fullmatch, self._directives))
        return [name for include in found for name in self._expand(include[1]).split()]

    def rules_for(self, goals: Iterable[str]) -> list[Rule]:
        """Return the goals' rules, with pattern rules and special targets, which affect all."""
        wanted = {goal or self._first_target() for goal in goals}
        while True:
            rules = [rule for rule in self._rules if self._affects(rule, wanted)]
            words = [word for rule in rules for word in (*rule.needs, *self._submakes(rule))]
            needs = {need for word in words for need in self._expand(word).split()}
            if needs <= wanted:
                return rules
            wanted |= needs

    def script(self, goals: Iterable[str]) -> str:
        """Return the goals' recipes as the shell would get them."""
        rules = self.rules_for(goals)
        lines = [self._for_shell(line, rule) for rule in rules for line in rule.recipe]
        is_one_shell = any(".ONESHELL" in rule.targets for rule in rules)
        return "\n".join(line if is_one_shell else f"( {line}\n)" for line in lines)

    def _for_shell(self, line: str, rule: Rule) -> str:
        automatic = {"$$": "$", "$<": "".join(rule.needs[:1]), "$^": " ".join(rule.needs)}
        line = re.sub(r"\$[$<^]", lambda name: self._expand(automatic[name[0]]), self._expand(line))
        return line.lstrip("@+- ")

    def fingerprint(self, goals: Iterable[str]) -> object:
        """Return a value that changes whenever what the goals run may have changed."""
        rules = self.rules_for(goals)
        text, used = repr((rules, self._directives)), set[str]()
        while new := set(re.findall(r"[\w.-]+", text)) - used:
            used |= new
            text = " ".join(value for name, value in self._variables if name in new)
        variables = [
            v for v in self._variables if v[0] in used or _IMPLICIT_VARIABLE.fullmatch(v[0])
        ]
        return rules, variables, self._directives

    def _first_target(self) -> str:
        targets = (target for rule in self._rules for target in rule.targets)
        first = next((name for name in targets if not re.match(r"\.|.*%", name)), "")
        return dict(self._variables).get(".DEFAULT_GOAL", first)

    def _affects(self, rule: Rule, wanted: set[str]) -> bool:
        targets = self._expand(" ".join(rule.targets)).split()
        return any(name in wanted or re.match(r"\.[A-Z]|.*[%$]", name) for name in targets)

    def _submakes(self, rule: Rule) -> list[str]:
        lines = (self._expand(line).lstrip("@+- ").split() for line in rule.recipe)
        return [word for words in lines if words[:1] == ["make"] for word in words[1:]]

    def _expand(self, text: str) -> str:
        values = {"MAKE": "make", **dict(self._variables)} if "$" in text else {}
        for _ in range(_EXPANSIONS):
            text = _REFERENCE.sub(lambda name: values.get(name[1], name[0]), text)
            text = text[:_LONGEST_RECIPE_LINE]
        return text
