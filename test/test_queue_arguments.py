"""Arguments are coerced as in a function call, and bad input is refused."""

import pytest

from harness import WORK, fanout, raises
from queues import create, enqueue

TYPES = """
    CREATE TYPE pair AS (id int, amount numeric);
    CREATE TYPE mood AS ENUM ('calm', 'cross');
    CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0)"""

ARGUMENTS = {
    "bigint": ["1", "2::int2", "'3'", "NULL", "NULL::int"],
    "float8": ["0.1::float8 + 0.2", "1.5", "'NaN'", "1e-300"],
    "text": ["''", "'it''s {\"a\", \\ NULL} ü'", "'NULL'", "'x'::varchar(3)",
             "'x'::char(3)", "(SELECT string_agg(md5(n::text), '') "
             "FROM generate_series(1, 9000) n)"],
    "bytea": [r"'\x00ff'"],
    "timestamptz": ["'03/02/2030 04:05:06.789'", "date '2030-02-03'"],
    "interval": ["'-1 day -2 hours'"],
    "jsonb": ["'{\"a\": [1, null]}'"],
    "bigint[]": ["ARRAY[1, NULL]", "'[2:3]={4,5}'", "'{}'"],
    "mood": ["'cross'"],
    "positive": ["7", "'8'"],
    "pair": ["ROW(1, 2)", "ROW(NULL, '2.50')", "'(3,4)'", "(5, 6)::pair",
             "NULL"],
}


def test_arguments_arrive_as_in_a_function_call(db):
    db.run(f"{TYPES}; CREATE TABLE got (way text, value text)")
    client = db.connect()
    client.run("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo';"
               "SET IntervalStyle = sql_standard; SET extra_float_digits = 0")
    for name, values in ARGUMENTS.items():
        db.run(f"""
            CREATE FUNCTION take(text, {name}) RETURNS void LANGUAGE sql
            SET DateStyle = ISO SET TimeZone = UTC SET extra_float_digits = 1
            SET IntervalStyle = postgres
            AS 'INSERT INTO got VALUES ($1, $2::text)'""")
        job = db.call("create_queue", name, "SELECT take('queue', $1)",
                      [name], workers=1)
        for value in values:
            client.run(f"SELECT take('call', {value}::{name}), "
                       f"fanout.enqueue('{name}', {value})")
        db.wait(job)
        db.call("close", job)
    queue, call = (
        db.column(f"SELECT value FROM got WHERE way = '{way}' ORDER BY 1")
        for way in ("queue", "call"))
    assert queue == call


def test_no_arguments_and_many(db):
    none = create(db, "SELECT work(0)", "{}")
    many = db.call("create_queue", "wide", "SELECT work($40)", ["int"] * 40)
    enqueue(db)
    db.call("enqueue", "wide", *range(1, 41))
    db.wait(none)
    db.wait(many)
    assert db.done() == [0, 40]


def test_bad_requests(db):
    db.run(TYPES)
    job = create(db, "SELECT", "{int, positive, pair}")
    for sqlstate, call in [
        ("42883", "enqueue('q')"),
        ("42883", "enqueue('q', 1, 1)"),
        ("42883", "enqueue_at('q', now(), 1, 1, NULL, 1)"),
        ("42804", "enqueue('q', 'one'::text, 1, NULL)"),
        ("42804", "enqueue('q', 1::bigint, 1, NULL)"),
        ("42804", "enqueue('q', 1, 1, 1)"),
        ("22P02", "enqueue('q', 'one', 1, NULL)"),
        ("22P02", "enqueue('q', 1, 1, '(1')"),
        ("23514", "enqueue('q', 1, 0, NULL)"),
        ("23502", "enqueue('q', 1, NULL, NULL)"),
        ("42704", "enqueue('nameless', 1, 1, NULL)"),
        ("22004", "enqueue(NULL, 1, 1, NULL)"),
        ("22004", "enqueue_at('q', NULL, 1, 1, NULL)"),
        ("42704", "grant_queue('nameless', 'postgres')"),
        ("22004", "grant_queue('q', NULL)"),
        ("42704", "close(404)"),
    ]:
        print(call)
        with raises(sqlstate):
            db.run(f"SELECT fanout.{call}")
    db.run("SET default_transaction_read_only = on")
    with raises("25006"):
        enqueue(db, 1, 1, None)
    assert db.tasks(job) == []


@pytest.mark.parametrize("row", ["ROW(1)", "ROW(1, 2, 3)", "ROW(now(), 2)"])
def test_row_of_the_wrong_shape(db, row):
    db.run(TYPES)
    create(db, "SELECT", "{pair}")
    with raises("42804"):
        db.run(f"SELECT fanout.enqueue('q', {row})")


def test_bad_definitions(db):
    good = {"queue": "q", "statement": WORK, "types": "{int, text}"}
    for sqlstate, change in [
        ("22004", {"queue": None}),
        ("22004", {"statement": None}),
        ("22004", {"types": None}),
        ("22023", {"types": "{int, NULL}"}),
        ("22023", {"statement": " "}),
        ("22023", {"order_by": "{0}"}),
        ("22023", {"order_by": "{3}"}),
        ("22023", {"unique_by": "{-1}"}),
        ("22023", {"unique_by": "{1, 3}"}),
        ("22023", {"workers": 0}),
        ("42883", {"types": "{text}"}),
        ("42601", {"statement": "SELEC"}),
        ("42P01", {"on_success": "TABLE nowhere"}),
        ("42P02", {"statement": "SELECT $3"}),
        ("42P02", {"on_success": "SELECT $3"}),
        ("42P02", {"on_error": "SELECT $6"}),
        ("42704", {"tablespace": "nowhere"}),
    ]:
        print(change)
        with raises(sqlstate):
            db.run("SELECT " + fanout("create_queue", **good | change))
    assert db.jobs() == []


def test_other_jobs_are_not_queues(db):
    db.gate()
    job = db.submit("SELECT work(1)", name="q")
    with raises("42704"):
        enqueue(db)
    with raises("42809"):
        db.call("close", job)
    with raises("22023"):
        db.call("configure", job, "on_error", "SELECT")


def pending_rows(db, nested):
    """A paused queue and for_each, each with a row of o whose b is 3."""
    db.run("CREATE TYPE wrap AS (rows o[]); CREATE DOMAIN nest AS wrap")
    row = "ROW(1, 2, 3)::o"
    value, kind, b = ((f"ROW(ARRAY[{row}])::nest", "nest", "($1).rows[1].b")
                      if nested else (row, "o", "($1).b"))
    with db.transaction():
        jobs = [create(db, f"SELECT work({b})", [kind]),
                db.for_each(f"SELECT {value}", f"SELECT work({b})")]
        db.run(f"SELECT fanout.enqueue('q', {value})")
        for job in jobs:
            db.call("pause", job)
    return jobs


@pytest.mark.parametrize("nested", [False, True])
def test_row_whose_columns_have_shifted_is_not_misread(server, db, nested):
    db.run("CREATE TABLE o (id int, a int, b int)")
    jobs = pending_rows(db, nested)
    db.run("ALTER TABLE o DROP a, ADD c int")
    if nested:  # a dump leaves no trace of the dropped column
        db = server.restore(db)
    for job in jobs:
        for attempts, again in enumerate(["resume", "retry"], 1):
            db.call(again, job)
            db.wait(job, raise_error=False)
            task = db.task(job)
            assert (task.state, task.attempts, task.error_code) == (
                "failed", attempts, "42804")
            assert "has other columns" in task.error_message
            assert "(1,2,3)" in task.label
    assert db.done() == []


def test_columns_that_were_dropped_before_do_no_harm(server, db):
    db.run("CREATE TABLE o (id int, gone int, a int, b int);"
           "ALTER TABLE o DROP gone")
    jobs = pending_rows(db, nested=False)
    for side in server.restore(db), db:
        for job in jobs:
            side.call("resume", job)
            side.wait(job)
        assert side.done() == [3, 3]
