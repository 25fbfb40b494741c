"""Supervisors are forked from one process, on which no run depends."""

import psutil

from tests.support.project import card, create, spawn, wait_for, wait_for_exit

WAITS = 'touch "$NOTES/$KANPROOF_TASK"; await_file go'


def start_card(project):
    card_id = create()
    wait_for((project.notes / card_id).exists)
    return card_id


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_supervisors_share_a_fork_server_and_outlive_it(project):
    project.lane("only", WAITS, complete_on_exit=True)
    with spawn("daemon") as daemon:
        try:
            cards = [start_card(project), start_card(project)]
            (first,) = psutil.Process(daemon.pid).children()
            supervisors = first.children()
            assert len(supervisors) == 2
            # Another run's lock would keep that run alive after its death.
            for supervisor in supervisors:
                assert sum(file.path.endswith("/lock") for file in supervisor.open_files()) == 1

            first.kill()
            wait_for(lambda: has_ended(first))
            cards.append(start_card(project))
            (second,) = (c for c in psutil.Process(daemon.pid).children() if not has_ended(c))
        finally:
            daemon.kill()
    wait_for(lambda: has_ended(second))

    project.touch("go")

    for card_id in cards:
        assert wait_for_exit(card_id)["outcome"] == "completed"
        assert card(card_id)["status"] == "done"
