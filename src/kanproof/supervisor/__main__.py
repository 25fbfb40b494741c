"""A supervisor's process. Its orders come on stdin; if that is a socket, many runs' orders do."""

import os
import socket
import stat
import sys

import msgspec

from kanproof.supervisor import fork_server
from kanproof.supervisor.fork_server import RunSpec
from kanproof.supervisor.main import supervise

if not stat.S_ISSOCK(os.fstat(0).st_mode):
    supervise(msgspec.json.decode(sys.stdin.buffer.read(), type=RunSpec))
elif orders := fork_server.fork_for_each(socket.socket(fileno=0)):
    supervise(orders)
os._exit(0)  # all is closed by now, and taking the modules apart would only cost time
