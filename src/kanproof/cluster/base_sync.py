"""Publishing a repository's base from the machine that owns it, and mirroring it on the others."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from kanproof.board.bases import default_base
from kanproof.board.context import Board
from kanproof.cluster import blobs, repo_owner
from kanproof.cluster.blobs import HistoryBlob, Manifest
from kanproof.git import bases, locate, mirrors
from kanproof.git.command import Git
from kanproof.git.locate import HEADS
from kanproof.model.cards import Card
from kanproof.model.errors import InvalidInput, KanproofError, Refused, StaleRun, StorageError
from kanproof.model.limits import format_duration
from kanproof.model.runs import Run
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.process.locks import Lock
from kanproof.store import cards, cluster, evidence, links, runs
from kanproof.util.backoff import tries
from kanproof.util.globs import expand
from kanproof.util.paths import machine_id

FRESH_WAIT_SECONDS = 30.0  # then an older base will do, if it has the work of the card's parents
MAX_WAIT_SECONDS = 1800.0
MAX_INCREMENTS = 32  # more are folded into one, so that a new machine starts quickly
_POLL_SECONDS = 0.1
_MAX_PARENTS = 1000


def for_run(board: Board, repo: str, run: Run, cancelled: Callable[[], bool]) -> Path:
    """Return the repository, or wait for a mirror whose base is no older than the run."""
    if not run.supervised:
        board.repos.claim(repo)
    if board.repos.are_all_here or not (run.supervised or board.repos.elsewhere(repo)):
        return Path(repo)
    began, wait_limit = time.monotonic(), FRESH_WAIT_SECONDS
    for _ in tries(_POLL_SECONDS, longest=1):
        if cancelled():
            break
        waited = time.monotonic() - began
        with suppress(StorageError):  # the database may be restarting
            if found := _repo_if_ready(board, repo, run, is_overdue=waited > wait_limit):
                return found
            if waited > wait_limit:
                wait_limit += FRESH_WAIT_SECONDS
                _report_wait(board, repo, run)
        if waited > MAX_WAIT_SECONDS:
            raise Refused(f"After {format_duration(waited)}, {_why_waiting(board, repo)}")
    raise StaleRun(f"It was stopped while {_why_waiting(board, repo)}")


def with_commit(board: Board, repo: str, commit: str) -> Path:
    """Return the repository, or a mirror that has this commit of the base."""
    if not board.repos.elsewhere(repo):
        return Path(repo)
    for _ in tries(5 * _POLL_SECONDS, timeout=FRESH_WAIT_SECONDS / 3):
        if (mirror := receive(board, repo)) and mirrors.present(Git(mirror), [commit]):
            return mirror
        _request_base(board, repo)
    raise Refused(f"{commit[:12]} is not on this machine: {_why_waiting(board, repo)}")


def receive(board: Board, repo: str) -> Path | None:
    """Update the mirror and return its path, or None if nothing has been published."""
    mirror = repo_owner.mirror_of(board, repo)
    with Lock.acquire(mirror.with_name(".lock")):
        while manifest := blobs.manifest_of(board, repo):
            with suppress(blobs.Superseded):
                for part in manifest.parts:
                    _receive_part(board, repo, mirror, part)
                return mirror
    return None


def link_originals(board: Board, repo: str) -> None:
    """Link this machine's own `copy` files into the mirror, as they are never sent."""
    mirror = repo_owner.mirror_of(board, repo)
    with Lock.acquire(mirror.with_name(".lock")):
        if manifest := blobs.manifest_of(board, repo):
            mirrors.link_originals(mirror, Path(repo), manifest.originals)


def publish_requested(board: Board) -> None:
    """Publish each repository owned here whose base another machine needs.

    With Ray a new run is reason enough, as the dispatcher may be gone by the time a node asks.
    """
    uses_ray = board.config.engine == "ray"
    for repo, owner in repo_owner.all_of(board).items():
        has_new_run = uses_ray and cluster.last_run_in(board.db, repo) > owner.as_of_run
        if owner.is_asked or has_new_run:
            board.repos.claim(repo)
            if repo_owner.is_mine(board, repo_owner.of(board, repo)):
                refresh(board, repo)


def refresh(board: Board, repo: str) -> None:
    """Publish the branches that active runs need, and record how that went."""
    with Lock.acquire(board.paths.locks / "publishing"):
        # Noted before the base is read, so that the base is no older than any of these runs.
        with board.db.transaction():
            repo_owner.change(board, repo, is_asked=False)
            active = [*runs.live(board.db), *runs.claimed_by_hand(board.db)]
        active_cards = filter(None, (cards.get(board.db, run.card_id) for run in active))
        branch, failure = default_base(board, repo), None
        wanted = {branch, *(card.base for card in active_cards if card.repo == repo)}
        try:
            _send_branches(board, repo, sorted(filter(None, wanted)))
        except StorageError:
            raise
        except (KanproofError, OSError) as error:
            failure = one_line(str(error))
        as_of = max([repo_owner.of(board, repo).as_of_run, *(run.id for run in active)])
        with board.db.transaction():
            repo_owner.change(board, repo, branch=branch, as_of_run=as_of, trouble=failure)


def transfer_ownership(board: Board, repo: Path) -> None:
    """Make this machine the repository's owner.

    Unlanded work is on the board, but what has landed must be in this copy already.
    """
    name = str(repo)
    if not locate.is_repo(repo):
        raise Refused(f"{repo} is not a git repository. Run this in your clone of the project.")
    landed = _last_landed(board, repo)
    _check_up_to_date(board, repo, landed)
    branch = default_base(board, name)
    with board.write():
        is_moving = any(card.moving_base_to for card in cards.search(board.db, status="landing"))
        if is_moving or _last_landed(board, repo) != landed:
            raise Refused("A card is being landed at this moment. Try again shortly.")
        repo_owner.change(
            board, name, machine=machine_id(board.paths.home), branch=branch, trouble=None
        )
        blobs.put_manifest(board, name, None)
        board.emit("repository_adopted", None, repo=name, host=repo_owner.of(board, name).host)


def _repo_if_ready(board: Board, repo: str, run: Run, *, is_overdue: bool) -> Path | None:
    owner = repo_owner.of(board, repo)
    if repo_owner.is_mine(board, owner):
        return Path(repo)
    is_fresh = owner.as_of_run >= run.id
    if is_fresh and owner.trouble:
        raise Refused(f"The code cannot be sent from {owner.host}. {owner.trouble}")
    mirror = receive(board, repo) if is_fresh or is_overdue else None
    if mirror and (is_fresh or _has_parents_work(board, repo, run, mirror)):
        link_originals(board, repo)
        return mirror
    _request_base(board, repo)
    return None


def _receive_part(board: Board, repo: str, mirror: Path, part: mirrors.Part) -> None:
    git, sent = mirrors.lay_out(mirror, part), blobs.histories(board, repo, part.path)
    here = mirrors.present(git, {tip for _, label in sent for tip in label.tips})
    for blob, label in sent:
        if not here.issuperset(label.tips):
            with blobs.opened(board, blob) as file:
                mirrors.read_pack(git, file, strict=False)  # old histories have malformed commits
    mirrors.point(git, part)


def _has_parents_work(board: Board, repo: str, run: Run, mirror: Path) -> bool:
    parents = links.done_parents(board.db, run.card_id, _MAX_PARENTS)
    commits = (evidence.commit_now(board.db, card) for card in parents if card.repo == repo)
    landed = set(filter(None, commits))
    return mirrors.present(Git(mirror), landed) == landed


def _request_base(board: Board, repo: str) -> None:
    if not repo_owner.of(board, repo).is_asked:
        with board.write():
            repo_owner.change(board, repo, is_asked=True)


def _report_wait(board: Board, repo: str, run: Run) -> None:
    """Record the wait as a heartbeat, so that `show` and the web board display it."""
    with board.write():
        note = f"Waiting: {_why_waiting(board, repo)}"
        board.emit("heartbeat", board.card(run.card_id), run=run, note=note)


def _why_waiting(board: Board, repo: str) -> str:
    host = repo_owner.of(board, repo).host
    return f"{repo} has not been sent from {host}. Run `kanproof daemon` there, in that folder."


def _send_branches(board: Board, repo: str, branches: Sequence[str]) -> None:
    landing = board.config.landing
    landing = landing if landing and landing.repo == repo else Landing(repo=repo)
    refs = {}
    for branch in branches:
        with suppress(InvalidInput):  # one card's lost base must not stop the others
            refs[HEADS + branch] = _tip(landing, branch)
    if not refs:
        raise Refused(f"{repo} has none of the branches that its cards are to land on.")
    parts = list(mirrors.describe(Path(repo), refs))
    for part in parts:
        git = Git(Path(repo, part.path))
        work_bases = set() if part.path else mirrors.present(git, _work_bases(board, repo))
        _send_history(board, repo, part.path, git, {*part.refs.values(), *work_bases})
    manifest = Manifest(parts, [n for n in expand(repo, landing.copy) if Path(repo, n).exists()])
    if manifest != blobs.manifest_of(board, repo):
        with board.db.transaction():
            blobs.put_manifest(board, repo, manifest)


def _tip(landing: Landing, branch: str) -> str:
    if landing.remote:
        from kanproof.forges.registry import refresh_base  # HTTP is slow to import

        refresh_base(landing, branch)
    return bases.tip(Path(landing.repo), branch, landing.remote)


def _work_bases(board: Board, repo: str) -> set[str]:
    """Return the commits that cards' work is built on, which a rewritten base may have lost."""
    on_board = map(blobs.work_in, cluster.blobs_of_kind(board.db, "work"))
    return {work.on_base for work in on_board if work.repo == repo}


def _send_history(board: Board, repo: str, part: str, git: Git, tips: set[str]) -> None:
    sent = blobs.histories(board, repo, part)
    if tips <= {tip for _, label in sent for tip in label.tips}:
        return
    kept = sent[:1] if len(sent) > MAX_INCREMENTS else sent
    known = {tip for _, label in kept for tip in label.tips}
    new = sorted(tips - known)
    fill = partial(mirrors.write_pack, git, tips=new, known=known)
    blobs.send(board, "base", repo, HistoryBlob(part, new), fill)
    blobs.discard(board, (blob for blob, _ in sent[len(kept) :]))


def _last_landed(board: Board, repo: Path) -> dict[str, Card]:
    """Return the card that landed last on each base."""
    with board.read():
        own = [card for card in cards.search(board.db, archived=True) if card.repo == str(repo)]
        landed = [card for card in own if evidence.commit_now(board.db, card)]
    return {str(card.base): card for card in sorted(landed, key=lambda c: c.completed_at or 0)}


def _check_up_to_date(board: Board, repo: Path, landed: dict[str, Card]) -> None:
    git = Git(repo)
    for base, card in landed.items():
        landing, commit = board.landing_for(card), str(evidence.commit_now(board.db, card))
        tip = bases.tip(repo, base, landing.remote if landing else None)
        if not (mirrors.present(git, [commit]) and git.contains(tip, commit)):
            raise Refused(
                f"{base} in {repo} lacks {commit[:12]}, as which {card.id} landed. Pull it from "
                f"{repo_owner.of(board, str(repo)).host} first, with refs/notes/kanproof for "
                "receipts."
            )
