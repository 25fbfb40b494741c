"""The evidence that the board records about a hand-in. It is only ever appended."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from kanproof.model.ci import CiReport, Requirement
from kanproof.model.proof import Proof
from kanproof.model.text import code_line, count_of

Rule = Literal[
    "secret",
    "protected",
    "too_big",
    "tampering",
    "outside_link",
    "lost_test",
    "changed_expectation",
    "earlier_expectation",
    "removed_lines",
    "carried_test",
    "flaky",
    "backlog",  # only in evidence that an earlier release stored
]

ABOUT_A_TEST: tuple[Rule, ...] = (
    "lost_test",
    "changed_expectation",
    "earlier_expectation",
    "removed_lines",
)

_RULE_DESCRIPTIONS: dict[Rule, str] = {
    "secret": "it holds a secret",
    "protected": "it changes how the checks run",
    "too_big": "it could not be checked in full",
    "tampering": "its code interferes with the test runner",
    "outside_link": "it links to files outside the repository",
    "lost_test": "some of the base's tests no longer run",
    "changed_expectation": "the base's tests do not pass against its code",
    "earlier_expectation": "tests that an earlier card replaced do not pass against its code",
    "removed_lines": "it removes lines from tests whose results cannot be read one by one",
    "carried_test": "it changes tests that another card wrote first",
    "flaky": "a check is flaky",
    "backlog": "many tests have been rewritten since a person last accepted them",
}
_FAILING_TESTS: dict[Rule, str] = {
    "changed_expectation": "of the base's tests",
    "earlier_expectation": "of the tests that an earlier card replaced",
}
_MAX_NAMED = 4


class Finding(Struct, frozen=True):
    rule: Rule
    subject: str  # a file, a test or a check
    note: str = ""
    path: str | None = None  # the changed file to blame, which `--may-edit` can allow
    fails: bool = False  # the subject is an old test that was seen to fail
    deleted: bool = False  # the subject is an old test that the change took out


def not_among(findings: Sequence[Finding], shown: Sequence[Finding]) -> list[Finding]:
    """Return the findings that are not in `shown`, ignoring notes, which vary between runs."""
    seen = {(each.rule, each.subject) for each in shown}
    return [finding for finding in findings if (finding.rule, finding.subject) not in seen]


def format_findings(findings: Sequence[Finding], most: int = _MAX_NAMED) -> list[str]:
    """Return a clause for each rule, naming up to `most` of its files or tests.

    Old tests that are deleted or fail are the strongest facts, so only a secret comes before them.
    """
    clauses = []
    if deleted := [Finding(each.rule, each.subject) for each in findings if each.deleted]:
        clauses.append(f"it deletes {count_of(len(deleted), 'test')}: {_named(deleted, most)}")
    findings = [each for each in findings if each.fails or not each.deleted]
    for rule, whose in _FAILING_TESTS.items():
        if failing := [each for each in findings if each.rule == rule and each.fails]:
            verb = "fails" if len(failing) == 1 else "fail"
            clauses.append(f"{len(failing)} {whose} {verb} on this code: {_named(failing, most)}")
    for rule, description in _RULE_DESCRIPTIONS.items():
        if under_rule := [each for each in findings if each.rule == rule and not each.fails]:
            clause = f"{description}: {_named(under_rule, most)}"
            clauses.insert(0 if rule == "secret" else len(clauses), clause)
    return clauses


def _named(findings: Sequence[Finding], most: int) -> str:
    """Name the findings, and give a note that several share once, after the last of them."""
    by_note: dict[str, list[str]] = {}
    for finding in findings[:most]:
        by_note.setdefault(finding.note, []).append(code_line(finding.subject, 160))
    named = ", ".join(
        " and ".join(filter(None, [", ".join(others), last]))
        + (f" ({code_line(note, 160)})" if note else "")
        for note, (*others, last) in by_note.items()
    )
    return f"{named} and {len(findings) - most} more" if findings[most:] else named


class Fact(Struct, frozen=True, kw_only=True, tag_field="kind"):
    """One piece of evidence. Its tag and field names are stored, so they never change."""


class HandIn(Fact, frozen=True, kw_only=True, tag="hand_in"):
    """Work on offer. `commit` is None where there is no code to land."""

    run_id: int | None
    commit: str | None = None
    base_commit: str | None = None  # what it was built on: the diff runs from here to `commit`
    files: tuple[str, ...] = ()
    lines: tuple[int, int] | None = None  # added and removed; an earlier release stored none
    new_dependencies: tuple[str, ...] = ()
    no_change: str | None = None  # its worker's reason, where the right result is no change
    reverts: tuple[str, ...] = ()  # of an undo: the landed commits that it is the reverse of


class Review(Fact, frozen=True, kw_only=True, tag="review"):
    by: str
    approved: bool
    score: float | None
    feedback: str | None


class Approval(Fact, frozen=True, kw_only=True, tag="approval"):
    """A person accepted this very hand-in, having been shown `reason`."""

    by: str
    commit: str | None
    reason: str | None


class Check(Struct, frozen=True):
    """A check's definition, as the operator or the card's author gave it."""

    name: str
    command: str


# Steps that have no name in the config.
SETUP = "(set-up)"
OWN_CHECK = "(card)"
HIDDEN_CHECK = "(hidden)"  # its `command` is only WITHHELD and a digest
WITHHELD = "withheld:"


class Candidate(Fact, frozen=True, kw_only=True, tag="candidate"):
    """The hand-in merged onto the base, and the checks that this merge must pass."""

    commit: str
    hand_in: str
    onto: str
    setup: str | None
    checks: tuple[Check, ...]
    needs_deploy: bool = False
    tree: str = ""
    by_pull: bool = False  # it is to be a pull request's head, and may land as another commit
    environment: Requirement | None = None  # where the forge must then show a deploy


class Tally(Struct, frozen=True):
    passed: int
    skipped: int
    failed: int


class CheckResult(Fact, frozen=True, kw_only=True, tag="check_result"):
    check: Check
    commit: str | None  # None where it ran in the workspace of a card that is not a code card
    result: Literal["pass", "fail", "could_not_run"]
    exit_code: int | None
    timed_out: bool
    seconds: float
    log: str  # the name of a file among the card's logs
    log_digest: str
    output: str  # how it ended
    containment: str
    tests: Tally | None = None  # from its report
    fault: str | None = None  # what its report, or the lack of one, says against it
    overrun: str | None = None  # the limit on memory, processes or disk at which it was stopped

    @property
    def was_stopped(self) -> bool:
        return self.timed_out or self.overrun is not None


class Suite(Struct, frozen=True):
    """The tests of an earlier commit, which still judge because no person accepted the change."""

    commit: str
    excused: tuple[str, ...] = ()  # the tests and files for which a person did
    renames: tuple[tuple[str, str], ...] = ()  # the functions renamed since, as old and new name


# A test that passes this many runs in a row is steady. One that fails one time in three does so 1
# time in 3,325.
STEADY_RUNS = 20


class FlakyTest(Struct, frozen=True):
    """A test that both passed and failed, this many times, on one commit of the base."""

    test: str
    commit: str
    passed: int
    failed: int


class Judged(Fact, frozen=True, kw_only=True, tag="judged"):
    """What was found about a candidate whose checks passed."""

    commit: str
    findings: tuple[Finding, ...] = ()  # each needs a person's approval
    may_edit: tuple[str, ...] = ()
    edited_with_leave: tuple[str, ...] = ()  # the changed files that `may_edit` covers
    known_failures: tuple[str, ...] = ()  # red before any card's work, and still red
    exit_status_only: tuple[str, ...] = ()  # checks that may run tests, but gave no report
    own_check_on_base: Literal["red", "green"] | None = None
    old_tests: tuple[str, ...] = ()  # commits whose tests were run against this code as well
    suites: tuple[Suite, ...] = ()  # those that go on judging once it has landed
    ci_files: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()
    failed_before: tuple[str, ...] = ()  # checks that an earlier try of this card failed
    hidden_files_tracked: bool = False
    silenced: tuple[str, ...] = ()  # file:line of new comments that switch off a tool
    flaky_tests: tuple[FlakyTest, ...] = ()  # they failed a run, which was then repeated
    skipped_new_tests: tuple[str, ...] = ()
    deleted_tests: tuple[str, ...] = ()  # whether a person accepted that, or `may_edit` allowed it
    renames: tuple[tuple[str, str], ...] = ()  # given to the old tests too, as old and new name
    proof: Proof | None = None  # None only in evidence that an earlier release stored


class Carried(Fact, frozen=True, kw_only=True, tag="carried"):
    """The hand-in only adds tests, and they fail on the base. Its descendants are to land them."""

    commit: str
    built_on: str
    files: tuple[str, ...]
    tests: tuple[str, ...]  # named by their source, as one that does not load has no id
    passing: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()


class Trial(Fact, frozen=True, kw_only=True, tag="trial"):
    """Which of the tests that are carried to a card its work passes, and so is to land."""

    start: str  # the base with all of those tests, onto which the hand-in was merged
    tree: str  # that merge, less the tests that are not to land
    passed: tuple[str, ...] = ()  # as their authors wrote them
    ids: tuple[str, ...] = ()  # the same tests, as their runner reports them
    edited: tuple[str, ...] = ()  # changed or removed, with a person's leave


class Held(Fact, frozen=True, kw_only=True, tag="held"):
    """What a person was shown. An approval that follows covers these findings, and no others."""

    reason: str
    detail: str = ""
    findings: tuple[Finding, ...] = ()
    for_proof: bool = False  # `require_proof` holds it


class Cleared(Fact, frozen=True, kw_only=True, tag="cleared"):
    """The queue found nothing against this candidate, so only moving the base is left."""

    commit: str


class Landed(Fact, frozen=True, kw_only=True, tag="landed"):
    """Git showed this commit to be on the base."""

    commit: str
    base: str


class Reverted(Fact, frozen=True, kw_only=True, tag="reverted"):
    """Git showed that the landed work has left `branch`. It holds until a `Located` follows."""

    branch: str
    by: str | None  # the commit that undid it; None where the work's own commits are gone


class Located(Fact, frozen=True, kw_only=True, tag="located"):
    """Git showed the landed work on `branch`, as of `commit`, after a rewrite or a revert."""

    branch: str
    commit: str


class Deployed(Fact, frozen=True, kw_only=True, tag="deployed"):
    """The operator's deploy command succeeded on `commit`, which git showed to contain `landed`."""

    landed: str
    commit: str
    deploy_command: str
    seconds: float
    log: str  # the name of a file among the deploys' logs
    log_digest: str


# How a hand-in lost to work that landed first: they conflict, or fail the checks only together.
Race = Literal["conflict", "checks"]


class SentBack(Fact, frozen=True, kw_only=True, tag="sent_back"):
    """Why a hand-in went back to its workspace. The next prompt shows the reason and output."""

    reason: str
    output: str
    lost_race: Race | None = None
    for_tests: bool = False  # nothing is wrong with it, but no test notices its change


class Proposed(Fact, frozen=True, kw_only=True, omit_defaults=True, tag="proposed"):
    """We pushed this candidate, as the head of the card's pull request."""

    commit: str
    repo_id: int
    number: int
    url: str
    branch: str
    base: str
    # Instead, this earlier head was left there. Git showed that it merges to the candidate's files.
    kept: str | None = None


class CaughtUp(Fact, frozen=True, kw_only=True, tag="caught_up"):
    """Git showed `head`, made by someone else, to be `commit` on a newer base and nothing more."""

    commit: str
    head: str


class CiRead(Fact, frozen=True, kw_only=True, tag="ci_read"):
    """The checks that were required, and the latest that the forge showed under those names."""

    commit: str
    required: tuple[Requirement, ...]
    reports: tuple[CiReport, ...]


class Objected(Fact, frozen=True, kw_only=True, tag="objected"):
    """These requests for changes have been passed to the worker."""

    reviews: tuple[int, ...]


class Enqueued(Fact, frozen=True, kw_only=True, tag="enqueued"):
    commit: str


class Merged(Fact, frozen=True, kw_only=True, omit_defaults=True, tag="merged"):
    """The forge showed the pull request merged: with `head`, as `commit`."""

    repo_id: int
    number: int
    base: str
    head: str
    commit: str
    same_tree: bool
    # Neither the local checks nor a merge queue had seen what landed, so CI must pass on that.
    needs_ci: bool = False


class Unbound(Fact, frozen=True, kw_only=True, tag="unbound"):
    """This pull request no longer belongs to the card."""

    number: int


class ForgeDeployed(Fact, frozen=True, kw_only=True, tag="forge_deployed"):
    """The forge showed this of a deploy of `commit`, which git showed to contain `landed`."""

    landed: str
    commit: str
    report: CiReport


Evidence = (
    HandIn
    | Review
    | Approval
    | Candidate
    | CheckResult
    | Judged
    | Carried
    | Trial
    | Held
    | Cleared
    | Landed
    | Reverted
    | Located
    | Deployed
    | SentBack
    | Proposed
    | CaughtUp
    | CiRead
    | Objected
    | Enqueued
    | Merged
    | Unbound
    | ForgeDeployed
)
