"""Parses shell scripts, as far as their text tells which programs start, and with what."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

UNKNOWN = "$_"  # stands for text that only running the script would give
SHELL = re.compile(r"(ba|da|a|k|z)?sh|source|\.")
INTERPRETER = re.compile(
    r"(python|pypy)[\d.]*|node|tsx|ts-node|deno|ruby|perl|php|lua|Rscript|pwsh|coverage"
)
INLINE_SCRIPT = re.compile(r"-[a-zA-Z]*c[a-z]*")  # a shell's -c, alone or among other options
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=(.*)", re.DOTALL)
_DECLARATIONS = ("export", "local", "readonly", "declare")
BOOKKEEPING = {"set", "echo", "for", "case", "esac", "read", *_DECLARATIONS}  # these start nothing

_BLANK = re.compile(r"(?:[ \t\r]|\\\n|#.*)*")
_REDIRECTION = re.compile(r"\d*(<<<|<<-?|[<>]&|>[>|]|<>|[<>](?!\()|&>>?)")
_SEPARATOR = re.compile(r"&&|\|[|&]?|[;&()\n]|\Z")
_ARITHMETIC = re.compile(r"\$?\(\((?:[^()`]|\([^()`]*\))*\)\)")
_BACKQUOTED = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_IN_DOUBLE_QUOTES = re.compile(r'\\\n|\\([$`"\\])|([^"`$\\]+|[$\\])')
_UNQUOTED = re.compile(
    r"""\\\n|\\(.)|\$?'([^']*)'|(\$\{[^{}`(]*\}|[^ \t\r\n;&|()<>'"`$\\]+|\$)""", re.DOTALL
)
_KEYWORDS = {"if", "then", "else", "elif", "fi", "do", "done", "while", "until", "!", "{", "}"}
_COMPARERS = {"grep", "egrep", "fgrep", "diff", "cmp"}
_ONLY_SHOW_OR_REMOVE = {"echo", "printf", "cat", "head", "tail", "tee", "rm"}
_STARTS_NEXT = {"exec", "env", "run", "bun"}
# A definition ends on its own line, or else at the first brace that is indented like its name.
_FUNCTION = re.compile(
    r"(?m)^(?P<indent>[ \t]*)(?=function |[\w:.-]+ *\(\))(?:function +)?(?P<name>[\w:.-]+)"
    r" *(?:\(\))?\s*\{(?:.*[;&] *\}|(?s:.*?)(?:^(?P=indent)\}|\Z))"
)
_REFERENCE = re.compile(r"\$(\w+|[@*])|\$\{(\w+|[@*])(?:\[[@*]\])?(?::?[-=]([^{}]*))?\}")
# A script can double a value, or their number, on each line.
_MAX_VALUE_LENGTH = 8192
_MAX_VALUES = 1000


class SimpleCommand(Struct, kw_only=True):
    """One program and its arguments, with quotes removed. Bare assignments have no words."""

    words: tuple[str, ...] = ()
    assignments: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()  # files after `<`
    document: str = ""  # a here-document or here-string
    fed_by: tuple[str, ...] = ()  # the words of the commands whose output it gets
    subshell: tuple[int, ...] = ()  # where each of the subshells around it starts
    observed: bool = False  # something else judges its output
    saved_in: str = ""  # the file or `$variable` that gets its output

    @property
    def is_sourcing(self) -> bool:
        return self.words[:1] in ((".",), ("source",))


def simple_commands(script: str) -> list[SimpleCommand]:
    """Parse a script. One that cannot be parsed comes back as arguments of unknown programs."""
    try:
        commands = _Parser(script).commands(())
    except (ValueError, RecursionError):
        parts = re.split(r"[;&|()`\n]", script)
        return [SimpleCommand(words=(UNKNOWN, *re.findall(r"[^\s'\"<>]+", part))) for part in parts]
    for command in reversed(commands):
        if command.saved_in:
            command.observed = any(_judges(other, command.saved_in) for other in commands)
    return commands


def split_functions(script: str) -> tuple[set[str], list[SimpleCommand]]:
    """Return the names of the functions that a script defines, and its commands outside them."""
    names = {definition["name"] for definition in _FUNCTION.finditer(script)}
    return names, simple_commands(_FUNCTION.sub("", script))


def started_words(argv: Sequence[str]) -> Iterator[str]:
    """Yield the programs, scripts and modules that surely are run, and not merely named."""
    is_started, before = True, ""
    for word in argv:
        if is_started and INLINE_SCRIPT.fullmatch(before):
            for command in simple_commands(word):
                yield from started_words(command.words)
        elif is_started:
            yield word
        if not (word.startswith("-") or ASSIGNMENT.fullmatch(word)):
            name = posixpath.basename(word)
            is_started = name in _STARTS_NEXT or any(
                names.fullmatch(name) for names in (SHELL, INTERPRETER)
            )
        before = word


class Variables:
    """A script's variables. Any branch may be taken, so each keeps every value it is given."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._values = {str(number): [word] for number, word in enumerate(arguments, 1)}
        self._values["@"] = self._values["*"] = [" ".join(arguments)]

    def values(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def learn(self, command: SimpleCommand, glob: Callable[[str], list[str]]) -> None:
        declared = command.words[1:] if command.words and command.words[0] in _DECLARATIONS else ()
        for assignment in filter(None, map(ASSIGNMENT.fullmatch, command.assignments + declared)):
            self._add(assignment[1], [" ".join(each) for each in self.expand([assignment[2]])])
        match command.words:
            case ("for", name, "in", *items) | ("read", *items, name):
                words = [word for each in self.expand([*items, *command.fed_by]) for word in each]
                self._add(name, [path for word in words for path in glob(word) or [word]])

    def expand(self, words: Sequence[str]) -> Iterator[tuple[str, ...]]:
        """Yield the words with each variable's first value, then with its second, and so on."""
        references = (each for word in words for each in _REFERENCE.finditer(word))
        for turn in range(max((len(self._choices(each)) for each in references), default=1)):
            expanded: list[str] = []
            for word in words:
                value = self._substitute(word, turn)
                is_script = bool(expanded and INLINE_SCRIPT.fullmatch(expanded[-1]))
                is_split = _REFERENCE.fullmatch(word) and not is_script
                expanded += value.split() if is_split else [value]
            yield tuple(expanded)

    def _substitute(self, word: str, turn: int) -> str:
        def value(reference: re.Match[str]) -> str:
            choices = self._choices(reference)
            return choices[turn % len(choices)]

        return _REFERENCE.sub(value, word)[:_MAX_VALUE_LENGTH]

    def _choices(self, reference: re.Match[str]) -> list[str]:
        default = [reference[3]] if reference[3] else []
        return [*self.values(reference[1] or reference[2]), *default] or [reference[0]]

    def _add(self, name: str, values: list[str]) -> None:
        self._values[name] = list(dict.fromkeys([*self.values(name), *values]))[:_MAX_VALUES]


def _judges(command: SimpleCommand, saved_in: str) -> bool:
    """Whether a command uses some saved output for more than showing it."""
    text = " ".join([*command.words, *command.assignments, *command.reads, command.document])
    is_used = saved_in.replace("${", "$").rstrip("}") in text.replace("${", "$")
    only_shows = bool(command.words) and command.words[0] in _ONLY_SHOW_OR_REMOVE
    return is_used and (command.observed or not only_shows)


class _Parser:
    def __init__(self, script: str) -> None:
        self._text = script
        self._at = 0

    def commands(self, subshell: tuple[int, ...]) -> list[SimpleCommand]:
        """Parse up to the end of the subshell, or of the text if there is none."""
        found: list[SimpleCommand] = []
        piped: SimpleCommand | None = None
        open_cases = 0
        while True:
            command, ending = self._command(subshell, found)
            first = command.words[0] if command.words else ""
            open_cases += (first == "case") - (first == "esac")
            is_pattern = ending == ")" and open_cases > 0
            if (command.words or command.assignments) and not is_pattern:
                if piped:
                    piped.observed |= first in _COMPARERS
                    command.fed_by += (*piped.fed_by, *piped.words, *piped.reads)
                found.append(command)
                piped = command if ending in ("|", "|&") else None
            if ending == "(":
                found += self.commands((*subshell, self._at))
            elif ending in ("", ")") and not is_pattern:
                if bool(ending) != bool(subshell):
                    raise ValueError("unbalanced parentheses")
                return found

    def _command(
        self, subshell: tuple[int, ...], found: list[SimpleCommand]
    ) -> tuple[SimpleCommand, str]:
        """Return the next command and what ends it. Substituted commands are added to `found`."""
        command, words = SimpleCommand(subshell=subshell), list[str]()
        while True:
            self._take(_BLANK)
            if redirection := self._take(_REDIRECTION):
                self._take(_BLANK)
                self._redirect(command, redirection[1], self._word(command, found))
            elif not _ARITHMETIC.match(self._text, self._at) and (end := self._take(_SEPARATOR)):
                command.words = tuple(words)
                return command, end[0]
            else:
                word = self._word(command, found)
                if not words and ASSIGNMENT.fullmatch(word):
                    command.assignments += (word,)
                elif words[:1] == ["function"] and word == "{":
                    words.clear()
                elif words or word not in _KEYWORDS:
                    words.append(word)

    def _redirect(self, command: SimpleCommand, sign: str, target: str) -> None:
        if sign == "<":
            command.reads += (target,)
        elif sign == "<<<":
            command.document = target
        elif sign.startswith("<<"):
            command.document = self._cut_document(target)
        elif sign == ">" and not re.search(r"^/dev/|log", target):
            command.saved_in = target

    def _cut_document(self, delimiter: str) -> str:
        lines = re.compile(rf"(?ms)\n(.*?)^\t*{re.escape(delimiter)}$")
        document = lines.match(self._text, max(self._text.find("\n", self._at), self._at))
        if document is None:
            raise ValueError("a here-document has no end")
        self._text = self._text[: document.start()] + self._text[document.end() :]
        return document[1]

    def _word(self, command: SimpleCommand, found: list[SimpleCommand]) -> str:
        start, word, is_quoted = self._at, "", False
        while True:
            if self._take(_ARITHMETIC):
                word += UNKNOWN
            elif (inner := self._substitution(command.subshell, is_quoted)) is not None:
                assignment = ASSIGNMENT.fullmatch(word)
                for each in inner:
                    if assignment and not each.observed:
                        each.saved_in = f"${assignment[1]}"
                    each.observed = True
                    command.fed_by += each.words + each.reads
                found += inner
                word += UNKNOWN
            elif self._skip('"'):
                is_quoted = not is_quoted
            elif part := self._take(_IN_DOUBLE_QUOTES if is_quoted else _UNQUOTED):
                word += "".join(part.groups(""))
            elif word.endswith("=") and self._skip("("):  # an array
                items = self.commands((*command.subshell, self._at))
                word += " ".join(item for line in items for item in line.words)
            elif is_quoted or self._at == start:
                raise ValueError("a quotation has no end, or a word is missing")
            else:
                return word

    def _substitution(self, around: tuple[int, ...], is_quoted: bool) -> list[SimpleCommand] | None:
        subshell = (*around, self._at)
        if self._skip("$(") or (not is_quoted and (self._skip("<(") or self._skip(">("))):
            return self.commands(subshell)
        if backquoted := self._take(_BACKQUOTED):
            return _Parser(backquoted[1].replace("\\`", "`") + "\n)").commands(subshell)
        return None

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._at):
            self._at = match.end()
        return match

    def _skip(self, text: str) -> bool:
        is_next = self._text.startswith(text, self._at)
        self._at += len(text) if is_next else 0
        return is_next
