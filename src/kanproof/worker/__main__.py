"""A supervisor's process. Its orders come on stdin."""

import sys

import msgspec

from kanproof.worker.orders import Orders
from kanproof.worker.supervisor import supervise

supervise(msgspec.json.decode(sys.stdin.buffer.read(), type=Orders))
