"""Exactly once, whichever process dies."""

import contextlib

import psycopg
import pytest

from harness import (INTERRUPTED, SET_ASIDE, UNLOGGED_LOST, WORK, keys, raises,
                     until, upto)

BUSY = "SELECT work($1), pg_sleep(0.001)"


def test_terminated_worker_costs_no_retry(db):
    gate = db.gate(2)
    job = db.for_each(keys(3), WORK, workers=1)
    db.terminate(*gate.reached())
    gate.open()
    db.wait(job)
    assert (db.done(), db.attempts()) == (upto(3), 4)


def test_workers_terminated_at_any_moment(db):
    job = db.for_each(keys(6000), WORK, workers=3)
    for turn in range(8):
        db.until(f"SELECT count(*) > {turn * 600} FROM done")
        db.run(f"""SELECT pg_terminate_backend(pid) FROM fanout.workers
                   WHERE job = {job}""")
    db.wait(job)
    assert (db.done(), db.job(job).succeeded) == (upto(6000), 6000)


def test_terminated_launcher(private_db):
    db = private_db
    gate = db.gate()
    running = db.for_each(keys(20), WORK, workers=2)
    gate.reached(2)
    db.terminate(*db.backends("launcher"))
    later = db.submit("SELECT work(21)")
    gate.open()
    db.wait(running)
    db.wait(later)
    assert db.done() == upto(21)
    assert len(until(lambda: db.backends("launcher"))) == 1


def kill_worker(db):
    db.kill(db.until("SELECT pid FROM fanout.workers WHERE task IS NOT NULL"))


def kill_launcher(db):
    db.kill(*until(lambda: db.backends("launcher")))


@pytest.mark.parametrize("disaster", [
    kill_worker,
    kill_launcher,
    lambda db: db.restart("immediate"),
    lambda db: db.restart("fast"),
], ids=["killed worker", "killed launcher", "immediate", "fast"])
def test_job_goes_on_by_itself(private_db, disaster):
    db = private_db
    # The last task lasts until the test lets it go, through every restart.
    db.run("""CREATE TABLE hold (); INSERT INTO hold DEFAULT VALUES;
              CREATE FUNCTION held() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
                  WHILE EXISTS (TABLE hold) LOOP
                      PERFORM pg_sleep(0.01);
                  END LOOP;
              END $$""")
    job = db.for_each(keys(1500), f"{BUSY}; SELECT held() WHERE $1 = 1500",
                      workers=3)
    for progress in (200, 700):
        db.until(f"SELECT count(*) > {progress} FROM done")
        disaster(db)
    db.run("DELETE FROM hold")
    db.until("SELECT count(*) >= 1500 FROM done")
    db.wait(job)
    assert (db.done(), db.job(job).succeeded) == (upto(1500), 1500)


def test_finished_job_is_durable(private_server):
    db = private_server({"wal_writer_delay": "10s"}).database()
    job = db.for_each(keys(20), WORK)
    db.wait(job)
    before = db.job(job), db.tasks(job)
    db.restart("immediate")
    assert (db.job(job), db.tasks(job)) == before
    assert db.done() == upto(20)


def test_states_and_children_survive(private_db):
    db = private_db
    gate = db.gate()
    jobs = {action: db.submit(f"SELECT work(-1) AS {action}")
            for action in ("pause", "cancel")}
    parent = db.submit("SELECT fanout.submit('SELECT work(1)')")
    gate.reached(3)
    for action, job in jobs.items():
        db.call(action, job)
    db.restart("immediate")
    db.wait(parent)
    assert [db.job(job).state for job in jobs.values()] == [
        "paused", "cancelled"]
    assert (len(db.jobs()), db.done()) == (4, [1])


def test_non_atomic_task_is_not_run_again(private_server):
    db = private_server({"wal_writer_delay": "10s"}).database()
    gate = db.gate()
    job = db.submit("SELECT gate(); SELECT work(1)", atomic=False)
    gate.reached()
    db.restart("immediate")
    with raises(INTERRUPTED):
        db.wait(job)
    assert db.done() == []


def test_emptied_unlogged_table_fails_the_job(private_db):
    db = private_db
    db.run("CREATE UNLOGGED TABLE scratch (n int)")
    gate = db.gate(3)
    jobs = [db.for_each(keys(3), statement, workers=1) for statement in (
        "INSERT INTO scratch VALUES ($1); SELECT gate($1)",
        "SELECT count(*) FROM scratch; SELECT gate($1)",
        WORK)]
    gate.reached(3)
    db.run("CHECKPOINT")
    db.restart("immediate")
    for job in jobs[:2]:
        with raises(UNLOGGED_LOST, "unlogged"):
            db.wait(job)
    db.wait(jobs[2])
    assert db.done() == upto(3)


def test_emptied_unlogged_table_fails_a_stopped_job_at_resume(private_db):
    db = private_db
    db.run("ALTER TABLE done SET UNLOGGED")
    paused = db.halfway(lambda: db.for_each(keys(5), WORK, workers=1),
                        db.gate(3))
    db.break_keys(12)
    failed = db.for_each("VALUES (11), (12)", WORK, workers=1)
    db.wait(failed, raise_error=False)
    db.mend()
    db.run("CHECKPOINT")
    db.restart("immediate")

    for job in paused, failed:
        db.call("resume", job)
        with raises(UNLOGGED_LOST, "a crash has emptied", hint="Refill"):
            db.wait(job)
    assert db.done() == []
    for job in paused, failed:
        db.call("resume", job)
        db.wait(job)
    assert db.done() == [4, 5, 12]


def test_clean_restart_keeps_an_unlogged_table(private_db):
    db = private_db
    db.run("ALTER TABLE done SET UNLOGGED")
    gate = db.gate(3)
    job = db.for_each(keys(3), WORK, workers=1)
    gate.reached()
    db.restart("fast")
    db.wait(job)
    assert db.done() == upto(3)


def test_task_that_crashes_the_server_is_set_aside(private_db):
    db = private_db
    db.server.expect_kills = True
    db.run("""
        CREATE FUNCTION crash() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE format('COPY (SELECT) TO PROGRAM ''kill -9 %s''',
                           pg_backend_pid());
        END $$""")
    gate = db.gate()
    job = db.for_each(keys(3), f"{WORK}; SELECT crash() WHERE $1 = 2",
                      workers=1)

    def ended():
        try:
            return db.job(job).state == "failed"
        except psycopg.OperationalError:
            db.reconnect()

    with contextlib.suppress(psycopg.OperationalError):
        gate.open()
    until(ended, "the job to fail")
    with raises(SET_ASIDE):
        db.wait(job)
    assert db.done() == [1, 3]
    assert db.server.log().count("terminated by signal 9") <= 6


def test_very_brief_tasks_survive_terminated_workers(db):
    count = 60000
    gate = db.gate(1)
    job = db.for_each(keys(count), """SELECT gate(1) WHERE $1 = 30000;
                      INSERT INTO done VALUES ($1)""", workers=3)
    for milestone in (5000, 15000):
        db.until_job(job, f"succeeded > {milestone}")
        db.terminate(*db.backends("worker")[:1], 0)

    # The task at the gate keeps none of its neighbours from the others.
    db.until_job(job, "pending = 1")
    gate.open()
    db.wait(job)
    assert db.done() == upto(count)
