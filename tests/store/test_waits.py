"""What cards waited for before a column said so is carried over."""

import pytest

from kanproof.store import schema

BEFORE_AND_AFTER = {
    ("landing", None, None): (None, None),
    ("landing", "The disk is full.", None): ("repair", None),
    ("landing", "CI is running.", "transient"): ("forge", None),
    ("done", "It waits for a deploy.", "transient"): ("forge", None),
    ("blocked", "The mirror is down.", "transient"): (None, "transient"),
}


@pytest.mark.sqlite_only
def test_the_migration_says_what_each_card_waits_for(harness, monkeypatch):
    db, before = harness.person.db, schema.MIGRATIONS.index("0012_waits")
    for row in BEFORE_AND_AFTER:
        sql = "UPDATE cards SET status = ?, reason = ?, block_kind = ? WHERE id = ?"
        db.execute(sql, (*row, harness.create()))
    monkeypatch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[: before + 1])
    db.execute(f"ALTER TABLE cards DROP COLUMN waits_for; PRAGMA user_version = {before}")

    with schema.connect(db.path) as upgraded:
        found = upgraded.execute("SELECT waits_for, block_kind FROM cards ORDER BY seq")

    assert found == list(BEFORE_AND_AFTER.values())
