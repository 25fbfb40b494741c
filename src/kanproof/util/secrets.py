"""Finding secrets by name, place in a URL or look, and masking them in text and streams."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, unquote

import msgspec

# Masking "1" or "true" would garble a log and hide nothing.
SHORTEST_SECRET = 8
SHORTEST_NAMED_SECRET = 6  # where the name says that it is one

# Patterns stay strings until used: compiling them would slow every short command.
_SECRET_NAME = r"""(?x)
    key | token | secret | pass | cred(?!it) | authorization | bearer | jwt
    | (auth | cookie | headers | salt | _pwd? | webhook | webhook_url) $
    | (^|_) pat (_|$)
    | ^ (access | refresh) $
"""
_ABOUT_A_SECRET = r"_(type|name|file|path|dir|endpoint)$"
_SETTING = r"""(?<!\w)(\w+)=("[^"]*"|'[^']*'|[^&;\s]+)"""  # in a query or a connection string
_URL_LOGIN = r"://([^/@:\s]*)(?::([^/@\s]*))?@"
# People do not escape their passwords, so one may also run to the URL's last @.
_LONGEST_URL_PASSWORD = r"(?:^|://)[^/@:\s]*:(?!//)((?:(?!://)\S)+)@"


def is_secret_name(name: str) -> bool:
    """The name may be a variable's, a JSON field's or a URL parameter's, in any case."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    return bool(re.search(_SECRET_NAME, words)) and not re.search(_ABOUT_A_SECRET, words)


def looks_random(value: str) -> bool:
    """Whether it has a long run of letters and digits, as keys do. Paths do not count."""
    runs = () if value.startswith("/") else re.findall(r"[A-Za-z0-9]{12,}", value)
    return any(not run.isalpha() and not run.isdigit() for run in runs)


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """The secrets in a text that has this name, or in a mapping such as an environment."""
    if isinstance(value, dict):
        for field, item in value.items():
            yield from secrets_in(item, field)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, name)
    elif isinstance(value, str):
        if is_secret_name(name) and len(value.strip()) >= SHORTEST_NAMED_SECRET:
            yield value.strip()
        yield from _passwords(value)
        if value.lstrip().startswith("{"):
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                yield from secrets_in(msgspec.json.decode(value))


def printed_forms(secret: str) -> set[str]:
    """A secret as it is, as JSON and `set -x` quote it, and line by line if it has several."""
    as_json = msgspec.json.encode(os.fsencode(secret).decode(errors="replace")).decode()[1:-1]
    lines = (line.strip() for line in secret.splitlines())
    as_traced = secret.replace("'", r"'\''")
    return {secret, as_json, as_traced, *(line for line in lines if len(line) >= SHORTEST_SECRET)}


def _passwords(text: str) -> Iterator[str]:
    found = [
        value.strip("'\"")
        for name, value in re.findall(_SETTING, text)
        if is_secret_name(name) or name.lower() == "pwd"  # which is no folder here
    ]
    for user, password in re.findall(_URL_LOGIN, text):
        found.append(password)
        if not password or looks_random(user):  # a token in place of the user's name
            found.append(user)
    for password in re.findall(_LONGEST_URL_PASSWORD, text):
        if len(password) < SHORTEST_NAMED_SECRET:
            yield f":{password}@"  # masked only where it stands in its URL
        found.append(password)
    for password in found:
        plain = unquote(password)
        forms = {password, plain, quote(os.fsencode(plain), safe="")}
        yield from (form for form in forms if len(form) >= SHORTEST_NAMED_SECRET)


MASK = "[masked]"


def mask(text: str, secrets: Iterable[str]) -> str:
    ordered = _longest_first(secrets)
    return re.sub("|".join(map(re.escape, ordered)), MASK, text) if ordered else text


class Masker:
    """Gives what `mask` would, however the stream is cut into chunks."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = [os.fsencode(secret) for secret in _longest_first(secrets)]
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """The masked output so far, less an ending that may yet turn out to be a secret."""
        if not self._secrets:
            return chunk
        data = self._held + chunk
        pieces, done, doubt = [], 0, self._doubt(data, 0)
        for match in self._pattern.finditer(data):
            if match.start() >= doubt:
                break
            pieces.append(data[done : match.start()])
            done = match.end()
            if done > doubt:
                doubt = self._doubt(data, done)
        self._held = data[doubt:]
        return MASK.encode().join([*pieces, data[done:doubt]])

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK.encode(), held) if held else b""

    def _doubt(self, data: bytes, start: int) -> int:
        """The first place, from `start` on, where the rest of `data` is an unfinished secret."""
        earliest = len(data)
        for secret in self._secrets:
            at = max(start, len(data) - len(secret) + 1)
            while (at := data.find(secret[:1], at, earliest)) >= 0:
                if secret.startswith(data[at:]):
                    earliest = at
                at += 1
        return earliest


def _longest_first(secrets: Iterable[str]) -> list[str]:
    """Where one secret begins with another, the longer must win."""
    return sorted(set(secrets) - {""}, key=len, reverse=True)
