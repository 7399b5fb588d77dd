"""Failures are loud, and some of them are tried again."""

import re
from datetime import timedelta

import pytest

from harness import (
    BROKEN, FLAKY, INTERRUPTED, WORK, keys, raises, until)


def test_failed_task_does_not_stop_the_others(db):
    db.break_keys(2, 4)
    job = db.for_each(keys(5), WORK)
    with raises(BROKEN):
        db.wait(job)
    row = db.job(job)
    assert (row.state, row.succeeded, row.failed) == ("failed", 3, 2)
    assert "this key is broken" in row.error
    assert (db.done(), db.attempts()) == ([1, 3, 5], 5)


def test_wait_raises_the_first_failure(db):
    job = db.for_each(
        "VALUES (701, '1'), (702, '0') UNION ALL "
        "SELECT generate_series(801, 816), 'x'",
        "SELECT 1 / $2::int", workers=1)
    for _ in range(2):
        with raises("22012") as caught:
            db.wait(job)
        message = caught.value.diag.message_primary
        assert "division by zero" in message and "(702, 0)" in message
        assert re.search(r"\b17\b", message)


def test_failure_is_recorded_and_logged(db):
    db.break_keys(1)
    job = db.submit("SELECT work(1)")
    db.wait(job, raise_error=False)
    task = db.task(job)
    assert (task.state, task.attempts) == ("failed", 1)
    assert task.error_code == BROKEN
    assert task.error_message == "this key is broken: 1"
    assert task.error_detail == "It is listed as such."
    assert "work(integer)" in task.error_context
    until(lambda: "this key is broken: 1" in db.server.log())


def test_failure_at_commit(db):
    db.run("ALTER TABLE done ADD UNIQUE (key) DEFERRABLE INITIALLY DEFERRED")
    job = db.for_each("VALUES (1), (1), (2)", WORK, workers=1)
    with raises("23505"):
        db.wait(job)
    assert db.task_states(job) == ["succeeded", "failed", "succeeded"]
    assert db.done() == [1, 2]


def test_retries_until_success(db):
    job = db.submit("SELECT flaky(2)", retries=5)
    db.wait(job)
    task, row = db.task(job), db.job(job)
    assert (task.state, task.attempts, db.attempts()) == ("succeeded", 3, 3)
    assert (row.succeeded, row.failed, row.error) == (1, 0, None)


def test_retries_run_out_after_growing_delays(db):
    job = db.submit("SELECT flaky(100)", retries=2)
    with raises(FLAKY):
        db.wait(job)
    row = db.job(job)
    assert (db.task(job).attempts, db.attempts()) == (3, 3)
    assert row.finished_at - row.submitted_at > timedelta(milliseconds=600)


def test_delayed_task_shows_its_next_attempt(db):
    db.break_keys(1)
    job = db.for_each(keys(3), WORK, retries=100, workers=1)
    db.until_done([2, 3])
    db.until(f"""SELECT state = 'pending' AND next_attempt_at > now()
                 FROM fanout.tasks WHERE job = {job} AND id = 1""")
    db.mend()
    db.until_done([1, 2, 3])


@pytest.mark.parametrize("sqlstate", ["40001", "40P01"])
def test_transient_error_costs_no_retry(db, sqlstate):
    db.wait(db.submit(f"SELECT flaky(2, '{sqlstate}')"))
    assert db.attempts() == 3


def test_tasks_that_deadlock_each_other(db):
    db.run("""SET deadlock_timeout = '50ms';
              CREATE TABLE t AS SELECT generate_series(1, 2) AS id, 0 AS n""")
    gate = db.gate()
    job = db.for_each(keys(2), """UPDATE t SET n = n + 1 WHERE id = $1;
                                  SELECT gate();
                                  UPDATE t SET n = n + 1 WHERE id <> $1""",
                      workers=2)
    gate.reached(2)
    gate.open()
    db.wait(job)
    assert db.column("SELECT n FROM t") == [2, 2]


def test_task_that_always_loses_its_worker(db):
    job = db.for_each("""VALUES ('SELECT work(1)'),
        ('SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)'),
        ('SELECT work(3)')""", workers=1)
    with raises(INTERRUPTED):
        db.wait(job)
    assert db.done() == [1, 3]


def test_unbroken_run_of_failures_stops_the_job(db):
    job = db.for_each(keys(1000), "SELECT flaky(1000)", workers=1)
    with raises(FLAKY):
        db.wait(job)
    row = db.job(job)
    assert row.state == "failed" and 100 <= row.failed < 200
    assert row.failed + row.pending == 1000


def test_scattered_failures_do_not(db):
    job = db.for_each(keys(300), "SELECT 1 / ($1 % 2)", workers=1)
    with raises("22012"):
        db.wait(job)
    assert (db.job(job).succeeded, db.job(job).failed) == (150, 150)


def test_dropped_procedure_fails_only_its_job(db):
    with db.transaction():
        doomed = db.submit("CALL work_after_commit(1)", atomic=False)
        other = db.submit("SELECT work(2)")
        db.run("DROP PROCEDURE work_after_commit")
    with raises("42883", "work_after_commit"):
        db.wait(doomed)
    db.wait(other)
    assert db.done() == [2]


def test_an_error_with_one_of_our_codes_is_not_taken_for_a_crash(db):
    """fanout.wait raises FO005 in a task whose child was set aside."""
    job = db.submit("SELECT flaky(1, 'FO005')", atomic=False)
    with raises("FO005", "not this time"):
        db.wait(job)
