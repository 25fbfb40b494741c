"""The event log as server-sent events. However many listen, one reader follows the log."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from kanproof.board.cards.reading import EventPage
from kanproof.model.errors import StorageError
from kanproof.web.pool import ConnectionPool

BATCH_SECONDS = 0.5  # each batch makes every open page ask again, so they come no faster
_KEEP_ALIVE_SECONDS = 15  # a comment is sent, so either end can tell if the other is gone


class _Batch(Struct, frozen=True):
    """All the events from just past `after` up to `cursor`, ready to send."""

    after: int
    cursor: int
    messages: list[tuple[int, bytes]]
    more: bool = False


class Feed:
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._latest = _Batch(0, 0, [])
        self._published = asyncio.Event()
        self._published_at = 0.0
        self._is_open = True

    async def follow(self) -> None:
        """The one reader. It runs until it is cancelled."""
        end = await self._end_with_retries()
        self._publish(_Batch(end, end, []))
        written = asyncio.Event()
        with self._pool.listening(written.set):
            while True:
                written.clear()
                with suppress(StorageError):  # a page's own requests will report it
                    await self._publish_new_events()
                with suppress(TimeoutError):
                    async with asyncio.timeout(BATCH_SECONDS):
                        await written.wait()
                await asyncio.sleep(self._published_at + BATCH_SECONDS - time.monotonic())

    async def _publish_new_events(self) -> None:
        more = True
        while more and (batch := await self._read(self._latest.cursor)).messages:
            self._publish(batch)
            more = batch.more

    async def start(self, after: int | None) -> int:
        """A cursor past the log's end is another board's, or from before a restore."""
        end = await self._end()
        return end if after is None else min(after, end)

    async def stream(self, cursor: int) -> AsyncIterator[bytes]:
        yield b"id: %d\n\n" % cursor
        while self._is_open:
            batch = self._latest
            if cursor >= batch.cursor:
                if not await self._wait_for_batch():
                    yield b": still here\n\n"
                continue
            known_end = batch.cursor
            if cursor < batch.after:  # this client is behind, and reads the log itself
                try:
                    batch = await self._read(cursor)
                except StorageError:  # a browser then asks again, from where it had got to
                    return
            yield b"".join(message for event_id, message in batch.messages if event_id > cursor)
            cursor = batch.cursor if batch.messages else known_end

    def close(self) -> None:
        self._is_open = False
        self._published.set()

    def _publish(self, batch: _Batch) -> None:
        self._latest, self._published_at = batch, time.monotonic()
        self._published.set()
        self._published = asyncio.Event()

    async def _wait_for_batch(self) -> bool:
        try:
            async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                return await self._published.wait()
        except TimeoutError:
            return False

    async def _end_with_retries(self) -> int:
        while True:
            with suppress(StorageError):
                return await self._end()
            await asyncio.sleep(BATCH_SECONDS)

    async def _end(self) -> int:
        page: EventPage = await self._pool.perform("events", {})
        return page.cursor

    async def _read(self, after: int) -> _Batch:
        page: EventPage = await self._pool.perform("events", {"after": after})
        messages = [
            (event.id, b"id: %d\ndata: %b\n\n" % (event.id, msgspec.json.encode(event)))
            for event in page.events
        ]
        return _Batch(after, page.cursor, messages, page.more)
