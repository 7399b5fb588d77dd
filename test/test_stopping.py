"""Timeout, cancel and shutdown stop the work, even work that resists."""

import time

import pytest

from harness import BROKEN, CANCELLED, WORK, SilentPeer, keys, raises, until

SOON = 15  # seconds


@pytest.fixture
def peer():
    with SilentPeer() as peer:
        yield peer


def read_from(db, peer):
    """A statement that hangs in connecting to the peer."""
    db.foreign_server("silent", host=peer.host, port=peer.port)
    db.run("CREATE FOREIGN TABLE far (n int) SERVER silent")
    return "TABLE far"


def test_timeout_fails_only_the_slow_task(db):
    db.gate(2)
    job = db.for_each(keys(3), WORK, timeout="1 s", workers=1)
    with raises("57014", "time"):
        db.wait(job)
    assert db.task_states(job) == ["succeeded", "failed", "succeeded"]
    assert db.done() == [1, 3]


def test_timeout_is_for_one_attempt(db):
    job = db.for_each(keys(15), "SELECT pg_sleep(0.1)", timeout="1 s",
                      workers=1)
    db.wait(job)
    assert db.job(job).succeeded == 15


def test_timeout_spans_the_commits_of_a_task(db):
    job = db.submit("""DO 'BEGIN LOOP PERFORM pg_sleep(0.02); COMMIT; END LOOP;
                       END'""", atomic=False, timeout="200 ms")
    with raises("57014"):
        db.wait(job)


def test_timeout_stops_code_that_catches_it(db):
    with raises("57014"):
        db.wait(db.submit("SELECT stubborn()", timeout="200 ms"), f"{SOON} s")


def test_cancel_stops_code_that_catches_it(db):
    job = db.submit("SELECT work(1), stubborn()")
    until(lambda: db.attempts() == 2)
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job, f"{SOON} s")
    assert (db.task(job).state, db.done()) == ("pending", [])
    assert db.rows("SELECT FROM fanout.workers WHERE task IS NOT NULL") == []


def test_attempts_never_overlap(db):
    job = db.submit("""SELECT CASE
        WHEN NOT pg_try_advisory_xact_lock(7) THEN work(-1)
        WHEN (SELECT is_called FROM attempts) THEN work(1)
        ELSE stubborn() END""", workers=2)
    until(db.attempts)
    db.call("cancel", job)
    db.call("resume", job)
    db.wait(job)
    assert db.done() == [1]


def test_timeout_stops_a_call_to_a_silent_peer(db, peer):
    job = db.submit(read_from(db, peer), timeout="1 s")
    peer.accept()
    with raises("57014"):
        db.wait(job, f"{SOON} s")


def test_cancel_stops_a_call_to_a_silent_peer(db, peer):
    job = db.submit(read_from(db, peer))
    peer.accept()
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job, f"{SOON} s")


def test_fast_shutdown_stops_both(private_db, peer):
    db = private_db
    db.submit(read_from(db, peer))
    db.submit("SELECT stubborn()")
    peer.accept()
    until(db.attempts)
    start = time.monotonic()
    db.cluster.stop("fast")
    assert time.monotonic() - start < SOON
    assert "abnormal" not in db.server.log()


def test_cancel_stops_the_tasks_of_a_job_that_stopped_early(db):
    job, _ = db.stopped_early()
    db.call("cancel", job)
    with raises(BROKEN):
        db.wait(job)
    assert db.done() == []
