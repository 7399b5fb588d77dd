"""How split sizes its ranges, and cuts those that do not go through."""

import pytest

from harness import raises
from splits import BUMP, GATED, make_items, updates


def failures(db, job):
    return {task.label: task.error_code for task in db.tasks(job)
            if task.state == "failed"}


def untouched(db):
    return db.column("SELECT id FROM items WHERE n = 0 ORDER BY id")


def test_chunk_rows(db):
    make_items(db, 20_000)
    job = db.call("split", BUMP, chunk_rows=1000)
    db.wait(job)
    sizes = [task.rows for task in db.tasks(job)]
    assert 10 <= len(sizes) <= 40 and max(sizes) <= 4000
    assert updates(db) == {1: 20_000}


def test_every_worker_gets_a_range(db):
    make_items(db, 30_000)
    gate = db.gate()
    job = db.call("split", f"{BUMP}, note = gate(id * 0)::text", workers=3)
    gate.reached(3)
    gate.open()
    db.wait(job)
    assert updates(db) == {1: 30_000}


def test_slow_rows_make_small_ranges(db):
    make_items(db, 2000)
    job = db.call("split", f"{BUMP}, note = pg_sleep(0.005)::text", workers=3)
    db.wait(job)
    assert max(task.rows for task in db.tasks(job)) <= 400  # two seconds
    assert updates(db) == {1: 2000}


def test_quick_rows_make_large_ranges(db):
    make_items(db, 200_000)
    job = db.call("split", "DELETE FROM items", workers=2)
    db.wait(job)
    assert (db.job(job).rows, updates(db)) == (200_000, {})
    assert 2 <= db.job(job).tasks <= 200


def test_small_heap_with_a_large_toast_table(db):
    make_items(db, 100)
    db.run("""ALTER TABLE items ALTER note SET STORAGE EXTERNAL;
              UPDATE items SET note = repeat('x', 400000)""")
    job = db.call("split", BUMP, workers=2)
    db.wait(job)
    assert db.job(job).tasks >= 4
    assert updates(db) == {1: 100}


@pytest.mark.parametrize("index, key", [
    ("UNIQUE INDEX ON items (id)", None),
    ("UNIQUE INDEX ON items (zone, id)", None),
    ("UNIQUE INDEX ON items (zone DESC, id DESC)", None),
    ("INDEX ON items (note)", "note"),
])
def test_no_task_scans_the_table_when_the_key_has_an_index(db, index, key):
    db.run(f"""
        CREATE TABLE items (id int NOT NULL, zone int NOT NULL, n int,
                            note text);
        INSERT INTO items SELECT g * 7919 % 20011, g % 3, 0,
                                 CASE WHEN g % 9 > 0 THEN md5(g::text) END
        FROM generate_series(1, 20000) g;
        CREATE {index};
        ANALYZE items""")

    def scans():
        db.terminate(*db.backends("worker"), 0)  # they report as they go
        db.run("SELECT pg_stat_force_next_flush()")
        return db.value("SELECT pg_stat_get_numscans('items'::regclass)")

    with db.transaction():  # planning may read all of so small a table
        job = db.call("split", BUMP, key=key, chunk_rows=5000)
        db.call("pause", job)
    before = scans()
    db.call("resume", job)
    db.wait(job)
    assert scans() == before
    assert updates(db) == {1: 20_000}


def test_key_without_an_index_makes_few_ranges(db):
    make_items(db, 100_000)
    db.run("ALTER TABLE items DROP CONSTRAINT items_pkey")
    job = db.call("split", "DELETE FROM items", key="id", workers=2)
    db.wait(job)
    assert 2 <= db.job(job).tasks <= 16
    assert updates(db) == {}


@pytest.mark.parametrize("where", ["", "WHERE id BETWEEN $1 AND $2"])
def test_range_that_times_out_is_halved(db, where):
    make_items(db, 100)
    job = db.call("split", f"{BUMP}, note = pg_sleep(0.01)::text {where}",
                  chunk_rows=1000, timeout="300 ms", workers=4)
    db.wait(job)
    assert (db.job(job).rows, updates(db)) == (100, {1: 100})
    assert db.job(job).tasks >= 4


def test_key_that_times_out_fails_alone(db):
    make_items(db, 8)
    db.gate(5)
    job = db.call("split", GATED, timeout="200 ms")
    with raises("57014"):
        db.wait(job)
    assert (failures(db, job), untouched(db)) == ({"5": "57014"}, [5])


def test_range_that_meets_a_lock_is_halved(db):
    make_items(db)
    holder = db.connect()
    with holder.transaction():
        holder.run("UPDATE items SET n = n + 10 WHERE id = 900")
        job = db.call("split", BUMP, chunk_rows=10_000)
        db.until("SELECT count(*) >= 400 FROM items WHERE n = 1")
    db.wait(job)
    assert updates(db) == {1: 999, 11: 1}


@pytest.mark.parametrize("where", ["", "WHERE id BETWEEN $1 AND $2"])
def test_bad_keys_are_named_and_the_rest_is_done(db, where):
    make_items(db)
    bad = [1, 17, 18, 640, 1000]
    db.run("ALTER TABLE items ADD CONSTRAINT bad "
           f"CHECK (n = 0 OR id <> ALL (ARRAY{bad}))")
    job = db.call("split", f"{BUMP} {where}", chunk_rows=200)
    with raises("23514"):
        db.wait(job)
    assert failures(db, job) == {str(key): "23514" for key in bad}
    assert (db.job(job).rows, untouched(db)) == (995, bad)

    db.run("ALTER TABLE items DROP CONSTRAINT bad")
    db.call("resume", job)
    db.wait(job)
    assert (db.job(job).rows, updates(db)) == (1000, {1: 1000})


def test_bad_key_of_several_columns(db):
    make_items(db)
    db.run("UPDATE items SET note = CASE WHEN id <> 5 THEN 'abc' END")
    job = db.call("split", f"{BUMP} + 0 / ((id - 1) * (id - 5))",
                  key="id, note", chunk_rows=200)
    with raises("22012"):
        db.wait(job)
    assert set(failures(db, job)) == {"(1, abc)", "NULL"}
    assert untouched(db) == [1, 5]


def test_bad_key_takes_the_rows_that_share_it(db):
    make_items(db)
    db.run("UPDATE items SET note = id / 10")
    job = db.call("split", f"{BUMP} + 0 / (id - 345)", key="note",
                  chunk_rows=200)
    with raises("22012"):
        db.wait(job)
    assert (list(failures(db, job)), untouched(db)) == (
        ["34"], list(range(340, 350)))


def test_bad_key_that_fails_only_at_commit(db):
    make_items(db)
    db.run("""CREATE TABLE copies (id int REFERENCES items INITIALLY DEFERRED);
              UPDATE items SET n = 5000 WHERE id = 17""")
    job = db.call("split", "INSERT INTO copies SELECT id + n FROM items",
                  chunk_rows=200)
    with raises("23503"):
        db.wait(job)
    assert failures(db, job) == {"17": "23503"}
    assert db.value("SELECT count(*) FROM copies") == 999


def test_skipping_a_bad_key_ends_the_job(db):
    make_items(db)
    job = db.call("split", f"{BUMP} + 0 / (id - 17)")
    db.wait(job, raise_error=False)
    (task,) = (task for task in db.tasks(job) if task.state == "failed")
    db.call("skip", job, task.id)
    db.wait(job)
    assert untouched(db) == [17]


def test_max_failures_bounds_the_narrowing(db):
    make_items(db)
    with db.transaction():
        job = db.call("split", f"{BUMP} + 0 / (id % 10)", chunk_rows=100,
                      workers=1)
        db.call("configure", job, "max_failures", "3")
    with raises("22012"):
        db.wait(job)
    assert len(failures(db, job)) == 4
    assert all(int(label) % 10 == 0 for label in failures(db, job))


def test_job_whose_every_row_is_bad_stops_early(db):
    make_items(db, 20_000)
    job = db.call("split", f"{BUMP} / n")
    with raises("22012"):
        db.wait(job)
    assert db.job(job).tasks < 2000
    assert updates(db) == {0: 20_000}


def test_percent_goes_by_rows(db):
    make_items(db)
    db.run("""CREATE INDEX ON items (n);
              UPDATE items SET n = CASE WHEN id > 100 THEN 1000 ELSE id END""")
    gate = db.gate(1000)
    job = db.call("split", "UPDATE items SET note = gate(n)", key="n",
                  chunk_rows=10, workers=1)
    gate.reached()
    row = db.job(job)
    assert row.succeeded >= 9 and row.pending <= 2
    assert 8 <= row.percent <= 12
    gate.open()
    db.wait(job)
    assert db.job(job).percent == 100


def test_ranges_cover_the_table_once(db):
    db.run("""CREATE TABLE words ("100%" text, n int);
              INSERT INTO words SELECT CASE WHEN n % 4 = 0 THEN '%s'
                                            WHEN n % 9 > 0 THEN n || '%' END, n
              FROM generate_series(1, 3000) n""")
    conditions = db.column("""SELECT format(condition, 'w.')
                              FROM fanout.ranges('words', '"100%"', 50)""")
    found = [db.column(f"SELECT n FROM words w WHERE {condition}")
             for condition in conditions]
    assert sorted(sum(found, [])) == list(range(1, 3001))
    assert 30 <= len(found) <= 60


@pytest.mark.parametrize("target, code", [
    ("id int PRIMARY KEY CHECK (id <> 17), note text", "23514"),
    ("id int, note text, UNIQUE (id)", "23505"),
    ("id int, note text NOT NULL", "23502"),
])
def test_rows_inserted_in_batches_keep_their_constraints(db, target, code):
    make_items(db)
    db.run(f"""
        UPDATE items SET note = CASE WHEN id <> 17
                                     THEN repeat(md5(id::text), id * 40) END;
        CREATE TABLE copy ({target});
        CREATE INDEX ON copy ((id + 1)) WHERE id > 3""")
    if code == "23505":
        db.run("INSERT INTO copy VALUES (17)")
    job = db.call("split", "INSERT INTO copy SELECT id, note FROM items")
    with raises(code):
        db.wait(job)
    assert (failures(db, job), db.job(job).rows) == ({"17": code}, 999)
    assert db.column("SELECT id FROM (SELECT id, note FROM items "
                     "EXCEPT TABLE copy) s WHERE id <> 17") == []
    db.run("SET enable_seqscan = off")
    assert db.column(
        "SELECT id FROM copy WHERE id + 1 = 501 AND id > 3") == [500]
