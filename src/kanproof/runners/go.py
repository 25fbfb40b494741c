"""Support for `go test` and Go."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from kanproof.runners.base import Commands, Sections
from kanproof.runners.wrapping import WrappedRunner


def _go_mod(text: str, commands: Commands) -> Sections:
    return {"replace": re.findall(r"(?m)^.*=>.*$", text)}


class Go(WrappedRunner):
    name = language = "go"
    suffixes = (".go",)

    test_files = "*_test.go"
    protected_files = "go.work"
    tool_files = {"golangci-lint": ".golangci.*"}
    other_programs = "go"
    linters = "gofmt gofumpt goimports golint revive golangci-lint staticcheck vet"

    config_files = {"go.mod": _go_mod}
    caches = {"GOPATH": "~/go", "GOCACHE": "~/.cache/go-build"}

    report_pipe = "go"
    wrapper = "kanproof.runners.go_wrapper"

    def should_wrap(self, commands: Commands) -> bool:
        return bool(commands.may_start(["go", "gotestsum"]))

    def cache_environment(self, folder: Path, may_write: Callable[[Path], bool]) -> dict[str, str]:
        """Go makes its cache read-only by default, and then it could not be removed."""
        flags = f"{os.environ.get('GOFLAGS', '')} -modcacherw".strip()
        return super().cache_environment(folder, may_write) | {"GOFLAGS": flags}
