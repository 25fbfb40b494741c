import pytest
from hypothesis import given
from hypothesis import strategies as st

from kanproof.model.errors import InvalidInput
from kanproof.plans import formats


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text):
        path = tmp_path / "TODO.md"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return formats.read_plan(path.relative_to(tmp_path))

    return read


def cards(plan):
    return [(entry.draft.title, entry.draft.body) for entry in plan.entries]


def test_a_card_has_its_title_as_key_and_its_line_as_place(read):
    (entry,) = read("# Plan\n\n- [ ] Parse **ISO** `dates`\n  Acceptance: it works.\n").entries
    assert (entry.key, entry.place) == ("Parse **ISO** `dates`", "TODO.md:3")
    assert (entry.draft.title, entry.draft.body) == (entry.key, "Acceptance: it works.")


@given(
    titles=st.lists(st.text("aZ9é巾Пא👩`*_#", min_size=1), min_size=1, max_size=4, unique=True),
    bullet=st.sampled_from(["- ", "* ", "+ ", "7. ", "10) ", "-\t", "-   ", "-", "• ", "-\xa0"]),
    box=st.sampled_from(["[ ] ", "[] ", "[  ]\t", "[\xa0]\xa0", "[ ]"]),
    margin=st.sampled_from(["", " ", "  ", "    ", "\t", "\t\t"]),
    indent=st.sampled_from(["  ", "    ", "\t", "        "]),
    between=st.sampled_from(
        [
            "",
            "\n",
            "## Next\n",
            "\nSome prose.\n",
            "---\n",
            "{margin}- [X] Done\n{margin}{indent}- [x] also\n",
            "{margin}```\n{margin}- [ ] quoted\n{margin}```\n",
            "~~~~md\n~~~\n- [ ] quoted\n~~~~\n",
            "<!--\n- [ ] hidden\n\n- [ ] hidden\n-->\n",
            "<!-- - [ ] hidden -->\n",
        ]
    ),
    top=st.sampled_from(["", "\ufeff", "---\ntitle: x\nnotes:\n- [ ] no\n---\n", "<details>\n"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_way_of_saving_gives_the_same_cards(
    read, titles, bullet, box, margin, indent, between, top, ending
):
    body = ["Details.", "", "- [ ] nested", "  - deeper"]
    under = "".join(f"{margin}{indent}{line}\n" for line in body)
    items = [f"{margin}{bullet}{box}{title}\n{under}" for title in titles]
    text = top + "\n" * ("<" in top) + between.format(margin=margin, indent=indent).join(items)
    plan = read(text.replace("\n", ending).rstrip())
    assert cards(plan) == [(title, "\n".join(body)) for title in titles]
    assert plan.warnings == []


LONG = "Make the date parser accept every offset that ISO 8601 allows, and"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("- Backend\n  - API\n    - [ ] A\n      a\n  - [ ] B", [("A", "a"), ("B", None)]),
        ("Then:\n3. [ ] A\n4. [ ] B", [("A", None), ("B", None)]),
        ("<details><summary>x</summary>\n- [ ] A\n</details>", [("A", None)]),
        ("- [ ] A\n - [ ] B", [("A", None), ("B", None)]),
        ("[ ] A\n[x] B", [("A", None)]),
        ("---\n- [ ] A\n---\n", [("A", None)]),
        ("- [x](https://example.com)\n- [1] A note\n- [ ] A", [("A", None)]),
        ("\x1b[32m- [ ] A\xa0b\x1b[0m\n\u200f- [ ] ב", [("A b", None), ("ב", None)]),
        ("- [ ] A\n  a\n<!-- why -->\n  b", [("A", "a\nb")]),
        ("- [ ] A\n  ```\n  all:\n  \tcc  \n  ```", [("A", "```\nall:\n\tcc  \n```")]),
        ("- [ ] A\n\ta\n    b", [("A", "a\nb")]),
        ("- [ ] A\n  keep it small", [("A", "keep it small")]),
        (f"- [ ] {LONG}\n  refuse the rest\n  Body.", [(f"{LONG} refuse the rest", "Body.")]),
        (f"- [ ] {LONG}\nrefuse the rest", [(f"{LONG} refuse the rest", None)]),
        (f"- [ ] {LONG}\n  acceptance: tests", [(LONG, "acceptance: tests")]),
        ("\x1b[32m- A\x1b[0m\n  a\n\u200b## Notes\n- B", [("A", "a")]),
        ("- [ ] A\n## Task 3 notes\nProse.", [("A", None)]),
        ("- [x] A\n- [X] B\n- [✓] C", []),
    ],
)
def test_shapes(read, text, expected):
    plan = read(text)
    assert (cards(plan), plan.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- [ ] A\n- [~] B", "neither open"),
        ("- [x] B\n  - [ ] C\n- [ ] A", "under a ticked task"),
        ("- [ ] A\n> - [ ] B", "in a quotation"),
        ("- [ ] A\n## [ ] B", "heading"),
        ("- [ ] A\n## To do\n- B", "others have boxes"),
        ("- [ ] A\n- [ ] ", "empty task"),
        ("- [ ] A\nUnindented.", "not indented"),
        ("- [ ] A\n```\ncode", "never closed"),
    ],
)
def test_what_is_left_out_is_warned_of(read, text, cause):
    plan = read(text)
    (warning,) = plan.warnings
    assert cards(plan) == [("A", None)]
    assert warning.startswith("TODO.md:2: ")
    assert cause in warning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "TODO.md: has no tasks"),
        ("Some prose.\n```\n- [ ] quoted\n```", "TODO.md: has no tasks"),
        ("- [ ] A\n\n* [ ] A ", "TODO.md:3: 'A' is already the key of the card at TODO.md:1"),
        ("- [ ] A\n```\n- [ ] B\n", "TODO.md:2: this code fence is never closed"),
        ("- [ ] A\n<!-- later\n- [ ] B\n", "TODO.md:2: this comment is never closed"),
        ("- [ ]\n  Only a body.", "TODO.md:1: the task has no title"),
        ("- [ ] A\n- [ ] café".encode("cp1252"), "TODO.md:2: is not UTF-8"),
        ("- [ ] A".encode("utf-16"), "TODO.md:1: is not UTF-8"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InvalidInput, match=message):
        read(text)


def test_too_many_cards(read, monkeypatch):
    monkeypatch.setattr(formats, "PLAN_CARDS", 2)
    with pytest.raises(InvalidInput, match=r"TODO\.md:3: a plan holds at most 2 cards"):
        read("- [ ] A\n- [ ] B\n- [ ] C")


@given(
    st.lists(st.sampled_from(["- [ ] ", "[x]", "\n", "\n", "  ", "\t", "```", "<!--", "-->", "a"]))
)
def test_any_text_gives_titled_cards_or_a_refusal_naming_the_file(read, parts):
    try:
        places = [entry.place for entry in read("".join(parts)).entries if entry.key.strip()]
    except InvalidInput as refusal:
        places = [str(refusal)]
    assert all(place.startswith("TODO.md:") for place in places)


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("- [ ] Add a bio (optional) to users\n", ["Add a bio (optional) to users"]),
        ("- [ ] Store name, bio (optional)\n", ["Store name, bio (optional)"]),
        ("- [ ] Optional: a\n- [ ] (Optional) b, c\n- [ ] d *(deferred)*\n- [ ] e\n", ["e"]),
        ("- DONE: a\n- b (done)\n- ✅ c\n- Say when done\n", ["Say when done"]),
        ("## Work\n- [ ] a\n## Success Criteria\n- [ ] All tests pass\n", ["a"]),
        ("## Acceptance criteria\n- [ ] Dates parse\n", ["Dates parse"]),
    ],
)
def test_only_what_is_said_of_the_task_itself_skips_it(read, text, titles):
    assert [title for title, _ in cards(read(text))] == titles
