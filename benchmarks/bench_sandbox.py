"""Starting a check that does nothing under each sandbox back end, against no sandbox."""

import os
import sys
from functools import partial

from msgspec.structs import replace

from benchmarks.ratios import compare, wall_seconds
from kanproof import api
from kanproof.board.runs.checks import context_for
from kanproof.checks.execution import run_in_folder
from kanproof.model.errors import SandboxUnavailable
from kanproof.model.evidence import Check
from kanproof.sandbox.backends import BACKENDS


def measure(lab):
    with api.open_board(api.read_config(lab.config())) as board:
        confined = context_for(board, None, lambda: False, scratch=lab.folder())
    unconfined = replace(confined, config=replace(confined.config, sandbox="off"))
    for name in (name for name, each in BACKENDS.items() if each.platform == sys.platform):
        os.environ["KANPROOF_SANDBOX"] = name
        try:
            yield compare(
                f"Starting a check under {name}, against no sandbox",
                partial(wall_seconds, partial(check, confined, lab.folder(), name)),
                partial(wall_seconds, partial(check, unconfined, lab.folder(), "none")),
                at_most=None,
                rounds=lab.size(30),
            )
        except SandboxUnavailable as error:
            print(f"{name} was not measured: {error}", file=sys.stderr)
        finally:
            del os.environ["KANPROOF_SANDBOX"]


def check(context, folder, backend):
    result = run_in_folder(context, folder, Check("nothing", "true")).result
    assert (result.result, result.containment) == ("pass", backend), result
