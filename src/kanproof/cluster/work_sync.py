"""Sending a card's work or scratch folder through the board to the next machine that needs it.

A blob is deleted once it has been delivered. Unlanded work is never lost.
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
from kanproof.model.limits import BLOB_BYTES, check_size
from kanproof.model.runs import Run
from kanproof.store import cards, cluster, evidence, runs
from kanproof.store.cluster import Blob
from kanproof.util.untrusted_folders import remove_path

_ABANDONED_SECONDS = 7 * 86400


class BoardSync(Sync):
    """Syncs through the board. A board that has left its cluster is still read, but not sent to."""

    def __init__(self, board: Board) -> None:
        super().__init__(board.paths)
        self._board = board

    def repo_for_run(self, repo: str, run: Run, cancelled: Callable[[], bool]) -> Path:
        return base_sync.for_run(self._board, repo, run, cancelled)

    def fetch_commit(self, card: Card, commit: str) -> Path:
        for blob in cluster.blobs_of_owner(self._board.db, "work", card.id):
            if blobs.work_in(blob).saved.commit == commit:
                return unpack_work(self._board, blob)
        return base_sync.with_commit(self._board, str(card.repo), commit)  # landed, and cleared

    def fetch_folder(self, card: Card) -> Path:
        board = self._board
        folder = super().fetch_folder(card)
        if card.workspace_kind == "dir":
            # An empty folder, made on whichever node the run fell to, would pass for the user's.
            if board.config.engine == "ray" and not folder.is_dir():
                raise Refused(
                    f"There is no folder {folder} on {platform.node()}, and a dir workspace "
                    "is not sent between machines. Make it on a disk that every machine mounts, "
                    "or use a scratch or worktree workspace."
                )
            return folder
        for blob in cluster.blobs_of_owner(board.db, "folder", card.id)[-1:]:
            fingerprint = blobs.from_text(blob.label, FolderBlob).fingerprint
            if fingerprint != _last_shared(folder) or not folder.is_dir():
                sync_state_path(folder).unlink(missing_ok=True)
                remove_path(folder)
                folder.mkdir(parents=True)
                with blobs.opened(board, blob) as file:
                    _extract(file, folder)
                sync_state_path(folder).write_text(fingerprint)
        return folder

    def catch_up(self, card: Card, workspace: Workspace) -> None:
        """Unpack the latest work even if the workspace has it, as the repository may have moved."""
        for blob in cluster.blobs_of_owner(self._board.db, "work", card.id)[-1:]:
            unpack_work(self._board, blob)
        if work := self._newer(card, workspace):
            workspaces.start_from(workspace, work.saved, work.conflicts, work.tip)

    def newer_work(self, card: Card, workspace: Workspace) -> hand_ins.Snapshot | None:
        if work := self._newer(card, workspace):
            return hand_ins.snapshot_of_saved(Git(workspace.repo), work.saved, work.conflicts)
        return None

    def send_base(self) -> None:
        base_sync.publish_requested(self._board)

    def send_work(self, card: Card, workspace: Workspace) -> None:
        board = self._board
        state = checkouts.load_state(workspace)
        if board.repos.are_all_here or not (state and (saved := state.saved)):
            return
        earlier = cluster.blobs_of_owner(board.db, "work", card.id)
        last = blobs.work_in(earlier[-1]).saved.commit if earlier else saved.built_on
        if saved.commit != last:
            label = WorkBlob(str(card.repo), saved, state.conflicts, state.tips.get(saved.built_on))
            git = Git(workspace.repo)
            fill = partial(mirrors.write_pack, git, tips=[saved.commit], known=[label.on_base])
            blobs.send(
                board, "work", card.id, label, fill, guard=partial(_check_run_is_current, board)
            )
            facts = evidence.of_latest_hand_in(board.db, card.id)
            handed_in = [fact.commit for fact in facts if isinstance(fact, HandIn)]
            blobs.discard(
                board, (old for old in earlier if blobs.work_in(old).saved.commit not in handed_in)
            )
        state.shared = saved.commit
        checkouts.store_state(workspace, state)

    def send_folder(self, card: Card) -> None:
        """Send a scratch workspace, unless the board has the same or a newer one."""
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
            check_size(f"The workspace of {card.id}, which must be sent,", size, BLOB_BYTES)
            fill = partial(_archive, folder, [name for name, _, _ in entries])
            guard = partial(_check_run_is_current, board)
            blobs.send(board, "folder", card.id, FolderBlob(fingerprint), fill, guard=guard)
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
        _drop_blobs(self._board, card_id, None)

    def collect_garbage(self, *, logs_before: float) -> int:
        board = self._board
        blobs.discard(board, cluster.abandoned_blobs(board.db, board.now() - _ABANDONED_SECONDS))
        undelivered = [
            *cluster.blobs_of_kind(board.db, "work"),
            *cluster.blobs_of_kind(board.db, "folder"),
        ]
        for card_id in dict.fromkeys(blob.owner for blob in undelivered):
            if (card := cards.get(board.db, card_id)) is None or is_over(card):
                _drop_blobs(board, card_id, card)
        removed = 0
        for card_id, name in cluster.logs_last_written_before(board.db, int(logs_before) + 1):
            if (card := cards.get(board.db, card_id)) and card.status in FINISHED:
                with board.db.transaction():
                    cluster.delete_log(board.db, card_id, name)
                removed += not (board.paths.logs(card_id) / name).exists()
        return removed

    def _newer(self, card: Card, workspace: Workspace) -> WorkBlob | None:
        if blob := blobs.ahead_of(self._board, card, workspace):
            unpack_work(self._board, blob)
        return blobs.work_in(blob) if blob else None


def unpack_work(board: Board, blob: Blob) -> Path:
    """Read a work blob into this machine's repository or mirror, and return its path."""
    work = blobs.work_in(blob)
    git = Git(base_sync.with_commit(board, work.repo, work.on_base))
    if not mirrors.present(git, [work.saved.commit]):
        with blobs.opened(board, blob) as file:
            mirrors.read_pack(git, file)
    commits.pin_commit(git, blob.owner, work.saved.commit)
    return git.folder


def unpack_tar(file: IO[bytes], folder: Path) -> None:
    """Unpack into an empty folder, raising `TarError` for all but files, folders and links in it.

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


def _check_run_is_current(board: Board) -> None:
    """Refuse a run that was given up as lost, so it cannot overwrite the work of its retry."""
    if board.actor.run_id is not None:
        run = runs.get(board.db, board.actor.run_id)
        if not (run.live or run.is_open):
            raise StaleRun(f"Run {run.id} was given up, so its work stays on its machine.")


def _has_run_before(board: Board, card: Card) -> bool:
    """After an earlier run even an empty folder is sent, to replace what that run left."""
    return len(runs.of_card(board.db, card.id, last=2)) > 1


def _last_shared(folder: Path) -> str | None:
    return sync_state_path(folder).read_text() if sync_state_path(folder).exists() else None


def _entries(folder: Path) -> list[tuple[str, int, int]]:
    """List each file, folder and link with its size and ctime, following no link."""
    found = []
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            facts = path.lstat()
            if stat.S_IFMT(facts.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                found.append((str(path.relative_to(folder)), facts.st_size, facts.st_ctime_ns))
    return sorted(found)


def _drop_blobs(board: Board, card_id: str, card: Card | None) -> None:
    """Drop the blobs of a card that is over. `card` is None once it has been deleted."""
    blobs.discard(board, cluster.blobs_of_owner(board.db, "folder", card_id))
    for blob in cluster.blobs_of_owner(board.db, "work", card_id):
        with suppress(KanproofError, OSError):  # then it stays
            if _is_delivered(board, blob, card):
                blobs.discard(board, [blob])


def _archive(folder: Path, names: list[str], file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name in names:
            archive.add(folder / name, name, recursive=False)


def _is_delivered(board: Board, blob: Blob, card: Card | None) -> bool:
    """Say whether a work blob can be deleted, which only the repository's owner can know.

    The work of an archived card stays, as the card may be reopened on any machine.
    """
    sent = blobs.work_in(blob)
    if not repo_owner.is_mine(board, repo_owner.of(board, sent.repo)):
        return False
    if card and card.landed_commit:
        git = Git(board.repos.path(sent.repo))
        commit = sent.saved.commit
        if mirrors.present(git, [commit]) and git.contains(card.landed_commit, commit):
            return True
    unpack_work(board, blob)  # which pins it in the repository
    return card is None or bool(card.landed_commit)


def _extract(file: IO[bytes], folder: Path) -> None:
    try:
        unpack_tar(file, folder)
    except tarfile.TarError as error:
        raise Refused(f"What was sent for {folder.name} cannot be unpacked: {error}.") from None


def _write(path: Path, content: IO[bytes], member: tarfile.TarInfo) -> None:
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(member.mode & 0o755 | 0o600)
    os.utime(path, (member.mtime, member.mtime))
