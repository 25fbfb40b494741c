"""Reading a project's parsed manifests, which may have any shape."""

from typing import Any


def dig(document: Any, *keys: str) -> Any:
    """The value at `keys`, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document
