import io
import tarfile

import pytest

from kanproof.cluster import work_sync

FILE, FOLDER, LINK, HARD = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


def unpack(folder, *entries):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for kind, name, target in entries:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode, member.mtime = kind, target, 0o6777, 1000
            member.size = 2 if kind == FILE else 0
            archive.addfile(member, io.BytesIO(b"ok"))
    file.seek(0)
    folder.mkdir()
    work_sync.unpack_tar(file, folder)


def test_files_and_links_arrive_without_special_rights(tmp_path):
    folder = tmp_path / "in"
    entries = (FOLDER, "a", ""), (FILE, "a/b", ""), (HARD, "c", "a/b"), (LINK, "d", "/anywhere")
    unpack(folder, *entries)
    facts = (folder / "c").stat()
    assert (facts.st_mode & 0o7777, facts.st_mtime, facts.st_nlink) == (0o755, 1000, 2)
    assert ((folder / "c").read_text(), str((folder / "d").readlink())) == ("ok", "/anywhere")


@pytest.mark.parametrize(
    "entries",
    [
        [(FILE, "../planted", "")],
        [(FILE, "{outside}/planted", "")],
        [(FOLDER, "..", ""), (FILE, "../planted", "")],
        [(LINK, "out", ".."), (FILE, "out/planted", "")],
        [(LINK, "out", ".."), (FOLDER, "out", ""), (FILE, "out/planted", "")],
        [(LINK, "out", "../planted"), (FILE, "out", "")],
        [(HARD, "copy", "../kept")],
        [(LINK, "out", "../kept"), (HARD, "copy", "out")],
        [(tarfile.FIFOTYPE, "pipe", "")],
    ],
)
def test_nothing_outside_is_touched(tmp_path, entries):
    (tmp_path / "kept").touch()
    named = [(kind, name.format(outside=tmp_path), target) for kind, name, target in entries]
    with pytest.raises(tarfile.TarError):
        unpack(tmp_path / "in", *named)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "kept"]
    assert (tmp_path / "kept").stat().st_nlink == 1
