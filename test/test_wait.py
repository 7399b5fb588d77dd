"""wait returns only on success, and never hangs on itself."""

import pytest

from harness import (
    CANCELLED, PAUSED, TIMED_OUT, WORK, fanout, keys, raises, until, upto)

WAIT = "CALL fanout.wait(fanout.submit('SELECT work(1)'))"


def procedure(options=""):
    return f"""CREATE PROCEDURE p() LANGUAGE plpgsql {options}
               AS $$ BEGIN {WAIT}; END $$"""


@pytest.mark.parametrize("sql", [
    WAIT,
    f"DO $$ BEGIN {WAIT}; END $$",
    "DO $$ BEGIN CALL p(); END $$",
    f"""DO $$ DECLARE n int; BEGIN
        FOR n IN SELECT 1 FROM pg_class LIMIT 1 LOOP {WAIT}; END LOOP;
        END $$""",
], ids=["top level", "DO", "nested procedure", "FOR loop"])
def test_commits_and_then_holds_no_snapshot(db, sql):
    db.run(procedure())
    gate, waiter = db.gate(), db.connect()
    waiting = waiter.background(sql)
    gate.reached()
    db.until(f"""SELECT backend_xmin IS NULL AND backend_xid IS NULL
                 FROM pg_stat_activity WHERE pid = {waiter.pid}""")
    assert not waiting.done()
    gate.open()
    waiting.result()
    assert db.done() == [1]


def test_extended_protocol(db):
    db.raw.execute("CALL fanout.wait(fanout.for_each(%s, %s))",
                   [keys(3), WORK])
    assert db.done() == upto(3)


def test_caller_goes_on_and_sees_the_result(db):
    db.run(f"""DO $$ BEGIN
               TRUNCATE done;
               {WAIT};
               INSERT INTO done SELECT key + 1 FROM done;
               END $$""")
    assert db.done() == [1, 2]


@pytest.mark.parametrize("options, sql", [
    ("", f"DO $$ BEGIN {WAIT}; EXCEPTION WHEN no_data_found THEN END $$"),
    ("", f"DO $$ BEGIN EXECUTE $q${WAIT}$q$; END $$"),
    ("", f"SELECT 1; {WAIT}"),
    ("SECURITY DEFINER", "CALL p()"),
    ("SET work_mem = '8MB'", "CALL p()"),
], ids=["EXCEPTION", "EXECUTE", "two statements", "definer", "SET"])
def test_refuses_a_job_that_it_cannot_commit(db, options, sql):
    db.run(procedure(options))
    with raises("25001", hint="EXCEPTION"):
        db.run(sql)
    assert db.jobs() == []


def test_refuses_a_job_of_its_transaction_block(db):
    with raises("25001"), db.transaction():
        db.wait(db.submit("SELECT work(1)"))
    assert db.jobs() == []


@pytest.mark.parametrize("mode", [
    "ISOLATION LEVEL READ COMMITTED", "ISOLATION LEVEL REPEATABLE READ",
    "ISOLATION LEVEL SERIALIZABLE", "READ ONLY"])
def test_committed_job_inside_a_transaction_block(db, mode):
    gate, waiter = db.gate(), db.connect()
    job = db.submit("SELECT work(1)")
    waiter.run(f"BEGIN {mode}; SELECT FROM broken")
    waiting = waiter.background(f"CALL fanout.wait({job})")
    gate.open()
    waiting.result()
    assert db.done() == [1]


def test_worker_blocked_by_the_waiter(db):
    waiter = db.connect()
    waiter.run("BEGIN; TRUNCATE done")
    job = db.submit("SELECT work(1)")
    with raises("40P01"):
        waiter.wait(job)
    waiter.run("ROLLBACK")
    db.wait(job)
    assert db.done() == [1]


def test_worker_blocked_by_the_waiter_through_a_third(db):
    waiter = db.connect()
    waiter.run("BEGIN; SELECT FROM done")
    third = db.connect().background("TRUNCATE done")
    db.until("SELECT NOT bool_and(granted) FROM pg_locks "
             "WHERE relation = 'done'::regclass")
    with raises("40P01"):
        waiter.wait(db.submit("SELECT work(1)"))
    third.result()
    db.until_done([1])


def test_worker_blocked_by_a_session_lock_of_the_waiter(db):
    db.run("SELECT pg_advisory_lock(1)")
    with raises("40P01"):
        db.run(WAIT)


def test_task_that_waits_for_its_own_job(db):
    with raises("40P01"):
        db.wait(db.submit("CALL fanout.wait(fanout.job('me'))",
                          atomic=False, name="me"))


def test_timeout_leaves_the_job_running(db):
    gate = db.gate()
    job = db.submit("SELECT work(1)")
    with raises(TIMED_OUT, "still running"):
        db.wait(job, "50 ms")
    db.wait(job, "50 ms", raise_error=False)
    gate.open()
    db.wait(job)
    assert (db.done(), db.attempts()) == ([1], 1)


def test_progress_notice_and_ctrl_c(db):
    gate, waiter = db.gate(), db.connect()
    waiting = waiter.background(WAIT)
    until(lambda: waiter.notices, "a progress notice")
    waiter.raw.cancel()
    with raises("57014", hint="still running"):
        waiting.result()
    gate.open()
    db.until_done([1])


@pytest.mark.parametrize("action, sqlstate", [
    ("pause({})", PAUSED),
    ("cancel({})", CANCELLED),
    ("drop_job({}, force => true)", "42704"),
])
def test_waiter_learns_that_the_job_was_stopped(db, action, sqlstate):
    job = db.for_each(keys(5000), "SELECT pg_sleep(0.02)", workers=1)
    waiting = db.connect().background(f"CALL fanout.wait({job})")
    db.run("SELECT fanout." + action.format(job))
    with raises(sqlstate):
        waiting.result()


@pytest.mark.parametrize("action, state", [
    ("pause", "paused"), ("cancel", "cancelled"), (None, "failed")])
def test_raise_error_false_is_quiet(db, action, state):
    db.break_keys(1)
    with db.transaction():
        job = db.submit("SELECT work(1)")
        if action:
            db.call(action, job)
    db.wait(job, raise_error=False)
    assert db.job(job).state == state


def test_unknown_job(db):
    with raises("42704"):
        db.wait(404)
    with raises("22004"):
        db.wait(None)


def test_every_waiter_wakes(db):
    gate = db.gate()
    job = db.submit("SELECT work(1)")
    waiting = [db.connect().background(f"CALL fanout.wait({job})")
               for _ in range(5)]
    gate.open()
    assert [w.result().statusmessage for w in waiting] == ["CALL"] * 5


def test_wait_refuses_an_uncommitted_change_to_a_child(db):
    gate = db.gate()
    db.submit("SELECT " + fanout("for_each", keys(3), WORK, workers=1),
              name="parent")
    gate.reached()
    parent, child = (job.id for job in db.jobs())
    db.call("pause", child)
    gate.open()
    until(lambda: not db.backends("worker"))
    with raises("25001"), db.transaction():
        db.call("resume", child)
        db.wait(parent)


def test_wait_sees_that_its_lock_keeps_the_pool_from_a_child(server, db):
    server.set("fanout.max_workers", 1)
    db.run("CREATE TABLE locked (n int)")
    gate = db.gate()
    job = db.submit(f"SELECT work(1), {fanout('submit', 'SELECT 1')}")
    gate.reached()
    other = db.submit("INSERT INTO locked VALUES (1)")
    db.call("configure", other, "priority", "5")
    with raises("40P01"), db.transaction():
        db.run("LOCK locked")
        gate.open()
        db.wait(job)
