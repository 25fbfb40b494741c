import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from kanproof.agents.events import LineSplitter


@given(st.lists(st.text().filter(lambda line: not {"\n", "\r"} & set(line))), st.integers(1, 9))
def test_lines_do_not_depend_on_how_the_bytes_arrive(lines, size):
    data = "".join(f"{line}\r\n" for line in lines).encode()
    reader = LineSplitter()
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert [line for piece in pieces for line in reader.feed(piece)] == lines


def test_an_endless_line_is_dropped_in_bounded_memory():
    reader, piece = LineSplitter(limit=100_000), b"x" * 65_536
    tracemalloc.start()
    assert not [line for _ in range(1000) for line in reader.feed(piece)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert list(reader.feed(b"\nnext\n")) == ["[left out: a line of 65536000 bytes]", "next"]
