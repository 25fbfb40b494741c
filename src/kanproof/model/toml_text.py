"""Writing TOML, which the standard library only reads."""

import json
from collections.abc import Mapping


def as_toml(value: object) -> str:
    """On one line. Strings, numbers and lists of them are as in JSON, but DEL must be escaped."""
    if isinstance(value, Mapping):
        pairs = (f"{as_toml(key)}={as_toml(item)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
