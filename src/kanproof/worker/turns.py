"""One start of a worker: from its first process to the end of its last."""

import selectors
from collections.abc import Callable

from kanproof.agents.adapter import Session
from kanproof.model.runs import RATE_LIMITED_EXIT, ExitKind, WorkerExit
from kanproof.system.logs import CappedLog
from kanproof.system.trees import Exit, ProcessTree
from kanproof.worker.vigil import Stop, Vigil


def follow(
    tree: ProcessTree,
    session: Session,
    vigil: Vigil,
    log: CappedLog,
    on_start: Callable[[int], None],
) -> WorkerExit:
    """Log the worker's output until all its processes are gone, and say how it ended."""
    stop: Stop | None = None
    try:
        with tree:
            if tree.pid:
                on_start(tree.pid)
            stop = _relay(tree, session, vigil, log)
    finally:
        ended = tree.wait()
        account = session.close(ended.code)
    return WorkerExit(
        kind=stop or _kind(ended),
        code=ended.signal if ended.code is None else ended.code,
        detail=ended.error,
        trouble=account.trouble,
        usage=account.usage,
        conversation_id=account.conversation_id,
    )


def _relay(tree: ProcessTree, session: Session, vigil: Vigil, log: CappedLog) -> Stop | None:
    stop: Stop | None = None
    with selectors.DefaultSelector() as selector:
        selector.register(tree.fileno(), selectors.EVENT_READ)
        selector.register(vigil.listener.fileno(), selectors.EVENT_READ, vigil)
        while (output := tree.read()) is not None:
            log.write(session.read(output))
            if stop := stop or vigil.verdict() or ("stopped" if session.hopeless() else None):
                tree.stop()
            if any(key.data is vigil for key, _ in selector.select(vigil.until_next_look())):
                vigil.nudged()
    return stop


def _kind(ended: Exit) -> ExitKind:
    if ended.error is not None:
        return "spawn_failed"
    if ended.code is None:
        return "signaled"
    kinds: dict[int, ExitKind] = {0: "clean_exit", RATE_LIMITED_EXIT: "rate_limited"}
    return kinds.get(ended.code, "nonzero_exit")
