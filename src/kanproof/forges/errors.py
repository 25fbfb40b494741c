"""How talking to a forge goes wrong."""

from kanproof.model.errors import KanproofError


class ForgeError(KanproofError):
    """Asking again will not help until a person has changed something."""

    code = "forge_failed"


class Outage(ForgeError):
    """The forge is down, out of reach, or has asked us to slow down. It passes by itself."""

    code = "forge_unavailable"


class Denied(ForgeError):
    """The forge answered a request with a 4xx `status`, in these `words`."""

    def __init__(self, message: str, status: int, words: str) -> None:
        super().__init__(message)
        self.status = status
        self.words = words
