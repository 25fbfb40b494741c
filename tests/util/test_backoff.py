from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kanproof.util.backoff import NonDecreasingClock, backoff, retry, tries


@given(st.lists(st.integers(-(10**6), 10**6), max_size=20))
def test_a_clock_goes_forward_with_its_source_and_never_back(steps):
    times = list(accumulate(steps, initial=1_800_000_000))
    clock = NonDecreasingClock(iter(times).__next__)
    read = [clock() for _ in times]
    assert read[0] == times[0]
    assert [b - a for a, b in pairwise(read)] == [max(step, 0) for step in steps]


def test_pauses_double_up_to_the_longest():
    assert [backoff(earlier, 5, 30) for earlier in (0, 1, 2, 3, 10**9)] == [5, 10, 20, 30, 30]


def test_there_is_always_one_try_and_no_pause_outlasts_the_time():
    assert len(list(tries(60, timeout=-1))) == 1
    assert len(list(tries(600, timeout=0.001))) <= 2


def test_retrying_ends_with_the_result_or_the_error():
    def flaky(*errors):
        left = list(errors)

        def work():
            if left:
                raise left.pop(0)
            return "done"

        return work

    assert retry(flaky(OSError(), OSError()), OSError, 0) == "done"
    with pytest.raises(KeyError):
        retry(flaky(KeyError()), OSError, 0)
    with pytest.raises(OSError, match="late"):
        retry(flaky(OSError("late")), OSError, 0, timeout=0)
    with pytest.raises(OSError, match="once"):
        retry(flaky(OSError("once")), OSError, 0, may_repeat=lambda: False)
