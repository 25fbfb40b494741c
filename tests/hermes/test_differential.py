"""The same scripts go to real Hermes and to Kanproof, which may differ only as the manual says."""

import random
import re
import subprocess
from functools import partial
from itertools import repeat
from pathlib import Path

import pytest

from kanproof.cli import parsing
from tests.support.hermes_lockstep import Lockstep
from tests.support.project import ask, spawn, wait_for

pytestmark = pytest.mark.xdist_group("hermes")

SCRIPTS = {path.stem: path.read_text() for path in Path(__file__).with_name("scripts").iterdir()}
MANUAL = Path(__file__).parents[2] / "docs" / "hermes.md"

ANYWHERE, WHERE_MARKED = True, False
_TERMINATION = "prev_lock|prev_pid|host_local|termination_attempted|terminated|sigkill|claimer"
# Each allowed difference: where it may be, and the mismatches that it explains. A script's line
# that ends in `# Name` must show that difference.
DIFFERENCES = {
    "Exit status": (WHERE_MARKED, r"\.status: (0 != 1|1 != 2)$"),
    "Code must land": (WHERE_MARKED, r"complete \.(status: 0 != 1|lines: \['Completed)"),
    "The tick": (ANYWHERE, r"list \.lines: '✓ (.*)' != '○ \1'"),
    "Archived parents": (
        WHERE_MARKED,
        r"list \.lines: '\(no matching.*todo|archive \.(status: 0 != 1|lines: \['Deleted)",
    ),
    "Parents first": (WHERE_MARKED, r"complete \.(status: 0 != 1|lines: \['Completed)"),
    "Blocks stay": (WHERE_MARKED, r"\.lines: '.*(triage|todo|ready).*' != '.*[Bb]locked"),
    "More moves": (WHERE_MARKED, r"(promote|block|claim) \.(status: 1 != 0|lines: \[\] != )"),
    "No guessing": (
        WHERE_MARKED,
        r"\.(status: 0 != [12]|refused: False != True|lines: .* != \[\])",
    ),
    "Jobs make cards": (WHERE_MARKED, r"cron \w+ \.(status: 0 != [12]|lines: .* != \[\])"),
    "Projects": (WHERE_MARKED, r"create \.json\.project_id: None != "),
    "Earlier warnings": (WHERE_MARKED, r"diagnostics \.json: \[\] != .*stranded_in_ready"),
    "Subscriptions": (ANYWHERE, r"notify-list \.json\.last_event_id: 0 != "),
    "Events": (
        ANYWHERE,
        r"events: 'MISSING' != '(dependency_wait|worker_exited)'"
        r"|events: '(claim_rejected|tip_scratch_workspace)' != 'MISSING'"
        r"|blocked\.payload\.recurrences: |references\.(run_id|payload\.source): "
        r"|gave_up\.(run_id: None|payload\.(limit_source|pid): .* 'MISSING')",
    ),
    "Process details": (
        ANYWHERE,
        rf"payload\.({_TERMINATION}): .* != 'MISSING'|metadata: {{'(prev_)?pid.* != None"
        r"|worker_pid: None != \d",
    ),
    "One record": (
        ANYWHERE,
        r"(runs|runs \.json)\.status: 'completed' != 'done'"
        r"|kanban_show \.(events: 'MISSING' != 'commented'|comments: .* != .*BLOCKED: )",
    ),
    "Empty values": (
        ANYWHERE,
        r"payload\.(skills|goal_mode): None != (\[\]|False)$|spawned\.workspace: '' != None"
        r"|jobs?\.next_run_at: '.*' != None",
    ),
    "Wording": (
        ANYWHERE,
        r"(\.error|\.message|worker_context|cronjob \S*schedule): '.*' != ['\"]"
        r"|\.message: \"|boards list \.json\.name: 'Default' != 'default'",
    ),
    "Swarms": (WHERE_MARKED, r"list \.json\.(title|body|skills|assignee): "),
}


@pytest.fixture
def both(hermes, project, tmp_path):
    for name in ("alice", "bob", "default"):
        project.lane(name, "true")
    return Lockstep(hermes, tmp_path / "hermes")


def play(both, lines):
    complaints = []
    for marked in lines:
        line, _, mark = marked.partition("  # ")
        found = both.step(line)
        allowed = [how for name, (free, how) in DIFFERENCES.items() if free or name == mark]
        complaints += [f"{line}: {m}" for m in found if not any(re.search(a, m) for a in allowed)]
        if mark and not any(re.search(DIFFERENCES[mark][1], mismatch) for mismatch in found):
            complaints.append(f"{line}: no longer shows '{mark}'")
    assert not complaints, "\n".join(complaint[:400] for complaint in complaints)


def test_each_difference_is_in_the_manual_and_shown_by_a_script():
    section = MANUAL.read_text().partition("## Differences")[2].partition("\n## ")[0]
    assert re.findall(r"(?m)^\| ([^|]+?) \|", section)[1:] == list(DIFFERENCES)
    assert set(re.findall(r"  # (.*)", "".join(SCRIPTS.values()))) == set(DIFFERENCES)


@pytest.mark.slow
def test_the_scripts_reach_every_verb_flag_and_tool(surface):
    text = "\n".join((DAEMON, WORKING, *SCRIPTS.values()))
    lines = [line.split() for line in re.findall(r"(?m)^(?:[A-Z_]+=\S+ )*(.+)", text)]
    assert set(surface["tools"]) <= {words[0] for words in lines}
    commands = [words for words in lines if words[0] not in surface["tools"]]
    reached = {(parsing.split(words)[0], word) for words in commands for word in ("", *words)}
    for verb in surface["verbs"]:
        name = parsing.split(verb["path"])[0]
        flags = [
            a["names"] for a in verb["arguments"] if a["dest"] not in ("board", "accept_hooks")
        ]
        for spellings in ([""], *filter(None, flags)):
            assert any((name, word) in reached for word in spellings), (name, spellings)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(SCRIPTS))
def test_a_script(both, name, tmp_path):
    repo = tmp_path / "repo"
    subprocess.run(["git", "init", "-q", repo], check=True)
    subprocess.run(["git", "-C", repo, "commit", "-qm", "Start", "--allow-empty"], check=True)
    play(both, SCRIPTS[name].replace("REPO", str(repo)).splitlines())


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [0, pytest.param(1, marks=pytest.mark.extra), pytest.param(2, marks=pytest.mark.extra)]
)
def test_a_random_script(both, seed):
    play(both, random_lines(random.Random(seed), both.ours.ids["@"]))


def random_lines(dice, ids):
    """Any move on any card, refused or not, but for those that the table says are different."""
    was_blocked = set()
    for number in range(30):
        cards = {card["id"]: card for card in ask("list", "--archived")}
        live = [f"@{ids.index(i) + 1}" for i in ids if cards[i]["status"] != "archived"]
        if len(live) < 2 or dice.random() < 0.12:
            parent = f"--parent {dice.choice(live)}" if live and dice.random() < 0.6 else ""
            yield f"create 'Card {number}' --priority {dice.randrange(3)} {parent}"
            continue
        card = cards[dice.choice(ids)]
        me, other = f"@{ids.index(card['id']) + 1}", dice.choice(live)
        status, waits = card["status"], any(not cards[p]["completed_at"] for p in card["parents"])
        moves = {
            f"claim {me}": True,
            f"reclaim {me}": True,
            f"unblock {me}": True,
            f"assign {me} {dice.choice(['alice', 'bob', 'none'])}": True,
            f"comment {me} Note {number}": True,
            f"link {other} {me}": other[1:] not in _parent_numbers(card, ids),
            f"unlink {other} {me}": True,
            f"complete {me} --summary 'Step {number}'": not (status == "blocked" and waits),
            f"block {me}": status not in ("todo", "scheduled") and me not in was_blocked,
            f"schedule {me}": status != "scheduled",
            f"promote {me}": status != "scheduled",
            f"archive {me}": not any(card["id"] in each["parents"] for each in cards.values()),
        }
        open_moves = [line for line, is_same in moves.items() if is_same]
        weights = [3 if line.startswith(("claim", "complete")) else 1 for line in open_moves]
        (line,) = dice.choices(open_moves, weights)
        was_blocked |= {me} if line.startswith("block") else set()
        yield line
    yield "list --archived --json"
    yield from (f"show @{number + 1} --json" for number in range(len(ids)))


def _parent_numbers(card, ids):
    return [str(ids.index(parent) + 1) for parent in card["parents"]]


DAEMON = "daemon --force --interval 0.1 --max 1 --failure-limit 3 -v --pidfile"
WORKER = """\
echo "worker says $HERMES_KANBAN_TASK $HERMES_KANBAN_RUN_ID $HERMES_KANBAN_BOARD $HERMES_PROFILE \
$HERMES_TENANT $(test "$HERMES_KANBAN_WORKSPACE" -ef . && echo here)"
test "$HERMES_TENANT" = works && exec {kanban} complete "$HERMES_KANBAN_TASK" --summary Finished
exit 3
"""
# Hermes reads its database's file after each write, which drops SQLite's locks. So two of its
# processes that overlap can lose a write, and its workers must not overlap its dispatcher.
IN_ITS_TURN = """\
#!/bin/sh
until [ -e {folder}/go ]; do sleep 0.05; done
trap 'touch {folder}/$HERMES_TENANT.ended' EXIT
({work})
"""
WORKING = """\
create Works --assignee alice --tenant works
create Crashes --assignee bob --tenant crashes --max-retries 1
dispatch --json
log @1
log @2 --tail 4000
show @1 --json
show @2 --json
"""


@pytest.mark.slow
def test_a_dispatched_worker_is_told_and_recorded_alike(both, project, tmp_path):
    worker = tmp_path / "worker"
    work = WORKER.format(kanban=f"{both.hermes.program} kanban")
    worker.write_text(IN_ITS_TURN.format(folder=tmp_path, work=work))
    worker.chmod(0o755)
    both.their_env |= {"HERMES_BIN": str(worker), "HERMES_KANBAN_CRASH_GRACE_SECONDS": "0"}
    for name in ("alice", "bob"):
        project.lane(name, WORKER.format(kanban="kanproof"))
    project.set(max_parallel=2)
    both.seconds_ahead = repeat(0)  # its worker has the true time

    def have_ended():
        both.hermes.command(["kanban", "dispatch"], both.their_env)
        theirs = both.hermes.command(["kanban", "runs", both.theirs.spell("@1")], both.their_env)
        ours = [run for card_id in both.ours.ids["@"] for run in ask("runs", card_id)]
        return "completed" in theirs.out and all(run["exit_kind"] for run in ours)

    lines = WORKING.splitlines()
    try:
        play(both, lines[:3])
    finally:
        (tmp_path / "go").touch()
    wait_for(lambda: len(list(tmp_path.glob("*.ended"))) == 2)
    wait_for(have_ended)
    play(both, lines[3:])


@pytest.mark.slow
def test_real_processes_agree_but_for_the_status_of_a_refusal(both):
    both.as_processes = True
    play(both, ["create One --json", "complete @1", "complete @1  # Exit status", "create"])


@pytest.mark.slow
def test_both_daemons_take_the_same_flags_and_stop_when_told(both, tmp_path):
    pidfile = tmp_path / "pid"
    words = [*DAEMON.split(), str(pidfile)]
    for start in (partial(both.hermes.start, env=both.their_env), lambda words: spawn(*words)):
        with start(["kanban", *words]) as daemon:
            try:
                assert int(wait_for(lambda: pidfile.exists() and pidfile.read_text())) == daemon.pid
            finally:
                daemon.terminate()
            daemon.communicate()
        pidfile.unlink(missing_ok=True)
