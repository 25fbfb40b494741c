"""A database's URL, taken apart from its password."""

import re
from urllib.parse import unquote

from kanproof.model.errors import InvalidConfig

_SCHEMES = ("postgresql", "postgres")
_IN_QUERY = re.compile(r"(?<=[?&])password=([^&]*)&?", re.IGNORECASE)
# To the last @, since people do not escape theirs. `host:5432/name?user=a@b` has no password.
_BEFORE_HOST = re.compile(r"([^:/?\[]*):(?!\d+[/,?].*=[^&]*@)(.*)@(.*)", re.DOTALL)


def split(url: str) -> tuple[str, str | None]:
    """The URL as it may be shown, and the password that was in it."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() not in _SCHEMES:
        raise InvalidConfig(
            f"There are no {scheme}:// boards. Give a postgresql:// URL, or the path of a file."
        )
    passwords = _IN_QUERY.findall(rest)
    rest = _IN_QUERY.sub("", rest).rstrip("?&")
    if found := _BEFORE_HOST.fullmatch(rest):
        user, password, place = found.groups()
        rest, passwords = f"{user}@{place}", [password, *passwords]
    if "sslpassword=" in rest:
        raise InvalidConfig("Put sslpassword in a service file: in a URL it would be shown.")
    return f"postgresql://{rest}", unquote(passwords[-1]) if passwords else None


def database_name(url: str) -> str:
    path = url.partition("://")[2].partition("?")[0].partition("/")[2]
    return re.sub(r"[^\w.-]", "-", unquote(path))[:64] or "postgres"
