"""Events as sentences, for someone watching."""

from collections import defaultdict
from typing import Any

from kanproof.model.events import FAILURES, EventKind
from kanproof.model.text import one_line

# The events that mark progress. Others are left to `tail` and `watch`.
_SENTENCES: dict[EventKind, str] = {
    "claimed": "started in lane {lane}",
    "completed": "handed in",
    "completed_awaiting_qc": "handed in, and awaits QC review",
    "completion_blocked_hallucination": "claimed something that does not exist, and was refused",
    "approval_requested": "needs you: {reason}",
    "blocked": "blocked: {reason}",
    "gave_up": "blocked: {error}",
    **dict.fromkeys(FAILURES, "failed: {error}"),
    "reclaimed": "put back in line",
    "review_started": "under review in lane {lane}",
    "review_abandoned": "needs you: {reason}",
    "qc_approved": "passed QC review",
    "qc_rejected": "rejected in QC review: {feedback}",
    "goal_turn": "goes on towards its goal (turn {turn} of {max_turns})",
    "skill_missing": "{reason}",
    "triage_declined": "needs you: {reason}",
    "stranded": "cannot start: {reason}",
    "check_finished": "check {check}: {result}",
    "tests_carried": "wrote tests that fail on the base, for later cards to land",
    "tests_requested": "sent back once, as no test notices its change",
    "fell_back": "goes on with its first hand-in: {reason}",
    "sent_back": "sent back: {reason}",
    "landing_waits": "waits to land: {reason}",
    "pull_opened": "opened {url}",
    "pull_updated": "pushed {commit:.12} to {url}",
    "forge_waits": "{reason}",
    "landed": "landed on {base} as {commit:.12}",
    "verified": "verified, but NOT proven: {proof}",
    "reverted": "needs you: {reason}",
    "located": "found on {branch} as of {commit:.12}",
    "deploy_started": "deploying {commit:.12}",
    "deployed": "deployed in {commit:.12}",
    "deploy_stopped": "needs you: {reason}",
    "tampering_detected": "ALERT: {reason}",
    "receipt_delayed": "{reason}",
    "rated": "rated {rating}: {reasons}",
    "lane_paused": "{reason}",
    "preflight_passed": "The checks were tried on the base, and work can start.",
}


def describe_event(event: dict[str, Any]) -> str | None:
    """One line for an event that marks progress."""
    payload = event["payload"] or {}
    sentence = _SENTENCES.get(event["kind"])
    if event["kind"] == "completed" and payload.get("to_status") == "done":
        sentence = "done"
    if event["kind"] == "verified" and payload.get("proven"):
        sentence = "verified, and proven: {proof}"
    if event["kind"] == "reverted" and payload.get("undone"):
        sentence = "undone on {branch}"
    facts = defaultdict(str, lane=event["lane"])
    facts.update({name: value for name, value in payload.items() if value is not None})
    return one_line(sentence.format_map(facts), 300).rstrip(":") if sentence else None
