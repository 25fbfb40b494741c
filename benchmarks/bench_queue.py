"""How long 8 cards take to land when 4 are tested at once, against one at a time."""

import subprocess
from functools import partial
from pathlib import Path

from benchmarks.ratios import Ratio, wall_seconds
from kanproof import api
from kanproof.landing import preflight

CARDS = 8
CHECK_SECONDS = 4


def measure(lab):
    yield Ratio(
        f"Landing {CARDS} cards with `parallel = 4`, against `parallel = 1`",
        landing_seconds(lab, parallel=4),
        landing_seconds(lab, parallel=1),
        at_most=0.333,
    )


def landing_seconds(lab, parallel):
    """One `dispatch`, from its start until every card is verified and has its receipt."""
    check = f"sleep {lab.size(CHECK_SECONDS, 0)}"
    config = lab.repository(f'[landing]\nchecks = {{ slow = "{check}" }}\nparallel = {parallel}\n')
    with api.open_board(api.read_config(config)) as board:
        preflight.ensure(board)  # as before any night's work; it is not part of landing
    with api.connect(config=config) as client:
        cards = [hand_in(client, number) for number in range(lab.size(CARDS))]
        argv = [lab.kanproof, "dispatch", "--config", config]
        seconds = wall_seconds(partial(subprocess.run, argv, check=True, stdout=subprocess.DEVNULL))
        if reasons := [card["reason"] for card in map(client.card, cards) if not card["verified"]]:
            raise RuntimeError(f"A card did not land: {reasons[0]}")
    return seconds


def hand_in(client, number):
    card_id = client.create(f"Change {number}")["id"]
    client.call("claim", task_id=card_id)
    Path(client.card(card_id)["workspace_path"], f"{number}.txt").write_text("changed\n")
    client.call("complete", task_id=card_id, summary="Changed")
    return card_id
