"""The skills that a card may name."""

import os
from pathlib import Path

from kanproof.board.cards import notes
from kanproof.board.context import Board
from kanproof.model.cards import Card
from kanproof.model.errors import Forbidden
from kanproof.model.settings import Config
from kanproof.skills import library
from kanproof.store import events


def settle(board: Board, named: list[str]) -> list[str]:
    """Make paths absolute. The host reads them into a prompt, so an agent may not give one."""
    settled = []
    for written in filter(None, map(str.strip, named)):
        if library.is_path(written):
            if board.actor.role != "person" and written not in _listed(board.config):
                raise Forbidden(
                    f"Only a person may give a skill as a file ({written}). "
                    f"Name one of: {', '.join(known(board.config))}."
                )
            written = os.path.abspath(os.path.expanduser(written))
        settled.append(written)
    return list(dict.fromkeys(settled))


def warnings_for(board: Board, skills: list[str]) -> list[str]:
    names, found = known(board.config), []
    for skill in skills:
        if not library.is_path(skill):
            found += [] if skill.lower() in names else [library.unknown(skill, names)]
        elif not os.path.exists(skill):
            found.append(f"The skill {skill} does not exist. The card cannot run until it does.")
    return found


def tell_missing(board: Board, card: Card, warnings: list[str]) -> None:
    """In the card's thread, and once for each."""
    told = [event.payload for event in events.of_kind(board.db, card.id, "skill_missing")]
    for warning in warnings:
        if {"reason": warning} not in told:
            with board.write():
                board.emit("skill_missing", card, reason=warning)
                notes.add_comment(board, board.card(card.id), warning)


def known(config: Config) -> dict[str, Path]:
    return library.by_name(_listed(config))


def _listed(config: Config) -> list[str]:
    return [skill for lane in config.lanes.values() for skill in lane.skills]
