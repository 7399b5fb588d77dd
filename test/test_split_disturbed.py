"""split handles each row once, whatever else happens to the table."""

import random
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from harness import raises
from splits import BUMP, GATED, make_items, updates


def test_other_clients_write_throughout(db):
    # The even keys stay. Odd ones come and go, and every row moves.
    db.run("""
        CREATE TABLE items (id int PRIMARY KEY, n int, hits int, note text)
            WITH (fillfactor = 60);
        CREATE INDEX ON items (hits);
        INSERT INTO items SELECT g * 7919 % 4001, 0, 0
        FROM generate_series(1, 4000) g""")
    finished = Event()

    def write(connection, statement):
        choice = random.Random(statement)
        rounds = 0
        while not finished.is_set():
            connection.run(statement.format(2 * choice.randint(1, 2000)))
            rounds += 1
        return rounds

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, db.connect(), sql) for sql in (
            "UPDATE items SET hits = hits + 1 WHERE id = {}",
            "DELETE FROM items WHERE id = {} + 1",
            "INSERT INTO items VALUES ({} + 1, 0, 0) ON CONFLICT DO NOTHING",
            "VACUUM items")]
        try:
            db.until("SELECT sum(hits) > 0 FROM items")
            db.wait(db.call("split", f"{BUMP}, note = pg_sleep(0.001)::text",
                            chunk_rows=50, workers=3))
        finally:
            finished.set()
    hits, *_ = [writer.result() for writer in writers]
    assert db.row("""SELECT count(*) FILTER (WHERE id % 2 = 0 AND n = 1),
                            max(n), sum(hits) FROM items""") == (2000, 1, hits)


def test_row_changed_under_a_task_is_checked_again(db):
    make_items(db)
    client = db.connect()
    with client.transaction():
        client.run("UPDATE items SET note = 'keep' WHERE id = 500")
        job = db.call("split", "DELETE FROM items WHERE note IS NULL")
        db.until("SELECT blocked_by <> '{}' FROM fanout.workers "
                 "ORDER BY 1 DESC")
    db.wait(job)
    assert db.column("SELECT id FROM items") == [500]


def halfway(db):
    """A job that is paused with some of its ranges done."""
    make_items(db)
    gate = db.gate(500)
    job = db.call("split", GATED, chunk_rows=100, workers=1)
    gate.reached()
    db.call("pause", job)
    gate.open()
    db.until_job(job, "workers = 0")
    assert set(updates(db)) == {0, 1}
    return job


@pytest.mark.parametrize("change", [
    "VACUUM FULL items",
    "CLUSTER items USING items_pkey",
    "ALTER TABLE items ADD extra float DEFAULT random()",
    "ALTER TABLE items ALTER id TYPE bigint; "
    "CREATE FUNCTION gate(bigint) RETURNS int RETURN 0",
    "ALTER TABLE items DROP CONSTRAINT items_pkey",
], ids=["vacuum", "cluster", "column", "wider key", "no index"])
def test_table_is_rewritten_between_ranges(db, change):
    job = halfway(db)
    db.run(change)
    db.call("resume", job)
    db.wait(job, raise_error=False)
    if change.startswith("ALTER") and (error := db.job(job).error):
        assert "items" in error and set(updates(db)) == {0, 1}
    else:
        assert updates(db) == {1: 1000}


def test_table_is_dropped_between_ranges(db):
    job = halfway(db)
    db.run("DROP TABLE items")
    db.call("resume", job)
    with raises("42P01", "items"):
        db.wait(job)
    assert db.job(job).tasks <= 20


def test_workers_terminated_at_any_moment(db):
    make_items(db, 3000)
    job = db.call("split", f"{BUMP}, note = pg_sleep(0.001)::text",
                  chunk_rows=50, workers=3)
    for turn in range(5):
        db.until(f"SELECT count(*) > {turn * 500} FROM items WHERE n > 0")
        db.run("SELECT pg_terminate_backend(pid) FROM fanout.workers")
    db.wait(job)
    assert (db.job(job).rows, updates(db)) == (3000, {1: 3000})


@pytest.mark.parametrize("crash", [
    lambda db, pid: db.kill(pid),
    lambda db, pid: db.restart("immediate"),
], ids=["killed worker", "immediate"])
def test_crash_while_ranges_are_narrowed(private_db, crash):
    db = private_db
    make_items(db)
    db.run("""CREATE TABLE archive (id int CHECK (id % 100 <> 17),
                                    at timestamptz)""")
    gate = db.gate(650)
    job = db.call("split", """
        WITH d AS (DELETE FROM items RETURNING id, gate(id)::text)
        INSERT INTO archive SELECT id, now() FROM d""",
                  chunk_rows=100, workers=2)
    pids = gate.reached()
    db.until("SELECT count(*) > 200 FROM archive")
    crash(db, pids[0])
    with raises("23514"):
        db.wait(job)
    assert db.column("SELECT id FROM items ORDER BY id") == list(
        range(17, 1000, 100))
    assert db.row("""SELECT count(*) AS rows, count(DISTINCT id) AS ids,
                            count(DISTINCT at) AS times
                     FROM archive""") == (990, 990, 1)
    assert (db.job(job).rows, db.job(job).failed) == (990, 10)


def test_eta_under_a_row_rate_goes_by_rows(db):
    make_items(db, 100_000)
    with db.transaction():
        job = db.call("split", BUMP)
        db.call("configure", job, "max_row_rate", "1000")
    db.until_job(job, "eta BETWEEN '20 s' AND '10 min' AND rows > 1000")
    db.call("cancel", job)
