"""Starting a process that outlives its starter."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path


def spawn_detached(
    argv: Sequence[str],
    *,
    stdin: bytes,
    stderr: Path,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":
    """Start it in a session of its own, holding none of the caller's pipes or its terminal.

    Its input is a nameless file, not a pipe: it gets all of it even if the caller dies at once,
    and the caller never waits for it to read. Poll the result, or it will linger as a zombie.
    """
    stderr.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=stderr.parent) as source, stderr.open("ab") as errors:
        source.write(stdin)
        source.seek(0, os.SEEK_SET)
        return subprocess.Popen(
            argv,
            stdin=source,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,
        )
