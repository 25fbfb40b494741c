"""The supervisor's entry point.

It reads one `RunSpec` from stdin. If stdin is a socket, it is a fork server for many runs.
"""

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
elif spec := fork_server.fork_for_each(socket.socket(fileno=0)):
    supervise(spec)
os._exit(0)  # everything is closed by now, so skip the interpreter's slow shutdown
