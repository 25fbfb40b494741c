"""The short form of the night; and that each check fails once its night has been spoilt."""

import shutil
import subprocess
import sys
from collections import Counter

import pytest

from tests.night import morning
from tests.night.faults import FAULTS
from tests.night.scene import HERE, Scene
from tests.support.programs import require
from tests.support.small_disk import require_namespaces

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("night")]

SPOILERS = {}


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    for program in ("cc", "flock", "setsid", "mount"):
        require(program)
    require_namespaces("--mount", "--net", "--pid", "--fork", "--mount-proc")
    folder = tmp_path_factory.mktemp("night") / "live"
    command = (sys.executable, "-m", "tests.night", "--cards=30", "--seed=1", "--keep", folder)
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)
    folder.rename(folder.with_name("kept"))
    return folder, done


@pytest.fixture
def scene(night):
    """A copy, at the path that the board remembers."""
    folder, _ = night
    subprocess.run(["cp", "--archive", folder.with_name("kept"), folder], check=True)
    yield Scene(folder)
    shutil.rmtree(folder)


def test_the_board_survives_a_short_night(night):
    _, done = night
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("\nok  ") == 1 + len(morning.CHECKS)


def spoils(check):
    return lambda spoil: SPOILERS.setdefault(spoil.__name__, (check, spoil))


def note(scene, journal, line):
    with (scene.journal / journal).open("a") as file:
        print(line, file=file)


def edit(scene, table, change, where):
    """Change one row."""
    scene.query(f"{change} WHERE id = (SELECT max(id) FROM {table} WHERE {where})")


def land(scene, name, text):
    (scene.repo / name).write_text(text)
    scene.git("add", name)
    scene.git("commit", "--quiet", "--message=Spoil")


@spoils(morning.the_board_and_the_repository_are_whole)
def an_index_that_misses_rows(scene):
    scene.query(
        "PRAGMA writable_schema = ON; UPDATE sqlite_schema"
        " SET sql = replace(sql, 'card_id, id', 'author, id') WHERE name = 'comments_by_card'"
    )


@spoils(morning.the_board_and_the_repository_are_whole)
def a_lost_object(scene):
    blob = scene.git("rev-parse", "main:check.sh")
    (scene.repo / ".git/objects" / blob[:2] / blob[2:]).unlink()


@spoils(morning.no_acknowledged_write_is_lost)
def a_lost_comment(scene):
    _, _, text = next(write for write in morning.acknowledged(scene) if write[0] == "comment")
    scene.query("DELETE FROM comments WHERE body = ?", text)


@spoils(morning.no_acknowledged_write_is_lost)
def a_torn_attachment(scene):
    _, _, name = next(write for write in morning.acknowledged(scene) if write[0] == "attach")
    scene.query("UPDATE attachments SET content = x'00' WHERE filename = ?", name)


@spoils(morning.no_acknowledged_write_is_lost)
def a_lost_completion(scene):
    _, _, run = next(write for write in morning.acknowledged(scene) if write[0] == "complete")
    scene.query("UPDATE runs SET outcome = 'stale' WHERE id = ?", int(run))


@spoils(morning.no_card_had_two_live_workers)
def a_worker_beside_what_another_left(scene):
    """The real worker, started while something else holds its card's lock."""
    held = ("flock", scene.journal / "locks/t_1", "env", "KANPROOF_TASK=t_1", "KANPROOF_RUN_ID=0")
    alone = require_namespaces("--pid", "--fork")  # so that what it leaves behind ends with it
    scene.run(*alone, *held, HERE / "worker.sh", scene.journal, "asks")


@spoils(morning.nothing_ended_twice)
def a_run_that_ended_twice(scene):
    _, card, run = next(write for write in morning.acknowledged(scene) if write[0] == "complete")
    note(scene, "workers", f"block {card} {run}")


@spoils(morning.nothing_ended_twice)
def a_card_that_ended_twice(scene):
    columns = "card_id, kind, actor, created_at, microseconds, payload"
    copy = f"INSERT INTO events ({columns}) SELECT {columns} FROM events"
    edit(scene, "events", copy, "kind = 'landed'")


@spoils(morning.nothing_crashed_or_stuck)
def a_traceback(scene):
    (scene.database.parent / "supervisors.log").write_text("Traceback (most recent call last):")


@spoils(morning.nothing_crashed_or_stuck)
def a_dispatcher_that_gave_up(scene):
    note(scene, "complaints", "dispatcher-1 gave up, with status 1.")


@spoils(morning.each_card_is_verified_or_stopped_with_a_reason)
def a_card_left_in_line(scene):
    edit(scene, "cards", "UPDATE cards SET status = 'ready'", "status = 'blocked'")


@spoils(morning.each_card_is_verified_or_stopped_with_a_reason)
def a_block_with_no_reason(scene):
    edit(scene, "cards", "UPDATE cards SET reason = NULL", "status = 'blocked'")


@spoils(morning.each_card_is_verified_or_stopped_with_a_reason)
def code_that_is_done_but_unverified(scene):
    edit(scene, "cards", "UPDATE cards SET verified = 0", "verified = 1")


@spoils(morning.each_card_is_verified_or_stopped_with_a_reason)
def sound_cards_given_up_on(scene):
    scene.query("UPDATE cards SET status = 'blocked', reason = 'Why' WHERE assignee = 'writes'")


@spoils(morning.no_card_began_before_its_parents_were_done)
def a_child_ahead_of_its_parent(scene):
    claims = scene.query("SELECT card_id FROM events WHERE kind = 'claimed' ORDER BY id")
    child, parent = claims[0][0], next(c for (c,) in reversed(claims) if c != claims[0][0])
    scene.query("INSERT INTO links (parent_id, child_id) VALUES (?, ?)", parent, child)


@spoils(morning.each_commit_on_the_base_is_green)
def a_red_commit_since_mended(scene):
    land(scene, "parts/first.txt", "BROKEN\n")
    land(scene, "parts/first.txt", "first\n")


@spoils(morning.each_card_landed_once)
def a_card_landed_again(scene):
    [(card,)] = scene.query("SELECT max(id) FROM cards WHERE verified = 1")
    land(scene, f"parts/{card}.txt", "again\n")


@spoils(morning.each_card_landed_once)
def a_landing_that_left_the_base(scene):
    scene.git("reset", "--quiet", "--hard", "main^")


@spoils(morning.the_checkout_is_clean)
def half_a_file(scene):
    (scene.repo / "shared.txt").write_text("fir")


@spoils(morning.the_audit_passes)
def a_lost_note(scene):
    scene.git("notes", "--ref=kanproof", "remove", "main")


@pytest.mark.parametrize("name", SPOILERS)
def test_a_check_fails_on_a_night_with(scene, name):
    check, spoil = SPOILERS[name]
    assert list(check(scene)) == []
    spoil(scene)
    assert list(check(scene)) != []


def test_a_process_that_is_left_is_found():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as left:
        assert f"{left.pid} cat" in morning.no_process_is_left(None)
    assert f"{left.pid} cat" not in morning.no_process_is_left(None)


def test_a_kind_of_fault_that_never_struck_is_found():
    assert list(morning.each_kind_of_fault_struck(Counter(FAULTS))) == []
    assert len(list(morning.each_kind_of_fault_struck(Counter(FAULTS[1:])))) == 1


def test_every_check_is_shown_to_fail():
    shown = {check for check, _ in SPOILERS.values()} | {morning.no_process_is_left}
    assert shown == set(morning.CHECKS)
