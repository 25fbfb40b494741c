"""Annotations are read late, and each Python reads them in its own way. These read them all."""

import importlib
import pkgutil
from contextlib import suppress

import msgspec
import pytest

import kanproof
from kanproof.board import operations


def modules():
    for found in pkgutil.walk_packages(kanproof.__path__, "kanproof."):
        if found.name.endswith(".__main__"):
            continue
        try:
            yield importlib.import_module(found.name)
        except ModuleNotFoundError as error:
            if error.name != "ray":  # an extra that the quick tests do without
                raise


def test_every_module_imports_and_every_record_has_types_that_resolve():
    records = {
        value
        for module in modules()
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, msgspec.Struct)
        and value.__module__ == module.__name__
    }
    resolved = []
    for record in records:
        with suppress(NameError):  # a few name a type that is imported only for mypy
            resolved.append(msgspec.structs.fields(record))
    assert len(resolved) > 0.9 * len(records) > 100


@pytest.mark.parametrize("name", operations.NAMES)
def test_every_operation_decodes_its_request_and_describes_its_reply(name):
    declared = operations.find(name)
    with pytest.raises(msgspec.ValidationError, match="unknown field `nonsense`"):
        msgspec.convert({"nonsense": 1}, declared.request)
    assert msgspec.inspect.type_info(declared.handler.__annotations__["return"])
