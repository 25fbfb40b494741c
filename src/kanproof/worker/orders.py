"""All that a supervisor is told. It reads no config file, which may change under it."""

from msgspec import Struct

from kanproof.model.settings import Config
from kanproof.system.places import Places


class Orders(Struct, frozen=True):
    places: Places
    config: Config
    run_id: int
