"""The `kanproof` command: a quick start of the interpreter, and then `cli.main`.

Importing is most of what a short command costs, so this module avoids the imports that
libraries make but that we seldom or never need.
"""

import gc
import os
import sys
from functools import partial
from importlib import import_module
from types import ModuleType

TYPE_CHECKING = False  # not `typing`'s, which must wait until the collector is tuned
if TYPE_CHECKING:
    from typing import Any

# More objects than a short command ever makes, so only a long one pays for collecting.
_OBJECTS_BEFORE_COLLECTING = 100_000
_SELDOM_USED = (
    *("msgspec.inspect", "msgspec.msgpack", "msgspec.toml", "msgspec.yaml"),
    *("fnmatch", "ntpath"),  # pathlib's
)


def console() -> None:
    if os.name == "nt":
        sys.exit("Kanproof does not run on Windows. Use WSL 2.")
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    _import_libraries()
    from kanproof.cli.main import main

    status = main()
    gc.freeze()  # spares the collection that Python makes as it exits
    raise SystemExit(status)


def _import_libraries() -> None:
    """Import three libraries without their costly imports. Later importers get the real ones."""
    substitutes = {
        # msgspec uses it if it is installed, but Python 3.11's `typing` has all that it wants.
        "typing_extensions": None,
        # Python 3.11 defines `datetime` in Python, and then replaces it with this.
        "datetime": import_module("_datetime"),
        **{name: _LazyModule(name) for name in _SELDOM_USED},
        "msgspec._json_schema": _LazyModule("msgspec._json_schema", "schema", "schema_components"),
        # msgspec imports `uuid`, which asks `platform` only for the system's name.
        "platform": _LazyModule("platform", system=lambda: os.uname().sysname),
        "urllib.parse": _LazyModule("urllib.parse", "quote_from_bytes"),  # for Path.as_uri
        # argparse would search the disk for translations, and Python ships none.
        "gettext": _LazyModule(
            "gettext", gettext=str, ngettext=lambda one, many, count: one if count == 1 else many
        ),
    }
    added = {name: module for name, module in substitutes.items() if name not in sys.modules}
    sys.modules.update(added)  # type: ignore[arg-type]
    for library in ("msgspec", "pathlib", "argparse"):
        import_module(library)
    for name, module in added.items():
        if sys.modules[name] is module:
            del sys.modules[name]


class _LazyModule(ModuleType):
    """Imports the real module when one of `functions` is called, or an unlisted name is read.

    `importlib.util.LazyLoader` will not do: an `import` statement is enough to make it load.
    """

    def __init__(self, name: str, *functions: str, **replacements: object) -> None:
        super().__init__(name)
        vars(self).update(replacements)
        for function in functions:
            setattr(self, function, partial(self._call, function))

    def _call(self, function: str, /, *args: object, **kwargs: object) -> object:
        return self.__getattr__(function)(*args, **kwargs)

    def __getattr__(self, attribute: str) -> "Any":
        if attribute == "__path__":  # `from x import y` asks whether x is a package
            raise AttributeError(attribute)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), attribute)


if __name__ == "__main__":
    console()
