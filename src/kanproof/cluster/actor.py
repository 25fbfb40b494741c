"""What Ray places for a run: a shell around the ordinary supervisor, which dies with it."""

import os
import threading

import msgspec
import ray
from msgspec.structs import replace

from kanproof.repo.files import remove_path
from kanproof.worker.orders import Orders


class Shell:
    """It starts work by itself. A call would be lost if its dispatcher died before Ray got here."""

    def __init__(self, sent: bytes) -> None:
        orders = msgspec.json.decode(sent, type=Orders).here()
        self._folder = orders.places.run(orders.run_id)
        # From this thread, which is the process's first and last.
        self._supervisor = replace(orders, dies_with=os.getpid()).start_supervisor()
        threading.Thread(target=self._end_with_it, daemon=True).start()

    def _end_with_it(self) -> None:
        try:
            self._supervisor.wait()
            remove_path(self._folder)  # which one that was killed has left
        finally:
            ray.kill(ray.get_runtime_context().current_actor)
