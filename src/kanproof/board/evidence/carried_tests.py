"""Tests that one card wrote first, and that the board carries to its descendants until they land.

Nothing but evidence is stored: which tests are still carried is worked out on reading.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.model.cards import FINISHED, Card
from kanproof.model.evidence import Carried
from kanproof.model.text import code_line, count_of, first_few
from kanproof.store import cards, evidence, links

_NAMED, _NAMED_IN_PROMPT = 5, 40
_DONE_ALREADY = "so this may be done already"

_FOR_EXAMINER = """\
Another worker will do the work in the body. You write its acceptance tests first, and nothing else.

- Add tests that fail now, and that any right solution passes. Test behaviour that the body asks
  for, through names that it gives or that exist. Invent no requirement.
- Put them where the checks run them, in the project's style. Change no code and no existing test.
- The checks will fail on your tests, and that is expected: complete the card. Say in the summary
  what they assume.
- If there is no behaviour to test, as for docs, a refactor or work that is itself only tests,
  complete with no change."""

_FOR_WORKER = """\
Other cards wrote these tests. They are in your workspace but not on the base. Each lands with the
first card that makes it pass, and the board leaves the others out before it runs the checks. So one
that is for a later card may go on failing, or not compile. Do not edit, skip or delete any: put
back what you move aside. If one is wrong, block and say why."""


def written_by(board: Board, card: Card) -> Carried | None:
    facts = evidence.of_hand_in(board.db, card) if card.completed_at and card.is_code else []
    return next((fact for fact in facts if isinstance(fact, Carried)), None)


def unlanded(board: Board, card: Card) -> tuple[str, ...]:
    """Return the tests that the card wrote first, and that no card has landed or removed."""
    if card.landed_commit or (carried := written_by(board, card)) is None:
        return ()
    if card.examines and not links.child_ids(board.db, card.id):
        return ()  # a person has overruled them, with `unlink`
    settled = {test for _, tests in _settled_below(board, card) for test in tests}
    return tuple(test for test in carried.tests if test not in settled)


def carried_to(board: Board, card: Card) -> list[tuple[Card, Carried]]:
    """Return each ancestor whose tests are carried to the card, with just those tests."""
    return [
        (author, replace(carried, tests=tests))
        for author in links.ancestors_with(board.db, card.id, "carried")
        if (author.repo, author.base) == (card.repo, card.base)
        and (carried := written_by(board, author))
        and (tests := unlanded(board, author))
    ]


def must_pass(board: Board, card: Card) -> list[str]:
    """Return the tests that the card's own examiner wrote."""
    return [t for by, each in carried_to(board, card) if by.examines == card.id for t in each.tests]


def on_top_of(board: Board, card: Card, repo: Path, tip: str) -> str:
    """Return the commit that the card builds on: `tip`, with any tests that are carried to it."""
    if not (found := carried_to(board, card)):
        return tip
    from kanproof.git import commits  # not at the top: short commands import us
    from kanproof.git.command import Git
    from kanproof.guard import carried_tests

    for author, carried in found:
        board.sync.fetch_commit(author, carried.commit)
    start = carried_tests.on_top_of(Git(repo), tip, [carried for _, carried in found])
    commits.pin_commit(Git(repo), card.id, start)
    return start


def is_stranded(board: Board, card: Card) -> bool:
    """Whether it has tests that have not landed, and no card is left that could land them."""
    return bool(unlanded(board, card)) and all(
        below.status in FINISHED for below in links.descendants(board.db, card.id)
    )


def prompt_section(board: Board, card: Card) -> str:
    listed = []
    for author, carried in carried_to(board, card):
        whose = "which you must pass" if author.examines == card.id else "for you or a later card"
        tests = first_few(carried.tests, _NAMED_IN_PROMPT, code_line)
        listed.append(f"- From {author.id}, {whose}: {tests}")
    parts = [_FOR_EXAMINER if card.examines else "", *([_FOR_WORKER, *listed] if listed else ())]
    return "\n\n".join(filter(None, [*parts, *_examined_notes(board, card)]))


def report_notes(board: Board, card: Card) -> list[str]:
    from kanproof.model.checker import last_trial

    if not card.is_code:
        return []
    notes = [*_author_notes(board, card), *_examined_notes(board, card)]
    trial = last_trial(evidence.of_hand_in(board.db, card)) if card.landed_commit else None
    if trial and trial.passed:
        notes.append(f"It landed tests that were written first: {_some(trial.passed)}.")
    for author, _ in carried_to(board, card) if card.status == "blocked" else ():
        if author.examines == card.id:
            notes.append(
                f"If a test of its examiner's is wrong, `kanproof reopen {author.id} --reason WHY` "
                f"has it rewritten, and `kanproof unlink {author.id} {card.id}` drops them all."
            )
    return notes


def _author_notes(board: Board, card: Card) -> Iterator[str]:
    if card.landed_commit or (carried := written_by(board, card)) is None:
        return
    if settlers := [
        below.id for below, tests in _settled_below(board, card) if tests & {*carried.tests}
    ]:
        yield f"Its tests went to {card.base} with {first_few(settlers, _NAMED)}."
    if tests := unlanded(board, card):
        state = (
            "still failing, with no card left to make them pass"
            if is_stranded(board, card)
            else "carried to its descendants"
        )
        yield f"{count_of(len(tests), 'test')} not landed, {state}: {_some(tests)}."
    if carried.passing:
        yield f"Some passed from the start, {_DONE_ALREADY} in part: {_some(carried.passing)}."


def _examined_notes(board: Board, card: Card) -> Iterator[str]:
    examiner = card if card.examines else cards.examiner_of(board.db, card.id)
    if examiner and examiner.landed_commit:
        yield f"The examiner's tests passed before any work on the card, {_DONE_ALREADY}."


def _settled_below(board: Board, card: Card) -> Iterator[tuple[Card, set[str]]]:
    from kanproof.model.checker import last_trial

    for below in links.descendants(board.db, card.id):
        trial = evidence.commit_now(board.db, below) and last_trial(
            evidence.of_hand_in(board.db, below)
        )
        # Tests that were written again are carried again, even under their old names.
        if trial and (below.hand_in_id or 0) > (card.hand_in_id or 0):
            yield below, {*trial.passed, *trial.edited}


def _some(tests: Sequence[str]) -> str:
    return first_few(tests, _NAMED, lambda test: code_line(test, 160))
