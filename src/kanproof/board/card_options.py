"""Validates a new card's options: its workspace, lanes, skills and rights.

A bad option is refused at creation, not when the card runs. A card made inside a run has no more
rights than the card that made it.
"""

import os
from pathlib import Path

from msgspec import Struct

from kanproof.board import registry
from kanproof.board.context import Board
from kanproof.git import locate
from kanproof.model.cards import NO_EXAMINER, BaseSource, Card, Draft, WorkspaceKind
from kanproof.model.errors import Forbidden, InvalidInput, LimitExceeded
from kanproof.model.limits import CARDS_PER_RUN, FOLLOW_UP_DEPTH, NAME_BYTES
from kanproof.model.settings import Config
from kanproof.model.text import check_text, did_you_mean, one_line
from kanproof.store import cards, events, evidence, runs


class Placement(Struct, frozen=True):
    kind: WorkspaceKind
    path: str | None = None
    repo: str | None = None
    base: str | None = None
    config_path: str | None = None
    base_source: BaseSource = "checkout"


class Placer:
    """Chooses each draft's workspace. It caches, so a long plan inspects each folder once."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._placed: dict[tuple[str, str | None], Placement] = {}

    def place(self, draft: Draft, assignee: str | None) -> Placement:
        workspace = draft.workspace or self._default(assignee)
        if draft.base and self._board.actor.in_run:
            raise Forbidden("Only a person may choose a card's base.")
        if (workspace, draft.base) not in self._placed:
            self._placed[workspace, draft.base] = self._place(workspace, draft.base)
        placement = self._placed[workspace, draft.base]
        if draft.base and placement.kind != "worktree":
            raise InvalidInput("A base needs a worktree: add --workspace worktree.")
        if draft.branch is not None:
            if placement.kind != "worktree":
                raise InvalidInput("A branch needs a worktree: add --workspace worktree.")
            locate.check_branch_name(draft.branch)
            if draft.branch == placement.base:
                raise InvalidInput(f"'{draft.branch}' is the base. Give the card its own branch.")
        return placement

    def _default(self, assignee: str | None) -> str:
        config = self._board.config
        lane = config.lanes.get(assignee or config.default_lane or "")
        plans_only = lane is not None and lane.role == "orchestrator"
        return "worktree" if config.landing and not plans_only else "scratch"

    def _place(self, workspace: str, base: str | None) -> Placement:
        kind, _, path = workspace.strip().partition(":")
        match kind.lower(), path:
            case "scratch", "":
                self._claim_repo()
                return Placement("scratch")
            case "dir", _:
                return self._in_folder(_absolute(path, kind))
            case "worktree", "":
                return self._in_repo(self._default_repo(), base)
            case "worktree", _:
                return self._in_repo(_absolute(path, kind), base)
        raise InvalidInput(
            f"'{workspace}' is not a workspace. Use scratch, dir:PATH, worktree or worktree:PATH."
            + did_you_mean(kind, ("scratch", "dir", "worktree"))
        )

    def _in_folder(self, folder: Path) -> Placement:
        board = self._board
        if board.actor.in_run:
            own = board.card(None)
            if own.workspace_kind != "dir" or not folder.is_relative_to(own.workspace_path or "-"):
                raise _outside_creators_rights(folder)
        if folder.is_relative_to(board.paths.home):
            raise InvalidInput(f"{folder} is inside Kanproof's own state. Choose another folder.")
        nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
        if not nearest.is_dir():
            raise InvalidInput(f"{folder} cannot be a workspace: {nearest} is not a folder.")
        if not os.access(nearest, os.W_OK):
            raise InvalidInput(f"{folder} cannot be a workspace: {nearest} is not writable.")
        return Placement("dir", str(folder))

    def _in_repo(self, folder: Path, own_base: str | None) -> Placement:
        from kanproof.board import bases

        board, landing = self._board, self._board.config.landing
        repo = str(folder if board.repos.elsewhere(str(folder)) else _repo_root(folder))
        own_landing = landing if landing and landing.repo == repo else None
        creator = board.card(None) if board.actor.in_run else None
        if creator and not own_landing and creator.repo != repo:
            raise _outside_creators_rights(Path(repo))
        if (
            creator and creator.base and creator.repo in (repo, None)
        ):  # None once it has been split up
            base, source = creator.base, creator.base_source
        else:
            base, source = bases.choose(board, repo, own_base)
        if creator is None:
            board.repos.claim(repo)
            bases.note_commit(board, repo, base)
        return Placement(
            "worktree", None, repo, base, board.config.path if own_landing else None, source
        )

    def _claim_repo(self) -> None:
        """Record that this machine has the repository.

        A worker may create cards for it from a machine that cannot see it.
        """
        if self._board.config.landing and not self._board.actor.in_run:
            self._board.repos.claim(self._board.config.landing.repo)

    def _default_repo(self) -> Path:
        config = self._board.config
        if config.landing:
            return Path(config.landing.repo)
        if folder := registry.metadata_of(self._board.paths).default_workdir or config.repo:
            return Path(folder)
        raise InvalidInput(
            "A worktree of which repository? Run `kanproof init` in it, or use worktree:PATH."
        )


def lane_name(text: str | None) -> str | None:
    check_text("A lane's name", text, NAME_BYTES)
    name = one_line(text or "").lower()
    return None if name in ("", "-", "none", "null") else name


def examiner_for(board: Board, typed: str | None, kind: WorkspaceKind) -> str | None:
    if not typed:
        return None
    if board.actor.in_run:
        raise Forbidden("Only a person may choose a card's examiner.")
    if lane_name(typed) and kind != "worktree":
        raise InvalidInput("An examiner needs a worktree: add --workspace worktree.")
    return lane_name(typed) or NO_EXAMINER


def unknown_lane(config: Config, name: str) -> str:
    known = f" The lanes are: {', '.join(config.lanes)}." if config.lanes else ""
    hint = did_you_mean(name, config.lanes) or known or " `kanproof init` sets one up."
    return f"There is no lane '{name}'.{hint}"


def check_lanes(board: Board, *names: str | None) -> list[str]:
    """Warn a person of unknown lanes, since they may add one later. An agent is refused."""
    unknown = [name for name in names if name and name not in board.config.lanes]
    warnings = [unknown_lane(board.config, name) for name in unknown]
    if warnings and board.actor.role not in ("person", "system"):
        raise InvalidInput(f"{warnings[0]} Use a lane that exists, or block and ask for one.")
    return warnings


def resolve_skills(board: Board, named: list[str]) -> list[str]:
    """Make skill paths absolute, and drop duplicates.

    The host reads these files into a prompt, so an agent may name only those in the config.
    """
    from kanproof import skills

    resolved = []
    for skill in filter(None, map(str.strip, named)):
        if skills.is_path(skill):
            if board.actor.role != "person" and skill not in _configured_skills(board.config):
                raise Forbidden(
                    f"Only a person may give a skill as a file ({skill}). "
                    f"Name one of: {', '.join(known_skills(board.config))}."
                )
            skill = os.path.abspath(os.path.expanduser(skill))
        resolved.append(skill)
    return list(dict.fromkeys(resolved))


def skill_warnings(board: Board, named: list[str]) -> list[str]:
    from kanproof import skills

    names, found = known_skills(board.config), []
    for skill in named:
        if not skills.is_path(skill):
            found += [] if skill.lower() in names else [skills.unknown(skill, names)]
        elif not os.path.exists(skill):
            found.append(f"The skill {skill} does not exist. The card cannot run until it does.")
    return found


def comment_on_missing_skills(board: Board, card: Card, warnings: list[str]) -> None:
    """Add each warning to the card's thread, unless it is there already."""
    from kanproof.board import notes

    logged = [event.payload for event in events.of_kind(board.db, card.id, "skill_missing")]
    for warning in warnings:
        if {"reason": warning} not in logged:
            with board.write():
                board.emit("skill_missing", card, reason=warning)
                notes.add_comment(board, board.card(card.id), warning)


def known_skills(config: Config) -> dict[str, Path]:
    from kanproof import skills

    return skills.by_name(_configured_skills(config))


def inherit(board: Board, card: Card) -> None:
    """Refuse rights that the creating card lacks, and pass its gates on to `card`."""
    creator = board.card(None)
    evidence.check_rules(creator)
    _limit_edits(card, creator)
    if card.hidden_check:
        raise Forbidden("Only a person may set a hidden check: it can read what workers cannot.")
    if board.actor.role != "orchestrator":
        _limit_to_worker_rights(board, creator, card)
    card.created_by, card.created_by_run = board.actor.name, board.actor.run_id
    card.tenant = creator.tenant or card.tenant
    card.examiner = None if creator.examiner == NO_EXAMINER else creator.examiner
    card.budget_usd = min(filter(None, (card.budget_usd, creator.budget_usd)), default=None)
    card.require_approval |= creator.require_approval or _lacks_configured_checks(board, card)
    card.require_proof |= creator.require_proof
    if creator.require_qc:
        card.require_qc, card.reviewer = True, creator.reviewer
        card.qc_threshold = max(card.qc_threshold, creator.qc_threshold)


def check_card_allowance(board: Board) -> None:
    """Limit how many cards a run creates, and how deep follow-ups go, so that work ends."""
    assert board.actor.run_id is not None
    if cards.count_made_by(board.db, board.actor.run_id) >= CARDS_PER_RUN:
        raise LimitExceeded(f"One run may create at most {CARDS_PER_RUN} cards.")
    card_id = board.actor.card_id
    for _ in range(FOLLOW_UP_DEPTH):
        if (card_id := cards.maker_of(board.db, card_id or "")) is None:
            return
    raise LimitExceeded(
        f"This card is already {FOLLOW_UP_DEPTH} follow-ups away from a person's request, which is "
        "the limit. Name the remaining work in your hand-off instead."
    )


def check_key_reuse(board: Board, known: Card, wanted: Card) -> list[str]:
    """Warn of an idempotency key that is reused with another title. Within one run, refuse it.

    One key on several cards would reduce a plan to its first card, but a retry may reword a title.
    """
    if known.title == wanted.title:
        return []
    message = (
        f"Nothing was created: {known.id} has that idempotency key, and another title. "
        f"Give each card a key of its own, such as {board.actor.card_id}:parser."
    )
    if known.created_by_run == board.actor.run_id:
        raise InvalidInput(message)
    return [message]


def made_by_own_card(board: Board, card: Card) -> bool:
    return cards.maker_of(board.db, card.id) == board.actor.card_id


def _repo_root(folder: Path) -> Path:
    if not folder.is_dir():
        raise InvalidInput(f"There is no repository at {folder}.")
    return locate.repo_root(folder) or folder


def _absolute(path: str, kind: str) -> Path:
    expanded = os.path.expanduser(path)
    if not os.path.isabs(expanded):
        example = os.path.abspath(expanded or "folder")
        raise InvalidInput(f"A {kind} workspace needs an absolute path, such as {kind}:{example}.")
    return Path(os.path.realpath(expanded))


def _outside_creators_rights(place: Path) -> Forbidden:
    return Forbidden(
        f"A card made by a worker has no more rights than its maker, so it cannot work in {place}. "
        "Leave the workspace out, or ask a person to create the card."
    )


def _configured_skills(config: Config) -> list[str]:
    return [skill for lane in config.lanes.values() for skill in lane.skills]


def _limit_edits(card: Card, creator: Card) -> None:
    """Keep `may_edit` within the creator's. Dropping or reordering a `!` glob would widen it."""
    from kanproof.util.globs import is_negated

    allowing = {glob for glob in card.may_edit if not is_negated(glob)}
    if granted := sorted(allowing - set(creator.may_edit)):
        raise Forbidden(f"Only a person may allow a card to edit {', '.join(granted)}.")
    if allowing and card.may_edit != creator.may_edit:
        card.may_edit = [*card.may_edit, *filter(is_negated, creator.may_edit)]


def _limit_to_worker_rights(board: Board, creator: Card, card: Card) -> None:
    lane = board.config.lanes.get(card.assignee or board.config.default_lane or "")
    if lane and lane.role == "orchestrator":
        raise Forbidden(
            f"A worker may not give work to {lane.name}: an orchestrator can review and unblock "
            "cards, which a worker cannot. Assign it to a worker's lane."
        )
    # Its creator could land nothing, so a person decides whether it may.
    card.require_approval |= card.is_code and not creator.is_code
    assert board.actor.run_id is not None
    own_cap = runs.get(board.db, board.actor.run_id).max_runtime_seconds
    if card.max_runtime_seconds and own_cap:
        card.max_runtime_seconds = min(card.max_runtime_seconds, own_cap)


def _lacks_configured_checks(board: Board, card: Card) -> bool:
    """Whether only a check that an agent wrote, such as `true`, could verify the code."""
    landing = board.landing_for(card) if card.is_code else None
    return card.is_code and not (landing and landing.checks)
