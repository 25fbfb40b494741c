"""The kinds of event that a board logs. They are stored, so none is ever renamed."""

from typing import Literal, get_args

from kanproof.model.runs import Purpose

Completion = Literal["completed", "completed_awaiting_qc"]
Failure = Literal["crashed", "protocol_violation", "spawn_failed", "stale", "timed_out"]

_Card = Literal["created", "imported", "edited", "assigned", "linked", "unlinked", "deleted"]
_Note = Literal["commented", "attached", "attachment_removed"]
_Queue = Literal["promoted", "promoted_manual", "dependency_wait", "scheduled", "woken", "stranded"]
_Stop = Literal["blocked", "unblocked", "gave_up", "cancelled", "archived", "reopened"]
_Run = Literal["claimed", "spawned", "skill_missing", "hosts_refused", "heartbeat", "worker_exited"]
_Turn = Literal["turn_ended", "goal_turn", "goal_reviewed", "codex_lane"]
_Requeue = Literal["reclaimed", "requeued", "rate_limited"]
_Start = Literal["review_started", "fidelity_started", "specify_started", "decompose_started"]
_Triage = Literal["specified", "decomposed", "triage_declined"]
_Phantom = Literal["completion_blocked_hallucination", "suspected_hallucinated_references"]
_Review = Literal["review_requested", "review_abandoned", "qc_approved", "qc_rejected", "rated"]
_Approval = Literal["approval_requested", "approved"]
_Checks = Literal["preflight_passed", "preflight_failed", "checks_started", "check_finished"]
_Tests = Literal["tests_carried", "tests_requested", "fell_back"]
_Landing = Literal["landing_waits", "sent_back", "accepted", "landed", "reverted", "located"]
_Pull = Literal["pull_opened", "pull_updated", "pull_closed", "forge_waits"]
_Deploy = Literal["deploy_started", "deployed", "deploy_stopped", "deploy_edits_accepted"]
_Proof = Literal["verified", "receipt_signed", "receipt_delayed", "tampering_detected"]
_Repo = Literal["base_changed", "repository_moved", "repository_adopted"]
_Board = Literal["lane_paused", "lane_resumed", "run_finished", "restored"]
_Config = Literal["config_reloaded", "config_refused"]
_Job = Literal["job_created", "job_updated", "job_paused", "job_resumed", "job_removed"]
_Firing = Literal["job_fired", "job_skipped"]

_Life = Literal[_Card, _Note, _Queue, _Stop, _Triage]
_Work = Literal[_Run, _Turn, _Requeue, _Start, Completion, Failure]
_Gate = Literal[_Phantom, _Review, _Approval, _Checks, _Tests, _Landing, _Pull, _Deploy, _Proof]
EventKind = Literal[_Life, _Work, _Gate, _Repo, _Board, _Config, _Job, _Firing]

COMPLETIONS: tuple[EventKind, ...] = get_args(Completion)
FAILURES: tuple[EventKind, ...] = get_args(Failure)
STARTS: dict[Purpose, EventKind] = {  # the event that opens a run
    "work": "claimed",
    "review": "review_started",
    "fidelity": "fidelity_started",
    "specify": "specify_started",
    "decompose": "decompose_started",
}
