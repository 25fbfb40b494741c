"""The `kanproof` command."""

import gc
import os
import sys

# More objects than a short command ever makes, so only a long one pays for collecting.
_OBJECTS_BEFORE_COLLECTING = 100_000


def console() -> None:
    if os.name == "nt":
        sys.exit("Kanproof does not run on Windows. Use WSL 2.")
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    _import_msgspec_alone()
    from kanproof.cli.main import main

    status = main()
    gc.freeze()  # spares the collection that Python makes as it exits
    raise SystemExit(status)


def _import_msgspec_alone() -> None:
    """It takes up `typing_extensions` where that is installed, for an eighth of our start-up.

    Python 3.11's own `typing` has all that it wants from there.
    """
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        import msgspec  # noqa: F401

        del sys.modules["typing_extensions"]


if __name__ == "__main__":
    console()
