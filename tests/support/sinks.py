"""Loopback servers that stand where a chat service or a tracing backend would."""

import json
import threading

from kanproof.board import sinks
from kanproof.demo.receiver import Receiver
from kanproof.observe.courier import sender_for
from kanproof.observe.delivery import deliver

SECRET = "s3cret-of-the-hook"


class Server(Receiver):
    """It answers with `status`, and keeps only what it accepts. While `hangs`, it says nothing."""

    def __init__(self):
        super().__init__()
        self.status = 200
        self.accepts = float("inf")  # how many more, before it answers 500
        self.refused_paths = ()
        self.rejects = lambda body: False  # then it answers `rejection`
        self.rejection = 400
        self.hangs = False
        self.seen = []  # (headers, body) of every request, accepted or not
        self._closing = threading.Event()

    def __exit__(self, *exception):
        self._closing.set()
        super().__exit__(*exception)

    def take(self, request, body):
        hangs, status = self.hangs, self.status if self.accepts > 0 else 500
        self.seen.append((request.headers, body))
        if hangs:
            self._closing.wait()
            return 500
        if request.path in self.refused_paths:
            return 404
        if self.rejects(body):
            return self.rejection
        self.accepts -= status == 200
        return super().take(request, body) if status == 200 else status

    def handle_error(self, *_):
        """A caller that gave up on a hanging answer has closed its end."""

    @property
    def hook(self):
        """Its Apprise URL."""
        return f"json://127.0.0.1:{self.server_port}/{SECRET}?rto=60"

    @property
    def messages(self):
        return [json.loads(body) for _, body in self.bodies]

    @property
    def titles(self):
        return [message["title"] for message in self.messages]


def id_of(message):
    return message["message"].splitlines()[-1]


def post(board):
    """What a courier would do, in this thread."""
    sinks.register(board)
    for sink in sinks.with_pending_events(board):
        deliver(board, sink.id, sender_for(sink))
