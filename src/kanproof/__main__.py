"""The `kanproof` command."""

import gc


def console() -> None:
    # Imports make nothing to collect, and collecting during them is a tenth of a short command.
    gc.disable()
    from kanproof.cli.main import main

    gc.freeze()
    gc.enable()
    raise SystemExit(main())


if __name__ == "__main__":
    console()
