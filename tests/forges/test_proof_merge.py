import pytest

from kanproof.model.evidence import Judged
from kanproof.model.proof import Proof


@pytest.mark.slow
def test_a_pull_request_is_graded_before_it_is_opened(queue, github):
    card_id, head = queue.propose(check="cat app.txt | grep two")
    assert queue.facts(card_id, Judged)[-1].proof == Proof("independent", ("(card)",))
    github.job(head)
    assert queue.look(card_id).verified
