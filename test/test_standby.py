"""Standbys: they show jobs, run none, and take over when promoted."""

import time

import pytest

from harness import WORK, keys, raises, upto


@pytest.fixture
def primary(private_db):
    return private_db


@pytest.fixture
def standby(private_server, primary):
    """The same database on a synchronous standby."""
    server = private_server(standby_of=primary.server)
    primary.server.set("synchronous_commit", "remote_apply")
    primary.server.set("synchronous_standby_names", "*")
    primary.until("SELECT sync_state = 'sync' FROM pg_stat_replication")
    return server.attach(primary.name)


def finish_without(standby, primary):
    """Let a job do its last work while the standby is down."""
    gate = primary.gate(3)
    job = primary.for_each(keys(3), WORK, workers=1)
    gate.reached()
    standby.cluster.stop()
    gate.open()
    primary.until("""SELECT true FROM pg_stat_activity WHERE
                     wait_event = 'SyncRep' AND backend_type ~ '^pg_fanout'""")
    return job


def test_standby_shows_jobs_and_refuses_changes(primary, standby):
    job = primary.for_each(keys(3), WORK)
    primary.wait(job)
    standby.until_job(job, "state = 'succeeded' AND succeeded = 3")
    assert standby.task_states(job) == ["succeeded"] * 3
    assert standby.rows("TABLE fanout.workers") == []
    for call in (["submit", "SELECT"], ["for_each", keys(1), WORK],
                 ["cancel", job], ["drop_job", job],
                 ["configure", job, "workers", "1"]):
        with raises("25006"):
            standby.call(*call)


def test_job_is_not_finished_until_the_standby_has_it(primary, standby):
    job = finish_without(standby, primary)
    assert primary.job(job).state == "running"
    standby.cluster.start()
    primary.wait(job)
    primary.cluster.stop("immediate")
    standby.cluster.promote()
    standby.reconnect()
    assert (standby.job(job).state, standby.done()) == ("succeeded", upto(3))


def test_fast_shutdown_without_the_standby(primary, standby):
    finish_without(standby, primary)
    start = time.monotonic()
    primary.cluster.stop("fast")
    assert time.monotonic() - start < 15


def test_promoted_standby_finishes_the_job(primary, standby):
    gate = primary.gate(3)
    job = primary.for_each(keys(5), WORK, workers=1)
    gate.reached()
    primary.cluster.stop("immediate")
    standby.cluster.promote()
    standby.until_done(upto(5))
    standby.wait(job)
