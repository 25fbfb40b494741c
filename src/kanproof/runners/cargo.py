"""Support for `cargo test` and Rust."""

import os
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kanproof.runners.base import Commands, Sections, pick
from kanproof.runners.wrapping import WrappedRunner

_TEST_SETTINGS = """
    test lib.test lib.doctest lib.harness package.autotests profile.test
    profile.dev.debug-assertions profile.dev.overflow-checks workspace.default-members
    workspace.exclude patch
"""
_OTHER_TEST_COMMANDS = {"nextest", "llvm-cov", "tarpaulin"}


def _manifest(text: str, commands: Commands) -> Sections:
    lints = ["lints", "workspace.lints"] if "clippy" in commands.words else []
    return pick(tomllib.loads(text), [*_TEST_SETTINGS.split(), *lints])


class Cargo(WrappedRunner):
    name = "cargo"
    language = "rust"
    suffixes = (".rs",)

    test_files = "tests.rs *_test.rs *_tests.rs"
    protected_files = "**/.cargo/config **/.cargo/config.toml **/.config/nextest.toml"
    build_scripts = "build.rs"
    tool_files = {
        "clippy": "clippy.toml .clippy.toml",
        "cargo": "rust-toolchain rust-toolchain.toml",
    }
    other_programs = "cargo"
    linters = "clippy fmt"

    config_files = {"cargo.toml": _manifest}
    caches = {"CARGO_HOME": "~/.cargo"}

    report_pipe = "cargo"
    wrapper = "kanproof.runners.cargo_wrapper"

    def should_wrap(self, commands: Commands) -> bool:
        """A report of only some Rust tests, such as the doctests, would seem to speak for all."""
        return bool(commands.may_start(["cargo"])) and not commands.words & _OTHER_TEST_COMMANDS

    def cache_environment(self, folder: Path, may_write: Callable[[Path], bool]) -> dict[str, str]:
        """Cargo keeps its settings, such as a mirror's address, in the same folder as its cache."""
        settings, home = self.usual_cache("CARGO_HOME") / "config.toml", folder / "cargo_home"
        if os.path.exists(settings):
            with suppress(FileExistsError):  # then it is the workers', so write nothing through it
                home.mkdir()
                (home / settings.name).symlink_to(settings)
        return super().cache_environment(folder, may_write)
