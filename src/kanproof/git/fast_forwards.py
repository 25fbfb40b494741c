"""Fast-forwards a person's checkout, and rolls it back if git fails part of the way.

Git writes the files, then the index, then the branch, and undoes nothing if it fails. What it left
would look like the person's own edits and keep cards from landing. So it is rolled back at once.
If that fails too, the next landing does it, unless the person has touched one of the files since.

For that, a journal holds the files' stamps from before the merge, followed by git's own trace. So
even if Kanproof is killed meanwhile, the journal's time is when git ended.
"""

import json
import os
import re
import signal
import stat
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess

from msgspec import Struct
from msgspec.structs import replace

from kanproof.git import boxes, commits, objects
from kanproof.git.command import Git, literally, lock_in_the_way, some_of
from kanproof.git.locate import git_dir
from kanproof.model.errors import GitError, Refused
from kanproof.process.locks import Lock
from kanproof.util.files import explain_os_error

THEN_RESUMES = "landing then goes on, under a daemon or the next `kanproof run`"
_JOURNAL = "kanproof-landing"  # in the git directory; its lock keeps other boards out
_MERGE_OPTIONS = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
_BLOCK_BYTES = 512  # a full disk or a kill cuts a write short at a multiple of this
_BEGAN_TO_WRITE = b'"label":"unpack_trees"'
_GAVE_UP = rb'"event":"(?:error|signal)"'

_Stamp = list[int] | None  # changes whenever a file is written; None if there is none


class _EditedList(Struct, frozen=True):
    """A task list with uncommitted edits: its blob in the index and its file, before and after."""

    change: objects.Change
    staged: str
    to_stage: str
    on_disk: bytes
    to_write: bytes


def fast_forward(folder: Path, base: str, old: str, new: str, hold: tuple[int, ...]) -> None:
    journal = git_dir(folder) / _JOURNAL
    if (lock := Lock.try_acquire(journal)) is None:
        raise Refused(f"Another landing is under way in {folder}; {THEN_RESUMES}.")
    with lock:
        no_options = f"branch.{base}.mergeOptions="  # one such as --squash would change the outcome
        git = Git(folder, (no_options,), {"GIT_REFLOG_ACTION": "kanproof"}, (*hold, lock.fileno()))
        _finish_rollback(git, journal)
        changes = objects.changes(git, old, new)
        stamps = {change.path: _stamp(folder / change.path) for change in changes}
        try:
            journal.write_text(json.dumps([old, new, stamps]) + "\n")
        except OSError as error:
            raise GitError(f"Landing cannot begin in {folder}. {explain_os_error(error)}") from None
        done = _merge_with_lists(git, changes, new, journal)
        in_the_way = _files_in_the_way(done)
        other_lock = lock_in_the_way(done)
        # Without the index's lock, git writes no file.
        is_untouched = in_the_way or (other_lock and other_lock.name == "index.lock")
        with suppress(GitError, OSError):  # report the first failure, not this one
            if done.returncode and not is_untouched:
                journal.touch()  # a git that was killed has not traced its end
                _roll_back(git, _written(git, old, new, stamps), old, new, stamps)
            journal.unlink()
    if in_the_way:
        raise Refused(
            f"Landing would overwrite your uncommitted {some_of(in_the_way)} in {folder}. "
            f"Commit, stash or move what is yours; {THEN_RESUMES}."
        )
    if done.returncode:
        raise git.failure("merge", done)


def _files_in_the_way(done: CompletedProcess[bytes]) -> list[str]:
    said = done.stderr.decode(errors="replace") if done.returncode else ""
    return re.findall(r"(?m)^\t(.*)", said.partition("he following ")[2])


def _finish_rollback(git: Git, journal: Path) -> None:
    start, _, trace = journal.read_bytes().partition(b"\n")
    if _BEGAN_TO_WRITE not in trace:
        return
    old, new, stamps = json.loads(start)
    written = _written(git, old, new, stamps) if commits.exists(git, new) else []
    now = {change: _stamp(git.folder / change.path) for change in written}
    if all(stamp[-1] <= journal.stat().st_mtime_ns for stamp in now.values() if stamp):
        # The person may have deleted a file that git did not.
        by_git = [change for change in written if now[change] or change.status == "D"]
        _roll_back(git, by_git, old, new, stamps)


def _written(git: Git, old: str, new: str, stamps: dict[str, _Stamp]) -> list[objects.Change]:
    """List the changes whose files have been written since they were stamped, but not committed."""
    head = git.text("rev-parse", "--verify", "HEAD")
    committed = {change.path for change in objects.changes(git, old, head)}
    return [
        change
        for change in objects.changes(git, old, new)
        if change.path not in committed and _stamp(git.folder / change.path) != stamps[change.path]
    ]


def _merge_with_lists(
    git: Git, changes: list[objects.Change], new: str, journal: Path
) -> CompletedProcess[bytes]:
    lists = [each for change in changes if (each := _edited_list(git, change))]
    # Git leaves a file alone, whatever is in it, if the index already has the new version.
    _stage(git, {each.change: each.change.new for each in lists})
    done = _merge(git, new, journal)
    _stage(git, {each.change: each.staged if done.returncode else each.to_stage for each in lists})
    if done.returncode == 0:
        for each in lists:
            boxes.rewrite(git.folder / each.change.path, each.on_disk, each.to_write)
    return done


def _merge(git: Git, new: str, journal: Path) -> CompletedProcess[bytes]:
    """Run the merge. If it is killed with the index locked, remove its lock, but never another's.

    Git unpacks trees only once it has that lock, and gives it up only by replacing the index or on
    an error. Its trace shows how far it got.
    """
    index = git_dir(git.folder) / "index"
    before = _stamp(index)
    traced = replace(git, variables=git.variables | {"GIT_TRACE2_EVENT": str(journal.absolute())})
    done = traced.once("merge", "--quiet", *_MERGE_OPTIONS, new)
    if done.returncode == -signal.SIGKILL and _stamp(index) == before:
        trace = journal.read_bytes()
        if trace.endswith(b"\n") and _BEGAN_TO_WRITE in trace and not re.search(_GAVE_UP, trace):
            index.with_suffix(".lock").unlink(missing_ok=True)
    return done


def _edited_list(git: Git, change: objects.Change) -> _EditedList | None:
    """Combine a person's edits to a file with a landing's, if one of the two only ticks boxes."""
    file, path = git.folder / change.path, change.path
    is_plain = change.old_mode == change.new_mode and file.is_file() and not file.is_symlink()
    if not (is_plain and boxes.is_markdown(path)):
        return None
    status = git.fields("status", "--porcelain=v2", "-z", "--no-renames", "--", literally(path))
    if len(status) != 1 or not status[0].startswith("1 "):  # unchanged, or in a conflict
        return None
    staged, on_disk = status[0].split()[7], file.read_bytes()
    if not (stored := commits.read_texts(git, change.old, change.new, staged)):
        return None
    old, new = (
        git.run("cat-file", "--filters", f"--path={path}", b) for b in (change.old, change.new)
    )
    to_stage, to_write = boxes.combine(*stored), boxes.combine(old, new, os.fsdecode(on_disk))
    if to_stage is None or to_write is None:
        return None
    blob = commits.write_text(git, to_stage)
    return _EditedList(change, staged, blob, on_disk, os.fsencode(to_write))


def _stage(git: Git, blobs: dict[objects.Change, str]) -> None:
    if entries := [f"{change.new_mode} {blob}\t{change.path}\0" for change, blob in blobs.items()]:
        git.run("update-index", "-z", "--index-info", stdin="".join(entries))
        git.once("update-index", "-q", "--refresh")


def _roll_back(
    git: Git, written: list[objects.Change], old: str, new: str, stamps: dict[str, _Stamp]
) -> None:
    """Restore what git wrote. If this fails too, each file is whole or missing, which is safe."""
    if not written:
        return
    existed = [each.path for each in written if stamps[each.path]]
    staged_by_git = _staged(git, old) - _staged(git, new)
    staged = [each for each in written if each.path in staged_by_git]
    if entries := [f"{each.old_mode} {each.old}\t{each.path}\0" for each in staged]:
        git.run("update-index", "-z", "--index-info", stdin="".join(entries))
    _remove_written(git, [each.path for each in written], new)
    missing = [path for path in existed if not os.path.lexists(git.folder / path)]
    listing = "".join(f"{path}\0" for path in missing)
    if git.once("checkout-index", "-z", "--stdin", stdin=listing).returncode:
        _remove_written(git, missing, old)


def _remove_written(git: Git, paths: list[str], commit: str) -> None:
    # All are judged first, as one may be a `.gitattributes` that the others depend on.
    for path in [path for path in paths if _is_from(git, path, commit)]:
        (git.folder / path).unlink()
        with suppress(OSError):  # only empty folders go
            os.removedirs((git.folder / path).parent)


def _is_from(git: Git, path: str, commit: str) -> bool:
    """Whether the file matches that commit's version, or is a cut-off write of it."""
    file = git.folder / path
    if _stamp(file) is None:
        return False
    version = git.attempt("cat-file", "--filters", f"{commit}:{path}")
    content = os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()
    is_cut_short = len(content) % _BLOCK_BYTES == 0 and version.stdout.startswith(content)
    return version.returncode == 0 and (content == version.stdout or is_cut_short)


def _staged(git: Git, commit: str) -> set[str]:
    return set(git.fields("diff-index", "--cached", "--name-only", "-z", commit))


def _stamp(file: Path) -> _Stamp:
    with suppress(FileNotFoundError, NotADirectoryError):
        info = file.lstat()
        if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
            return [info.st_ino, info.st_size, info.st_ctime_ns]
    return None
