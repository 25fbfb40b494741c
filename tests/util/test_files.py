import os
import stat

import pytest

from kanproof import connect
from kanproof.util.files import atomic_draft, atomic_write


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_file_is_private_before_its_first_byte(tmp_path, open_umask):
    path = tmp_path / "file"
    path.write_text("old")
    with atomic_draft(path) as draft:
        assert (mode_of(draft), draft.read_text()) == (0o600, "")
        draft.write_text("new")
        assert path.read_text() == "old"
    assert (mode_of(path), path.read_text()) == (0o600, "new")
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_draft(path) as draft:
        draft.write_text(f"{1 / 0}")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_without_overwrite_the_first_writer_wins(tmp_path):
    path = tmp_path / ("long" * 63)
    with pytest.raises(FileExistsError), atomic_draft(path, overwrite=False):
        atomic_write(path, b"first", overwrite=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]


def test_a_board_and_its_backup_are_private_wherever_they_are_put(project, open_umask):
    folder = project.folder / "public"
    folder.mkdir()
    with connect(db=folder / "board.db") as client:
        client.call("backup", path=str(folder / "backup.db"))
        modes = {file.name: mode_of(file) for file in folder.glob("*.db*")}
    assert modes == dict.fromkeys(["board.db", "board.db-wal", "board.db-shm", "backup.db"], 0o600)
