import re
import resource

from hypothesis import given
from hypothesis import strategies as st

from kanproof.util.logs import CappedLog, read_log
from kanproof.util.secrets import Masker, mask


@given(sizes=st.lists(st.integers(0, 700), max_size=8), limit=st.integers(256, 600))
def test_a_log_keeps_both_ends_and_counts_what_it_cut(tmp_path, sizes, limit):
    path, whole = tmp_path / "log", b""
    with CappedLog(path, limit=limit) as log:
        for size in sizes:
            chunk = bytes((len(whole) + n) % 251 for n in range(size))
            whole += chunk
            log.write(chunk)
            assert path.stat().st_size <= limit
    if len(whole) <= limit:
        assert read_log(path) == whole
        return
    head, cut, end = re.split(rb"\n\[\.\.\. (\d+) bytes cut \.\.\.\]\n", read_log(path))
    assert whole.startswith(head)
    assert whole.endswith(end)
    assert min(len(head), len(end)) >= limit // 4
    assert len(head) + int(cut) + len(end) == len(whole)


@given(
    chunks=st.lists(st.text("ab.", max_size=6), max_size=8),
    secrets=st.lists(st.text("ab.", max_size=4), max_size=3),
)
def test_masking_does_not_depend_on_where_the_stream_is_cut(chunks, secrets):
    masker = Masker(secrets)
    streamed = b"".join(masker.feed(chunk.encode()) for chunk in chunks) + masker.finish()
    assert streamed.decode() == mask("".join(chunks), secrets)


def test_the_longer_secret_wins_and_none_is_a_pattern():
    assert mask("key-1 key-12 keyX1 a.c abc", ["key-1", "key-12", "a.c", ""]) == (
        "[masked] [masked] keyX1 [masked] abc"
    )


def test_only_what_could_be_a_secret_is_held_back(tmp_path):
    path = tmp_path / "log"
    with CappedLog(path, secrets=["sk-12345678"]) as log:
        log.write(b"working...")
        assert read_log(path) == b"working..."
        log.write(b" sk-123")
        assert read_log(path) == b"working... "
        log.write(b"45678 sk-")
    assert read_log(path) == b"working... [masked] sk-"


def test_reading_and_appending(tmp_path):
    path = tmp_path / "log"
    assert read_log(path) == b""
    for text, append in ((b"old", False), (b"one ", False), (b"two", True)):
        with CappedLog(path, append=append) as log:
            log.write(text)
    assert [read_log(path, n) for n in (None, 0, 3, 99)] == [b"one two", b"", b"two", b"one two"]


def test_output_that_cannot_be_stored_is_dropped(tmp_path):
    path = tmp_path / "log"
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with CappedLog(path) as log:
        resource.setrlimit(resource.RLIMIT_FSIZE, (4, before[1]))
        try:
            log.write(b"kept")
            log.write(b" lost")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        log.write(b" later")
    with CappedLog(path / "cannot be made") as log:
        log.write(b"lost")
    assert read_log(path) == b"kept later"
