"""What in a Python file steers pytest, as opposed to serving the tests that ask for it."""

import ast
import re
import warnings

_MAGIC_NAME = re.compile(r"pytest_\w+|collect_ignore\w*|__getattr__|\*")
_MAGIC_DECORATOR = re.compile(r"autouse|hookimpl|\*\*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def conftest_steering(text: str) -> dict[str, object]:
    """Hooks, automatic fixtures and whatever runs at import, with the helpers that they use."""
    statements = parse(text)
    steering = [node for node in statements if _steers(node)]
    for node in steering:  # grows by what each refers to
        used = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        if isinstance(node, _DEFINITIONS):
            used |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
        steering += [
            other
            for other in statements
            if other not in steering and not _is_import(other) and used & {*_binds(other)}
        ]
    parts: dict[str, object] = {}
    for node in steering:
        name = ", ".join(_binds(node)) or "code that runs at import"
        parts[name] = (parts.get(name), ast.dump(node))
    return parts


def plugin_steering(text: str) -> dict[str, object]:
    """Any module becomes a plugin once something names it, so its hooks count wherever it is."""
    if not re.search(r"(?m)^(def )?pytest_", text):
        return {}
    return {
        name: ast.dump(node)
        for node in parse(text)
        for name in _binds(node)
        if name.startswith("pytest_") and name != "pytest_generate_tests" and not _is_import(node)
    }


def parse(text: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):  # about the file's escapes, not our concern
        return ast.parse(text).body


def _steers(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return False
    if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        return any(map(_steers, [*node.body, *node.orelse]))
    if isinstance(node, ast.Import):
        return any(_MAGIC_NAME.fullmatch(alias.asname or "") for alias in node.names)
    if isinstance(node, _DEFINITIONS) and any(
        _MAGIC_DECORATOR.search(ast.unparse(decorator)) for decorator in node.decorator_list
    ):
        return True
    names = _binds(node)
    return not names or any(map(_MAGIC_NAME.fullmatch, names))


def _binds(node: ast.stmt) -> list[str]:
    """The plain names that a statement defines; none if it does anything else."""
    if isinstance(node, _DEFINITIONS):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        return names if len(names) == len(targets) else []
    return []


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)
