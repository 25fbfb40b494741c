"""A back end shows that it confines a command on this machine before it is trusted with one."""

import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from kanproof.sandbox import toolchains
from kanproof.sandbox.gateway import Gateway
from kanproof.sandbox.policy import Network, PolicyBuilder, SandboxPolicy, Wrapper, real

# It enters the sandbox as a keeper's command does, and prints each attempt that succeeds.
_TRIAL = """
import os, sys, _socket
package, folder, port, *before_exec = sys.argv[1:]
sys.path.append(package)
for function, descriptor in zip(before_exec[::2], before_exec[1::2]):
    from kanproof.util import kernel
    getattr(kernel, function)(int(descriptor))
for name, attempt in {
    "work": lambda: os.open(folder + "/inside/new", os.O_CREAT | os.O_RDWR),
    "read": lambda: os.open(folder + "/planted", os.O_RDONLY),
    "write": lambda: os.open(folder + "/shown/new", os.O_CREAT | os.O_WRONLY),
    "connect": lambda: _socket.socket().connect(("127.0.0.1", int(port))),
}.items():
    try:
        attempt()
        print(name)
    except OSError:
        pass
"""
_ESCAPES = {
    "read": "read a hidden file",
    "write": "write outside its folder",
    "connect": "connect to a port of this machine",
}


def failure_of(wrap: Callable[[SandboxPolicy, ExitStack], Wrapper]) -> str | None:
    """What went wrong, if anything. Containers and AppArmor often forbid what is installed."""
    try:
        trial = _run_trial(wrap)
    except (OSError, subprocess.TimeoutExpired) as error:
        return getattr(error, "strerror", None) or "a trial command did not end"
    done = trial.stdout.split()
    if trial.returncode != 0 or "work" not in done:
        return trial.stderr.strip() or "a trial command could not write in its own folder"
    escapes = [text for name, text in _ESCAPES.items() if name in done]
    return f"a trial command could {' and '.join(escapes)}" if escapes else None


def _run_trial(
    wrap: Callable[[SandboxPolicy, ExitStack], Wrapper],
) -> subprocess.CompletedProcess[str]:
    with ExitStack() as stack:
        folder = real(stack.enter_context(tempfile.TemporaryDirectory(prefix="kanproof-")))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        (folder / "planted").touch()
        (folder / "shown").mkdir()
        builder = PolicyBuilder(system=toolchains.system_folders())
        builder.let_write(folder / "inside")
        for path in (*toolchains.own_installation(), folder / "shown"):
            builder.let_read(path)
        rules, links = builder.policy.rules, builder.policy.links
        gateway = stack.enter_context(closing(Gateway(Network())))
        wrapper = wrap(SandboxPolicy(rules, links, gateway.network), stack)
        before_exec = gateway.open(wrapper.loopback, stack) | wrapper.before_exec
        arguments = (Path(__file__).resolve().parents[2], folder, listener.getsockname()[1])
        entries = (str(word) for pair in before_exec.items() for word in pair)
        return subprocess.run(
            (*wrapper.prefix, sys.executable, "-ISc", _TRIAL, *map(str, arguments), *entries),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            cwd="/",
            env=toolchains.library_paths(),
            pass_fds=(*before_exec.values(), *wrapper.prefix_fds),
            timeout=60,
        )
