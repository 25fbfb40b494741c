"""A TOML file whose mistakes are reported by file and line."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from kanproof.config.values import Keys, ValidationError, read_text
from kanproof.model.errors import InvalidInput

T = TypeVar("T")


class TomlFile:
    def __init__(self, path: Path, limit: int) -> None:
        self.path = path
        self.text = read_text(path, limit)

    def read(self, reader: Callable[[dict[str, Any]], T]) -> T:
        try:
            return reader(self._parse())
        except ValidationError as mistake:
            raise InvalidInput(self.remark(mistake.keys, str(mistake))) from None

    def remark(self, keys: Keys, complaint: str) -> str:
        from kanproof.config.toml_errors import format_keys

        return f"{self.place(keys)}: {format_keys(keys)} {complaint}"

    def place(self, keys: Keys) -> str:
        """`file:line` of the key, or of the nearest thing around it that starts a line."""
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return f"{self.path}:{self._lines.get(keys, 1)}"

    @cached_property
    def _lines(self) -> dict[Keys, int]:
        from kanproof.config.toml_errors import key_lines

        return key_lines(self.text)

    def _parse(self) -> dict[str, Any]:
        import tomllib

        try:
            return tomllib.loads(self.text)
        except ValueError as error:  # not only TOMLDecodeError: a huge integer raises its parent
            from kanproof.config.toml_errors import explain_syntax

            line, explanation = explain_syntax(self.text, str(error))
            raise InvalidInput(f"{self.path}:{line}: {explanation}") from None
        except RecursionError:
            raise InvalidInput(f"{self.path}: its brackets are nested too deeply.") from None
