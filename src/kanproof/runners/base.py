"""What Kanproof needs to know of a test runner."""

from msgspec import Struct


class RunOptions(Struct, frozen=True):
    """How a check's tests are to be run. A runner that has no such setting ignores it."""

    ignore_deprecations: bool = False  # old tests may use what the new code deprecates
    fail_fast: bool = False  # only whether it fails is wanted


DEFAULT_OPTIONS = RunOptions()
