"""A code card's work, from the machine where it was done to whichever needs it next.

A scratch workspace, which follows its card to a review, a check or another run.

Clearing what has been delivered, from the board and from nodes. Unlanded work is never lost.

Unpacking a tar file that nobody vouches for. Python's own filters came only with 3.11.4.
"""

import hashlib
import os
import platform
import shutil
import stat
import tarfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from kanproof.board.context import Board
from kanproof.cluster import base_sync, blobs, repo_owner
from kanproof.cluster.blobs import FolderBlob, WorkBlob
from kanproof.git import checkouts, commits, mirrors, workspaces
from kanproof.git.checkouts import Workspace
from kanproof.git.command import Git
from kanproof.model.cards import FINISHED, Card
from kanproof.model.errors import KanproofError, Refused, StaleRun
from kanproof.model.evidence import HandIn
from kanproof.model.limits import PARCEL_BYTES, check_size
from kanproof.store import cards, cluster, evidence, runs
from kanproof.store.cluster import Blob
from kanproof.util.untrusted_folders import remove_path


def send_work(board: Board, card: Card, workspace: Workspace) -> None:
    """Put on the board the work that was last saved from the workspace."""
    ledger = checkouts.load_state(workspace)
    if not (repo_owner.is_shared(board) and ledger and (saved := ledger.saved)):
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
        blobs.discard(board, (p for p in earlier if blobs.work_in(p).saved.commit not in judged))
    ledger.shared = saved.commit
    checkouts.store_state(workspace, ledger)


def check_turn(board: Board) -> None:
    """A run that was given up for lost must not undo the work of the one that took its place."""
    if board.actor.run_id is not None:
        run = runs.get(board.db, board.actor.run_id)
        if not (run.live or run.is_open):
            raise StaleRun(f"Run {run.id} was given up, so its work stays on its machine.")


def newer(board: Board, card: Card, workspace: Workspace) -> WorkBlob | None:
    """The card's latest work, now in this machine's repository, if the workspace is behind it."""
    if parcel := _ahead_of(board, card, workspace):
        unpack_work(board, parcel)
    return blobs.work_in(parcel) if parcel else None


def is_current(board: Board, card: Card, workspace: Workspace) -> bool:
    return _ahead_of(board, card, workspace) is None


def catch_up(board: Board, card: Card, workspace: Workspace) -> None:
    """Even a workspace that is not behind needs its commits, if the repository has moved."""
    for parcel in cluster.blobs_of_owner(board.db, "work", card.id)[-1:]:
        unpack_work(board, parcel)
    if work := newer(board, card, workspace):
        workspaces.start_from(workspace, work.saved, work.conflicts)


def fetch_work(board: Board, card: Card, hand_in: HandIn) -> Path:
    """A repository on this machine that has the hand-in."""
    assert card.repo is not None
    if not hand_in.commit:
        return Path(card.repo)
    for parcel in cluster.blobs_of_owner(board.db, "work", card.id):
        if blobs.work_in(parcel).saved.commit == hand_in.commit:
            return unpack_work(board, parcel)
    return base_sync.with_commit(board, card.repo, hand_in.commit)  # landed, and cleared since


def unpack_work(board: Board, parcel: Blob) -> Path:
    work = blobs.work_in(parcel)
    git = Git(base_sync.with_commit(board, work.repo, work.saved.built_on))
    if not mirrors.present(git, [work.saved.commit]):
        with blobs.opened(board, parcel) as file:
            mirrors.read_pack(git, file)
    commits.pin_commit(git, parcel.owner, work.saved.commit)
    return git.folder


def _ahead_of(board: Board, card: Card, workspace: Workspace) -> Blob | None:
    sent = cluster.blobs_of_owner(board.db, "work", card.id)
    ledger = checkouts.load_state(workspace) if sent else None
    known = (ledger.shared, ledger.saved and ledger.saved.commit) if ledger else ()
    return sent[-1] if sent and blobs.work_in(sent[-1]).saved.commit not in known else None


def send_folder(board: Board, card: Card) -> None:
    """Unless the folder here is behind the board's, or is as the board has it."""
    folder = board.places.workspaces / card.id
    if not (repo_owner.is_shared(board) and folder.is_dir()):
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


def fetch_folder(board: Board, card: Card) -> Path:
    """The folder of a card that lands no code, on this machine and up to date."""
    folder = folder_path(board, card)
    if card.workspace_kind == "dir":
        return _shared(board, folder)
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


def folder_path(board: Board, card: Card) -> Path:
    """Where a card's workspace is on this machine. The card may name another machine or home."""
    if card.workspace_kind == "dir":
        return Path(str(card.workspace_path))
    return board.places.workspaces / card.id


def sync_state_path(folder: Path) -> Path:
    """Beside the folder, out of a worker's reach: which parcel it last sent or came from."""
    return folder.with_name(f"{folder.name}.shared")


def _has_run_before(board: Board, card: Card) -> bool:
    """Then even an empty folder is sent, to replace what a lost run has left on its machine."""
    return len(runs.of_card(board.db, card.id, last=2)) > 1


def _last_shared(folder: Path) -> str | None:
    return sync_state_path(folder).read_text() if sync_state_path(folder).exists() else None


def _shared(board: Board, folder: Path) -> Path:
    """An empty folder, made on whichever node the run fell to, would pass for the user's."""
    if board.config.engine == "ray" and not folder.is_dir():
        raise Refused(
            f"There is no folder {folder} on {platform.node()}, and a dir workspace "
            "does not travel. Make it on a disk that every machine mounts, or use a scratch or "
            "worktree workspace."
        )
    return folder


def _entries(folder: Path) -> list[tuple[str, int, int]]:
    """Each file, folder and link, with its size and last change. No link is followed."""
    found = []
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            facts = path.lstat()
            if stat.S_IFMT(facts.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                found.append((str(path.relative_to(folder)), facts.st_size, facts.st_ctime_ns))
    return sorted(found)


def _archive(folder: Path, names: list[str], file: IO[bytes]) -> None:
    import tarfile  # not at the top: every supervisor imports us

    with tarfile.open(fileobj=file, mode="w") as archive:
        for name in names:
            archive.add(folder / name, name, recursive=False)


def _extract(file: IO[bytes], folder: Path) -> None:
    from tarfile import TarError

    try:
        unpack_tar(file, folder)
    except TarError as error:
        raise Refused(f"What was sent for {folder.name} cannot be unpacked: {error}.") from None


_ABANDONED_SECONDS = 7 * 86400


def collect_garbage(board: Board, *, logs_before: float) -> int:
    """For `gc`. Gives the number of logs that only the board had."""
    blobs.discard(board, cluster.abandoned_blobs(board.db, board.now() - _ABANDONED_SECONDS))
    on_their_way = [
        *cluster.blobs_of_kind(board.db, "work"),
        *cluster.blobs_of_kind(board.db, "folder"),
    ]
    for card_id in dict.fromkeys(parcel.owner for parcel in on_their_way):
        if is_over(card := cards.get(board.db, card_id)):
            drop_blobs(board, card_id, card)
    removed = 0
    for card_id, name in cluster.logs_last_written_before(board.db, int(logs_before) + 1):
        if (card := cards.get(board.db, card_id)) and card.status in FINISHED:
            with board.db.transaction():
                cluster.delete_log(board.db, card_id, name)
            removed += not (board.places.logs(card_id) / name).exists()
    return removed


def is_over(card: Card | None) -> bool:
    """Whether its workspace may go, by the rule that `gc` follows."""
    return card is None or card.status == "archived" or bool(card.landed_commit)


def drop_blobs(board: Board, card_id: str, card: Card | None) -> None:
    """Drop the parcels of a card that is over. `card` is None once it has been deleted."""
    blobs.discard(board, cluster.blobs_of_owner(board.db, "folder", card_id))
    for parcel in cluster.blobs_of_owner(board.db, "work", card_id):
        with suppress(KanproofError, OSError):  # then it stays
            if _is_delivered(board, parcel, card):
                blobs.discard(board, [parcel])


def _is_delivered(board: Board, parcel: Blob, card: Card | None) -> bool:
    """Only the repository's own machine can say. An archived card may yet be reopened anywhere."""
    sent = blobs.work_in(parcel)
    if not repo_owner.is_mine(board, repo_owner.of(board, sent.repo)):
        return False
    if card and card.landed_commit:
        git = Git(repo_owner.local_path(board, sent.repo))
        commit = sent.saved.commit
        if mirrors.present(git, [commit]) and git.contains(card.landed_commit, commit):
            return True
    unpack_work(board, parcel)  # which pins it in the repository
    return card is None or bool(card.landed_commit)


def unpack_tar(file: IO[bytes], folder: Path) -> None:
    """Into an empty folder. Raises `TarError` for anything but files, folders and links within it.

    Each entry must be new, and lie in a folder that an earlier one made. So a symbolic link may
    point anywhere, as a virtualenv's do, but nothing is ever written through one.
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
