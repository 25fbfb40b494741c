"""Skills: instructions for an agent, shipped here or kept by the user as Markdown files.

Finding skills. One is a Markdown file, or a folder that holds a SKILL.md.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from kanproof.model.text import did_you_mean

FILE_NAME = "SKILL.md"
SHIPPED = Path(__file__).parent


def is_path(written: str) -> bool:
    return "/" in written or os.sep in written or written.lower().endswith(".md")


def files_at(path: Path) -> list[Path]:
    """The skill at `path`, or all those in a folder of them."""
    if not path.is_dir():
        return [path]
    inside = sorted(path.iterdir())
    return _main_file(path) or [
        *(file for file in inside if file.suffix.lower() == ".md" and file.is_file()),
        *(file for folder in inside if folder.is_dir() for file in _main_file(folder)),
    ]


def name_of(file: Path) -> str:
    return (file.parent.name if has_own_folder(file) else file.stem).lower()


def has_own_folder(file: Path) -> bool:
    return file.name.lower() == FILE_NAME.lower()


def shipped() -> dict[str, Path]:
    return {name_of(file): file for file in files_at(SHIPPED)}


def by_name(listed: Iterable[str]) -> dict[str, Path]:
    """What a name can mean: a shipped skill, or one at these paths, which come first."""
    files = (file for entry in listed if is_path(entry) for file in files_at(Path(entry)))
    return shipped() | {name_of(file): file for file in files}


def unknown(name: str, known: Iterable[str]) -> str:
    return (
        f"There is no skill '{name}' among those that Kanproof ships or a lane lists, so the "
        f"agent gets only its name.{did_you_mean(name, known) or ' `kanproof skills` lists them.'}"
    )


def _main_file(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if has_own_folder(file)]
