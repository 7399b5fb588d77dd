"""What an atomic task may not do, and what atomic => false changes."""

import pytest

from harness import BROKEN, CANCELLED, INTERRUPTED, keys, raises

HINT = "atomic => false"
COMMITTING = "CALL work_after_commit(1)"


@pytest.mark.parametrize("statement, sqlstate", [
    ("SELECT work(1); COMMIT", "2D000"), ("VACUUM done", "25001")])
def test_visible_commit_is_refused_at_submit(db, statement, sqlstate):
    with raises(sqlstate, hint=HINT):
        db.submit(statement)
    assert db.jobs() == []


def test_hidden_commit_fails_the_task(db):
    job = db.submit(COMMITTING)
    with raises("2D000", hint=HINT):
        db.wait(job)
    job = db.for_each("VALUES ('REINDEX SCHEMA public')")
    with raises("25001", hint=HINT):
        db.wait(job)
    assert db.done() == []


def test_procedure_that_commits(db):
    db.break_keys(2)
    job = db.for_each(keys(3), "CALL work_after_commit($1)", atomic=False)
    with raises(BROKEN):
        db.wait(job)
    assert db.done() == [-3, -2, -1, 1, 3]


def test_maintenance_commands(db):
    db.wait(db.submit("CREATE INDEX CONCURRENTLY i ON done (key); VACUUM done",
                      atomic=False))
    assert db.value("""SELECT indisvalid FROM pg_index
                       WHERE indexrelid = 'i'::regclass""")
    db.until("SELECT pg_stat_get_vacuum_count('done'::regclass) = 1")


def test_script_runs_statement_by_statement(db):
    db.break_keys(5)
    job = db.submit("""SELECT work(1);
                       BEGIN; SELECT work(2); ROLLBACK;
                       BEGIN; SELECT work(3); COMMIT;
                       BEGIN; SELECT work(4); SELECT work(5); COMMIT;
                       SELECT work(6)""", atomic=False)
    with raises(BROKEN):
        db.wait(job)
    assert db.done() == [1, 3]


@pytest.mark.parametrize("action", ["retry", "resume"])
def test_interrupted_task_runs_again_only_when_asked(db, action):
    gate = db.gate()
    job = db.submit(COMMITTING, atomic=False)
    db.terminate(*gate.reached())
    gate.open()
    with raises(INTERRUPTED):
        db.wait(job)
    assert db.done() == [-1]
    db.call(action, job)
    db.wait(job)
    assert db.done() == [-1, -1, 1]


def test_interrupted_task_uses_its_retries(db):
    gate = db.gate()
    job = db.submit(COMMITTING, atomic=False, retries=1)
    db.terminate(*gate.reached())
    gate.open()
    db.wait(job)
    assert db.done() == [-1, -1, 1]


def test_no_free_attempts(db):
    with raises("40001"):
        db.wait(db.submit("SELECT flaky(1, '40001')", atomic=False))
    assert db.attempts() == 1


def test_repeat_after_a_cancel_is_refused(db):
    gate = db.gate()
    job = db.for_each(keys(1), COMMITTING, atomic=False)
    gate.reached()
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job)
    with raises("42710"):
        db.for_each(keys(1), COMMITTING, atomic=False)


@pytest.fixture
def far(db):
    """The foreign table `far`, which is the table `done`."""
    db.foreign_server("here")
    db.run("""CREATE FOREIGN TABLE far (key int) SERVER here
              OPTIONS (table_name 'done')""")


def test_atomic_task_may_read_a_foreign_table(db, far):
    db.run("INSERT INTO done VALUES (1), (2), (3); CREATE TABLE near (n int)")
    db.wait(db.for_each(
        "TABLE far", "INSERT INTO near SELECT * FROM far WHERE key = $1"))
    assert db.column("TABLE near ORDER BY 1") == [1, 2, 3]


def test_writing_a_foreign_table_needs_atomic_false(db, far):
    db.run("""CREATE VIEW over_far AS TABLE far;
              CREATE TABLE parted (key int) PARTITION BY LIST (key);
              CREATE FOREIGN TABLE part PARTITION OF parted DEFAULT
                  SERVER here OPTIONS (table_name 'done')""")
    for statement in ("INSERT INTO far VALUES (1)", "DELETE FROM far",
                      "INSERT INTO over_far VALUES (1)",
                      "INSERT INTO parted VALUES (1)",
                      "DO 'BEGIN INSERT INTO far VALUES (1); END'"):
        print(statement)
        with raises("0A000", hint=HINT):
            db.wait(db.submit(statement))
    db.wait(db.submit("INSERT INTO far VALUES (2)", atomic=False))
    assert db.done() == [2]
