"""Whether work can land, and be verified."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from kanproof.board.cards import basing
from kanproof.board.context import Board
from kanproof.board.proof.preflights import last_preflight
from kanproof.board.travel import homes
from kanproof.model.cards import FINISHED
from kanproof.model.errors import Refused
from kanproof.model.settings import Config, Landing
from kanproof.model.text import first_few
from kanproof.project.doctor_lanes import unset_variables
from kanproof.project.findings import Finding, from_refusal
from kanproof.repo import bases
from kanproof.repo.git import Git, some_of
from kanproof.repo.locate import resolve_base
from kanproof.store import locations


def repository(config: Config) -> Iterator[Finding]:
    if config.landing is None:
        if config.repo:
            message = "There is no [landing] table, so cards work in scratch folders, not on code."
            fix = 'Add [landing] to kanproof.toml, with checks = { tests = "..." }.'
            yield Finding("warning", "repo", message, fix)
        return
    yield from _rules(config.landing)
    repo = Path(config.landing.repo)
    base = resolve_base(repo, config.landing.base)
    if config.landing.remote is None:
        yield Finding("ok", "repo", f"work lands on {base} in {repo}")
        yield from _work_in_progress(repo, base)


def _rules(landing: Landing) -> Iterator[Finding]:
    if not (landing.checks or landing.remote):
        message = "There are no checks, so a card without its own waits for `kanproof approve`."
        fix = 'Set checks = { tests = "..." } under [landing].'
        yield Finding("warning", "checks", message, fix)
    yield from unset_variables("checks", landing.env)
    if missing := [name for name in landing.copy if not Path(landing.repo, name).exists()]:
        message = f"`copy` names what is not in {landing.repo}: {some_of(missing)}."
        yield Finding("warning", "checks", message, "Create it, or take it out of `copy`.")


def _work_in_progress(repo: Path, base: str) -> Iterator[Finding]:
    try:
        holder = bases.check_movable(repo, base)
    except Refused as obstacle:
        yield from_refusal("warning", "repo", obstacle, "Run `git status` there.")
        return
    if holder is None:
        return
    entries = Git(holder.folder).fields("status", "-z", "--no-renames", "--untracked-files=no")
    if changed := [entry[3:] for entry in entries]:
        message = (
            f"You have uncommitted changes to {some_of(changed)}. Workers will not see them, and "
            "a card that changes the same file will wait."
        )
        yield Finding("warning", "repo", message, "Commit or stash them.")


def other_bases(board: Board) -> Iterator[Finding]:
    """The cards that will not land where the config says that work does."""
    rules = board.config.landing
    if not (rules and (usual := homes.usual_branch(board, rules.repo))):
        return
    for sample in locations.one_card_per_base(board.db):
        if sample.repo != rules.repo or (base := basing.due(board, sample)[0]) == usual:
            continue
        alike = locations.sharing_base_with(board.db, sample)
        if not (ids := first_few([card.id for card in alike if card.status not in FINISHED], 5)):
            continue
        if basing.is_gone(board, sample):
            fix = "Give each another, with `kanproof edit ID --base BRANCH`."
            yield Finding("warning", "repo", f"The base of {ids} is {base}, which is gone.", fix)
        else:
            yield Finding("ok", "repo", f"{ids} will land on {base} instead")


def preflight(board: Board) -> Iterator[Finding]:
    rules = board.config.landing
    if not (rules and (rules.setup or rules.checks)):
        return
    last = last_preflight(board)
    if last is None:
        yield Finding("ok", "checks", "not tried yet; that happens before any agent starts on code")
    elif last.failure:
        failed = from_refusal("error", "checks", last.failure, "Mend that.")
        yield replace(failed, fix=f"{failed.fix} `kanproof run` then tries them again.")
    elif last.is_red:
        message = "They failed on the base when they were tried, and --allow-red-base was given."
        yield Finding("warning", "checks", message, "Mend the base, or let the cards do so.")
    else:
        yield Finding("ok", "checks", f"they passed on the base, at {str(last.commit)[:10]}")
