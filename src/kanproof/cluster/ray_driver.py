"""The child process that talks to Ray. It answers a `RayClient` on stdin, and ends with it."""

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

from kanproof.cluster.engine import RunActor
from kanproof.model.settings import Amounts, Needs, Node
from kanproof.model.text import one_line


class Driver:
    """The calls that `RayClient.call` can make."""

    def __init__(self) -> None:
        self._tasks: dict[str, Any] = {}
        self._actor_class: Any = ray.remote(RunActor)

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

    def place(self, namespace: str, name: str, spec: bytes, needs: Needs, nodes: list[str]) -> None:
        """Create a run's actor. As it is named, Ray has registered it when this returns."""
        detached = {"namespace": namespace, "name": name, "lifetime": "detached", "max_restarts": 0}
        self._actor_class.options(**detached, **_placement(needs, nodes)).remote(spec)

    def actors(self, namespace: str) -> list[str]:
        """Return the names of the actors that are alive or pending."""
        named: list[Any] = ray.util.list_named_actors(all_namespaces=True)
        return [actor["name"] for actor in named if actor["namespace"] == namespace]

    def kill(self, namespace: str, name: str) -> None:
        ray.kill(ray.get_actor(name, namespace))

    def submit(
        self, function: Callable[[Any], Any], argument: object, needs: Needs, nodes: Sequence[str]
    ) -> str:
        task: Any = ray.remote(max_retries=0, max_calls=1)(function)
        ticket = os.urandom(8).hex()
        self._tasks[ticket] = task.options(**_placement(needs, nodes)).remote(argument)
        return ticket

    def collect(self, ticket: str) -> list[Any]:
        """Return the task's result in a list, or an empty list while it runs."""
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
    """Leave out the object store, whose use keeps changing and which no run asks for."""
    return {name: amount for name, amount in resources.items() if name != "object_store_memory"}


def _explain(error: Exception) -> str:
    """Return the line with the cause: the last of a task's error, and the first of Ray's own."""
    lines = str(error).strip().splitlines() or [repr(error)]
    return one_line(lines[-1 if isinstance(error, RayTaskError) else 0], 500)


def _listen(connection: Connection, requests: SimpleQueue[Any]) -> None:
    """Read requests on a thread, so that the process ends with its client even if Ray hangs."""
    try:
        while True:
            requests.put(connection.recv())
    finally:
        os._exit(0)


def main() -> None:
    connection: Connection = Connection(0)
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    driver = Driver()
    while True:
        method, arguments = requests.get()
        try:
            connection.send((True, getattr(driver, method)(*arguments)))
        except Exception as error:  # Ray raises all kinds, and a task may raise anything
            connection.send((False, _explain(error)))


if __name__ == "__main__":
    main()
