"""A tool's result as JSON that fits in a model's context."""

from typing import Any

import msgspec

from kanproof.model.limits import KIB, spell_size
from kanproof.model.text import clip

RESULT_BYTES = 128 * KIB
CUT = f"Long texts and the middle of long lists were cut, to fit {spell_size(RESULT_BYTES)}."

# The longest text and the longest list, tried in turn. Texts give way first.
_CAPS = (
    *((text * KIB, 200) for text in (48, 32, 16, 8, 4)),
    *((2 * KIB, items) for items in (200, 100, 50, 20)),
    (256, 10),
)


def bounded(result: dict[str, Any]) -> str:
    encoded = msgspec.json.encode(result)
    for text, items in _CAPS:
        if len(encoded) > RESULT_BYTES:
            fields = {key: _shrunk(value, text, items) for key, value in result.items()}
            encoded = msgspec.json.encode(fields | {"cut": CUT})
    if len(encoded) > RESULT_BYTES:  # only deep metadata can get this far
        plain = {k: v for k, v in fields.items() if not isinstance(v, dict | list)}
        encoded = msgspec.json.encode(plain | {"cut": CUT})
    return encoded.decode()


def _shrunk(value: object, text: int, items: int) -> object:
    if isinstance(value, str):
        return clip(value, text)
    if isinstance(value, list):
        kept = value if len(value) <= items else value[: items // 2] + value[-items // 2 :]
        return [_shrunk(item, text, items) for item in kept]
    if isinstance(value, dict):
        fields = list(value.items())[: max(items, 100)]  # records keep every key
        return {clip(key, text): _shrunk(item, text, items) for key, item in fields}
    return value
