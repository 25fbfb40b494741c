"""What a completion claims is checked."""

import os
import threading
from pathlib import Path

import msgspec
import pytest

from kanproof.board.gates import artifacts
from kanproof.observe import report
from tests.support.boards import do


def claim(kind, artifact_id):
    return {"kind": kind, "id": artifact_id}


@pytest.fixture
def running(harness):
    """A running card, its worker, and its workspace."""
    card_id = harness.create()
    worker = harness.worker(card_id)
    workspace = Path(harness.card(card_id).workspace_path)
    workspace.mkdir(parents=True)
    return card_id, worker, workspace


def test_a_phantom_refuses_the_completion_and_changes_nothing_else(harness, running):
    card_id, worker, workspace = running
    child, strangers = harness.create(parents=[card_id]), harness.create()
    (workspace / "way-out").symlink_to(Path.home() / ".gitconfig")
    before = harness.card(card_id)

    error = harness.refusal(
        "complete",
        worker,
        summary="all made",
        created_cards=["t_deadbeef", strangers, child],
        created_artifacts=[
            claim("cron", "ghost123"),
            claim("FILE", "missing.txt"),
            claim("file", "way-out"),
            claim("file", "."),
            claim("commit", "abcdef1"),
        ],
    )

    assert (error.code, len(error.details["phantoms"])) == ("phantom_claim", 8)
    for said in (
        "card t_deadbeef: there is no such card",
        f"card {strangers}: it exists, but this card's work did not create it",
        "cron ghost123: there is no cron job",
        "file missing.txt: there is no such file",
        "file way-out: it is not inside the workspace",
        "really create",
        "drop the entry",
        "block the card",
    ):
        assert said in str(error)
    assert harness.card(card_id) == before
    audit = harness.payload(card_id, "completion_blocked_hallucination")
    assert audit["phantom_cards"] == ["t_deadbeef", strangers, child]


def test_true_claims_are_recorded_apart_from_advisory_and_dropped_ones(harness, running):
    card_id, worker, workspace = running
    made = do(worker, "create", title="follow-up").id
    wanted = [claim("file", "notes.md"), claim("cron", "ghost")]
    assert harness.refusal("complete", worker, created_artifacts=wanted)
    (workspace / "notes.md").write_text("notes")

    do(worker, "complete", created_cards=[made], created_artifacts=[wanted[0], claim("s3", "b/k")])

    completed = harness.payload(card_id, "completed")
    assert completed["verified_artifacts"] == [claim("card", made), wanted[0]]
    assert completed["advisory_artifacts"] == [claim("s3", "b/k")]
    assert completed["dropped_claims"] == [wanted[1]]
    entry = report.build(harness.person).cards[0]
    assert not entry.verified
    assert "It claimed cron ghost, was refused, and dropped the claim." in entry.remarks


def test_declared_files_are_kept_as_attachments(harness, running):
    card_id, worker, workspace = running
    (workspace / "out.csv").write_text("a,b")
    os.mkfifo(workspace / "pipe")

    do(worker, "complete", artifacts=["out.csv", "pipe"])

    (kept,) = do(harness.person, "attachments", task_id=card_id).attachments
    assert (kept.filename, Path(kept.stored_path).read_text()) == ("out.csv", "a,b")


def test_ids_in_the_summary_that_do_not_resolve_raise_a_warning(harness, running):
    card_id, worker, _ = running
    reply = do(worker, "complete", summary=f"See {card_id} and t_0badcafe, not at_12345678.")
    assert (reply.status, len(reply.warnings)) == ("done", 1)
    flagged = harness.payload(card_id, "suspected_hallucinated_references")
    assert flagged["phantom_refs"] == ["t_0badcafe"]


RELEASE = threading.Event()


def verify_bucket(claim):
    if claim.id == "hangs":
        RELEASE.wait()
    if claim.id == "raises":
        raise SystemExit("no network")
    return {"real": True, "absent": False, "explained": "it was deleted"}.get(claim.id)


@pytest.mark.parametrize(
    ("bucket", "cause"),
    [
        ("real", None),
        ("absent", "it does not exist"),
        ("explained", "it was deleted"),
        ("raises", "could not check it: SystemExit('no network')"),
        ("no answer", "could not check it: its verifier gave a NoneType"),
        ("hangs", "could not check it: no answer in"),
    ],
)
def test_another_packages_verifier_passes_only_by_saying_yes(
    harness, running, tmp_path, monkeypatch, bucket, cause
):
    installed = tmp_path / "buckets-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: buckets\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        f"[kanproof.verifiers]\nbucket = {__name__}:verify_bucket\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    if bucket == "hangs":
        monkeypatch.setattr(artifacts, "TIMEOUT_SECONDS", 0.05)
    RELEASE.clear()

    error = harness.refusal("complete", running[1], created_artifacts=[claim("bucket", bucket)])
    RELEASE.set()

    if cause is None:
        assert harness.payload(running[0], "completed")["verified_artifacts"] == [
            claim("bucket", "real")
        ]
    else:
        assert error.details["phantoms"][0]["cause"].startswith(cause)


@pytest.mark.parametrize(
    "hand_off",
    [
        {"summary": " \n"},
        {"metadata": {"big": "x" * 300_000}},
        {"metadata": msgspec.json.decode('{"a":' * 40 + "1" + "}" * 40)},
        {"created_cards": ["t_1"] * 201},
    ],
)
def test_a_bad_hand_off_is_refused(harness, running, hand_off):
    assert harness.refusal("complete", running[1], **hand_off).code in (
        "invalid_input",
        "limit_exceeded",
    )
    assert harness.card(running[0]).status == "running"


def test_a_claimed_job_must_be_this_cards(harness):
    def new_job(board):
        return do(board, "cronjob", action="create", schedule="every 1h", prompt="Tidy")["job_id"]

    def refused(board, card_id, *job_ids):
        claims = [claim("cron", job_id) for job_id in job_ids]
        error = harness.refusal("complete", board, task_id=card_id, created_artifacts=claims)
        return [phantom["id"] for phantom in error.details["phantoms"]] if error else []

    older = new_job(harness.person)
    harness.clock.now += 1
    worker = harness.worker(card_id := harness.create())
    other_worker = harness.worker(harness.create(assignee="second"))
    by_hand = harness.create()
    own, anothers, persons = map(new_job, (worker, other_worker, harness.person))

    assert refused(worker, card_id, own, anothers, persons) == [anothers, persons]
    assert refused(harness.agent, by_hand, older, own, persons) == [older, own]
    assert refused(worker, card_id, own) == refused(harness.agent, by_hand, persons) == []
