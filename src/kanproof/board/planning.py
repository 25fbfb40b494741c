"""Turns one request into several cards, by triage or as a swarm.

In triage, an orchestrator's run specifies or decomposes a card. The subtasks wait for that card
while they are created, so none starts on half a plan. When the run completes, the links are
reversed.

A swarm is a fixed graph: workers in parallel, then one card that verifies and one that combines.
"""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board import card_options, notes, orchestration, transitions
from kanproof.board.cards import creation
from kanproof.board.cards.blocking import Block, Blocked
from kanproof.board.context import Board
from kanproof.board.gates import artifacts
from kanproof.board.gates.completion import Complete, Completed, complete
from kanproof.board.operations import AnyHandler, Reply, Request, operation
from kanproof.board.runs import starts
from kanproof.board.runs.lanes import Capacity
from kanproof.model.cards import Card, Draft, Priority
from kanproof.model.errors import InvalidConfig, InvalidInput, LimitExceeded, Outdated, Refused
from kanproof.model.events import STARTS, EventKind
from kanproof.model.lifecycle import PERSON
from kanproof.model.limits import BODY_BYTES, CARDS_PER_RUN, NOTE_BYTES, TITLE_BYTES
from kanproof.model.runs import Run
from kanproof.model.settings import Lane
from kanproof.model.text import check_text, one_line, require_text
from kanproof.store import cards, events, links, runs

Task = Literal["specify", "decompose"]
EVENTS: dict[str, EventKind] = {"specify": "specified", "decompose": "decomposed"}

_DECOMPOSED_COMMENT = (
    "DECOMPOSED into {subtasks}. This card runs again once they are done. Then read their results, "
    "create cards only for what is still missing, and complete it."
)


_WORK = (
    "Your part of a swarm: {title}\n\nOthers do the rest in parallel, so keep to your part. "
    "Put your findings and evidence in the hand-off, which a verifier will check."
)
_VERIFY = (
    "Check each parent's result against the goal, and against the evidence that it gives. If they "
    "hold and together cover the goal, complete, saying what you checked. If not, block, saying "
    "exactly what is missing: nothing is combined until this card is done."
)
_COMBINE = (
    "Combine the verified results into the one answer that the goal asks for, and put it in your "
    "hand-off. They are in the hand-offs of these cards, which you can show: {workers}."
)


def choose_lane(board: Board, card: Card, named: str | None) -> Lane:
    config = board.config
    orchestrators = [name for name, lane in config.lanes.items() if lane.role == "orchestrator"]
    if name := card_options.lane_name(named):
        if name not in config.lanes:
            raise InvalidInput(card_options.unknown_lane(config, name))
        if name not in orchestrators:
            raise InvalidInput(f'Lane {name} cannot plan: it needs role = "orchestrator".')
    if not orchestrators:
        raise InvalidConfig(
            'No lane can plan. Add one with role = "orchestrator" to kanproof.toml.'
        )
    preferred = (name, card.assignee, config.default_lane, orchestrators[0])
    return config.lanes[next(choice for choice in preferred if choice in orchestrators)]


def begin_triage(
    board: Board, card_id: str, task: Task, lane: Lane, author: str | None
) -> Run | None:
    """Open a triage run, or return None if the lane has no free slot."""
    with board.write():
        card, capacity = board.card(card_id), Capacity(board)
        if card.status != "triage":
            raise Refused(f"Cannot {task} {card.id}, which is {card.status} and not in triage.")
        if live := runs.live_of_card(board.db, card.id):
            raise Refused(f"Lane {live.lane} is at work on {card.id} already.")
        if why := capacity.fault(lane.name) or starts.why_no_more_runs(board, card):
            raise Refused(why)
        if not capacity.free_slots(lane):
            return None
        notes.add_comment(board, card, f"{task.upper()}: given to lane {lane.name}.", author)
        board.change(card, reason=None, needs_person=False)
        return starts.open_side_run(board, card, lane, task)


def finish_triage(board: Board, request: Complete) -> Completed:
    """Take the card out of triage: rewritten, split, or both."""
    summary = notes.optional_note("The summary", request.summary or request.result)
    notes.check_metadata(request.metadata)
    seen = board.own_card(request.task_id, "complete")
    claimed = artifacts.gather(request.created_cards, request.created_artifacts, [])
    checked = artifacts.check(board, seen, claimed, summary)
    with board.write():
        card, run = board.card(seen.id), runs.get(board.db, board.actor.run_id or 0)
        changed = _rewrite(board, card, run, request)
        subtasks = orchestration.open_subtasks(board, card)
        if subtasks:
            _relink_subtasks(board, card, subtasks)
        payload = {"changed_fields": changed, "child_ids": [subtask.id for subtask in subtasks]}
        transitions.move(
            board,
            card,
            "promote",
            transitions.queue_status(board, card),
            EVENTS[run.purpose],
            payload | {"root_assignee": card.assignee},
            ending=transitions.RunOutcome("completed", summary, request.metadata),
            consecutive_failures=0,
        )
    return Completed(
        task_id=card.id,
        status=card.status,
        run_id=run.id,
        message="It has left triage.",
        commit=None,
        verified_artifacts=checked.verified,
        advisory_artifacts=checked.advisory,
        warnings=[],
    )


def decline_triage(board: Board, request: Block) -> Blocked:
    """Leave the card in triage with the question. Unblocking would queue it unplanned."""
    reason = require_text("A block's reason", request.reason, NOTE_BYTES)
    with board.write():
        card = board.own_card(request.task_id, "block")
        notes.add_comment(board, card, f"BLOCKED: {reason}")
        run = transitions.end_run(board, card, transitions.RunOutcome("blocked", summary=reason))
        next_step = f"Answer with `kanproof comment`, then `kanproof {run.purpose} {card.id}`."
        question = f"{notes.as_reason(reason)} {next_step}"
        board.change(card, current_run_id=None, reason=question, needs_person=True)
        board.emit("triage_declined", card, run=run, reason=reason)
    return Blocked(task_id=card.id, status=card.status, run_id=run.id, block_kind=None)


OVERRIDES: dict[str, AnyHandler] = {
    "complete": finish_triage,
    "tool_complete": finish_triage,
    "block": decline_triage,
}


class Member(Struct, forbid_unknown_fields=True):
    assignee: str
    title: str
    skills: list[str] = []


class Swarm(Request, kw_only=True):
    goal: str
    workers: list[Member]
    verifier: str
    synthesizer: str
    workspace: str | None = None  # of the workers
    tenant: str | None = None
    priority: Priority = 0
    created_by: str | None = None
    idempotency_key: str | None = None


class Swarmed(Reply, kw_only=True):
    root_id: str
    worker_ids: list[str]
    verifier_id: str
    synthesizer_id: str
    reused: bool = False
    warnings: list[str] = []


@operation("swarm", PERSON)
def swarm(board: Board, request: Swarm) -> Swarmed:
    """Add the whole graph, or nothing. A repeated idempotency key returns the first."""
    made = _build(board, request)
    root, *workers, verifier, synthesizer = made
    warnings = card_options.check_lanes(board, *dict.fromkeys(card.assignee for card in made))
    warnings += card_options.skill_warnings(
        board, [skill for card in workers for skill in card.skills]
    )
    with board.write():
        key = root.idempotency_key
        if known := key and cards.by_idempotency_key(board.db, key):
            return _existing_swarm(board, known)
        creation.insert(board, root)
        for worker in workers:
            _insert_after(board, worker, [root])
        _insert_after(board, verifier, workers)
        _insert_after(board, synthesizer, [verifier])
        layout: dict[str, Any] = {
            "worker_ids": [worker.id for worker in workers],
            "verifier_id": verifier.id,
            "synthesizer_id": synthesizer.id,
        }
        hand_off = Complete(task_id=root.id, summary="It is laid out.", metadata={"swarm": layout})
        complete(board, hand_off)
    return Swarmed(root_id=root.id, warnings=warnings, **layout)


def _rewrite(board: Board, card: Card, run: Run, request: Complete) -> list[str]:
    needs_body = run.purpose == "specify"
    title, body = ((request.metadata or {}).get(field) for field in ("title", "body"))
    if not isinstance(title, str | None) or not isinstance(body, str if needs_body else str | None):
        raise InvalidInput(
            'Give the card\'s new text as metadata: {"title": "...", "body": "..."}. '
            "The title may be left out."
        )
    changes = {}
    if title is not None:
        changes["title"] = require_text("The title", title, TITLE_BYTES)
    if body is not None:
        changes["body"] = require_text("The body", body, BODY_BYTES)
    if changes:  # the person's own words stay on the card, for its worker and its reviewer
        _refuse_if_edited(board, card, run)
        asked = "\n\n".join(filter(None, (card.title, card.body)))
        parts = (changes.get("body"), "## The original request", asked)
        whole = "\n\n".join(filter(None, parts))
        check_text("The body, with the original request,", whole, BODY_BYTES)
        board.change(card, **changes | {"body": whole})
    return list(changes)


def _refuse_if_edited(board: Board, card: Card, run: Run) -> None:
    began = events.of_kind(board.db, card.id, STARTS[run.purpose])[-1]
    for event in events.since(board.db, card.id, began.id):
        if event.kind == "edited" and {"title", "body"} & {*(event.payload or {})["fields"]}:
            raise Outdated(
                f"{event.actor} has edited the card's text since this run began, so yours cannot "
                "replace it. Block the card, and say so."
            )


def _relink_subtasks(board: Board, card: Card, subtasks: list[Card]) -> None:
    """Give the subtasks the card's parents, and make the card wait to review their results."""
    orchestration.pass_on_checks(board, card)
    earlier = links.parent_ids(board.db, card.id)
    for subtask in subtasks:
        links.remove(board.db, card.id, subtask.id)
        for parent_id in earlier:
            orchestration.wait_for(board, subtask.id, parent_id)
        transitions.follow_parents(board, board.card(subtask.id))
    for subtask in subtasks:
        orchestration.wait_for(board, card.id, subtask.id)
    ids = ", ".join(subtask.id for subtask in subtasks)
    notes.add_comment(board, card, _DECOMPOSED_COMMENT.format(subtasks=ids))
    board.change(card, assignee=board.actor.name, goal_mode=False, model_override=None)
    if card.is_code:
        board.change(card, workspace_kind="scratch", repo=None, branch_name=None, config_path=None)
        if card.base_source != "card":  # its own base is kept for any later subtasks
            board.change(card, base=None)


def _build(board: Board, request: Swarm) -> list[Card]:
    """Build the root, the workers, the verifier and the synthesizer, in that order."""
    goal = require_text("The goal", request.goal, BODY_BYTES)
    if not request.workers:
        raise InvalidInput("A swarm needs at least one worker: --worker LANE:TITLE.")
    if len(request.workers) > CARDS_PER_RUN:
        raise LimitExceeded(f"A swarm may have at most {CARDS_PER_RUN} workers.")
    placer, made, name = card_options.Placer(board), list[Card](), one_line(goal, 80)
    shared = Draft(
        title=f"Swarm: {name}",
        workspace="scratch",
        tenant=request.tenant,
        priority=request.priority,
        created_by=request.created_by,
    )

    def add(lane: str, task: str, **own: object) -> None:
        if card_options.lane_name(lane) is None:
            raise InvalidInput("Each worker, the verifier and the synthesizer need a lane.")
        draft = replace(shared, assignee=lane, body=f"{task}\n\n## The goal\n\n{goal}", **own)
        made.append(creation.build(board, draft, placer))

    root = replace(shared, body=goal, idempotency_key=request.idempotency_key)
    made.append(creation.build(board, root, placer))
    for member in request.workers:
        own = {"title": member.title, "skills": member.skills, "workspace": request.workspace}
        add(member.assignee, _WORK.format(title=member.title), **own)
    workers = ", ".join(card.id for card in made[1:])
    add(request.verifier, _VERIFY, title=f"Verify: {name}")
    add(request.synthesizer, _COMBINE.format(workers=workers), title=f"Combine: {name}")
    return made


def _insert_after(board: Board, card: Card, parents: list[Card]) -> None:
    creation.insert(board, card, [parent.id for parent in parents], waits=True)
    for parent in parents:
        links.add(board.db, parent.id, card.id)


def _existing_swarm(board: Board, root: Card) -> Swarmed:
    for run in runs.of_card(board.db, root.id):
        if isinstance(layout := (run.metadata or {}).get("swarm"), dict):
            return Swarmed(root_id=root.id, reused=True, **layout)
    raise Refused(f"{root.id} has that idempotency key, and is not a swarm. Use another key.")
