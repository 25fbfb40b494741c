"""All that a courier is told."""

from msgspec import Struct

from kanproof.model.settings import Config
from kanproof.system.places import Places


class Errand(Struct, frozen=True):
    places: Places
    config: Config
    tether: int  # a pipe that reads as ended once the dispatcher has
    is_brief: bool  # the dispatcher is ending already
