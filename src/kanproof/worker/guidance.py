"""The standing rules that a worker gets, whatever its card."""

from pathlib import Path

from kanproof.model.cards import Card
from kanproof.model.settings import Lane


def guide_for(lane: Lane, card: Card) -> str:
    name = "reviewer" if lane.role == "reviewer" else "worker"
    return Path(__file__).with_name("guides").joinpath(f"{name}.md").read_text(encoding="utf-8")
