"""A database's URL, taken apart: its password, its name, and its server's sockets."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from kanproof.model.errors import InvalidConfig

_SCHEMES = ("postgresql", "postgres")
_THIS_MACHINE = ("", "localhost", "127.0.0.1", "[::1]", "::1")
_USUAL_SOCKET_FOLDERS = ("/run/postgresql", "/tmp")
_IN_QUERY = re.compile(r"(?<=[?&])password=([^&]*)&?", re.IGNORECASE)
# People do not escape their passwords, so one runs to the last @ that is not in a parameter.
_BEFORE_HOST = re.compile(r"([^:/?\[]*):(.*)@(.*)", re.DOTALL)
_PARAMETERS = re.compile(
    r"\?(?:\w+=[^&@]*&)*(?:user|host|port|dbname|options|application_name|passfile|ssl\w+)=.*"
)


def split(url: str) -> tuple[str, str | None]:
    """The URL as it may be shown, and the password that was in it."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() not in _SCHEMES:
        raise InvalidConfig(
            f"There are no {scheme}:// boards. Give a postgresql:// URL, or the path of a file."
        )
    passwords = _IN_QUERY.findall(rest)
    rest = _IN_QUERY.sub("", rest).rstrip("?&")
    if found := _BEFORE_HOST.fullmatch(_PARAMETERS.sub("", rest)):
        rest, passwords = found[1] + rest[found.end(2) :], [found[2], *passwords]
    if "sslpassword=" in rest:
        raise InvalidConfig("Put sslpassword in a service file: in a URL it would be shown.")
    return f"postgresql://{rest}", unquote(passwords[-1]) if passwords else None


def database_name(url: str) -> str:
    path = url.partition("://")[2].partition("?")[0].partition("/")[2]
    return re.sub(r"[^\w.-]", "-", unquote(path))[:64] or "postgres"


def socket_paths(url: str) -> list[Path]:
    """Where its server takes connections on this machine, often asking no password.

    Whole folders where they hold little else, since a restart makes the socket anew.
    """
    import platform

    place, _, query = url.partition("://")[2].partition("?")
    hosts = place.partition("/")[0].rpartition("@")[2].split(",")
    named = dict(parse_qsl(query)).get("host", "").split(",")
    given = [unquote(re.sub(r":\d*$", "", host)) for host in (*hosts, *named) if host]
    given = given or os.environ.get("PGHOST", "").split(",")
    folders = [Path(host) for host in given if host.startswith("/")]
    if any(host in (*_THIS_MACHINE, platform.node()) for host in given):
        folders += map(Path, _USUAL_SOCKET_FOLDERS)
    return [path for folder in folders for path in _sockets_in(folder)]


def _sockets_in(folder: Path) -> list[Path]:
    is_broad = folder in (Path("/tmp"), Path("/var/tmp"), Path("/run"))
    return (
        list(folder.glob(".s.PGSQL.*"))
        if is_broad or Path.home().is_relative_to(folder)
        else [folder]
    )
