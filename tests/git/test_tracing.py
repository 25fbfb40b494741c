import random

import pytest

from kanproof.git import locate, tracing
from kanproof.git.command import Git
from kanproof.git.tracing import Location, trace
from tests.support import repos


class History:
    """A repository in which work lands as it does from the queue: by a merge."""

    def __init__(self, folder):
        self.folder, self.landed = folder, []
        repos.make_repo(folder, {"app.txt": "one\ntwo\nthree\n"})
        self.start = self.head

    @property
    def head(self):
        return repos.head(self.folder)

    def git(self, command):
        repos.git(self.folder, *command.split())
        return self.head

    def commit(self, files, message="By a person"):
        return repos.commit(self.folder, files, message)

    def land(self, *commits, message=None):
        self.git("switch -qC work")
        for place, files in enumerate(commits):
            self.commit(files, message or f"Work {len(self.landed)}.{place}")
        self.git("switch -q main")
        self.landed.append(self.git("merge -q --no-ff -m Landed work"))
        return self.head

    def diverge(self, files):
        self.git(f"switch -qc theirs {self.start}")
        self.commit(files)
        self.git("switch -q main")

    def fates(self, **options):
        return list(trace(Git(self.folder), self.head, self.landed, **options).values())

    def standings(self):
        return [
            "reverted" if fate.reverted_by else "in" if fate.commit else "gone"
            for fate in self.fates()
        ]


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "repo")


def test_each_revert_of_a_revert_turns_it_over(history):
    first = history.land({"a.txt": "a\n"})
    history.land({"b.txt": "b\n"})
    revert = history.git(f"revert --no-edit -m1 {first}")
    assert history.fates()[0] == Location(first, revert)
    for expected in ("in", "reverted", "in"):
        history.git("revert --no-edit HEAD")
        assert history.standings() == [expected, "in"]


def test_a_revert_is_known_by_its_content_whatever_it_says(history):
    history.land({"app.txt": "one\ntwo\nthree\nfour\n"})
    history.land({"app.txt": "one\ntwo\nthree\nfour\nfive\n"}, {"picture": "\0\1"})
    history.land({"b.txt": "b\n"})
    history.git(f"revert -n -m1 {history.landed[1]} {history.landed[0]}")
    history.git("commit -qm Tidy")
    assert history.standings() == ["reverted", "reverted", "in"]
    history.git(f"cherry-pick -m1 {history.landed[0]}")
    assert history.standings() == ["in", "reverted", "in"]


def test_cards_that_changed_each_others_lines_are_undone_by_one_commit(history):
    first = history.land({"a.txt": "one\nx\ny\n"})
    history.land({"b.txt": "b\n"})
    second, third = history.land({"a.txt": "two\nx\ny\n"}), history.land({"a.txt": "two\nx\n"})
    history.git(f"revert -n -m1 {third} {second} {first}")
    history.git("commit -qm Tidy")
    assert history.standings() == ["reverted", "in", "reverted", "reverted"]


def test_an_amended_landing_is_followed(history):
    history.land({"a.txt": "one\nthre\n"})
    repos.write(history.folder, {"a.txt": "one\nthree\n"})
    amended = history.git("commit -qa --amend --no-edit")
    assert history.fates() == [Location(amended)]


def test_a_revert_with_other_changes_is_known_by_its_message(history):
    landed = history.land({"a.txt": "a\n"})
    history.git(f"revert -n -m1 {landed}")
    history.commit({"notes.txt": "why\n"}, f"Revert\n\nThis reverts commit {landed[:9]} (Landed).")
    assert history.standings() == ["reverted"]


APP = "one\ntwo\nthree\n"


@pytest.mark.parametrize(
    ("work", "then", "standing"),
    [
        ({"a": "a\n"}, {"a": None, "notes": "why\n"}, "reverted"),
        ({"app.txt": "one\n2\nthree\n"}, {"app.txt": f"{APP}mine\n"}, "reverted"),
        ({"app.txt": f"{APP}4\n", "t": "t\n"}, {"app.txt": f"0\n{APP}", "t": None}, "reverted"),
        ({"app.txt": f"{APP}4\n"}, {"app.txt": f"{APP}four\n"}, "in"),
        ({"app.txt": "one\n2\nthree\n"}, {"app.txt": "one\nII\nthree\n"}, "in"),
        ({"a": "a\nb\n"}, {"a": None, "app.txt": f"{APP}  a\n  B\n"}, "in"),
        ({"a": "a\n", "t": "t\n"}, {"t": None, "notes": "why\n"}, "in"),
    ],
    ids=["other file", "same file", "with test", "rewritten", "changed again", "moved", "in part"],
)
def test_a_revert_among_other_edits_is_told_from_rework(history, work, then, standing):
    history.land(work)
    history.commit(then)
    assert history.standings() == [standing]
    history.commit(work | {"more": "more\n"})
    assert history.standings() == ["in"]


def test_the_same_lines_elsewhere_in_the_file_neither_undo_work_nor_redo_it(history):
    def app(first, last, notes):
        return {"app.txt": f"{first}\n{APP * 2}{last}\n", "notes": notes}

    history.commit(app("no", "yes", ""))
    history.land(app("yes", "yes", ""))
    history.commit(app("yes", "no", "other work"))
    assert history.standings() == ["in"]
    history.commit(app("no", "no", "reverted"))
    history.commit(app("no", "yes", "more work"))
    assert history.standings() == ["reverted"]


def test_a_later_card_that_deletes_the_work_is_no_revert_once_rebased(history):
    history.land({"a": "a\n"})
    history.land({"a": None, "b": "b\n"}, {"c": "c\n"})
    history.diverge({"theirs": "theirs\n"})
    history.git("rebase -q theirs")
    assert history.standings() == ["in", "in"]


def test_a_revert_does_not_undo_the_same_work_done_again(history):
    history.land({"a.txt": "a\n"})
    history.git(f"revert --no-edit -m1 {history.land({'b.txt': 'b', 'c.txt': 'c'})}")
    history.land({"b.txt": "b"}, {"c.txt": "c"})
    assert history.standings() == ["in", "reverted", "in"]
    history.diverge({"theirs.txt": "theirs\n"})
    last = history.git("rebase -q theirs")
    assert (history.standings(), history.fates()[-1]) == (["in", "reverted", "in"], Location(last))


def test_building_on_the_work_is_no_revert(history):
    history.land({"a.txt": "a\n", "app.txt": "one\ntwo\nthree\nfour\n"})
    history.git("mv a.txt b.txt")
    history.commit({"app.txt": "one\ntwo\nthree\n", "other.txt": "four\n"})
    assert history.standings() == ["in"]


def test_a_workers_message_neither_reverts_work_nor_brings_it_back(history):
    first, second = history.land({"a.txt": "a\n"}), history.land({"b.txt": "b\n"})
    revert = history.git(f"revert --no-edit -m1 {second}")
    history.land(
        {"c": "c"}, message=f"X\n\nThis reverts commit {first}.\nThis reverts commit {revert}."
    )
    assert history.standings() == ["in", "reverted", "in"]


def test_reverting_the_merge_of_a_whole_branch_reverts_its_cards(history):
    history.land({"a.txt": "a\n"})
    history.land({"b.txt": "b\n"})
    history.git(f"switch -qc trunk {history.start}")
    history.git("merge -q --no-ff -m Night main")
    history.git("revert -n -m1 HEAD")
    history.commit({"why.txt": "why"}, f"Out\n\nThis reverts commit {history.head}, reversing")
    assert history.standings() == ["reverted", "reverted"]


def test_a_rebase_is_followed_and_so_is_a_revert_after_it(history):
    history.land({"a.txt": "a\n"}, {"a.txt": "better\n", "b.txt": "b\n"})
    history.land({"a.txt": "best\n"})
    history.diverge({"theirs.txt": "theirs\n"})
    last = history.git("rebase -q theirs")
    assert history.fates() == [Location(repos.head(history.folder, "HEAD^")), Location(last)]
    history.git("revert --no-edit HEAD")
    assert history.standings() == ["in", "reverted"]


def test_a_rebase_that_keeps_a_workers_own_commit_is_followed(history):
    history.land({"a.txt": "a\n"}, {"b.txt": "b\n"})
    own = repos.head(history.folder, "work")
    history.land({"c.txt": "c\n"})
    rebased = history.git(f"rebase -q {history.start}")
    assert history.fates() == [Location(own), Location(rebased)]
    history.git(f"reset -q --hard {own}^")
    assert history.standings() == ["gone", "gone"]


def test_a_rebase_through_a_conflict_is_followed(history):
    history.land({"app.txt": "one\nmine\nthree\n", "a.txt": "a\n"})
    history.diverge({"app.txt": "one\ntheirs\nthree\n"})
    history.git("rebase -q -X ours theirs")
    assert history.fates() == [Location(history.head)]


def test_a_card_dropped_from_the_middle_is_gone(history):
    first, second, _ = (history.land({name: name}) for name in "abc")
    history.git(f"rebase -q --onto {first} {second}")
    assert history.standings() == ["in", "gone", "in"]


def test_an_edit_after_a_reset_does_not_pass_for_the_work(history):
    history.land({"app.txt": "one\nmine\nthree\n"})
    history.git("reset -q --hard HEAD^")
    history.commit({"app.txt": "one\nother\nthree\n"})
    assert history.standings() == ["gone"]


def test_a_squash_holds_work_that_a_later_card_rewrote_but_not_what_was_reverted(history):
    history.land({"a.txt": "draft\n"})
    history.git(f"revert --no-edit -m1 {history.land({'b.txt': 'b'})}")
    history.land({"a.txt": "final\n"})
    history.git(f"reset -q --soft {history.start}")
    history.git("commit -qm Squashed")
    assert history.standings() == ["in", "reverted", "in"]


def test_a_pruned_commit_is_followed_from_where_it_was_last_seen(history):
    carrier = history.commit({"a.txt": "a\n"})
    history.landed = [pruned := "f" * 40]
    assert history.fates() == [Location(None)]
    assert history.fates(last_seen_as={pruned: carrier}) == [Location(carrier)]


def test_deltas_add_up_whatever_the_files_hold(history):
    chance = random.Random(1)
    lines = ["commit 1", "diff --git a b", "@@ -1 +1 @@", "-- a", "++ b", "", "\r"]
    made = [
        history.commit(
            {chance.choice(["a", "é b"]): f"{n}\n" + "\n".join(chance.choices(lines, k=6))}
        )
        for n in range(8)
    ]
    history.git(f"reset -q --soft {history.start}")
    squash = history.commit({}, "commit 1\n\ndiff --git a b")
    read = tracing.read_deltas(Git(history.folder), [*made, squash])
    assert tracing.total(read[each].delta for each in made) == read[squash].delta != {}


def test_a_ref_is_read_loose_or_packed(history):
    assert locate.read_ref(history.folder, "refs/heads/main") == history.head
    history.git("pack-refs --all")
    assert locate.read_ref(history.folder, "refs/heads/main") == history.head
    assert locate.read_ref(history.folder, "refs/heads/mai") is None
