"""submit: one statement in the background, as part of a transaction."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BROKEN, WORK, keys, raises, until, upto


def test_statement_runs_in_a_worker(db):
    db.wait(db.submit("""
        CREATE TABLE seen AS SELECT backend_type FROM pg_stat_activity
        WHERE pid = pg_backend_pid()"""))
    assert db.value("TABLE seen") == "pg_fanout worker"


def test_submitter_need_not_stay(db):
    submitter = db.connect()
    submitter.submit("SELECT work(1)")
    submitter.close()
    db.until_done([1])


def test_script_may_use_what_it_creates(db):
    db.wait(db.submit("CREATE TABLE t (n int); INSERT INTO t VALUES (7);"))
    assert db.value("TABLE t") == 7


def test_script_is_one_transaction(db):
    db.break_keys(2)
    with raises(BROKEN):
        db.wait(db.submit("SELECT work(1); SELECT work(2)"))
    assert db.done() == []


def test_procedure_with_a_result(db):
    db.run("""CREATE PROCEDURE p(INOUT n int) LANGUAGE plpgsql
              AS 'BEGIN PERFORM work(n); END'""")
    db.wait(db.for_each(keys(3), "CALL p($1)"))
    assert db.done() == upto(3)


def test_rollback_leaves_nothing(db):
    with db.transaction(rollback=True):
        db.submit("SELECT work(1)")
    with db.transaction():
        with db.transaction(rollback=True):
            db.submit("SELECT work(2)")
        job = db.submit("SELECT work(3)")
    db.wait(job)
    assert (len(db.jobs()), db.done(), db.attempts()) == (1, [3], 1)


def test_late_commit_with_a_low_id(db):
    slow = db.connect()
    with slow.transaction():
        slow.submit("SELECT work(1)")
        db.wait(db.submit("SELECT work(2)"))
        assert db.attempts() == 1
    db.until_done([1, 2])


def test_a_hundred_clients_at_once(db):
    def submit(key, client):
        with client.transaction():
            with client.transaction(rollback=key == 101):
                client.submit(f"SELECT work({key})")
        client.close()

    clients = [db.connect() for _ in range(101)]
    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(submit, upto(101), clients))
    db.until("SELECT bool_and(state = 'succeeded') FROM fanout.jobs")
    assert db.done() == upto(100)


def test_name_is_taken_until_the_job_ends(db):
    gate = db.gate()
    first = db.submit("SELECT work(1)", name="nightly")
    with raises("42710", "nightly"):
        db.submit("SELECT work(2)", name="nightly")
    db.call("pause", first)
    with raises("42710", "nightly"):
        db.for_each(keys(1), WORK, name="nightly")
    db.call("resume", first)
    gate.open()
    db.wait(first)
    assert db.call("job", "nightly") == first
    second = db.submit("SELECT work(2)", name="nightly")
    assert db.call("job", "nightly") == second


def test_two_transactions_cannot_take_one_name(db):
    db.gate()
    with db.transaction():
        db.submit("SELECT work(1)", name="nightly")
        rival = db.connect().background(
            "SELECT fanout.submit('SELECT work(2)', name => 'nightly')")
    with raises("42710"):
        rival.result()


def test_notify_is_delivered(db):
    heard = []
    db.raw.add_notify_handler(lambda notify: heard.append(notify.payload))
    db.run("LISTEN news")
    db.for_each(keys(2), "SELECT pg_notify('news', $1::text)")
    until(lambda: db.run("SELECT") and sorted(heard) == ["1", "2"])


@pytest.mark.parametrize("clock", ["now()", "statement_timestamp()"])
def test_time_advances_from_task_to_task(db, clock):
    db.run("CREATE TABLE times (at timestamptz)")
    db.wait(db.for_each(
        keys(5), f"INSERT INTO times SELECT {clock} FROM pg_sleep(0.001)",
        workers=1))
    assert db.value("SELECT count(DISTINCT at) FROM times") == 5


def test_busy_worker_reports_statistics(db):
    db.for_each(keys(5000), "SELECT work($1), pg_sleep(0.02)", workers=1)
    db.until("SELECT pg_stat_get_tuples_inserted('done'::regclass) > 0")
