"""A kanban board and dispatcher for unattended coding agents.

The names in `__all__` are the whole public API; docs/api.md describes them.
"""

from importlib import import_module

# Not `typing`'s: the command quiets the garbage collector before any heavy import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from kanproof.api import Client
    from kanproof.model.cards import Claim
    from kanproof.model.errors import KanproofError

__all__ = ["Claim", "Client", "KanproofError", "connect"]

_HOMES = {"Claim": "model.cards", "KanproofError": "model.errors"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'kanproof' has no attribute '{name}'")
    return getattr(import_module(f"kanproof.{_HOMES.get(name, 'api')}"), name)
