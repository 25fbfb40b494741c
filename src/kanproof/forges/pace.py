"""How fast a forge may be asked. A limit is the token's, so all its clients share one pace."""

import time
from collections.abc import Callable
from email.message import Message
from functools import lru_cache

from kanproof.forges.addresses import Address
from kanproof.forges.errors import Outage
from kanproof.model.limits import LONGEST_DURATION

_WRITE_GAP = 1.0  # seconds, as GitHub asks
_FIRST_REST, _LONGEST_REST = 60, 3600


class Pace:
    def __init__(self, address: Address, clock: Callable[[], float]) -> None:
        self._address = address
        self._clock = clock
        self._quiet_until = 0.0
        self._next_rest = _FIRST_REST
        self._next_write = 0.0

    def check(self) -> None:
        if self._clock() < self._quiet_until:
            raise self._limited()

    def wait_to_write(self) -> None:
        if self._address.is_hosted_github:
            time.sleep(max(self._next_write - time.monotonic(), 0))
            self._next_write = time.monotonic() + _WRITE_GAP

    def rest(self, headers: Message) -> Outage:
        """Obey a rate limit: nothing is sent until it has passed."""
        now, reset = self._clock(), headers.get("X-RateLimit-Reset", "")
        asked = []
        if (after := headers.get("Retry-After", "")).isdecimal():
            asked.append(float(after))
        if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            asked.append(int(reset) - now)
        seconds = max(asked) if asked else self._guess(now)
        self._quiet_until = now + min(max(seconds, 1), LONGEST_DURATION)
        return self._limited()

    def _guess(self, now: float) -> int:
        """Only time shortens it again: reads can succeed while a write is still limited."""
        if now > self._quiet_until + _LONGEST_REST:
            self._next_rest = _FIRST_REST
        seconds, self._next_rest = self._next_rest, min(2 * self._next_rest, _LONGEST_REST)
        return seconds

    def _limited(self) -> Outage:
        until = time.strftime("%H:%M:%S", time.localtime(self._quiet_until))
        return Outage(f"{self._address.title}'s rate limit allows no request until {until}.")


@lru_cache(maxsize=16)
def pace_of(address: Address, token: str | None, clock: Callable[[], float]) -> Pace:
    return Pace(address, clock)
