import random

import pytest

from kanproof.plans import matching


def task(title, *headings, id=None, done=False):
    return matching.Task(title=title, id=id, headings=headings, is_finished=done, has_box=True)


def is_same(was, now, stable_ids=False):
    return bool(matching.match([was], [now], stable_ids=stable_ids))


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("Add a parser", "Add a parser."),
        ("Add a parser", "**add the `parser`**"),
        ("Add teh parser", "Add the parser"),
        ("Add a prser", "Add a parser"),
        ("Add test", "Add tests"),
        ("Add a login page", "Add a simple login page"),
        ("Add a log in page", "Add a login page"),
        ("3. Parse dates", "4. Parse dates"),
        ("Fix crash when saving an empty seed list", "Repair crash when saving an empty seed list"),
        ("添加登录页面", "添加登录页面。"),
    ],
)
def test_a_light_rewording_is_the_same_task(was, now):
    assert is_same(task(was, done=True), task(now))


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("Add test 1", "Add test 2"),
        ("Add test", "Add test 2"),
        ("Add feature A", "Add feature B"),
        ("Write part one of the long user guide", "Write part two of the long user guide"),
        ("Add a login page", "Add a logout page"),
        ("Add CSV export", "Add CSV import"),
        ("Add CSV export", "Add CSV export tests"),
        ("Implement export of seed lists to CSV", "Document export of seed lists to CSV"),
        ("Convert JSON to CSV", "Convert CSV to JSON"),
        ("Add bindings for C++", "Add bindings for C#"),
        ("Create the model and its tests in a.py", "Create the model and its tests in b.py"),
        ("Add the banner to every page of the site", "Remove the banner to every page of the site"),
        ("添加登录页面", "添加登出页面"),
    ],
)
def test_a_title_that_asks_for_something_else_is_another_task(was, now):
    assert not is_same(task(was), task(now))


def test_sections_and_ids():
    finished = task("Write tests", "API", done=True)
    assert not is_same(finished, task("Write tests", "CLI"))
    assert is_same(finished, task("Write tests", "The API"))
    assert is_same(finished, task("Write tests", "Done", done=True))
    assert is_same(task("Write tests", "Todo"), task("Write tests", "Doing"))
    assert is_same(task("Parse", id="T003"), task("Parse", id="T004"))
    assert not is_same(task("Parse", id="T003"), task("Print", id="T003"))
    assert is_same(task("Parse", id="S-3"), task("Print", id="S-3"), stable_ids=True)
    assert not is_same(task("Parse", id="S-3"), task("Parse", id="S-4"), stable_ids=True)


def test_a_shuffled_and_reworded_plan_is_matched_with_few_comparisons(monkeypatch):
    draw, compared = random.Random(1), []
    titles = ["".join(draw.choices("abcdefghijklmnop", k=9)) for _ in range(1000)]
    old = [task(f"Add {title} support") for title in titles]
    new = {task(f"{each.title} soon"): each for each in draw.sample(old, len(old))}
    unrelated = [task(f"Add {title[::-1]} support") for title in titles[:100]]
    real = matching.is_reworded
    monkeypatch.setattr(matching, "is_reworded", lambda *two: compared.append(1) or real(*two))
    assert matching.match(old, [*unrelated, *new], stable_ids=False) == new
    assert len(compared) < 10 * len(old)
