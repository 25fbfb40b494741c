"""The `kanproof` command."""

import gc

# More objects than a short command ever makes, so only a long one pays for collecting.
_OBJECTS_BEFORE_COLLECTING = 100_000


def console() -> None:
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    from kanproof.cli.main import main

    status = main()
    gc.freeze()  # spares the collection that Python makes as it exits
    raise SystemExit(status)


if __name__ == "__main__":
    console()
