"""Order and options in Markdown plans."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanproof.model.cards import Draft
from kanproof.model.errors import InvalidInput
from tests.plans.reading import ancestors, parents, read, skipped


@pytest.mark.parametrize(
    ("text", "after"),
    [
        ("## Loans\n- [ ] A\n## Gifts\n- [ ] B", []),
        ("## 2024 goals\n- [ ] A\n## 2025 goals\n- [ ] B", []),
        ("1. [ ] A\n2. [ ] B", []),
        ("# Plan\n## Phase 1\n- [ ] A\n## Phase 2\n- [x] C\n## Phase 3: Last\n- [ ] B", ["A"]),
        ("# Phase 10\n- [ ] B\n# Phase 9\n### Tests\n- [ ] A", ["A"]),
        ("## 1) First\n- [ ] A\n## Bugs\n- [ ] C\n## 2) Second\n- [ ] B", ["A"]),
        ("**Phase one**\n- [ ] A\n\n**Phase two**\n- [ ] B", ["A"]),
        ("Step 1\n------\n- [ ] A\n\nStep 2\n------\n- [ ] B", ["A"]),
        ("## Loans\n### Phase 1\n- [ ] A\n## Gifts\n### Phase 2\n- [ ] B", []),
        ("- [ ] B\n  After: a.\n- [ ] A", ["A"]),
        ("- [ ] A, too\n- [ ] B\n  - **After:** A, too", ["A, too"]),
        ("- [ ] A\n- [ ] C\n- [ ] B\n  Depends on `A` and C (for its types)", ["A", "C"]),
        ("- [ ] A\n- [ ] C\n- [ ] B\n  Blocked by:\n  - A\n  - C", ["A", "C"]),
        ("## Loans\n- [ ] A\n- [ ] C\n## Gifts\n- [ ] B\n  After: Loans", ["A", "C"]),
        ("## X\n- [ ] A\n## Y\n- [ ] A\n- [ ] B\n  After: A", ["Y / A"]),
        ("- [ ] S1 a\n- [ ] S2 b\n- [ ] S3 c\n- [ ] B\n  After: S1-S3", ["S1 a", "S2 b", "S3 c"]),
        ("- [x] A\n- [ ] B\n  After: A\n  Dependencies: none", []),
        ("- [ ] B\n  After: t_12345678", ["t_12345678"]),
        ("- [ ] B\n  Before: it is slow\n  After: it is quick", []),
    ],
)
def test_what_b_waits_for(text, after, tmp_path):
    plan = read(tmp_path, text)
    assert (parents(plan)["B"], plan.warnings) == (after, [])


def test_a_title_may_say_what_it_depends_on(tmp_path):
    plan = read(tmp_path, "- [ ] A\n- [ ] B (depends on A)\n- [ ] Drop what depends on A")
    assert list(parents(plan).values()) == [[], ["A"], []]


def test_what_is_put_off_takes_with_it_only_what_names_it(tmp_path):
    text = "## Phase 1\n- [ ] A (optional)\n## Phase 2\n- [ ] B\n"
    text += "## Bugs\n- [ ] C\n  After: A (optional)"
    plan = read(tmp_path, text + "\n## Optional arguments\n- [ ] D\n## Later\n- [ ] E")
    assert parents(plan) == {"B": [], "D": []}
    assert skipped(plan) == {"A (optional)": "optional", "C": "deferred", "E": "deferred"}


def test_options_leave_the_body_and_prose_stays(tmp_path):
    prose = ["**Goal:** a quicker search", "Model: a new User", "Files:", "- Check: `a.py`", "```"]
    prose += ["Check: quoted", "```"]
    lines = ["Check: `pytest -q`", "- **May edit:** tests/**, ruff.toml", "HIDDEN CHECK: ./secret"]
    lines += ["Priority: High", "Max-runtime: 30m", "Budget: $2.50", "Require approval: yes"]
    (entry,) = read(tmp_path, "\n  ".join(["- [ ] A", *lines, *prose])).entries
    assert entry.draft == Draft(
        title="A",
        body="\n".join(prose),
        check="pytest -q",
        may_edit=["tests/**", "ruff.toml"],
        hidden_check="./secret",
        priority=1,
        max_runtime=1800,
        budget_usd=2.5,
        require_approval=True,
    )


@pytest.mark.parametrize("text", ["All files exist", "that it works", "see `rm -r x` fail"])
def test_a_check_in_prose_is_never_run(text, tmp_path):
    plan = read(tmp_path, f"- [ ] A\n  Check: {text}")
    assert plan.entries[0].draft == Draft(title="A", body=f"Check: {text}")
    assert "TODO.md:2: this reads as prose" in plan.warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- [ ] A\n  Require approval: maybe", ":2: `Require approval:` must be yes or no"),
        ("- [ ] A\n  Check: a\n  Check: b", ":3: `Check:` is given a second time"),
        ("## Phase 1\n- [ ] A\n  After: B\n## Phase 2\n- [ ] B", "a cycle.*'A' after 'B'"),
        ("## X\n- [ ] A\n## Y\n- [ ] A\n## Z\n- [ ] B\n  After: A", ":6: 'A' could mean"),
    ],
)
def test_refusals(text, cause, tmp_path):
    with pytest.raises(InvalidInput, match=cause):
        read(tmp_path, text)


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.sampled_from([1, 2, 17, 40]), st.sampled_from(" x")), min_size=1, max_size=4
    )
)
def test_a_phase_waits_for_all_before_it(tmp_path, phases):
    text = "".join(
        f"## Phase {phase}\n" + "".join(f"- [{mark}] {phase} of {n}\n" for n in range(size))
        for phase, (size, mark) in enumerate(phases)
    )
    before = ancestors(read(tmp_path, text))
    for key, found in before.items():
        assert {each for each in found if each[0] != key[0]} == {e for e in before if e[0] < key[0]}


def test_wide_phases_need_few_links(tmp_path):
    phases = [f"## Phase {p}\n" + "".join(f"- [ ] {p} {n}\n" for n in range(300)) for p in "12"]
    found = parents(read(tmp_path, "".join(phases)))
    assert sum(map(len, found.values())) == 299 + 300
    assert not any(parents(read(tmp_path, "".join(phases[:1]))).values())


STEPS = "### Step 1: Sow\n{0} Test\n{0} Commit\n### Step 2: Reap\n{0} Test\n{0} Commit\n"


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        (STEPS.format("- [ ]"), ["Sow", "Reap"]),
        (STEPS.format("Then"), ["Sow", "Reap"]),
        (STEPS.format("- [ ]") + "## Success criteria\n- [ ] It grows\n", ["Sow", "Reap"]),
        (STEPS.format("- [ ]").replace("[ ]", "[x]", 2), ["Reap"]),
        (STEPS.format("- [ ]").replace("###", "##"), ["Test", "Commit"] * 2),
        ("## Task 1: Farm\n" + STEPS.format("- [ ]"), ["Farm"]),
        ("- [ ] Dig\n## How to release\n" + STEPS.format("Then"), ["Dig"]),
        ("- Dig\n## How to release\n" + STEPS.format("Then"), ["Dig"]),
    ],
)
def test_a_step_is_one_card_where_the_plan_is_made_of_steps(text, titles, tmp_path):
    plan = read(tmp_path, text)
    assert [entry.draft.title for entry in plan.entries] == titles
    if titles == ["Sow", "Reap"]:
        assert parents(plan) == {"1": [], "2": ["1"]}
        assert "Commit" in plan.entries[0].draft.body
