"""The parent of one command. It outlives every descendant, and none outlives it.

`ProcessTree` starts it in an isolated interpreter; under bubblewrap it is the sandbox's pid 1.
Its stdin is a socket to the owner, who sends the orders and then lines: `stop GRACE`, in seconds,
and `until MOMENT`, which moves the curfew. The socket closing means that the owner is dead. The
keeper answers in lines: `pid N`, then `error TEXT` if the command could not start, `exit N`, and
last `gone`.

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
    argv, cwd, env, stdin, hold, ruleset, curfew = marshal.loads(_receive(size))
    if curfew is not None and kernel.uptime() >= curfew:
        sys.exit("Its time was up before it started.")
    for held in hold:
        os.set_inheritable(held, False)
    signals = _watch_signals()
    source, sink = os.pipe()
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    pid = os.fork()
    if pid == 0:
        _become(argv, cwd, env, source, ruleset)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.close(source)
    Keeper(pid, signals, sink, stdin, curfew).keep()
    _report("gone")
    os._exit(0)


class Keeper:
    def __init__(
        self, pid: int, signals: int, sink: int, stdin: bytes, curfew: float | None
    ) -> None:
        self.curfew = curfew
        self.unread = b""
        self.pid = pid
        self.signals = signals
        self.sink = sink
        self.unsent = memoryview(stdin)
        self.reaped = False
        self.signalled: set[tuple[int, bytes]] = set()
        self.deadline: float | None = None
        self.events = select.poll()
        self.events.register(OWNER, select.POLLIN)
        self.events.register(signals, select.POLLIN)
        self.events.register(sink, select.POLLOUT)
        os.set_blocking(sink, False)

    def keep(self) -> None:
        while self.reap():
            if self.deadline is None:
                self.stand_by()
            elif (left := self.deadline - time.monotonic()) > 0:
                self.attend(min(left, GRACE))
            elif self.signal_all(signal.SIGKILL):
                self.attend(0.01)
            else:
                return  # all that is left is another user's, through sudo say

    def stand_by(self) -> None:
        if self.curfew is None:
            self.attend(None)
            return
        # The time is read first, so that a new curfew that was sent before it is always heard.
        now = kernel.uptime()
        self.attend(min(max(self.curfew - now, 0), GRACE))  # poll's clock stops during a suspend
        if now >= self.curfew:
            self.stop(GRACE)

    def reap(self) -> bool:
        """Collect the dead, and say whether anything lives."""
        ended = False
        try:
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] == self.pid and not self.reaped:
                    ended = self.reaped = True
                    _report(f"exit {os.waitstatus_to_exitcode(found[1])}")
        except ChildProcessError:
            return False
        if ended and self.deadline is None:
            self.stop(GRACE)
        elif ended:
            self.warn_orphans()
        return True

    def attend(self, timeout: float | None) -> None:
        for ready, _ in self.events.poll(None if timeout is None else timeout * 1000):
            if ready == OWNER:
                self.obey()
            elif ready == self.sink:
                self.feed()
            elif any(number in STOP_SIGNALS for number in os.read(self.signals, 4096)):
                self.stop(GRACE)

    def obey(self) -> None:
        try:
            orders = os.read(OWNER, 4096)
        except ConnectionError:
            orders = b""
        if not orders:
            self.events.unregister(OWNER)
            self.stop(GRACE)
        *lines, self.unread = (self.unread + orders).split(b"\n")
        for word, seconds in map(bytes.split, lines):
            if word == b"until":
                self.curfew = float(seconds)
            else:
                self.stop(float(seconds))

    def feed(self) -> None:
        try:
            self.unsent = self.unsent[os.write(self.sink, self.unsent) :]
        except BrokenPipeError:
            self.unsent = self.unsent[:0]
        if not self.unsent:
            self.events.unregister(self.sink)
            os.close(self.sink)

    def stop(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        if self.deadline is None:
            self.signal_all(signal.SIGTERM, signal.SIGCONT)  # a stopped process must wake to end
        self.deadline = min(deadline, self.deadline or deadline)

    def warn_orphans(self) -> None:
        """A child that was born while we went round with TERM has missed it."""
        for pid, parent, started in kernel.descendants() if self.signalled else ():
            if parent == os.getpid() and (pid, started) not in self.signalled:
                _delivered(os.kill, pid, signal.SIGTERM)

    def signal_all(self, *numbers: int) -> bool:
        """Signal every descendant, and say whether a child of ours took it."""
        if os.getpid() == 1:
            return all(_delivered(os.kill, -1, number) for number in numbers)
        if not kernel.LINUX:  # the owner sweeps up whatever has left the group
            return all(_delivered(os.killpg, self.pid, number) for number in numbers)
        reached = False
        for pid, parent, started in kernel.descendants():
            self.signalled.add((pid, started))
            for number in numbers:
                if parent == os.getpid():
                    reached |= _delivered(_signal_child, pid, number)
                else:
                    _delivered(kernel.signal_exactly, pid, started, number)
        return reached


def _signal_child(pid: int, number: int) -> None:
    """Until we reap a child, neither its pid nor its group's can be reused."""
    if number == signal.SIGKILL and (group := os.getpgid(pid)) != os.getpgrp():
        _delivered(os.killpg, group, number)  # in one step, which forking cannot outrun
    os.kill(pid, number)


def _delivered(send: "Callable[..., object]", *arguments: object) -> bool:
    try:
        send(*arguments)
    except OSError:  # it has gone, or is not ours to signal
        return False
    return True


def _become(
    argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], stdin: int, ruleset: int | None
) -> "NoReturn":
    """Turn this fork into the command, as a fresh process would find things."""
    owner = os.dup(OWNER)  # closed by exec
    subject = cwd
    try:
        os.setsid()
        _report(f"pid {os.getpid()}", owner)
        os.dup2(stdin, 0)
        os.chdir(cwd)
        subject = b"Landlock"
        if ruleset is not None:
            kernel.enter_landlock(ruleset)
            os.close(ruleset)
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
        data += os.read(OWNER, size - len(data)) or sys.exit("The owner sent no orders.")
    return data


def _report(line: str, owner: int = OWNER) -> None:
    _delivered(os.write, owner, f"{line}\n".encode())
