import asyncio
from contextlib import closing
from unittest import mock

from kanproof.model.errors import Unreachable
from kanproof.web import feed
from kanproof.web.pool import ConnectionPool
from tests.support.boards import do


def test_the_feed_outlasts_a_board_that_is_away(harness, monkeypatch):
    monkeypatch.setattr(feed, "BATCH_SECONDS", 0.01)
    do(harness.person, "create", title="t")
    away = Unreachable("The server is down.")

    async def listen(pool):
        events = feed.Feed(pool)
        with mock.patch.object(pool, "perform", side_effect=away):
            reader = asyncio.create_task(events.follow())
            await asyncio.sleep(0)
            assert not reader.done()
        stream = events.stream(0)
        await anext(stream)
        assert b"created" in await anext(stream)
        reader.cancel()
        with mock.patch.object(pool, "perform", side_effect=away):
            assert [message async for message in events.stream(0)] == [b"id: 0\n\n"]

    with closing(ConnectionPool(harness.person)) as pool:
        asyncio.run(listen(pool))
