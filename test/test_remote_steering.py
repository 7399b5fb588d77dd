"""Stopping, delaying and governing jobs on another server."""

import psycopg
import pytest

from harness import CANCELLED, SilentPeer, raises, until, upto
from remotes import SERVER
from splits import make_items
from test_governor import FLAG, create_flag, held

pytest_plugins = ["remotes"]

QUERY_CANCELED = "57014"


# Stopping

@pytest.mark.parametrize("atomic", [True, False])
def test_cancel_and_timeout_leave_no_query_running(db, far, atomic):
    job = far.submit("SELECT stubborn()", atomic=atomic)
    until(far.there.attempts, "the task")
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job)
    far.until_quiet()

    with raises(QUERY_CANCELED):
        db.wait(far.submit("SELECT stubborn()", atomic=atomic,
                           timeout="200 ms"))
    far.until_quiet()


def test_terminated_worker_leaves_no_query_running(db, far):
    gate = far.there.gate()
    job = far.each(1)
    (pid,) = gate.reached()
    db.terminate(*db.column("SELECT pid FROM fanout.workers"))
    until(lambda: pid not in gate.held(), "the query to end")
    gate.open()
    db.wait(job)
    assert far.there.done() == [1]


def test_silent_peer(db, far):
    cancelled, timed = far.paused(1), far.paused(2, timeout="200 ms")
    with SilentPeer() as peer:
        far.reach_at(peer.port)
        db.call("resume", cancelled)
        peer.accept()
        db.call("cancel", cancelled)
        db.until("SELECT count(task) = 0 FROM fanout.workers")

        db.call("resume", timed)
        with raises(QUERY_CANCELED):
            db.wait(timed)

        db.run("SET statement_timeout = '200 ms'")
        with raises(QUERY_CANCELED):
            far.submit("SELECT")
        db.run("RESET statement_timeout")


@pytest.mark.parametrize("action", ["resume", "drop_job"])
def test_silent_peer_does_not_keep_a_job_from_its_owner(db, far, action):
    gate = far.there.gate(2)
    job = far.each(2, workers=1)
    gate.reached()
    with SilentPeer() as peer:
        far.reach_at(peer.port)
        db.call("cancel", job)
        peer.accept()  # to clear the marks
        db.run("SET lock_timeout = '2 s'")
        db.call(action, job)
    assert "cancelled" not in [row.state for row in db.jobs()]


# Outages

def test_outage_delays_the_job(db, private_far):
    far, there = private_far, private_far.there
    gate = there.gate(3)
    job = far.each(20, workers=2)
    gate.reached()
    there.cluster.stop()
    db.until_job(job, f"waiting_for ~ '{SERVER}'")
    with pytest.raises(psycopg.OperationalError, match=SERVER):
        far.submit("SELECT")
    db.wait(db.submit("SELECT work(1)"))
    assert db.job(job).failed == 0
    there.restart()
    db.wait(job)
    assert there.done() == upto(20)
    far.until_no_marks()


def test_remote_out_of_connections(db, far):
    far.there.run(f"ALTER ROLE {far.role} CONNECTION LIMIT 2")
    gate = far.there.gate()
    job = far.each(30, workers=6)
    gate.reached()
    until(lambda: "too many connections" in far.there.server.log(),
          "a refused connection")
    gate.open()
    db.wait(job)
    assert far.there.done() == upto(30)


# The governor

def governed(far, count, setting, value):
    job = far.paused(count)
    far.db.call("configure", job, setting, value)
    far.db.call("resume", job)
    return job


def test_pause_when_asks_the_server(db, far):
    create_flag(far.there)
    job = governed(far, 3, "pause_when", FLAG)
    held(db, job, "^pause_when$")
    far.there.run("ALTER TABLE flag RENAME TO gone")
    held(db, job, "^pause_when: .*flag")
    assert far.there.done() == []
    far.there.run("CREATE TABLE flag AS SELECT false AS up")
    db.wait(job)


def test_pause_when_cannot_write_there(db, far):
    job = governed(far, 1, "pause_when", "SELECT nextval('attempts') < 0")
    held(db, job, "^pause_when: .*read-only")


def test_max_lag_looks_at_the_servers_standbys(db, private_far,
                                               private_server):
    far, there = private_far, private_far.there
    standby = private_server(standby_of=there.server).attach(there.name)
    there.until("SELECT replay_lsn IS NOT NULL FROM pg_stat_replication")
    job = governed(far, 3, "max_lag", "64kB")
    held(db, job, "^max_lag: .*pg_(monitor|read_all_stats)")

    standby.run("SELECT pg_wal_replay_pause()")
    make_items(there, 5000)
    there.run(f"GRANT pg_monitor TO {far.role}")
    held(db, job, "^max_lag$")
    assert there.done() == []
    standby.run("SELECT pg_wal_replay_resume()")
    db.wait(job)
