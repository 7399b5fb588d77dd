"""Bad input gets a SQLSTATE that names the cause, and leaves no job behind."""

import pytest

from harness import WORK, fanout, keys, raises

REFUSED = {
    "22023": [
        fanout("submit", ""),
        fanout("submit", " -- nothing\n ;"),
        fanout("for_each", "", WORK),
        fanout("for_each", keys(1), " "),
        fanout("submit", "SELECT", workers=0),
        fanout("for_each", keys(1), WORK, workers=-1),
        fanout("submit", "SELECT", retries=-1),
        fanout("submit", "SELECT", timeout="-1 s"),
    ],
    "22004": [
        fanout("submit", None),
        fanout("for_each", None, WORK),
        fanout("pause", None),
        fanout("job", None),
    ],
    "42601": [
        fanout("submit", "SELEC 1"),
        fanout("submit", "SELECT 1; SELEC 2"),
        fanout("for_each", "SELEC 1", WORK),
        fanout("for_each", keys(1), "SELEC $1"),
    ],
    "42P01": [
        fanout("submit", "DELETE FROM nowhere"),
        fanout("for_each", "TABLE nowhere", WORK),
        fanout("for_each", keys(0), "INSERT INTO nowhere VALUES ($1)"),
    ],
    "42P02": [
        fanout("submit", WORK),
        fanout("for_each", keys(1), "SELECT work($2)"),
    ],
    "42804": [
        fanout("for_each", "SELECT now()", "INSERT INTO done VALUES ($1)"),
    ],
    "42883": [
        fanout("for_each", "SELECT 'one'", WORK),
        fanout("submit", "CALL nothing()"),
    ],
    "22012": [
        fanout("for_each", "SELECT 1 / (3000 - generate_series(1, 3000))",
               WORK),
    ],
    "42704": [
        *(fanout(action, 404) for action in
          ("pause", "resume", "cancel", "retry", "drop_job")),
        fanout("skip", 404, 1),
        fanout("configure", 404, "workers", "1"),
        fanout("job", "nameless"),
    ],
}


@pytest.mark.parametrize("sqlstate", REFUSED)
def test_refused(db, sqlstate):
    for call in REFUSED[sqlstate]:
        print(call)
        with raises(sqlstate):
            db.run(f"SELECT {call}")
    assert db.jobs() == []


def test_temporary_table(db):
    db.run("CREATE TEMP TABLE mine (n int)")
    for statement in ("INSERT INTO mine VALUES (1)",
                      "DELETE FROM done WHERE key IN (TABLE mine)"):
        with raises("0A000", "mine"):
            db.submit(statement)
    assert db.jobs() == []


def test_temporary_table_that_hides_a_real_one(db):
    db.run("CREATE TEMP TABLE done (n int)")
    with raises("0A000", "temporary"):
        db.for_each(keys(1), "INSERT INTO done VALUES ($1)")


def test_copy_from_stdin(db):
    with raises("0A000"):
        db.wait(db.submit("COPY done FROM STDIN"))
    with raises("0A000"):
        db.wait(db.for_each("VALUES ('COPY done FROM STDIN')"))


def test_read_only_transaction(db):
    db.run("SET default_transaction_read_only = on")
    with raises("25006"):
        db.submit("SELECT")
    assert db.jobs() == []


def test_without_preloading(private_server):
    db = private_server(preload=False).empty_database()
    with raises("55000", hint="shared_preload_libraries.*pg_fanout"):
        db.run("CREATE EXTENSION pg_fanout")
        db.submit("SELECT")
