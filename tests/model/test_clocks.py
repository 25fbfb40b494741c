from itertools import accumulate, pairwise

from hypothesis import given
from hypothesis import strategies as st

from kanproof.util.backoff import NonDecreasingClock


@given(st.lists(st.integers(-(10**6), 10**6), max_size=20))
def test_it_goes_forward_with_its_clock_and_never_back(steps):
    times = list(accumulate(steps, initial=1_800_000_000))
    clock = NonDecreasingClock(iter(times).__next__)
    read = [clock() for _ in times]
    assert read[0] == times[0]
    assert [b - a for a, b in pairwise(read)] == [max(step, 0) for step in steps]
