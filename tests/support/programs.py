import importlib.util
import os
import shutil

import pytest


def require(program):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    path = shutil.which(program)
    if path is None:
        missing(f"{program} is not installed")
    return path


def require_library(name):
    """Like `require`, for a Python package. It imports nothing."""
    if importlib.util.find_spec(name) is None:
        missing(f"{name} is not installed: run `make setup-all`")


def missing(why):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
