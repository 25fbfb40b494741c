"""A card's work or scratch folder, from the machine where it was done to the next that needs it.

What has been delivered is cleared from the board. Unlanded work is never lost.
"""

import hashlib
import os
import platform
import shutil
import stat
import tarfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from kanproof.board.context import Board
from kanproof.board.machines import Sync
from kanproof.board.runs.workspaces import is_over, sync_state_path
from kanproof.cluster import base_sync, blobs, repo_owner, uploader
from kanproof.cluster.blobs import FolderBlob, WorkBlob
from kanproof.git import checkouts, commits, hand_ins, mirrors, workspaces
from kanproof.git.checkouts import Workspace
from kanproof.git.command import Git
from kanproof.model.cards import FINISHED, Card
from kanproof.model.errors import KanproofError, Refused, StaleRun
from kanproof.model.evidence import HandIn
from kanproof.model.limits import PARCEL_BYTES, check_size
from kanproof.model.runs import Run
from kanproof.store import cards, cluster, evidence, runs
from kanproof.store.cluster import Blob
from kanproof.util.untrusted_folders import remove_path

_ABANDONED_SECONDS = 7 * 86400


class BoardSync(Sync):
    """Through the board. One that has left its cluster is still read, but is sent nothing more."""

    def __init__(self, board: Board) -> None:
        super().__init__(board.paths)
        self._board = board

    def repo_for_run(self, repo: str, run: Run, cancelled: Callable[[], bool]) -> Path:
        return base_sync.for_run(self._board, repo, run, cancelled)

    def fetch_commit(self, card: Card, commit: str) -> Path:
        for parcel in cluster.blobs_of_owner(self._board.db, "work", card.id):
            if blobs.work_in(parcel).saved.commit == commit:
                return unpack_work(self._board, parcel)
        return base_sync.with_commit(self._board, str(card.repo), commit)  # landed, and cleared

    def fetch_folder(self, card: Card) -> Path:
        board = self._board
        folder = super().fetch_folder(card)
        if card.workspace_kind == "dir":
            # An empty folder, made on whichever node the run fell to, would pass for the user's.
            if board.config.engine == "ray" and not folder.is_dir():
                raise Refused(
                    f"There is no folder {folder} on {platform.node()}, and a dir workspace "
                    "does not travel. Make it on a disk that every machine mounts, or use a "
                    "scratch or worktree workspace."
                )
            return folder
        for parcel in cluster.blobs_of_owner(board.db, "folder", card.id)[-1:]:
            fingerprint = blobs.from_text(parcel.label, FolderBlob).fingerprint
            if fingerprint != _last_shared(folder) or not folder.is_dir():
                sync_state_path(folder).unlink(missing_ok=True)
                remove_path(folder)
                folder.mkdir(parents=True)
                with blobs.opened(board, parcel) as file:
                    _extract(file, folder)
                sync_state_path(folder).write_text(fingerprint)
        return folder

    def catch_up(self, card: Card, workspace: Workspace) -> None:
        """Even a workspace that is not behind needs its commits, if the repository has moved."""
        for parcel in cluster.blobs_of_owner(self._board.db, "work", card.id)[-1:]:
            unpack_work(self._board, parcel)
        if work := self._newer(card, workspace):
            workspaces.start_from(workspace, work.saved, work.conflicts)

    def newer_work(self, card: Card, workspace: Workspace) -> hand_ins.Snapshot | None:
        if work := self._newer(card, workspace):
            return hand_ins.snapshot_of_saved(Git(workspace.repo), work.saved, work.conflicts)
        return None

    def send_base(self) -> None:
        base_sync.publish_requested(self._board)

    def send_work(self, card: Card, workspace: Workspace) -> None:
        board = self._board
        ledger = checkouts.load_state(workspace)
        if board.repos.are_all_here or not (ledger and (saved := ledger.saved)):
            return
        earlier = cluster.blobs_of_owner(board.db, "work", card.id)
        last = blobs.work_in(earlier[-1]).saved.commit if earlier else saved.built_on
        if saved.commit != last:
            label = WorkBlob(str(card.repo), saved, ledger.conflicts)
            git = Git(workspace.repo)
            fill = partial(mirrors.write_pack, git, tips=[saved.commit], known=[saved.built_on])
            blobs.send(board, "work", card.id, label, fill, on_arrival=partial(check_turn, board))
            facts = evidence.of_latest_hand_in(board.db, card.id)
            judged = [fact.commit for fact in facts if isinstance(fact, HandIn)]
            blobs.discard(
                board, (p for p in earlier if blobs.work_in(p).saved.commit not in judged)
            )
        ledger.shared = saved.commit
        checkouts.store_state(workspace, ledger)

    def send_folder(self, card: Card) -> None:
        """Unless the folder here is behind the board's, or is as the board has it."""
        board = self._board
        folder = board.paths.workspaces / card.id
        if board.repos.are_all_here or not folder.is_dir():
            return
        earlier = cluster.blobs_of_owner(board.db, "folder", card.id)
        last = blobs.from_text(earlier[-1].label, FolderBlob).fingerprint if earlier else ""
        if last and last != _last_shared(folder):
            return
        try:
            entries = _entries(folder)
            fingerprint = hashlib.sha256(ascii(entries).encode()).hexdigest()
            if fingerprint == last or not (entries or earlier or _has_run_before(board, card)):
                return
            size = sum(size for _, size, _ in entries)
            check_size(f"The workspace of {card.id}, which must travel,", size, PARCEL_BYTES)
            fill = partial(_archive, folder, [name for name, _, _ in entries])
            fence = partial(check_turn, board)
            blobs.send(board, "folder", card.id, FolderBlob(fingerprint), fill, on_arrival=fence)
        except OSError as error:
            raise Refused(f"The workspace of {card.id} could not be read: {error}") from None
        sync_state_path(folder).write_text(fingerprint)
        blobs.discard(board, earlier)

    def send_log(self, card_id: str, path: Path, prefix: str = "") -> None:
        if not self._board.repos.are_all_here:
            uploader.send_log(self._board, card_id, path, prefix)

    def sending(self, run: Run, in_turn: Callable[..., None]) -> AbstractContextManager[object]:
        if self._board.repos.are_all_here:
            return super().sending(run, in_turn)
        return uploader.Uploader(run, self._places.logs(run.card_id), in_turn)

    def forget(self, card_id: str) -> None:
        drop_blobs(self._board, card_id, None)

    def collect_garbage(self, *, logs_before: float) -> int:
        board = self._board
        blobs.discard(board, cluster.abandoned_blobs(board.db, board.now() - _ABANDONED_SECONDS))
        on_their_way = [
            *cluster.blobs_of_kind(board.db, "work"),
            *cluster.blobs_of_kind(board.db, "folder"),
        ]
        for card_id in dict.fromkeys(parcel.owner for parcel in on_their_way):
            if (card := cards.get(board.db, card_id)) is None or is_over(card):
                drop_blobs(board, card_id, card)
        removed = 0
        for card_id, name in cluster.logs_last_written_before(board.db, int(logs_before) + 1):
            if (card := cards.get(board.db, card_id)) and card.status in FINISHED:
                with board.db.transaction():
                    cluster.delete_log(board.db, card_id, name)
                removed += not (board.paths.logs(card_id) / name).exists()
        return removed

    def _newer(self, card: Card, workspace: Workspace) -> WorkBlob | None:
        if parcel := blobs.ahead_of(self._board, card, workspace):
            unpack_work(self._board, parcel)
        return blobs.work_in(parcel) if parcel else None


def check_turn(board: Board) -> None:
    """A run that was given up for lost must not undo the work of the one that took its place."""
    if board.actor.run_id is not None:
        run = runs.get(board.db, board.actor.run_id)
        if not (run.live or run.is_open):
            raise StaleRun(f"Run {run.id} was given up, so its work stays on its machine.")


def unpack_work(board: Board, parcel: Blob) -> Path:
    work = blobs.work_in(parcel)
    git = Git(base_sync.with_commit(board, work.repo, work.saved.built_on))
    if not mirrors.present(git, [work.saved.commit]):
        with blobs.opened(board, parcel) as file:
            mirrors.read_pack(git, file)
    commits.pin_commit(git, parcel.owner, work.saved.commit)
    return git.folder


def _has_run_before(board: Board, card: Card) -> bool:
    """Then even an empty folder is sent, to replace what a lost run has left on its machine."""
    return len(runs.of_card(board.db, card.id, last=2)) > 1


def _last_shared(folder: Path) -> str | None:
    return sync_state_path(folder).read_text() if sync_state_path(folder).exists() else None


def _entries(folder: Path) -> list[tuple[str, int, int]]:
    """Each file, folder and link, with its size and last change. No link is followed."""
    found = []
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            facts = path.lstat()
            if stat.S_IFMT(facts.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                found.append((str(path.relative_to(folder)), facts.st_size, facts.st_ctime_ns))
    return sorted(found)


def drop_blobs(board: Board, card_id: str, card: Card | None) -> None:
    """Drop the parcels of a card that is over. `card` is None once it has been deleted."""
    blobs.discard(board, cluster.blobs_of_owner(board.db, "folder", card_id))
    for parcel in cluster.blobs_of_owner(board.db, "work", card_id):
        with suppress(KanproofError, OSError):  # then it stays
            if _is_delivered(board, parcel, card):
                blobs.discard(board, [parcel])


def _archive(folder: Path, names: list[str], file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name in names:
            archive.add(folder / name, name, recursive=False)


def _is_delivered(board: Board, parcel: Blob, card: Card | None) -> bool:
    """Only the repository's own machine can say. An archived card may yet be reopened anywhere."""
    sent = blobs.work_in(parcel)
    if not repo_owner.is_mine(board, repo_owner.of(board, sent.repo)):
        return False
    if card and card.landed_commit:
        git = Git(board.repos.path(sent.repo))
        commit = sent.saved.commit
        if mirrors.present(git, [commit]) and git.contains(card.landed_commit, commit):
            return True
    unpack_work(board, parcel)  # which pins it in the repository
    return card is None or bool(card.landed_commit)


def _extract(file: IO[bytes], folder: Path) -> None:
    try:
        unpack_tar(file, folder)
    except tarfile.TarError as error:
        raise Refused(f"What was sent for {folder.name} cannot be unpacked: {error}.") from None


def unpack_tar(file: IO[bytes], folder: Path) -> None:
    """Into an empty folder. Raises `TarError` for anything but files, folders and links within it.

    Each entry must be new, and lie in a folder that an earlier one made. So a symbolic link may
    point anywhere, as a virtualenv's do, but nothing is ever written through one.
    Python's own filters came only with 3.11.4.
    """
    folders, files = {folder}, set()
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            path = folder / member.name
            if path.parent not in folders or os.path.lexists(path):
                raise tarfile.TarError(f"{member.name!r} is not a new name inside the folder")
            if member.isdir():
                path.mkdir()
                folders.add(path)
            elif member.issym():
                path.symlink_to(member.linkname)
            elif member.islnk() and folder / member.linkname in files:
                path.hardlink_to(folder / member.linkname)
            elif member.isfile() and (content := archive.extractfile(member)):
                _write(path, content, member)
                files.add(path)
            else:
                raise tarfile.TarError(f"{member.name!r} is no file, folder or link within it")


def _write(path: Path, content: IO[bytes], member: tarfile.TarInfo) -> None:
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(member.mode & 0o755 | 0o600)
    os.utime(path, (member.mtime, member.mtime))
