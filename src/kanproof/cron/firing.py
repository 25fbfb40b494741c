"""Turning a job that is due into a card.

After downtime a job fires once, however many times it missed. While its latest card is
unfinished it does not fire, so a slow or blocked job never piles up cards.
"""

from msgspec.structs import replace

from kanproof.board.cards import creation
from kanproof.board.context import Board
from kanproof.model.cards import FINISHED, Card, Job
from kanproof.store import cards, evidence, jobs


def next_due(board: Board) -> int | None:
    """When `fire_due` will next have something to do."""
    return jobs.next_due(board.db)


def fire_due(board: Board) -> list[str]:
    """Fire every job whose time has come, and give the new cards' ids."""
    soonest = next_due(board)
    if soonest is None or soonest > board.now():
        return []
    with board.write():
        # Read again under the lock: another dispatcher may have fired them meanwhile.
        made = [_fire(board, job) for job in jobs.due(board.db, board.now())]
    return [card.id for card in made if card]


def make_card(board: Board, job: Job, due_at: int | None) -> Card:
    """Inside a transaction. `due_at` is None when someone asked for the card now."""
    now = board.now()
    card = replace(
        job.template,
        id=creation.unused_id(board),
        created_at=now,
        updated_at=now,
        created_by=f"cron:{job.id}",
        created_by_run=board.actor.run_id or job.created_by_run,
    )
    creation.insert(board, card)
    if not evidence.sealer_of_rules(job.template):  # so that the card is blocked, and never runs
        board.change(card, rules_seal=None)
    board.emit("job_fired", card, job_id=job.id, due_at=due_at)
    jobs.update(board.db, job, last_run_at=now, last_card_id=card.id, skipped=0)
    return card


def latest_card(board: Board, job: Job) -> Card | None:
    return cards.get(board.db, job.last_card_id) if job.last_card_id else None


def _fire(board: Board, job: Job) -> Card | None:
    from kanproof.model.schedules import next_firing

    assert job.next_run_at is not None
    due_at, following = job.next_run_at, next_firing(job.schedule, board.now())
    latest, card = latest_card(board, job), None
    if latest and latest.status not in FINISHED and following is not None:
        if not job.skipped:
            board.emit("job_skipped", latest, job_id=job.id, due_at=due_at)
        jobs.update(board.db, job, skipped=job.skipped + 1)
    elif not jobs.has_fired(board.db, job.id, due_at):  # it has, if the clock was set back
        card = make_card(board, job, due_at)
        jobs.add_firing(board.db, job.id, due_at, card.id)
        jobs.update(board.db, job, fired=job.fired + 1)
    if following is None or job.fired == job.repeat:
        jobs.update(board.db, job, state="completed", next_run_at=None)
    else:
        jobs.update(board.db, job, next_run_at=following)
    return card
