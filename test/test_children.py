"""A job submitted by a task is its child."""

import pytest

from harness import (
    BROKEN, CANCELLED, PAUSED, WORK, fanout, keys, raises, until, upto)

CHILD = fanout("for_each", keys(3), WORK, workers=1)
SUBMIT = f"SELECT {CHILD}"
SUBMIT_AND_WAIT = f"CALL fanout.wait({CHILD})"


def child_of(db, job):
    return db.until(f"SELECT id FROM fanout.jobs WHERE parent = {job}")


def test_task_waits_for_its_child_without_a_worker(db):
    gate = db.gate()
    job = db.submit(SUBMIT, workers=1)
    gate.reached()
    assert (db.job(job).state, db.task(job).state) == ("running", "waiting")
    assert db.column("""SELECT job FROM fanout.workers WHERE task IS NOT NULL
                     """) == [child_of(db, job)]
    gate.open()
    db.wait(job)
    assert (db.task(job).state, db.done()) == ("succeeded", upto(3))


def test_identical_children_are_taken_as_meant(db):
    db.wait(db.for_each(keys(2), f"SELECT {CHILD}, {CHILD}"))
    assert db.done() == sorted(upto(3) * 4)


def test_grandchildren(db):
    db.wait(db.submit("SELECT " + fanout("submit", SUBMIT)))
    assert db.done() == upto(3)
    assert [job.state for job in db.jobs()] == ["succeeded"] * 3


def test_children_that_finish_together_or_have_no_keys(db):
    children = ", ".join(fanout("for_each", keys(n), WORK) for n in (0, 1, 1))
    job = db.for_each(keys(30), f"SELECT {children}")
    db.wait(job)
    assert (db.job(job).succeeded, db.done()) == (30, [1] * 60)


def test_failed_task_leaves_no_child(db):
    with raises("22012"):
        db.wait(db.submit(f"{SUBMIT}; SELECT 1 / count(*) FROM done"))
    assert (len(db.jobs()), db.attempts()) == (1, 0)


def test_child_rolled_back_inside_the_task(db):
    db.wait(db.submit(f"""DO $$ BEGIN PERFORM {CHILD}; RAISE 'undo';
                          EXCEPTION WHEN raise_exception THEN END $$"""))
    assert (len(db.jobs()), db.attempts()) == (1, 0)


@pytest.mark.parametrize("statement, atomic", [
    (SUBMIT, True), (SUBMIT_AND_WAIT, False)], ids=["atomic", "waiting"])
def test_resume_continues_the_failed_child(db, statement, atomic):
    db.break_keys(2)
    job = db.submit(statement, atomic=atomic)
    with raises(BROKEN, "broken: 2"):
        db.wait(job)
    db.mend()
    db.call("resume", job)
    db.wait(job)
    assert (len(db.jobs()), db.done(), db.attempts()) == (2, upto(3), 4)


def test_pause_reaches_the_child(db):
    gate = db.gate()
    job = db.submit(SUBMIT)
    gate.reached()
    db.call("pause", job)
    gate.open()
    db.until_job(child_of(db, job),
                 "state = 'paused' AND succeeded = 1 AND workers = 0")
    assert db.attempts() == 1
    db.call("resume", job)
    db.wait(job)
    assert (len(db.jobs()), db.done()) == (2, upto(3))


@pytest.mark.parametrize("statement, atomic", [
    (SUBMIT, True), (SUBMIT_AND_WAIT, False)], ids=["atomic", "waiting"])
def test_cancel_reaches_the_child(db, statement, atomic):
    gate = db.gate(2)
    job = db.submit(statement, atomic=atomic)
    gate.reached()
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job)
    until(lambda: not gate.held(), "the child to stop")
    assert db.job(child_of(db, job)).state == "cancelled"
    gate.open()
    db.call("resume", job)
    db.wait(job)
    assert (len(db.jobs()), db.done()) == (2, upto(3))


def test_drop_job_reaches_the_child(db):
    gate = db.gate()
    job = db.submit(SUBMIT)
    gate.reached()
    db.call("drop_job", job, force=True)
    until(lambda: not gate.held(), "the child to stop")
    assert db.jobs() == []


def test_waiting_task_goes_on_after_its_child(db):
    db.wait(db.submit(
        f"{SUBMIT_AND_WAIT}; INSERT INTO done SELECT count(*) + 1 FROM done",
        atomic=False, workers=1))
    assert db.done() == upto(4)


def test_atomic_task_cannot_wait_for_its_child(db):
    with raises("25001"):
        db.wait(db.submit(SUBMIT_AND_WAIT))


def test_waiting_tasks_do_not_count_towards_the_cap(db):
    db.server.set("fanout.max_workers", 1)
    db.wait(db.for_each(keys(3), SUBMIT_AND_WAIT, atomic=False))
    assert db.done() == sorted(upto(3) * 3)


def test_waiting_tasks_never_deadlock_a_stock_server(private_db):
    db = private_db
    db.run("""
        CREATE PROCEDURE descend(n int, depth int) LANGUAGE plpgsql AS $$
        BEGIN
            IF depth = 0 THEN
                PERFORM work(n);
            ELSE
                CALL fanout.wait(fanout.submit(
                    format('CALL descend(%s, %s)', n, depth - 1), false));
            END IF;
        END $$""")
    db.wait(db.for_each(keys(20), "CALL descend($1, 3)", atomic=False,
                        workers=20))
    assert db.done() == upto(20)


def test_pause_does_not_fail_a_task_that_waits_for_its_child(db):
    gate = db.gate()
    child = fanout("for_each", keys(3), WORK, workers=1)
    job = db.submit(f"CALL fanout.wait({child})", atomic=False)
    gate.reached()
    db.call("pause", job)
    gate.open()
    db.until(f"SELECT count(*) = 0 FROM fanout.workers WHERE job <> {job}")
    with raises(PAUSED):
        db.wait(job)
    db.call("resume", job)
    db.wait(job)
    assert db.done() == [1, 2, 3]


def test_dropping_the_last_unfinished_child_ends_its_parent(db):
    db.gate()
    child = fanout("submit", "SELECT work(1)", name="child")
    job = db.submit(f"SELECT {child}; SELECT 1 / 0", atomic=False)
    db.until_job(job, "failed = 1")
    db.call("skip", job, 1)
    db.until(f"SELECT count(*) = 0 FROM fanout.workers WHERE job = {job}")
    db.call("drop_job", db.call("job", "child"), force=True)
    db.wait(job)
