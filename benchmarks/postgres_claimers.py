"""One process that claims and completes, for bench_postgres: `python THIS QUEUE URL`.

It works through one line of orders at a time, and says when it has.
"""

import asyncio
import logging
import sys


def kanproof_claimer(url):
    import kanproof

    with kanproof.connect(db=url) as board:
        print("ready", flush=True)
        for line in sys.stdin:
            for card_id in line.split():
                board.call("claim", task_id=card_id)
                board.call("complete", task_id=card_id, summary="Done")
            print("done", flush=True)


def procrastinate_app(url):
    import procrastinate

    connector = procrastinate.PsycopgConnector(conninfo=url, min_size=1, max_size=2)
    app = procrastinate.App(connector=connector)

    @app.task(name="nothing")
    async def nothing():
        pass

    return app


async def procrastinate_claimer(url):
    """Its own worker, one job at a time, until the queue is empty."""
    async with procrastinate_app(url).open_async() as app:
        print("ready", flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            await app.run_worker_async(
                wait=False, listen_notify=False, install_signal_handlers=False
            )
            print("done", flush=True)


if __name__ == "__main__":
    queue, url = sys.argv[1:]
    if queue == "Kanproof":
        kanproof_claimer(url)
    else:
        logging.disable(logging.WARNING)  # it warns of an app that is made in the main module
        asyncio.run(procrastinate_claimer(url))
