import io
import tarfile

import pytest

from kanproof.cluster import blobs
from kanproof.cluster.blobs import FolderBlob
from kanproof.landing.queue import MergeQueue
from kanproof.model.errors import Refused
from tests.support.boards import SYSTEM, do
from tests.support.repos import write


def test_a_scratch_workspace_follows_its_card_to_rework_and_to_its_check(machines):
    card_id = machines.create(workspace="scratch", check="./tools/check.sh")
    worker, first = machines.start(machines.one, card_id)
    write(first, {"tools/check.sh": "#!/bin/sh\ngrep -q final report\n", "draft": "old\n"})
    (first / "python").symlink_to("/usr/bin/python3")
    machines.interrupt(worker)

    worker, second = machines.start(machines.two, card_id)
    assert str((second / "python").readlink()) == "/usr/bin/python3"
    write(second, {"draft": None, "report": "nearly\n"})
    machines.interrupt(worker)

    worker, first = machines.start(machines.one, card_id)
    assert sorted(path.name for path in first.iterdir()) == ["python", "report", "tools"]
    write(first, {"report": "final\n"})
    machines.do(worker, "complete")
    MergeQueue(machines.home.acting_as(SYSTEM)).tick()
    assert machines.home.card(card_id).status == "done"


def test_nothing_is_unpacked_outside_the_workspace(machines, tmp_path):
    def fill(file):
        with tarfile.open(fileobj=file, mode="w") as archive:
            link = tarfile.TarInfo("out")
            link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
            archive.addfile(link)
            archive.addfile(tarfile.TarInfo("out/planted"), io.BytesIO())

    card = machines.home.card(machines.create(workspace="scratch"))
    blobs.send(machines.one, "folder", card.id, FolderBlob("any"), fill)
    with pytest.raises(Refused, match="cannot be unpacked"):
        machines.home.sync.fetch_folder(card)
    assert not (tmp_path / "planted").exists()


def test_a_dir_workspace_that_a_node_lacks_is_not_made_there(machines, tmp_path):
    card_id = machines.create(workspace=f"dir:{tmp_path / 'reports'}")
    with pytest.raises(Refused, match="a dir workspace is not sent between machines"):
        machines.start(machines.one, card_id)


def test_a_workspace_is_sent_before_its_review_is_asked_for(machines):
    card_id = machines.create(workspace="scratch")
    worker, folder = machines.start(machines.one, card_id)
    write(folder, {"report": "final\n"})
    machines.do(worker, "complete", request_review=True)
    arrived = machines.two.sync.fetch_folder(machines.home.card(card_id))
    assert (arrived / "report").read_text() == "final\n"


def test_what_a_lost_run_left_behind_never_passes_for_a_later_hand_in(machines):
    card_id = machines.create(workspace="scratch", require_qc=True)
    _, left = machines.start(machines.one, card_id)
    write(left, {"report": "never handed in\n"})
    do(machines.home, "reclaim", task_id=card_id)
    worker, _ = machines.start(machines.two, card_id)
    machines.do(worker, "complete")
    assert not list(machines.one.sync.fetch_folder(machines.home.card(card_id)).iterdir())
