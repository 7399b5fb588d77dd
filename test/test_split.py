"""split as a job: its forms, its session, its refusals, and explain."""

import re

import psycopg
import pytest

from harness import CANCELLED, fanout, raises, upto
from splits import BUMP, CAUGHT, GATED, REFUSED, make_items, updates


@pytest.fixture(autouse=True)
def items(db):
    make_items(db)


def explain(connection, *args, **named):
    return "\n".join(
        connection.column("SELECT " + fanout("explain", *args, **named)))


def test_job_and_tasks(db):
    statement = f"{BUMP} WHERE id % 2 = 0"
    job = db.call("split", statement, chunk_rows=100, name="bump")
    db.wait(job)
    row, tasks = db.job(job), db.tasks(job)
    assert (row.kind, row.name, row.statement, row.rows) == (
        "split", "bump", statement, 500)
    assert (len(tasks), sum(task.rows for task in tasks)) == (row.tasks, 500)
    assert all(re.fullmatch(r"[\[(].*, .*\)", task.label) for task in tasks)
    assert updates(db) == {0: 500, 1: 500}


def test_split_is_transactional(db):
    with db.transaction(rollback=True):
        db.call("split", BUMP)
    with db.transaction():
        db.run("DROP TABLE items")
        make_items(db, 2000)
        job = db.call("split", BUMP, chunk_rows=200)
    db.wait(job)
    assert (len(db.jobs()), updates(db)) == (1, {1: 2000})
    assert db.job(job).tasks > 1


def test_rows_added_before_the_commit_are_covered(db):
    with db.transaction():
        job = db.call("split", BUMP, chunk_rows=200)
        db.run("INSERT INTO items VALUES (-5, 0), (5000, 0)")
    db.wait(job)
    assert updates(db) == {1: 1002}


def test_as_a_child(db):
    job = db.submit("SELECT " + fanout("split", BUMP, chunk_rows=100))
    db.wait(job)
    assert (db.job(job).rows, updates(db)) == (1000, {1: 1000})


def test_repeat_is_refused(db):
    gate = db.gate(700)
    job = db.call("split", GATED, chunk_rows=100, workers=1)
    gate.reached()
    with raises("42710", hint="resume.*drop_job"):
        db.call("split", GATED, chunk_rows=100)
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job)
    with raises("42710", hint="resume.*drop_job"):
        db.call("split", GATED, chunk_rows=300)
    gate.open()
    db.call("resume", job)
    db.wait(job)
    assert updates(db) == {1: 1000}
    db.wait(db.call("split", GATED, chunk_rows=100))
    assert updates(db) == {2: 1000}


def test_now_is_fixed_at_submit(db):
    db.run("""
        CREATE TABLE stamps (given timestamptz[], statement timestamptz,
                             defaulted timestamptz DEFAULT now(),
                             triggered timestamptz);
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.triggered := now(); RETURN NEW; END';
        CREATE TRIGGER stamp BEFORE INSERT ON stamps
        FOR EACH ROW EXECUTE FUNCTION stamp()""")
    job, now = db.row("SELECT {}, now()".format(fanout("split", """
        INSERT INTO stamps
        SELECT ARRAY[now(), current_timestamp, transaction_timestamp(),
                     localtimestamp], statement_timestamp()
        FROM items""", chunk_rows=100)))
    db.wait(job)
    stamps = db.row("SELECT DISTINCT * FROM stamps")
    assert {*stamps.given, stamps.defaulted, stamps.triggered} == {now}
    assert all(task.finished_at > now for task in db.tasks(job))


def test_the_literal_now_is_fixed_too(db):
    db.wait(db.call("split", "UPDATE items SET note = timestamptz 'now'",
                    chunk_rows=100, workers=3))
    assert db.value("SELECT count(DISTINCT note) FROM items") == 1


def test_each_row_draws_its_own_sequence_value(db):
    db.run("CREATE TABLE copies (serial serial PRIMARY KEY, id int)")
    for statement in ("UPDATE items SET n = nextval('attempts')",
                      "INSERT INTO copies (id) SELECT id FROM items"):
        db.wait(db.call("split", statement, chunk_rows=100))
    assert updates(db) == dict.fromkeys(upto(1000), 1)
    assert db.column("SELECT id FROM copies ORDER BY id") == upto(1000)


def test_bounds_as_parameters(db):
    job = db.call("split", f"{BUMP} WHERE id BETWEEN $1 AND $2",
                  chunk_rows=100)
    db.wait(job)
    assert (db.job(job).rows, updates(db)) == (1000, {1: 1000})
    assert db.job(job).tasks > 1


@pytest.mark.parametrize("key", [
    "id", "id * 9e15::bigint", "md5(id::text)", "md5(id::text)::uuid",
    "id / 7.0", "id / 300"])
def test_bounds_for_a_procedure(db, key):
    db.run(f"""
        CREATE TABLE keyed AS SELECT {key} AS k, id FROM items;
        ALTER TABLE keyed ALTER k SET NOT NULL;
        CREATE INDEX ON keyed (k);
        CREATE PROCEDURE handle(first anyelement, last anyelement)
        LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO done SELECT id FROM keyed
            WHERE k BETWEEN first AND last;
        END $$""")
    job = db.call("split", "CALL handle($1, $2)", "keyed", "k", 100)
    db.wait(job)
    assert db.done() == upto(1000)
    assert db.job(job).tasks > 1


def test_bounds_lift_the_checks(db):
    db.wait(db.call("split", """
        INSERT INTO done SELECT count(*) FROM items
        WHERE id BETWEEN $1 AND $2""", "items", chunk_rows=100))
    assert sum(db.done()) == 1000


def test_bounds_of_an_empty_table(db):
    db.run("TRUNCATE items")
    job = db.call("split", "SELECT work(generate_series($1, $2))", "items")
    db.wait(job)
    assert db.done() == []


@pytest.mark.parametrize("statement, cause", [
    ("UPDATE items SET id = -id", "key"),
    ("UPDATE items SET n = (SELECT max(n) FROM items)", "reads"),
    ("INSERT INTO done SELECT id FROM items LIMIT 5", "LIMIT"),
    ("INSERT INTO done SELECT count(*) FROM items", "(?i)aggregat"),
    ("DELETE FROM done", "key"),
], ids=["key", "read", "limit", "aggregate", "no key"])
def test_refusal_names_the_cause(db, statement, cause):
    with raises(REFUSED, cause, hint=".") as caught:
        db.call("split", statement)
    text = explain(db, statement)
    assert text.startswith("Refused: ")
    assert caught.value.diag.message_hint in text
    assert db.jobs() == []


@pytest.mark.parametrize("arbiter", ["ctid", "tableoid", "other"])
def test_conflict_on_what_is_no_column_is_refused(db, arbiter):
    db.run("CREATE TABLE other (id int PRIMARY KEY)")
    with raises(REFUSED, "ON CONFLICT"):
        db.call("split", "INSERT INTO other (id) SELECT id FROM items "
                f"ON CONFLICT ({arbiter}) DO NOTHING")


@pytest.mark.parametrize("action", [
    "NEW.id := -NEW.id", "NEW.n := (SELECT max(n) + 1 FROM items)",
], ids=["key", "read"])
def test_what_is_caught_while_running_stops_the_job(db, action):
    db.run(f"""
        CREATE FUNCTION sly() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.id = 500 THEN {action}; END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER sly BEFORE UPDATE ON items
        FOR EACH ROW EXECUTE FUNCTION sly()""")
    job = db.call("split", BUMP, chunk_rows=100, workers=1, retries=2)
    with raises(CAUGHT):
        db.wait(job)
    assert (db.job(job).failed, db.job(job).pending > 0) == (1, True)
    assert db.value("SELECT n FROM items WHERE id = 500") == 0

    db.run("DROP TRIGGER sly ON items")
    db.call("resume", job)
    db.wait(job)
    assert updates(db) == {1: 1000}


def test_independent_does_not_lift_every_check(db):
    for statement in ("UPDATE items SET id = id + 1000",
                      "INSERT INTO done SELECT id FROM items LIMIT 5"):
        with raises(REFUSED):
            db.call("split", statement, independent=True)


def test_explain(db):
    db.run("SET default_transaction_read_only = on")
    text = explain(db, f"{BUMP} WHERE note IS NULL", chunk_rows=100)
    assert re.search(r"^Table: .*items", text, re.M)
    assert re.search(r"^Key: .*\bid\b", text, re.M)
    assert 5 <= int(re.search(r"^Ranges: (\d+)", text, re.M)[1]) <= 20
    assert re.search(r"^Task: .*UPDATE items.*note IS NULL", text, re.M | re.S)
    assert (db.jobs(), updates(db)) == ([], {0: 1000})


def test_explain_runs_nothing(db):
    explain(db, f"{BUMP}, note = work(id)::text WHERE flaky(1) IS NULL")
    assert db.attempts() == 0


def test_source_is_the_largest_table_unless_named(db):
    db.run("CREATE TABLE few (k int PRIMARY KEY); INSERT INTO few VALUES (1)")
    statement = "INSERT INTO done SELECT id FROM few JOIN items ON k = n"
    assert re.search("Table: .*items", explain(db, statement))
    assert re.search("Table: .*few", explain(db, statement, "public.few"))


def test_role_with_just_the_statements_privileges(db):
    role = db.role()
    db.run(f"GRANT SELECT (id, n), UPDATE (n) ON items TO {role}")
    user = db.connect(role)
    user.wait(user.call("split", BUMP, chunk_rows=100))
    assert updates(db) == {1: 1000}


def test_role_with_privileges_on_the_view_or_parent_only(db):
    role = db.role()
    db.run(f"""
        CREATE TABLE child () INHERITS (items);
        INSERT INTO child SELECT * FROM items;
        CREATE VIEW half AS SELECT * FROM items WHERE id > 500;
        GRANT SELECT, UPDATE ON half TO {role}""")
    user = db.connect(role)
    user.wait(user.call("split", "UPDATE half SET n = n + 1", chunk_rows=100))
    db.run(f"GRANT SELECT, UPDATE ON items TO {role}")
    user.wait(user.call("split", BUMP, chunk_rows=100))
    assert updates(db) == {1: 1000, 2: 1000}


def test_role_without_privileges(db):
    role = db.role()
    user = db.connect(role)
    with raises("42501"):
        explain(user, BUMP)
    db.run(f"GRANT SELECT ON items TO {role}")
    with raises("42501"):
        user.wait(user.call("split", BUMP, chunk_rows=100))
    assert all(job.tasks <= 20 for job in db.jobs())
    assert updates(db) == {0: 1000}


def test_bounds_show_no_key_that_row_security_hides(db):
    role = db.role()
    db.run(f"""
        UPDATE items SET id = id + 7770000 WHERE id > 300;
        GRANT SELECT, UPDATE ON items TO {role};
        ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY low ON items USING (id <= 300);
        ANALYZE items""")
    user = db.connect(role)
    job = user.call("split", BUMP, chunk_rows=50)
    user.wait(job)
    assert "777" not in explain(user, BUMP, chunk_rows=50)
    assert not any("777" in task.label for task in user.tasks(job))
    assert updates(db) == {0: 700, 1: 300}


@pytest.mark.parametrize("key", [None, "id, note"])
def test_look_alikes_in_the_search_path_go_unused(db, key):
    db.run("""
        CREATE SCHEMA decoy;
        CREATE DOMAIN decoy.int4 AS bool;
        CREATE DOMAIN decoy.text AS bool""")
    for type_name in ("int4", "text"):
        db.run(f"""CREATE FUNCTION decoy.wrong({type_name}, {type_name})
                   RETURNS bool LANGUAGE plpgsql AS 'BEGIN ASSERT false; END'
                """)
        for operator in ("<", "<=", "=", ">=", ">", "<>"):
            db.run(f"""
                CREATE OPERATOR decoy.{operator} (FUNCTION = decoy.wrong,
                    LEFTARG = {type_name}, RIGHTARG = {type_name})""")
    db.run("""ALTER TABLE items ADD CHECK (id <> 17 OR n = 0);
              UPDATE items SET note = id""")
    user = db.connect()
    user.run("SET search_path = decoy, pg_catalog, public")
    with raises("23514"):
        user.wait(user.call("split", BUMP, key=key, chunk_rows=100))
    assert updates(db) == {0: 1, 1: 999}


BETWEEN = f"{BUMP} WHERE id BETWEEN $1 AND $2"
BAD_INPUT = {
    "22004": [fanout("split", None)],
    "22023": [
        fanout("split", ""),
        fanout("split", f"{BUMP}; {BUMP}"),
        fanout("split", BUMP, chunk_rows=0),
        fanout("split", BUMP, chunk_rows=-1),
        fanout("split", BUMP, workers=0),
        fanout("split", BETWEEN, key="id, n"),
        fanout("split", "SELECT $1 || $2", "items", "note"),
        fanout("split", "SELECT work($1), work($2)"),
        fanout("explain", BUMP, chunk_rows=0),
    ],
    "42601": [fanout("split", "UPDATE items"), fanout("explain", "DELET")],
    "42703": [
        fanout("split", "UPDATE items SET nothing = 1"),
        fanout("split", BUMP, key="nothing"),
        fanout("split", BUMP, key='"ID"'),
    ],
    "42P01": [
        fanout("split", "DELETE FROM nowhere"),
        fanout("split", BUMP, "nowhere"),
        fanout("split", BETWEEN, "nowhere"),
        fanout("split", BETWEEN, "-"),
        fanout("ranges", "7"),
    ],
    "42P02": [fanout("split", f"{BETWEEN} AND n = $3")],
    REFUSED: [
        fanout("split", "TABLE items"),
        fanout("split", "VACUUM items"),
        fanout("split", "DELETE FROM items WHERE CURRENT OF c"),
        fanout("split", "INSERT INTO done DEFAULT VALUES"),
        fanout("split", "DELETE FROM mine"),
    ],
}


@pytest.mark.parametrize("sqlstate", BAD_INPUT)
def test_bad_input(db, sqlstate):
    db.run("CREATE TEMP TABLE mine (k int PRIMARY KEY)")
    for call in BAD_INPUT[sqlstate]:
        print(call)
        with raises(sqlstate):
            db.run(f"SELECT {call}")
    assert db.jobs() == []


@pytest.mark.parametrize("options", [
    *({"key": key} for key in (
        "", "id,", "id + 1", "ctid", "doc", "id) OR (true", '"id')),
    *({"relation": name} for name in (
        "", "done", "attempts", "items_pkey", "items; SELECT 1")),
], ids=str)
def test_unusable_key_or_relation(db, options):
    db.run("ALTER TABLE items ADD doc json")
    with pytest.raises(psycopg.Error) as caught:
        db.call("split", BUMP, **options)
    assert caught.value.sqlstate[:2] in ("0A", "22", "42"), caught.value
    assert db.jobs() == []
