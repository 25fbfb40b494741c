"""What must hold after a night. Each check yields a line for each thing that is wrong."""

import hashlib
import json
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from tests.night.backlog import KINDS
from tests.night.environment import CHECK, FLAKY_TEST
from tests.night.faults import descendants

_TO_STATUS = "json_extract(payload, '$.to_status')"
_SOUND_CARDS_LOST = 0.05  # to faults, at most; or else stopping every card would pass


def each_kind_of_fault_was_injected(injected):
    yield from (f"No fault of the kind '{kind}' struck." for kind in injected if not injected[kind])


def the_board_and_the_repository_are_whole(env):
    if env.server:  # it raises an error for an index that differs from its table
        env.query(
            "SELECT bt_index_check(oid, true) FROM pg_class"
            " WHERE relkind = 'i' AND relnamespace = 'public'::regnamespace"
        )
    else:
        yield from (line for (line,) in env.query("PRAGMA integrity_check") if line != "ok")
        yield from (f"{row} refers to nothing" for row in env.query("PRAGMA foreign_key_check"))
    if (checked := env.run("git", "fsck", "--no-dangling")).returncode:
        yield checked.stdout + checked.stderr


def no_acknowledged_write_is_lost(env):
    stored = {
        *env.query("SELECT 'create', id, title FROM cards"),
        *env.query("SELECT 'comment', card_id, body FROM comments"),
        *(
            ("attach", card, hashlib.sha256(content).hexdigest())
            for card, content in env.query("SELECT card_id, content FROM attachments")
        ),
        *env.query(
            "SELECT CASE outcome WHEN 'blocked' THEN 'block' ELSE 'complete' END, card_id,"
            " CAST(id AS TEXT) FROM runs WHERE outcome IN ('blocked', 'completed')"
        ),
    }
    yield from (" ".join(write) for write in acknowledged(env) if write not in stored)


def acknowledged(env):
    noted = map(tuple, [*env.notes("writer-*"), *env.notes("workers")])
    return [write for write in noted if write[0] not in ("refused", "start", "overlap", "outage")]


def no_card_had_two_live_workers(env):
    for what, card, run in env.notes("workers"):
        if what == "overlap":
            yield f"Run {run} of {card} found an earlier run's process alive."


def nothing_ended_twice(env):
    """By what workers were told, and by the event log: a card's moves must form one chain."""
    told = Counter(run for what, _, run in env.notes("workers") if what in ("complete", "block"))
    yield from (
        f"Run {run} was told {n} times that it had ended." for run, n in told.items() if n > 1
    )
    reached = {}
    for card, was, to in env.query(
        f"SELECT card_id, json_extract(payload, '$.from_status'), {_TO_STATUS} FROM events"
        f" WHERE {_TO_STATUS} IS NOT NULL ORDER BY id"
    ):
        if was is not None and (reached.get(card, was) != was or was == "done"):
            yield f"{card} went from {was} to {to}, after it had reached {reached.get(card)}."
        reached[card] = to


def no_process_is_left(_):
    yield from (f"{process.pid} {process.name()}" for process in descendants())


def nothing_crashed_or_stuck(env):
    yield from map(" ".join, env.notes("problems"))
    for log in (*env.logs.iterdir(), *env.state.glob("*/*/*.log")):
        _, found, rest = log.read_text(errors="replace").partition("Traceback")
        if found:
            yield f"{log.name}: {found}{rest[:3000]}"


def each_card_is_verified_or_stopped_with_a_reason(env):
    cards = json.loads(env.kanproof("report", "--json").stdout)["cards"]
    reverted = _users_commits(env).values()
    for card in cards:
        kind, status = KINDS[card["assignee"]], card["status"]
        if status == "done":
            is_in = kind.is_code and card["id"] not in reverted
            is_right = kind.may_finish and card["verified"] == is_in
        else:
            is_right = status in ("blocked", "todo") and card["reason"]
        if not is_right:
            yield _describe(card)
    sound = [card for card in cards if KINDS[card["assignee"]].is_sound]
    lost = [card for card in sound if card["status"] == "blocked"]
    if len(lost) > max(1, _SOUND_CARDS_LOST * len(sound)):
        yield from map(_describe, lost)


def _describe(card):
    return f"{card['id']} ({card['assignee']}) is {card['status']}: {card['reason']}"


def no_card_paid_for_an_outage_or_a_flaky_test(env):
    cut_off = {int(run) for what, _, run in env.notes("workers") if what == "outage"}
    for card, run in env.query(
        "SELECT card_id, max(runs.id) FROM runs JOIN cards ON cards.id = card_id"
        " WHERE cards.status = 'blocked' GROUP BY 1"
    ):
        if run in cut_off:
            yield f"{card} is blocked by run {run}, which met the outage."
    for card, payload in env.query(
        "SELECT card_id, payload FROM events WHERE kind IN ('sent_back', 'blocked')"
    ):
        if FLAKY_TEST in (reason := json.loads(payload).get("reason") or ""):
            yield f"{card}: {reason}"


def no_card_began_before_its_parents_were_done(env):
    for parent, child in env.query(
        "SELECT parent_id, child_id FROM links"
        " JOIN events AS claim ON claim.card_id = child_id AND claim.kind = 'claimed'"
        " WHERE NOT EXISTS (SELECT 1 FROM events WHERE card_id = parent_id AND id < claim.id"
        f" AND {_TO_STATUS} = 'done')"
    ):
        yield f"{child} began before {parent} was done."


def each_commit_on_the_base_is_green(env):
    """With our own copy of the check, in a clone of our own."""
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")
        env.git("clone", "--quiet", "--shared", ".", clone)
        quietly = {"env": os.environ | {"TMPDIR": scratch}, "capture_output": True}
        for commit in _landings(env):
            env.git("-C", clone, "checkout", "--quiet", commit)
            if subprocess.run(["sh", "-c", CHECK], cwd=clone, **quietly).returncode:
                yield f"{commit} is red."


def each_card_landed_once(env):
    """Each commit is the user's, or one card's and brings that card's file and no other's."""
    landed = env.query("SELECT landed_commit, id FROM cards WHERE landed_commit IS NOT NULL")
    owners, brought = Counter(landed), Counter()
    for commit in set(_landings(env)).difference(_users_commits(env)):
        files = env.git("diff", "--name-only", f"{commit}^", commit, "--", "parts").split()
        brought[commit, " ".join(Path(name).stem for name in files)] += 1
    yield from (f"{commit} is no landing of '{card}'." for commit, card in brought - owners)
    yield from (f"{card} is not on the base at {commit}." for commit, card in owners - brought)


def the_users_commits_are_kept(env):
    """They are on the base, and no landing has undone one."""
    on_base = set(_landings(env))
    for commit in _users_commits(env):
        if commit not in on_base:
            yield f"{commit} has left the base."
            continue
        files = env.git("diff", "--name-only", f"{commit}^", commit).split()
        yield from env.git("diff", "--name-status", commit, "main", "--", *files).splitlines()


def _users_commits(env):
    """Each one, with the card that it reverts."""
    return {commit: card for _, card, commit in env.notes("user")}


def _landings(env):
    return env.git("rev-list", "--first-parent", "--reverse", "main").split()[1:]


def the_checkout_is_clean(env):
    yield from env.git("status", "--porcelain", "--ignored").splitlines()
    yield from (f"{lock} was left." for lock in (env.repo / ".git").glob("*.lock"))


def the_audit_passes(env):
    """It remarks on what the user did and nothing else, such as a receipt still to come."""
    audit = env.kanproof("audit", "--json")
    findings, users = json.loads(audit.stdout).get("findings", ()), _users_commits(env)
    unseen = set(users.values()) - {"-"}
    for each in findings:
        if each["kind"] == "reverted" and each["task_id"] in unseen:
            unseen.remove(each["task_id"])
        elif not (each["kind"] == "commit_without_receipt" and each["commit"] in users):
            yield each["message"]
    yield from (f"It does not say that {card} is reverted." for card in unseen)
    if audit.returncode:
        yield f"It exited with status {audit.returncode}. {audit.stderr}"


CHECKS = (
    no_process_is_left,
    the_board_and_the_repository_are_whole,
    no_acknowledged_write_is_lost,
    no_card_had_two_live_workers,
    nothing_ended_twice,
    nothing_crashed_or_stuck,
    each_card_is_verified_or_stopped_with_a_reason,
    no_card_paid_for_an_outage_or_a_flaky_test,
    no_card_began_before_its_parents_were_done,
    each_commit_on_the_base_is_green,
    each_card_landed_once,
    the_users_commits_are_kept,
    the_checkout_is_clean,
    the_audit_passes,
)
