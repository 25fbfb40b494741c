import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kanproof.model.checker import Verdict, verdict
from kanproof.model.evidence import (
    Approval,
    Candidate,
    Check,
    CheckResult,
    Cleared,
    Finding,
    HandIn,
    Held,
    Judged,
    Landed,
    Review,
)

TESTS, LINT = Check("tests", "pytest"), Check("lint", "ruff check")
HAND_IN = HandIn(run_id=1, commit="work", base_commit="base")
CANDIDATE = Candidate(commit="merge", hand_in="work", onto="base", setup=None, checks=(TESTS, LINT))
LANDED = Landed(commit="merge", base="main")
OPINIONS = [
    Approval(by="ada", commit="work", reason=None),
    Review(by="critic", approved=True, score=1.0, feedback=None),
    Review(by="critic", approved=False, score=0.0, feedback=None),
    Cleared(commit="merge"),
]


def ran(check, result="pass", commit="merge"):
    run = {"exit_code": 0, "timed_out": False, "seconds": 1.0, "containment": "none"}
    return CheckResult(
        check=check, commit=commit, result=result, log="", log_digest="", output="", **run
    )


PROOF = [HAND_IN, CANDIDATE, ran(TESTS), ran(LINT), Judged(commit="merge"), LANDED]


def test_a_landed_merge_that_passed_every_check_is_verified():
    assert verdict(PROOF) == Verdict(True, None)


@pytest.mark.parametrize(
    ("place", "instead", "reason"),
    [
        (0, [replace(HAND_IN, commit="other work")], "not the one that was tested"),
        (0, [replace(HAND_IN, commit=None)], "landed no code"),
        (1, [replace(CANDIDATE, checks=())], "no check"),
        (2, [ran(TESTS, "fail")], "'tests'"),
        (2, [ran(TESTS, "could_not_run")], "'tests'"),
        (2, [ran(TESTS, "fail"), ran(TESTS)], "'tests'"),
        (2, [ran(TESTS, commit="work")], "'tests'"),
        (2, [ran(Check("tests", "true"))], "'tests'"),
        (4, [replace(LANDED, commit="another merge")], "not the one that was tested"),
        (4, [LANDED, replace(HAND_IN, commit="new work")], "later hand-in"),
    ],
)
def test_anything_less_is_not(place, instead, reason):
    result = verdict([*PROOF[:place], *instead, *PROOF[place + 1 :]])
    assert not result.verified
    assert reason in result.reason


def test_an_earlier_trial_neither_helps_nor_harms():
    assert verdict([HAND_IN, CANDIDATE, ran(TESTS, "could_not_run"), *PROOF[1:]]).verified
    assert not verdict([*PROOF[:-1], CANDIDATE, ran(TESTS), LANDED]).verified


@given(st.sets(st.sampled_from(range(len(PROOF)))), st.lists(st.sampled_from(OPINIONS)))
def test_every_fact_is_needed_and_no_opinion_counts(missing, opinions):
    facts = [fact for place, fact in enumerate(PROOF) if place not in missing]
    result = verdict([*facts[:1], *opinions, *facts[1:], *opinions])
    assert result.verified == (not missing) == (result.reason is None)


FOUND, OTHER = Finding("protected", "conftest.py"), Finding("protected", "pytest.ini")
APPROVAL = Approval(by="ada", commit="work", reason=None)


@pytest.mark.parametrize(
    ("before", "is_verified"),
    [
        ([Held(reason="", findings=(FOUND,)), APPROVAL], True),
        ([Held(reason="", findings=(FOUND,))], False),
        ([APPROVAL, Held(reason="", findings=(FOUND,))], False),
        ([Held(reason="", findings=(OTHER,)), APPROVAL], False),
        ([Held(reason="", findings=(FOUND,)), replace(APPROVAL, commit="other work")], False),
    ],
)
def test_a_finding_must_have_been_shown_and_then_approved(before, is_verified):
    judged = Judged(commit="merge", findings=(FOUND,))
    evidence = [HAND_IN, *before, CANDIDATE, ran(TESTS), ran(LINT), judged, LANDED]
    assert verdict(evidence).verified == is_verified
