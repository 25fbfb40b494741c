"""Code that can end its process with success before any test has run.

A report shows that. An exit status does not, so there the code is searched, for plain spellings.
"""

import ast
import posixpath
import re
from collections.abc import Iterator

from kanproof.judge.conftests import parse
from kanproof.judge.reach import Reach
from kanproof.judge.trees import Tree

_EXIT = re.compile(r"(\w+\.)?(_?exit|quit|SystemExit)|os\.exec\w+|.*\)\._?exit")
_AS_PROGRAM = ("__name__ == '__main__'", "'__main__' == __name__")
_PROGRAM = re.compile(r"(.*/)?(__main__\.py|(scripts?|bin|tools|examples)/.*)")
_IN_OTHER_LANGUAGES = re.compile(
    r"(?m)^(?!\s|//|.*(?:function|=>|require\.main|import\.meta)).*process\.exit\(0?\)"
    r"|^func init\(\) *\{[^}]*os\.Exit\(0\)"
)
_IN_SHELL = re.compile(r"(?m)^(?!\s|#|.*\{)(?:.*[;&|] *)?exit(?: 0)? *(?:$|[;#])")
_ANYWHERE = re.compile(r"(?m)^[^#\n]*os\._exit\(0\)")


def gains_early_exit(path: str, base: Tree, new: Tree, reach: Reach) -> bool:
    if path in reach.sourced:
        return len(_IN_SHELL.findall(new.text(path))) > len(_IN_SHELL.findall(base.text(path)))
    gains = _count(path, new.text(path)) > _count(path, base.text(path))
    return gains and not _is_only_a_program(path, new, reach)


def _count(path: str, text: str) -> int:
    if not path.endswith(".py"):
        return len(_IN_OTHER_LANGUAGES.findall(text))
    try:
        return len(_ANYWHERE.findall(text)) + sum(1 for _ in _exits_at_import(parse(text)))
    except (ValueError, SyntaxError, RecursionError):  # then no check can import it either
        return 0


def _is_only_a_program(path: str, tree: Tree, reach: Reach) -> bool:
    """A script may end as it likes, so long as nothing imports it and it is no check's judge."""
    if not (path in reach.started or _PROGRAM.fullmatch(path) or tree.text(path)[:2] == "#!"):
        return False
    stem, extension = posixpath.splitext(posixpath.basename(path))
    importing = re.compile(rf"\b(import|from|require)\b.*\b{re.escape(stem)}\b")
    others = (tree.text(other) for other in tree if other != path and other.endswith(extension))
    return not any(map(importing.search, [*reach.words, *others]))


def _exits_at_import(module: list[ast.stmt]) -> Iterator[ast.AST]:
    nodes = [node for statement in module for node in ast.walk(statement)]
    functions = {node.name: node.body for node in nodes if isinstance(node, ast.FunctionDef)}
    aliases = {node.asname: node.name for node in nodes if isinstance(node, ast.alias)}
    running: list[ast.AST] = [*module]
    for node in running:  # grows by what each runs
        running += _run_with(node)
        for used in _called(node):
            name = ast.unparse(used)
            running += functions.pop(name, [])
            if _EXIT.fullmatch(aliases.get(name, name)) and not _is_failure(node):
                yield node


def _run_with(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.If) and ast.unparse(node.test) in _AS_PROGRAM:
        return [*node.orelse]
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return [node.args, *node.decorator_list]
    return [] if isinstance(node, ast.Lambda) else [*ast.iter_child_nodes(node)]


def _called(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Name):
        return [node.exc]
    if isinstance(node, ast.Call):
        is_hook = ast.unparse(node.func) == "atexit.register"
        return node.args[:1] if is_hook else [node.func]
    return []


def _is_failure(node: ast.AST) -> bool:
    """Its status is a message, or a number other than 0."""
    status = node.args[0] if isinstance(node, ast.Call) and len(node.args) == 1 else None
    return isinstance(status, ast.JoinedStr) or (
        isinstance(status, ast.Constant) and bool(status.value)
    )
