"""The night's PostgreSQL server, whose clock jumps with everyone else's."""

import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

_OPEN = Path("/dev/shm/night")  # the server's user may not be able to enter the night's folder


@contextmanager
def serving(env):
    """Call it inside the night's namespaces, which are the server's network too."""
    from tests.support.postgres import Postgres

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4g", "night", _OPEN.parent], check=True)
    _OPEN.mkdir()
    for name in ("clock", "preload.so"):
        (_OPEN / name).touch()
        subprocess.run(["mount", "--bind", env.folder / name, _OPEN / name], check=True)
    enter = ["env", f"LD_PRELOAD={_OPEN}/preload.so", f"NIGHT_CLOCK={_OPEN}/clock"]
    with Postgres(SimpleNamespace(enter=enter), listen_addresses="") as server:
        server.admin("CREATE EXTENSION amcheck", database="migrated")
        env.server, env.url = server, server.new_board()
        yield
