"""split of an INSERT ... SELECT from a table with no key."""

import pytest

from copies import CHECK, ROWS, assert_rows, contents, items
from harness import raises
from splits import REFUSED, Twins

SETUP = f"""
    CREATE TABLE items AS {items(1, ROWS)} UNION ALL {items(1, 40)};
    CREATE TABLE copied (id int, n int, pad text)"""
INSERT = "INSERT INTO copied SELECT * FROM items"
CHANGE = f"""UPDATE items SET n = 1 WHERE id IN (45, {ROWS});
             DELETE FROM items WHERE id = 1;
             INSERT INTO items {items(1001, 1030)}"""


@pytest.fixture
def held(local):
    """A job that is held half way, and its gate."""
    db = local.db
    db.run(f"{SETUP}; ALTER TABLE copied ADD {CHECK}")
    gate = db.gate(ROWS // 2)
    job = db.call("split", INSERT, chunk_rows=20, workers=1)
    gate.reached()
    return job, gate


def test_result_equals_the_single_statement(db):
    setup = f"""{SETUP};
        CREATE TABLE names AS SELECT g % 5 AS k, g::text AS name
            FROM generate_series(1, 7) g;
        CREATE TABLE parts (LIKE items) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (1) TO (90);
        CREATE TABLE high PARTITION OF parts DEFAULT;
        INSERT INTO parts TABLE items;
        CREATE TABLE parent AS TABLE items;
        CREATE TABLE child () INHERITS (parent);
        INSERT INTO child TABLE items;
        ANALYZE items, names, parts, parent, child"""
    twins = Twins(db.dsn, setup)
    for statement in (
            INSERT,
            "INSERT INTO copied (pad, id) SELECT now(), -i.id FROM items i "
            "WHERE id < 9 OR id > 150",
            "INSERT INTO copied SELECT id, k, name FROM items "
            "LEFT JOIN names ON k = id % 9",
            "INSERT INTO copied SELECT * FROM parts",
            "INSERT INTO copied SELECT * FROM parent",
            "INSERT INTO copied SELECT * FROM ONLY parent"):
        job = twins.compare(statement, chunk_rows=40)
        assert job.kind == "split" and job.tasks > 3
    twins.close()


def test_what_blocks_cannot_do_is_refused(db):
    db.run(SETUP)
    for statement, cause in [
            ("UPDATE items SET n = 1", "key"),
            ("DELETE FROM items", "key"),
            (f"{INSERT} LIMIT 5", "LIMIT"),
            ("INSERT INTO copied SELECT DISTINCT * FROM items", "DISTINCT"),
            ("INSERT INTO copied SELECT id FROM items GROUP BY id",
             "(?i)group|aggregat"),
            (f"{INSERT} WHERE id NOT IN (SELECT id FROM copied)", "read")]:
        with raises(REFUSED, cause, hint="."):
            db.call("split", statement)
    assert db.jobs() == []


def test_explain_shows_blocks(db):
    db.run(SETUP)
    assert "ctid" in str(db.column(f"SELECT fanout.explain('{INSERT}')"))


def test_rows_that_move_meanwhile_are_inserted_once(local, held):
    job, gate = held
    before = contents(local.db, "items")
    local.db.run(CHANGE)
    gate.open()
    local.db.wait(job)
    assert_rows(contents(local.db, "copied"), before)


def test_lost_snapshot(local, held):
    job, gate = held
    local.db.run(f"INSERT INTO copied {items(-3, -1)}")
    local.pause(job, gate)
    local.db.run(CHANGE)
    local.finish(job)
    local.assert_same(f"(TABLE items UNION ALL {items(-3, -1)})")
    assert local.db.job(job).rows == local.count("items")


def test_cancelled_job_is_not_repeated_and_goes_on(local, held):
    job, gate = held
    local.db.call("cancel", job)
    local.until_released(job)
    gate.open()
    with raises("42710"):
        local.db.call("split", INSERT, chunk_rows=20, workers=1)
    local.finish(job)
    local.assert_same()
