"""The checker, on the evidence of a pull request."""

import msgspec
import pytest
from msgspec.structs import replace

from kanproof.model.checker import verdict
from kanproof.model.ci import CiReport, Requirement
from kanproof.model.evidence import (
    Candidate,
    Check,
    CiRead,
    Evidence,
    ForgeDeployed,
    HandIn,
    Judged,
    Landed,
    Merged,
    Proposed,
)

PASSED = CiReport(id=1, name="test", state="success", by=("ci",), source="status")
LIVE = replace(PASSED, name="live")
EVIDENCE = [
    HandIn(run_id=1, commit="work", base_commit="base"),
    Candidate(
        commit="head",
        hand_in="work",
        onto="base",
        setup=None,
        checks=(),
        by_pull=True,
        environment=Requirement("live", "ci"),
    ),
    Judged(commit="head"),
    Proposed(commit="head", repo_id=7, number=1, url="", branch="side", base="main"),
    CiRead(commit="head", required=(Requirement("test", "ci"),), reports=(PASSED,)),
    Merged(repo_id=7, number=1, base="main", head="head", commit="new", same_tree=True),
    Landed(commit="new", base="main"),
    ForgeDeployed(landed="new", commit="later", report=LIVE),
]


@pytest.mark.parametrize(
    ("state", "verified"),
    [
        ("success", (True, True)),
        ("failure", (False, False)),
        ("cancelled", (True, False)),
        (None, (True, False)),
    ],
)
def test_a_merge_onto_a_newer_base_must_pass_something_and_fail_nothing(state, verified):
    """In turn: the local checks or a merge queue had seen the result, and neither had."""
    reports = (replace(PASSED, state=state),) if state else ()
    on_base = CiRead(commit="new", required=(Requirement("test"),), reports=reports)
    *before, merged, landed, deployed = EVIDENCE
    for needs_ci, expected in zip((False, True), verified, strict=True):
        moved = replace(merged, same_tree=False, needs_ci=needs_ci)
        assert verdict([*before, on_base, moved, landed, deployed]).verified == expected


def test_a_merge_as_the_first_release_stored_it_keeps_its_bytes_and_its_verdict():
    stored = (
        b'[{"kind":"proposed","commit":"head","repo_id":7,"number":1,"url":"","branch":"side",'
        b'"base":"main"},{"kind":"merged","repo_id":7,"number":1,"base":"main","head":"head",'
        b'"commit":"new","same_tree":false}]'
    )
    proposed, merged = msgspec.json.decode(stored, type=list[Evidence])
    assert verdict([*EVIDENCE[:3], proposed, EVIDENCE[4], merged, *EVIDENCE[6:]]).verified
    assert msgspec.json.encode([proposed, merged]) == stored


def test_it_takes_every_fact_to_verify():
    assert verdict(EVIDENCE).verified
    for left_out in EVIDENCE:
        assert not verdict([fact for fact in EVIDENCE if fact is not left_out]).verified


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (Candidate, {"checks": (Check("local", "never run"),)}),
        (Proposed, {"commit": "earlier"}),
        (CiRead, {"commit": "earlier"}),
        (CiRead, {"required": ()}),
        (CiRead, {"reports": ()}),
        (CiRead, {"reports": (replace(PASSED, by=("stranger",)),)}),
        (CiRead, {"reports": (PASSED, replace(PASSED, id=2, state="pending"))}),
        (Merged, {"repo_id": 8}),
        (Merged, {"number": 2}),
        (Merged, {"base": "side"}),
        (Merged, {"head": "theirs"}),
        (Merged, {"commit": "other"}),
        (ForgeDeployed, {"landed": "other"}),
        (ForgeDeployed, {"report": replace(LIVE, state="failure")}),
        (ForgeDeployed, {"report": replace(LIVE, name="preview")}),
    ],
)
def test_evidence_that_does_not_fit_together_verifies_nothing(kind, changes):
    changed = [replace(fact, **changes) if isinstance(fact, kind) else fact for fact in EVIDENCE]
    assert not verdict(changed).verified
