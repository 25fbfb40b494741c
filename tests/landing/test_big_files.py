"""Big hand-ins, and hand-ins that break the code that judges them."""

import tracemalloc

import pytest

from kanproof.git import diffs
from kanproof.guard.trees import Tree, TreeEntry
from kanproof.landing import candidates, evaluate
from kanproof.model import limits
from kanproof.model.errors import LimitExceeded
from kanproof.model.limits import MIB
from tests.support.landings import Queue
from tests.support.repos import commit, git, head, make_repo, pin, prepare, start_work, write

TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "project", {"data.txt": "x" * 3000})


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(limits, "HAND_IN_BYTES", 2000)


@pytest.mark.parametrize("committed", [False, True])
def test_too_much_is_refused_until_the_worker_trims_it(repo, small_limit, committed):
    workspace = start_work(repo)
    (commit if committed else write)(workspace.path, {"dump": "y" * 2001, "app.txt": "one\n"})
    with pytest.raises(LimitExceeded, match=r"limit of 1\.953 KiB.*they are dump, app\.txt"):
        pin(workspace)
    dump = git(repo, "hash-object", workspace.path / "dump")
    assert committed or dump not in git(repo, "cat-file", "--batch-all-objects", "--batch-check")
    commit(repo, {"new.txt": "x\n"})
    prepare(workspace)  # the next run finds it all as it was
    write(workspace.path, {"dump": None})
    pinned = pin(workspace)
    assert pinned.files == ("app.txt",)
    assert head(repo, f"{pinned.commit}^") == pinned.base_commit


def test_moved_files_and_caches_do_not_count(repo, small_limit):
    workspace = start_work(repo)
    cache = {"target/CACHEDIR.TAG": "", "target/out": "y" * 2001}
    write(workspace.path, {"data.txt": None, "moved.txt": "x" * 3000, **cache})
    assert pin(workspace).files == ("data.txt", "moved.txt")


@pytest.mark.slow
def test_big_files_are_judged_without_being_held_in_memory(repo):
    queue = Queue(repo, checks={"test": "true"})
    rows = "1234567,abcdefg\n" * (2 * MIB)
    files = {"tests/rows.csv": rows, "line.json": f"{'z' * 32 * MIB} {TOKEN}", "table.py": rows}
    card = queue.offer(files)
    tracemalloc.start()
    try:
        queue.tick()
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB
    finally:
        tracemalloc.stop()
    assert "line.json (a GitHub token, on line 1)" in queue.card(card).reason
    assert "table.py (it is too big to inspect)" in queue.card(card).reason


def test_a_diff_names_a_big_file_and_shows_the_others(repo):
    old, new = head(repo), commit(repo, {"big.txt": "x" * (8 * MIB + 1), "app.txt": "one\n" * 500})
    text = diffs.as_text(repo, old, new, limit=MIB)
    assert "Binary files /dev/null and b/big.txt differ\n" in text
    assert text.endswith("+one\n")
    assert diffs.as_text(repo, old, new, limit=999).endswith(f"[cut: {len(text)} bytes in all]")


def test_the_rules_keep_only_so_much_of_many_long_files():
    entries = {f"{n}.py": TreeEntry("100644", str(n)) for n in range(6)}
    tree = Tree(entries, lambda entry: b"short" if entry.blob == "5" else b"x" * 8 * MIB)
    assert [path for path in tree if tree.is_too_big(path)] == ["4.py"]


@pytest.mark.parametrize(
    ("module", "step", "error", "told"),
    [
        (candidates, "build", RecursionError("deep"), "failed (RecursionError('deep'))"),
        (evaluate, "in_files", MemoryError(), "ran out of memory"),
    ],
)
@pytest.mark.slow
def test_a_card_that_breaks_its_judge_stops_no_other(repo, monkeypatch, module, step, error, told):
    queue = Queue(repo, checks={"test": "true"})
    first, second = queue.offer({"a.txt": "a\n"}), queue.offer({"b.txt": "b\n"})
    real = getattr(module, step)

    def breaking(*args):
        if (args[0] if step == "build" else args[1].card).id == first:
            raise error
        return real(*args)

    monkeypatch.setattr(module, step, breaking)
    queue.tick()
    assert (queue.card(first).status, queue.card(second).status) == ("blocked", "done")
    assert told in queue.card(first).reason
