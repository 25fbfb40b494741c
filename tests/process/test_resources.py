"""Every program here is bounded, and would end by itself if no limit stopped it."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from kanproof.model.limits import MIB
from kanproof.process import usage
from kanproof.process.command import Command, run, shell
from kanproof.process.process_tree import ProcessTree
from kanproof.process.resources import Limits, Meter
from kanproof.sandbox.backends import UNCONFINED
from tests.support.programs import require
from tests.support.sandboxes import PATIENCE, site
from tests.support.small_disk import fill, run_on_small_disk

__all__ = ["site"]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
HOLD = f"{sys.executable} -Sc 'import time; held = b\"x\" * (25 << 20); time.sleep({PATIENCE})'"


def limited(site, line, mib=60, processes=20):
    limits = Limits(mib * MIB, processes, "[landing]", (site.workdir,))
    return replace(site.command(line), limits=limits)


def overrun_once_ready(command):
    """Sample by hand once the command has printed, so that no timing decides."""
    meter = Meter(command.limits, command.sandbox)
    with ProcessTree(replace(command, limits=None)) as tree:
        assert tree.ready(PATIENCE)
        assert tree.read().startswith(b"ready")
        return meter.overrun(tree._keeper.process.pid, tree.pid)


def test_memory_is_counted_over_the_whole_tree_with_its_orphans(site):
    finished = run(limited(site, f"({HOLD} &); {HOLD} & {HOLD}"), timeout=PATIENCE)
    phrase = "for using over 60 MiB of memory (`max_memory` under [landing])"
    assert (finished.overrun.phrase, finished.succeeded) == (phrase, False)


@pytest.mark.parametrize(("count", "is_over"), [(19, False), (20, True)])
def test_processes_are_capped(site, count, is_over):
    line = f"{f'sleep {PATIENCE} & ' * count} echo ready; wait"
    overrun = overrun_once_ready(limited(site, line))
    assert bool(overrun) == is_over
    assert not overrun or "20 processes (`max_processes`" in overrun.phrase


@linux_only
def test_reserved_memory_is_free_and_a_page_that_forks_share_counts_once(site):
    script = (
        "import mmap, os, time; room = mmap.mmap(-1, 8 << 30, mmap.MAP_PRIVATE, prot=0);"
        "held = b'x' * (30 << 20); first = os.fork() and os.fork() and os.fork();"
        f"first and os.write(1, b'ready'); time.sleep({PATIENCE})"
    )
    assert overrun_once_ready(limited(site, (sys.executable, "-Sc", script))) is None


@linux_only
def test_files_in_memory_count_for_their_writer_alone(site):
    places = ["/dev/shm", *(["/tmp", "/var/tmp"] if site.backend == "bubblewrap" else [])]
    name = f"kanproof-test-{os.urandom(8).hex()}"
    writes = (f"head -c {30 * MIB // len(places)} /dev/zero >{it}/{name};" for it in places)
    quiet = limited(site, f"sleep {PATIENCE}", mib=20)
    neighbour = Meter(quiet.limits, quiet.sandbox)
    try:
        with ProcessTree(quiet) as tree:
            line = f"{''.join(writes)} echo ready; sleep {PATIENCE}"
            assert "files in memory" in overrun_once_ready(limited(site, line, mib=20)).phrase
            assert neighbour.overrun(tree._keeper.process.pid, tree.pid) is None
    finally:
        Path("/dev/shm", name).unlink(missing_ok=True)


def _disk_cases():
    def writer(name, size, then=f"echo ready; sleep {PATIENCE}"):
        (folder := Path(name).absolute()).mkdir()
        argv = shell(f"head -c {size} /dev/zero >file; {then}")
        return Command(argv, folder, dict(os.environ), limits=Limits(None, 9, "", (folder,)))

    with ProcessTree(writer("neighbour", 2 * MIB)) as neighbour:
        assert neighbour.ready(PATIENCE)
        meter = Meter(Limits(None, 9, "", (Path("neighbour").absolute(),)), UNCONFINED)
        Path("neighbour/file").touch()
        finished = run(writer("runaway", 13 * MIB), timeout=PATIENCE)
        assert finished.overrun.filled_disk
        assert "runaway, where 1.6 MiB must stay free" in finished.overrun.phrase
        assert meter.overrun(neighbour._keeper.process.pid, neighbour.pid) is None
        assert neighbour.overrun is None
    shutil.rmtree("runaway")
    fill(spare_pages=300)
    assert overrun_once_ready(writer("late", MIB)) is None


@linux_only
def test_only_the_command_that_fills_a_disk_is_stopped():
    run_on_small_disk(_disk_cases)


def test_a_disks_files_count_if_they_are_new_and_in_its_folders_or_open(tmp_path):
    (tmp_path / "own/deep").mkdir(parents=True)
    (tmp_path / "own/deep/file").write_bytes(os.urandom(MIB))
    (tmp_path / "other").write_bytes(os.urandom(2 * MIB))
    (tmp_path / "own/link").symlink_to(tmp_path)
    device, own = tmp_path.stat().st_dev, [tmp_path / "own"]
    assert usage.file_bytes(device, 0, own, []) // MIB == 1
    assert usage.file_bytes(device, float("inf"), own, []) == 0
    if sys.platform == "linux":
        before = usage.file_bytes(device, 0, own, [os.getpid()])
        with (tmp_path / "other").open("ab"):
            (tmp_path / "other").unlink()
            assert usage.file_bytes(device, 0, own, [os.getpid()]) >= before + 2 * MIB


@pytest.mark.parametrize(
    ("group", "file"),
    [("0::/a/b", "a/memory.max"), ("4:memory:/docker/1", "memory/memory.limit_in_bytes")],
)
def test_a_containers_limit_stands_for_the_machines_memory(tmp_path, group, file):
    files = {"proc/self/cgroup": group, f"sys/fs/cgroup/{file}": MIB}
    for name, text in (files | {"sys/fs/cgroup/a/b/memory.max": "max"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usage.machine_memory(tmp_path) == MIB


@pytest.mark.slow
@pytest.mark.parametrize("program", ["node", pytest.param("java", marks=pytest.mark.extra)])
def test_runtimes_that_reserve_gigabytes_fit_a_small_limit(site, program):
    (site.workdir / "Idle.java").write_text(
        "class Idle { public static void main(String[] a) throws Exception {"
        'System.out.print("ready"); Thread.sleep(30000); } }'
    )
    script = "new WebAssembly.Memory({initial: 1}); console.log('ready'); setTimeout(Date, 30000)"
    words = {"node": ("-e", script), "java": ("-Xmx8g", "Idle.java")}[program]
    assert overrun_once_ready(limited(site, (require(program), *words), mib=300)) is None
