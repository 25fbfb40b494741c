"""Runs of GitHub Actions that are neither a plain pass nor the card's fault."""

import pytest

from kanproof.model.ci import Requirement, colour_of, standings
from kanproof.model.errors import Outage
from tests.support.github import Reply

HEAD = "a" * 40
UNPAID = "The job was not started because recent account payments have failed"


def colour(forge, name="test"):
    return colour_of(standings([Requirement(name, "app:15368")], forge.reports(HEAD)))


@pytest.mark.parametrize(("event", "found"), [("dynamic", "green"), ("schedule", "pending")])
def test_codeqls_default_setup_counts(forge, github, event, found):
    github.job(HEAD, "Analyze (python)", event=event)
    assert colour(forge, "Analyze (python)") == found


@pytest.mark.parametrize(
    ("other", "found"),
    [("success", "green"), ("failure", "red"), (None, "pending"), ("skipped", "stalled")],
)
def test_a_cancelled_run_gives_way_to_the_other_events(forge, github, other, found):
    github.job(HEAD, conclusion="cancelled", event="push")
    github.job(HEAD, conclusion=other)
    assert colour(forge) == found


def test_a_run_cancelled_in_another_workflow_still_counts(forge, github):
    github.job(HEAD, conclusion="cancelled", event="push", file="other.yml")
    github.job(HEAD)
    assert colour(forge) == "stalled"


def test_a_fault_in_githubs_graphql_is_an_outage(forge, github):
    fault = {"message": "Something went wrong while executing your query. Please include `E7`."}
    github.intercept = lambda request: Reply(200, {"data": None, "errors": [fault]})
    with pytest.raises(Outage):
        forge.queue_place(1, "main")


@pytest.mark.slow
def test_ci_that_cannot_start_is_told_to_a_person_and_costs_the_card_nothing(queue, github):
    card_id, head = queue.propose()
    github.workflow(head)["conclusion"] = "startup_failure"
    (other := github.workflow(head, file="other.yml"))["status"] = "in_progress"
    assert "startup" not in queue.look(card_id).reason
    other["status"] = "completed"
    assert "ci.yml: The workflow failed at startup" in queue.look(card_id).reason
    assert not queue.look(card_id).awaits_forge

    github.job(head, conclusion="failure")
    github.notes[github.check_runs[-1]["id"]] = UNPAID
    card = queue.look(card_id)
    assert (card.status, card.send_backs, card.awaits_forge) == ("landing", 0, False)
    assert UNPAID in card.reason

    github.job(head)
    assert queue.look(card_id).verified
