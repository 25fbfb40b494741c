"""Whether a large board slows the page's first screen, and whether open pages slow dispatch."""

import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, IncompleteRead
from urllib.parse import urlsplit

from benchmarks.ratios import compare, wall_seconds
from kanproof import api
from kanproof.model.cards import Draft, PlanEntry
from kanproof.web.app import WebServer, listen
from kanproof.web.auth import Tokens

CONFIG = '[lanes.builder]\ncommand = ["true"]\ncomplete_on_exit = true\n'
WAYS = (
    {"triage": True},
    {"initial_status": "blocked"},
    {"parents": ["gate"]},
    {"assignee": "absent"},
    {"assignee": "absent", "tenant": "done"},
    {"assignee": "absent", "tenant": "cancelled"},
)
PAGES = 50
CARDS_A_ROUND = 16
PATIENCE_SECONDS = 120


class Page:
    """Asks the server what the board's view does, and draws nothing."""

    def __init__(self, link):
        parts = urlsplit(link)
        self._headers = {"Authorization": f"Bearer {parts.query.removeprefix('token=')}"}
        self._asking, self._listening = HTTPConnection(parts.netloc), HTTPConnection(parts.netloc)

    def load(self, **headers):
        return [self._get(operation, headers) for operation in ("summary", "columns")]

    def listen(self):
        self._listening.request("GET", "/api/stream", headers=self._headers)
        return self._listening.getresponse()

    def follow(self, stream):
        """Gives how many times it loaded again."""
        loads = 0
        with suppress(IncompleteRead, ConnectionResetError):  # `hang_up` ends it so
            while news := stream.read1(1 << 20):
                if ids := re.findall(rb"(?m)^id: (\d+)", news):
                    self.load(**{"Kanproof-As-Of": ids[-1]})
                    loads += 1
        return loads

    def hang_up(self):
        self._listening.sock.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._asking.close()
        self._listening.close()

    def _get(self, operation, headers):
        self._asking.request("GET", f"/api/{operation}", headers=self._headers | headers)
        response = self._asking.getresponse()
        assert response.status == 200
        return response.read()


def measure(lab):
    with still_board(lab, lab.size(100_000, 100)) as large, still_board(lab, 100) as small:
        yield compare(
            "The page's first screen, 100,000 cards against 100",
            partial(wall_seconds, large.load),
            partial(wall_seconds, small.load),
            at_most=2,
            rounds=lab.size(100),
        )
    config = lab.config(CONFIG)
    argv = [lab.kanproof, "serve", "--port", "0", "--config", config]
    with (
        api.connect(config=config) as client,
        subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            link = server.stdout.readline().decode().strip()
            yield compare(
                f"Working {CARDS_A_ROUND} cards, with {PAGES} pages open against none",
                partial(watched_round, client, link),
                partial(one_round, client),
                at_most=1.2,
                rounds=lab.size(5),
            )
        finally:
            server.terminate()


@contextmanager
def still_board(lab, size):
    """Spread over six statuses, and served with no dispatcher."""
    with api.open_board(api.read_config(lab.config(CONFIG))) as board:
        drafts = {"gate": Draft(title="The gate", initial_status="blocked")}
        drafts |= {f"c{n}": Draft(title=f"Card {n}", **WAYS[n % len(WAYS)]) for n in range(1, size)}
        entries = [PlanEntry(key=key, draft=draft, place=key) for key, draft in drafts.items()]
        api.Client(board).call("load", entries=entries)
        # Finishing 33,000 cards one by one would take minutes.
        board.db.execute(
            """UPDATE cards SET status = tenant, completed_at = iif(tenant = 'done', 1, NULL)
               WHERE tenant IS NOT NULL"""
        )
        with (
            listen("127.0.0.1", 0) as listener,
            WebServer(board, listener, Tokens(board.paths)) as server,
            closing(Page(server.link("read"))) as page,
        ):
            assert json.loads(page.load()[0])["cards"] == size
            yield page


def one_round(client):
    keys = [f"{time.time_ns()}-{n}" for n in range(CARDS_A_ROUND)]
    entries = [PlanEntry(key=key, draft=Draft(title=key), place=key) for key in keys]
    began = time.perf_counter()
    client.call("load", entries=entries)
    while set(client.call("stats")["by_status"]) != {"done"}:
        if time.perf_counter() - began > PATIENCE_SECONDS:
            raise TimeoutError("The cards were not all done.")
        time.sleep(0.02)
    return time.perf_counter() - began


def watched_round(client, link):
    with ExitStack() as stack, ThreadPoolExecutor(PAGES) as threads:
        pages = [stack.enter_context(closing(Page(link))) for _ in range(PAGES)]
        following = [threads.submit(page.follow, page.listen()) for page in pages]
        try:
            seconds = one_round(client)
        finally:
            for page in pages:
                page.hang_up()
        assert min(each.result() for each in following) > 1
    return seconds
