"""The parent of one command. It outlives every descendant, and none outlives it.

`ProcessTree` starts it in an isolated interpreter; under bubblewrap it is the sandbox's pid 1.
Its stdin is a socket to the owner, who sends what to start and then lines: `stop GRACE`, in
seconds, `signal NUMBER`, for the command alone, and `until MOMENT`, which moves the kill deadline.
If the socket closes, the owner is dead.
The keeper answers in lines: `pid N`, then `error TEXT` if the command could not start, `exit N`,
and last `gone`.

Every worker and check pays for this module's imports: the standard library's cheapest only.
"""

import marshal
import os
import select
import sys
import time

from kanproof.util import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import NoReturn
else:
    import _signal as signal  # `signal` adds only enums, for a third of our start-up

OWNER = 0
GRACE = 1.0  # for what the command leaves behind, and for a tree whose owner has died
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main() -> None:
    kernel.adopt_orphans()
    kernel.refuse_inspection()
    size = int.from_bytes(_receive(8))
    argv, cwd, env, stdin, hold, before_exec, kill_deadline = marshal.loads(_receive(size))
    if kill_deadline is not None and kernel.uptime() >= kill_deadline:
        sys.exit("Its time was up before it started.")
    for held in hold:
        os.set_inheritable(held, False)
    signals = _watch_signals()
    source, sink = os.pipe()
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    pid = os.fork()
    if pid == 0:
        _exec(argv, cwd, env, source, before_exec)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.close(source)
    Keeper(pid, signals, sink, stdin, kill_deadline).run()
    _report("gone")
    os._exit(0)


class Keeper:
    def __init__(
        self, pid: int, signals: int, sink: int, stdin: bytes, kill_deadline: float | None
    ) -> None:
        self.kill_deadline = kill_deadline
        self.unread = b""
        self.pid = pid
        self.signals = signals
        self.sink = sink
        self.unsent = memoryview(stdin)
        self.reaped = False
        self.signalled: set[tuple[int, bytes]] = set()
        self.grace_ends: float | None = None
        self.events = select.poll()
        self.events.register(OWNER, select.POLLIN)
        self.events.register(signals, select.POLLIN)
        self.events.register(sink, select.POLLOUT)
        os.set_blocking(sink, False)

    def run(self) -> None:
        while self.reap():
            if self.grace_ends is None:
                self.wait_for_event()
            elif (left := self.grace_ends - time.monotonic()) > 0:
                self.handle_events(min(left, GRACE))
            elif self.signal_all(signal.SIGKILL):
                self.handle_events(0.01)
            else:
                return  # all that is left is another user's, through sudo say

    def wait_for_event(self) -> None:
        if self.kill_deadline is None:
            self.handle_events(None)
            return
        # The time is read first, so that a new deadline sent before it is always seen.
        now = kernel.uptime()
        # Wait in short steps, as poll's clock stops during a suspend.
        self.handle_events(min(max(self.kill_deadline - now, 0), GRACE))
        if now >= self.kill_deadline:
            self.stop(GRACE)

    def reap(self) -> bool:
        """Collect the children that have exited, and say whether any is left."""
        ended = False
        try:
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] == self.pid and not self.reaped:
                    ended = self.reaped = True
                    _report(f"exit {os.waitstatus_to_exitcode(found[1])}")
        except ChildProcessError:
            return False
        if ended and self.grace_ends is None:
            self.stop(GRACE)
        elif ended:
            self.terminate_new_children()
        return True

    def handle_events(self, timeout: float | None) -> None:
        for ready, _ in self.events.poll(None if timeout is None else timeout * 1000):
            if ready == OWNER:
                self.read_owner()
            elif ready == self.sink:
                self.write_stdin()
            elif any(number in STOP_SIGNALS for number in os.read(self.signals, 4096)):
                self.stop(GRACE)

    def read_owner(self) -> None:
        try:
            data = os.read(OWNER, 4096)
        except ConnectionError:
            data = b""
        if not data:
            self.events.unregister(OWNER)
            self.stop(GRACE)
        *lines, self.unread = (self.unread + data).split(b"\n")
        for word, number in map(bytes.split, lines):
            if word == b"until":
                self.kill_deadline = float(number)
            elif word == b"stop":
                self.stop(float(number))
            elif not self.reaped:
                _try_send(os.kill, self.pid, int(number))

    def write_stdin(self) -> None:
        try:
            self.unsent = self.unsent[os.write(self.sink, self.unsent) :]
        except BrokenPipeError:
            self.unsent = self.unsent[:0]
        if not self.unsent:
            self.events.unregister(self.sink)
            os.close(self.sink)

    def stop(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        if self.grace_ends is None:
            self.signal_all(signal.SIGTERM, signal.SIGCONT)  # a stopped process must wake to end
        self.grace_ends = min(deadline, self.grace_ends or deadline)

    def terminate_new_children(self) -> None:
        """Send TERM to children that started while it was being sent to the others."""
        for pid, parent, started in kernel.descendants() if self.signalled else ():
            if parent == os.getpid() and (pid, started) not in self.signalled:
                _try_send(os.kill, pid, signal.SIGTERM)

    def signal_all(self, *numbers: int) -> bool:
        """Signal every descendant, and say whether a child of ours took it."""
        if os.getpid() == 1:
            return all(_try_send(os.kill, -1, number) for number in numbers)
        if not kernel.LINUX:  # the owner kills whatever has left the group
            return all(_try_send(os.killpg, self.pid, number) for number in numbers)
        reached = False
        for pid, parent, started in kernel.descendants():
            self.signalled.add((pid, started))
            for number in numbers:
                if parent == os.getpid():
                    reached |= _try_send(_signal_child, pid, number)
                else:
                    _try_send(kernel.signal_exactly, pid, started, number)
        return reached


def _signal_child(pid: int, number: int) -> None:
    """Until we reap a child, neither its pid nor its group's can be reused."""
    if number == signal.SIGKILL and (group := os.getpgid(pid)) != os.getpgrp():
        _try_send(os.killpg, group, number)  # in one step, which forking cannot outrun
    os.kill(pid, number)


def _try_send(send: "Callable[..., object]", *arguments: object) -> bool:
    try:
        send(*arguments)
    except OSError:  # it has gone, or is not ours to signal
        return False
    return True


def _exec(
    argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], stdin: int, before_exec: dict[str, int]
) -> "NoReturn":
    """Turn this fork into the command, with default signal handling."""
    owner = os.dup(OWNER)  # closed by exec
    subject = cwd
    try:
        os.setsid()
        _report(f"pid {os.getpid()}", owner)
        os.dup2(stdin, 0)
        os.chdir(cwd)
        subject = b"the sandbox"
        for function, descriptor in before_exec.items():
            getattr(kernel, function)(descriptor)
            os.close(descriptor)
        subject = argv[0]
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execvpe(argv[0], argv, env)
    except (OSError, ValueError) as error:
        name = " ".join(subject.decode(errors="replace").splitlines())
        _report(f"error {name}: {getattr(error, 'strerror', error)}", owner)
    finally:
        os._exit(127)


def _watch_signals() -> int:
    """A descriptor that yields the number of each signal that matters."""
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    signal.set_wakeup_fd(sink, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *STOP_SIGNALS):
        signal.signal(number, lambda *_: None)
    return source


def _receive(size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        data += os.read(OWNER, size - len(data)) or sys.exit("The owner sent no command.")
    return data


def _report(line: str, owner: int = OWNER) -> None:
    _try_send(os.write, owner, f"{line}\n".encode())
