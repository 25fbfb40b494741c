"""The table of moves, which is made from the code. `python -m tests.docs.generate` rewrites it."""

from kanproof.model.cards import STATUSES
from kanproof.model.lifecycle import MOVES
from tests.docs import pages

PAGE = pages.ROOT / "docs/commands.md"
_ROLES = {
    "person": "person",
    "orchestrator": "agent",
    "worker": "worker",
    "reviewer": "reviewer",
    "system": "Kanproof",
}


def regenerated():
    text = PAGE.read_text("utf-8")
    head, *body = ("| " + " | ".join(row) + " |\n" for row in _moves())
    return text.replace(pages.table(text, "Move"), "".join((head, "|---|---|---|---|\n", *body)))


def _moves():
    yield "Move", "From", "To", "By"
    for name, move in MOVES.items():
        yield name, _statuses(move.sources), _statuses(move.targets), _roles(move.roles)


def _statuses(statuses):
    others = [status for status in STATUSES if status not in statuses]
    if len(others) > 3:
        return ", ".join(status for status in STATUSES if status in statuses)
    return f"any but {', '.join(others)}" if others else "any"


def _roles(roles):
    if roles == set(_ROLES):
        return "a change to its parents"
    return ", ".join(word for role, word in _ROLES.items() if role in roles)


if __name__ == "__main__":
    PAGE.write_text(regenerated(), "utf-8")
