"""Ray's client, in a process of its own. It answers its `Link` on stdin, and ends with it."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import ray
from ray._private.state import available_resources_per_node  # the public sum hides the nodes
from ray.exceptions import RayTaskError

from kanproof.cluster.ray_tasks import RunActor
from kanproof.model.settings import Amounts, Needs, Node
from kanproof.model.text import one_line


class Driver:
    def __init__(self) -> None:
        self._tasks: dict[str, Any] = {}
        self._shell: Any = ray.remote(RunActor)

    def connect(self, address: str) -> None:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)

    def nodes(self) -> list[Node]:
        free = available_resources_per_node()  # type: ignore[no-untyped-call]
        known = ray.nodes()  # type: ignore[no-untyped-call]
        return [
            Node(
                id=node["NodeID"],
                name=f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})",
                total=_offered(node["Resources"]),
                free=_offered(free.get(node["NodeID"], {})),
            )
            for node in sorted(known, key=lambda node: node["NodeID"])
            if node["Alive"]
        ]

    def place(self, space: str, name: str, orders: bytes, needs: Needs, nodes: list[str]) -> None:
        """Ray has taken note of the actor by the time this returns, since it has a name."""
        detached = {"namespace": space, "name": name, "lifetime": "detached", "max_restarts": 0}
        self._shell.options(**detached, **_placement(needs, nodes)).remote(orders)

    def actors(self, space: str) -> list[str]:
        """The names of those that live, or wait to."""
        named: list[Any] = ray.util.list_named_actors(all_namespaces=True)
        return [actor["name"] for actor in named if actor["namespace"] == space]

    def kill(self, space: str, name: str) -> None:
        ray.kill(ray.get_actor(name, space))

    def submit(
        self, function: Callable[[Any], Any], argument: object, needs: Needs, nodes: Sequence[str]
    ) -> str:
        task: Any = ray.remote(max_retries=0, max_calls=1)(function)
        ticket = os.urandom(8).hex()
        self._tasks[ticket] = task.options(**_placement(needs, nodes)).remote(argument)
        return ticket

    def collect(self, ticket: str) -> list[Any]:
        """The task's result in a list, or an empty one while it runs."""
        if ticket not in self._tasks:
            raise LookupError("The task was lost with the connection to Ray.")
        is_ready, _ = ray.wait([self._tasks[ticket]], timeout=0)
        return [ray.get(self._tasks.pop(ticket))] if is_ready else []

    def cancel(self, ticket: str) -> None:
        if ticket in self._tasks:
            ray.cancel(self._tasks.pop(ticket), force=True)


def _placement(needs: Needs, nodes: Sequence[str]) -> dict[str, Any]:
    return {
        "num_cpus": needs.cpus,
        "num_gpus": needs.gpus,
        "memory": needs.memory or None,
        "resources": needs.resources,
        "label_selector": {"ray.io/node-id": f"in({','.join(nodes)})"},
    }


def _offered(resources: Amounts) -> Amounts:
    """Without the object store, whose use changes all the time and which no run asks for."""
    return {name: amount for name, amount in resources.items() if name != "object_store_memory"}


def _explain(error: Exception) -> str:
    """A task's error ends with its cause. Ray's own begin with it."""
    lines = str(error).strip().splitlines() or [repr(error)]
    return one_line(lines[-1 if isinstance(error, RayTaskError) else 0], 500)


def _listen(line: Connection, requests: SimpleQueue[Any]) -> None:
    """On a thread, so that we end with the link even while Ray hangs."""
    try:
        while True:
            requests.put(line.recv())
    finally:
        os._exit(0)


def main() -> None:
    line: Connection = Connection(0)
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(line, requests), daemon=True).start()
    driver = Driver()
    while True:
        method, arguments = requests.get()
        try:
            line.send((True, getattr(driver, method)(*arguments)))
        except Exception as error:  # Ray raises all kinds, and a task may raise anything
            line.send((False, _explain(error)))


if __name__ == "__main__":
    main()
