"""The tables that are made from the code. `python -m tests.docs.generate` rewrites them."""

from kanproof.cli import verbs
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
    for heading, *rows in (_commands(), _moves()):
        head, *body = ("| " + " | ".join(row) + " |\n" for row in (heading, *rows))
        rule = "|---" * len(heading) + "|\n"
        text = text.replace(pages.table(text, heading[0]), "".join((head, rule, *body)))
    return text


def _commands():
    yield "Command", "Does"
    for group, modules in verbs.GROUPS.items():
        yield f"**{group}**", ""
        for names in modules.values():
            for name in names:
                yield f"`{name}`", verbs.find(name).summary.removesuffix(".")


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
