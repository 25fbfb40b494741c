"""Running a function in a process that has only so much memory and CPU time."""

import multiprocessing
import resource
import traceback

import psutil

from kanproof.model.limits import MIB


def run_capped(work, *, mib, seconds):
    """The memory is on top of what the test run already has, which the child inherits."""
    forking = multiprocessing.get_context("fork")
    heard, told = forking.Pipe(duplex=False)

    def child():
        most = psutil.Process().memory_info().data + mib * MIB
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        try:
            work()
        except BaseException:  # the parent fails with it
            told.send(traceback.format_exc()[-4000:])

    process = forking.Process(target=child)
    process.start()
    process.join()
    assert not heard.poll(), heard.recv()
    assert process.exitcode == 0, (
        f"killed by signal {-process.exitcode}, as past {seconds} s of CPU"
    )
