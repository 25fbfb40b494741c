"""The scripts that a lane starts. They stay readable, though the user's other files do not."""

import os
from collections.abc import Sequence
from pathlib import Path

from kanproof.judge.shell import started_words
from kanproof.system.places import Places


def started_by(argv: Sequence[str], places: Places) -> list[Path]:
    """Only those named by absolute path, and never one of the board's own files."""
    paths = (
        Path(word) for word in started_words(argv) if os.path.isabs(word) and os.path.isfile(word)
    )
    return [
        path
        for path in paths
        if not path.resolve().is_relative_to(places.home) and str(path.resolve()) != places.database
    ]
