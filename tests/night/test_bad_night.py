"""The short form of the night; and proof that each invariant fails when it is violated."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from tests.night import invariants
from tests.night.environment import FLAKY_TEST, HERE, Environment
from tests.night.faults import FAULTS
from tests.support.programs import missing, require
from tests.support.small_disk import require_namespaces

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("night")]

VIOLATIONS = {}


def run_night(*options):
    for program in ("cc", "flock", "setsid", "mount"):
        require(program)
    require_namespaces("--mount", "--net", "--pid", "--fork", "--mount-proc")
    command = (sys.executable, "-m", "tests.night", "--cards=30", "--seed=1", *options)
    return subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)


def assert_survived(done):
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("\nok  ") == 1 + len(invariants.CHECKS)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("night") / "live"
    done = run_night("--keep", folder)
    folder.rename(folder.with_name("kept"))
    return folder, done


@pytest.fixture
def env(night):
    """A copy, at the path that the board remembers."""
    folder, _ = night
    subprocess.run(["cp", "--archive", folder.with_name("kept"), folder], check=True)
    yield Environment(folder)
    shutil.rmtree(folder)


def test_the_board_survives_a_short_night(night):
    assert_survived(night[1])


@pytest.mark.extra
def test_a_board_on_postgresql_survives_one_with_a_restart_of_its_server(tmp_path):
    if os.geteuid() != 0:
        missing("only root can start the server as another user")
    done = run_night("--postgres", "--keep", tmp_path / "live")
    assert_survived(done)
    assert "server restart" in done.stdout


def violates(check):
    return lambda violate: VIOLATIONS.setdefault(violate.__name__, (check, violate))


def edit(env, table, change, where):
    """Change one row."""
    env.query(f"{change} WHERE id = (SELECT max(id) FROM {table} WHERE {where})")


def last_landing(env):
    return env.git("rev-list", "-1", "--first-parent", "--merges", "main")


def land(env, name, text):
    (env.repo / name).write_text(text)
    env.git("add", name)
    env.git("commit", "--quiet", "--message=Violate")


@violates(invariants.the_board_and_the_repository_are_whole)
def an_index_that_misses_rows(env):
    env.query(
        "PRAGMA writable_schema = ON; UPDATE sqlite_schema"
        " SET sql = replace(sql, 'card_id, id', 'author, id') WHERE name = 'comments_by_card'"
    )


@violates(invariants.the_board_and_the_repository_are_whole)
def a_lost_object(env):
    land(env, "loose.txt", "Not yet packed\n")
    blob = env.git("rev-parse", "main:loose.txt")
    (env.repo / ".git/objects" / blob[:2] / blob[2:]).unlink()


@violates(invariants.no_acknowledged_write_is_lost)
def a_lost_comment(env):
    _, _, text = next(write for write in invariants.acknowledged(env) if write[0] == "comment")
    env.query("DELETE FROM comments WHERE body = ?", text)


@violates(invariants.no_acknowledged_write_is_lost)
def a_torn_attachment(env):
    _, _, name = next(write for write in invariants.acknowledged(env) if write[0] == "attach")
    env.query("UPDATE attachments SET content = x'00' WHERE filename = ?", name)


@violates(invariants.no_acknowledged_write_is_lost)
def a_lost_completion(env):
    _, _, run = next(write for write in invariants.acknowledged(env) if write[0] == "complete")
    env.query("UPDATE runs SET outcome = 'stale' WHERE id = ?", int(run))


@violates(invariants.no_card_had_two_live_workers)
def a_worker_beside_what_another_left(env):
    """The real worker, started while something else holds its card's lock."""
    held = ("flock", env.journal / "locks/t_1", "env", "KANPROOF_TASK=t_1", "KANPROOF_RUN_ID=0")
    alone = require_namespaces("--pid", "--fork")  # so that what it leaves behind ends with it
    env.run(*alone, *held, HERE / "worker.sh", env.journal, "asks")


@violates(invariants.nothing_ended_twice)
def a_run_that_ended_twice(env):
    _, card, run = next(write for write in invariants.acknowledged(env) if write[0] == "complete")
    env.note("workers", f"block {card} {run}")


@violates(invariants.nothing_ended_twice)
def a_card_that_ended_twice(env):
    columns = "card_id, kind, actor, created_at, microseconds, payload"
    copy = f"INSERT INTO events ({columns}) SELECT {columns} FROM events"
    edit(env, "events", copy, "kind = 'landed'")


@violates(invariants.nothing_crashed_or_stuck)
def a_traceback(env):
    (env.database.parent / "supervisors.log").write_text("Traceback (most recent call last):")


@violates(invariants.nothing_crashed_or_stuck)
def a_dispatcher_that_gave_up(env):
    env.note("problems", "dispatcher-1 gave up, with status 1.")


@violates(invariants.each_card_is_verified_or_stopped_with_a_reason)
def a_card_left_ready(env):
    edit(env, "cards", "UPDATE cards SET status = 'ready'", "status = 'blocked'")


@violates(invariants.each_card_is_verified_or_stopped_with_a_reason)
def a_block_with_no_reason(env):
    edit(env, "cards", "UPDATE cards SET reason = NULL", "status = 'blocked'")


@violates(invariants.each_card_is_verified_or_stopped_with_a_reason)
def code_that_is_done_but_unverified(env):
    edit(env, "cards", "UPDATE cards SET verified = 0", "verified = 1")


@violates(invariants.each_card_is_verified_or_stopped_with_a_reason)
def sound_cards_given_up_on(env):
    env.query("UPDATE cards SET status = 'blocked', reason = 'Why' WHERE assignee = 'writes'")


@violates(invariants.each_card_is_verified_or_stopped_with_a_reason)
def a_revert_that_the_board_missed(env):
    [(card, commit)] = env.query("SELECT max(id), landed_commit FROM cards WHERE verified = 1")
    env.note("user", "commit", card, commit)


@violates(invariants.no_card_paid_for_an_outage_or_a_flaky_test)
def a_card_blocked_by_the_outage(env):
    [(card,)] = env.query("SELECT id FROM cards WHERE status = 'blocked' LIMIT 1")
    [(run,)] = env.query("SELECT max(id) FROM runs WHERE card_id = ?", card)
    env.note("workers", "outage", card, run)


@violates(invariants.no_card_paid_for_an_outage_or_a_flaky_test)
def a_card_sent_back_for_the_flaky_test(env):
    payload = json.dumps({"reason": f"{FLAKY_TEST} failed."})
    edit(env, "events", f"UPDATE events SET payload = '{payload}'", "kind = 'sent_back'")


@violates(invariants.no_card_began_before_its_parents_were_done)
def a_child_ahead_of_its_parent(env):
    claims = env.query("SELECT card_id FROM events WHERE kind = 'claimed' ORDER BY id")
    child, parent = claims[0][0], next(c for (c,) in reversed(claims) if c != claims[0][0])
    env.query("INSERT INTO links (parent_id, child_id) VALUES (?, ?)", parent, child)


@violates(invariants.each_commit_on_the_base_is_green)
def a_red_commit_since_fixed(env):
    land(env, "parts/first.txt", "BROKEN\n")
    land(env, "parts/first.txt", "first\n")


@violates(invariants.each_card_landed_once)
def a_card_landed_again(env):
    [(card,)] = env.query("SELECT max(id) FROM cards WHERE verified = 1")
    land(env, f"parts/{card}.txt", "again\n")


@violates(invariants.each_card_landed_once)
def a_landing_that_left_the_base(env):
    env.git("reset", "--quiet", "--hard", f"{last_landing(env)}^")


@violates(invariants.the_users_commits_are_kept)
def a_commit_of_the_users_that_left_the_base(env):
    env.git("reset", "--quiet", "--hard", f"{env.notes('user')[-1][-1]}^")


@violates(invariants.the_users_commits_are_kept)
def reverted_work_that_came_back(env):
    card = next(card for _, card, _ in env.notes("user") if card != "-")
    land(env, f"parts/{card}.txt", "again\n")


@violates(invariants.the_checkout_is_clean)
def half_a_file(env):
    (env.repo / "shared.txt").write_text("fir")


@violates(invariants.the_audit_passes)
def a_lost_note(env):
    env.git("notes", "--ref=kanproof", "remove", last_landing(env))


@pytest.mark.parametrize("name", VIOLATIONS)
def test_a_check_fails_on_a_night_with(env, name):
    check, violate = VIOLATIONS[name]
    assert list(check(env)) == []
    violate(env)
    assert list(check(env)) != []


def test_a_process_that_is_left_is_found():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as left:
        assert f"{left.pid} cat" in invariants.no_process_is_left(None)
    assert f"{left.pid} cat" not in invariants.no_process_is_left(None)


def test_a_kind_of_fault_that_was_never_injected_is_found():
    assert list(invariants.each_kind_of_fault_was_injected(Counter(FAULTS))) == []
    counts = Counter(FAULTS)
    counts[FAULTS[0]] = 0
    assert len(list(invariants.each_kind_of_fault_was_injected(counts))) == 1


def test_every_check_is_shown_to_fail():
    shown = {check for check, _ in VIOLATIONS.values()} | {invariants.no_process_is_left}
    assert shown == set(invariants.CHECKS)
