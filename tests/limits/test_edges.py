import re
from pathlib import Path

import msgspec
import pytest

from kanproof.board import operations
from kanproof.model import limits
from kanproof.model.errors import InvalidInput, KanproofError
from tests.limits.capped import run_capped
from tests.limits.cuts import CUTS
from tests.limits.refusals import REFUSALS, stored
from tests.support.boards import Harness

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

# Limits on how often something is tried, which take a whole scene to reach.
ELSEWHERE = {
    "SEND_BACKS": "landing/test_queue.py::test_red_work_goes_back_with_the_output_and_blocks",
    "QC_REJECTIONS": "board/test_review.py::test_rejections_go_back_with_feedback_and_the_third",
    "GOAL_TURNS": "supervisor/test_goals.py::test_out_of_turns_it_blocks_with_what_is_unmet",
    "GUIDE_CHARACTERS": "supervisor/test_system_prompt.py::test_a_guide_is_short",
    "HAND_IN_BYTES": "landing/test_big_files.py::test_too_much_is_refused",
    "A hand-in's new": "landing/test_big_files.py::test_too_much_is_refused",
    "WHOLE_FILE_BYTES": "landing/test_big_files.py::test_big_files_are_judged",
    "A tracked file": "landing/test_big_files.py::test_big_files_are_judged",
    "PATCH_BYTES": "cli/test_diff.py::test_a_patch_past_the_limit_is_refused_an",
    "A hand-in's dif": "cli/test_diff.py::test_a_patch_past_the_limit_is_refused_an",
    "WARM_CACHE_BYTES": "landing/test_warm_caches.py::test_the_store_is_bounded",
    "One snapshot of": "landing/test_warm_caches.py::test_the_store_is_bounded",
    "SPEC_BYTES": "board/test_reloading.py::test_specs_past_the_limits",
    "SPEC_FILES": "board/test_reloading.py::test_specs_past_the_limits",
    "The documents beside": "board/test_reloading.py::test_specs_past_the_limits",
    "A wait for another writer": "limits/test_edges.py::test_a_writer_waits_a_minute",
}


def each(cases, *, extra=()):
    slow = {case.name: [pytest.mark.slow] for case in REFUSALS if case.seconds > 5}
    for name in extra:
        slow[name].append(pytest.mark.extra)
    marked = [pytest.param(case, id=case.name, marks=slow.get(case.name, ())) for case in cases]
    return pytest.mark.parametrize("case", marked)


@each(REFUSALS, extra=("cards_in_a_plan", "size_of_a_task_list"))
def test_at_its_edge_it_works(case):
    def work():
        with Harness() as harness:
            case.prepare(harness, case.edge)()

    run_capped(work, mib=case.mib, seconds=case.seconds)


@each(REFUSALS)
def test_just_over_its_edge_it_is_refused_by_name_and_nothing_changes(case):
    def work():
        with Harness() as harness:
            act = case.prepare(harness, case.edge + 1)
            before = stored(harness)
            with pytest.raises(KanproofError, match=case.says) as refused:
                act()
            assert len(str(refused.value)) < 500
            assert stored(harness) == before

    run_capped(work, mib=case.mib, seconds=min(case.seconds, 10))


@each(CUTS)
def test_it_is_whole_at_its_edge_and_cut_just_over(case):
    def work(size):
        with Harness(board=f"of-{size}") as harness:
            given, kept = case.make(harness, size)
        assert (given in kept) == (size == case.edge)
        assert size == case.edge or case.says in kept

    run_capped(lambda: (work(case.edge), work(case.edge + 1)), mib=256, seconds=5)


def bounded_numbers():
    for name in operations.NAMES:
        request = operations.find(name).request
        for field in msgspec.inspect.type_info(request).fields:
            for kind in getattr(field.type, "types", [field.type]):
                kind = getattr(kind, "type", kind)  # from under its description
                if isinstance(kind, msgspec.inspect.IntType) and kind.le is not None:
                    yield name, request, field.encode_name, kind.le


def test_each_bound_that_an_operation_declares_is_kept_and_named():
    def complaint(name, request, arguments):
        try:
            operations.parse(name, request, arguments)
        except InvalidInput as error:
            return str(error)
        return ""

    found = list(bounded_numbers())
    assert len(found) > 10
    for name, request, field, most in found:
        named = f"{field}: it must be at most {most}"
        assert named not in complaint(name, request, {field: most})
        assert named in complaint(name, request, {field: most + 1})


@pytest.mark.sqlite_only
def test_a_writer_waits_a_minute_and_then_says_so(harness):
    with harness.person.another() as other, other.write():
        assert harness.person.db.value("PRAGMA busy_timeout") == 60_000
        harness.person.db.execute("PRAGMA busy_timeout = 1")
        assert "60 seconds" in str(harness.refusal("create", title="late"))
    assert harness.refusal("create", title="in time") is None


@pytest.mark.slow
def test_the_caps_bite():
    with pytest.raises(AssertionError, match="MemoryError"):
        run_capped(lambda: bytearray(64 * limits.MIB), mib=16, seconds=5)
    with pytest.raises(AssertionError, match="killed by signal"):
        run_capped(lambda: all(iter(lambda: True, False)), mib=16, seconds=1)


def test_every_limit_has_a_case():
    cases = [*REFUSALS, *CUTS]
    constants = {name for name in vars(limits) if re.fullmatch("[A-Z][A-Z_]+", name)}
    constants -= {"KIB", "MIB"}
    assert constants - {case.constant for case in cases} - {*ELSEWHERE} == set()
    rows = re.findall(r"^\| (.*?) \|", (ROOT / "docs/limits.md").read_text(), re.MULTILINE)
    starts = (*filter(None, (case.row for case in cases)), *ELSEWHERE)
    assert [row for row in rows if not row.startswith(starts)] == ["What"]
    assert {case.row for case in cases if case.row and case.row not in "\n".join(rows)} == set()
    for file, test in (place.split("::") for place in ELSEWHERE.values()):
        assert f"def {test}" in (ROOT / "tests" / file).read_text()
