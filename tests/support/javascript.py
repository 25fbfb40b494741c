"""The JavaScript test runners that .ci/install-javascript puts outside the checkout."""

import os
from pathlib import Path

from tests.support.programs import missing

TOOLS = Path(os.environ.get("KANPROOF_TEST_TOOLS", "/var/tmp/kanproof-tools"))
PACKAGES = TOOLS / "javascript/node_modules"


def use_javascript_tools(monkeypatch):
    """Put jest, vitest, mocha and pnpm on PATH."""
    if not (PACKAGES.parent / ".installed").exists():
        missing("the JavaScript test runners are not installed: run .ci/install-javascript")
    monkeypatch.setenv("PATH", f"{PACKAGES}/.bin", prepend=os.pathsep)
