"""What Hermes tells a worker of its card, beyond the variables that have a KANPROOF_ twin."""

from kanproof.model.cards import Card
from kanproof.model.settings import Lane


def for_worker(card: Card, lane: Lane) -> dict[str, str]:
    variables = {
        "HERMES_TENANT": card.tenant,
        # To the Hermes agent, a profile is a home folder, which a lane is not.
        "HERMES_PROFILE": None if lane.agent == "hermes" else lane.name,
        "HERMES_KANBAN_GOAL_MODE": "1" if card.goal_mode else None,
        "HERMES_KANBAN_GOAL_MAX_TURNS": card.goal_max_turns,
    }
    return {name: str(value) for name, value in variables.items() if value}
