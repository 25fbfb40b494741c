"""Which operations are on HTTP, and by which method."""

from typing import Any

from msgspec import Struct

from kanproof.board import operations

# These answer GET, and are all that a read-only token may use. Any other is taken to write.
_READS = frozenset(
    {"show", "list", "runs", "events", "stats", "log", "diff", "context", "lanes", "attachments"}
    | {"summary", "columns", "browse", "inbox", "dossier", "patches", "download"}
    | {"graph", "night", "jobs", "subscriptions"}
)
# A path on the server's disk means nothing to a caller elsewhere, and is not theirs to choose.
_WRITES_TO_A_PATH = ("backup",)
_PATH_ARGUMENTS = {"load": ("path",)}
_FOR_AGENTS = ("tools", "tool_shapes")  # modules whose operations are only for agents' tools


class Endpoint(Struct, frozen=True):
    operation: operations.Operation
    reads: bool
    withheld: tuple[str, ...]  # arguments that only the command line may give

    @property
    def path(self) -> str:
        return f"/api/{self.operation.name}"

    @property
    def method(self) -> str:
        return "GET" if self.reads else "POST"

    @property
    def reply(self) -> Any:
        return self.operation.handler.__annotations__["return"]


def every() -> list[Endpoint]:
    """One for each operation that a person may use."""
    names = (name for name, module in operations.NAMES.items() if module not in _FOR_AGENTS)
    return [
        Endpoint(found, found.name in _READS, _PATH_ARGUMENTS.get(found.name, ()))
        for found in map(operations.find, sorted(names))
        if "person" in found.roles and found.name not in _WRITES_TO_A_PATH
    ]
