"""pause, resume, cancel, retry, skip and drop_job."""

import pytest

from harness import (
    BROKEN, CANCELLED, PAUSED, WORK, fanout, keys, raises, until, upto)


@pytest.fixture
def failed(db):
    """A job of five tasks, of which the second and the fourth have failed."""
    db.break_keys(2, 4)
    job = db.for_each(keys(5), WORK)
    with raises(BROKEN):
        db.wait(job)
    return job


def test_pause_lets_running_tasks_finish(db):
    gate = db.gate()
    job = db.for_each(keys(10), WORK, workers=2)
    gate.reached(2)
    db.call("pause", job)
    gate.open()
    db.until_job(job, "succeeded = 2 AND workers = 0")
    with raises(PAUSED):
        db.wait(job)
    assert (db.job(job).pending, db.attempts()) == (8, 2)
    db.call("resume", job)
    db.wait(job)
    assert (db.done(), db.attempts()) == (upto(10), 10)


def test_cancel_stops_running_tasks(db):
    gate = db.gate(3)
    job = db.for_each(keys(4), WORK, workers=1)
    gate.reached()
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job)
    assert gate.held() == []
    assert db.task_states(job) == ["succeeded"] * 2 + ["pending"] * 2
    assert db.done() == [1, 2]
    gate.open()
    db.call("resume", job)
    db.wait(job)
    assert (db.done(), db.attempts()) == (upto(4), 5)


def test_actions_take_effect_only_at_commit(db):
    gate = db.gate()
    job = db.for_each(keys(3), WORK, workers=1)
    gate.reached()
    for action in ("pause({})", "cancel({})", "drop_job({}, true)"):
        with db.transaction(rollback=True):
            db.run("SELECT fanout." + action.format(job))
    with db.transaction(), db.transaction(rollback=True):
        db.call("cancel", job)
    gate.open()
    db.wait(job)
    assert (db.done(), db.attempts()) == (upto(3), 3)


def test_repeating_an_action_does_nothing(db):
    db.gate()
    job = db.submit("SELECT work(1)")
    db.until_job(job, "state = 'running'")
    for action, state in (("resume", "running"), ("pause", "paused"),
                          ("cancel", "cancelled")):
        for _ in range(2):
            db.call(action, job)
            assert db.job(job).state == state


def test_succeeded_job_cannot_be_steered(db):
    job = db.submit("SELECT work(1)")
    db.wait(job)
    for action in ("resume", "pause", "cancel"):
        with raises("55000"):
            db.call(action, job)
    assert db.job(job).state == "succeeded"


def test_steering_back_and_forth_loses_nothing(db):
    gate = db.gate(1000)
    job = db.for_each(keys(1000), "SELECT work($1), pg_sleep(0.001)",
                      workers=3)
    for turn, action in enumerate(["pause", "cancel"] * 8):
        db.until(f"SELECT count(*) > {turn * 50} FROM done")
        db.call(action, job)
        db.call("resume", job)
    gate.open()
    db.wait(job)
    assert db.done() == upto(1000)


@pytest.mark.parametrize("action", ["resume", "retry"])
def test_only_failed_tasks_run_again(db, failed, action):
    db.mend()
    db.call(action, failed)
    db.wait(failed)
    row = db.job(failed)
    assert (row.succeeded, row.failed, row.error) == (5, 0, None)
    assert (db.done(), db.attempts()) == (upto(5), 7)


def test_retry_of_one_task(db, failed):
    db.mend()
    db.call("retry", failed, 4)
    with raises(BROKEN, "broken: 2"):
        db.wait(failed)
    assert db.done() == [1, 3, 4, 5]


def test_retry_while_the_job_runs(db):
    db.break_keys(1)
    gate = db.gate(2)
    job = db.for_each(keys(2), WORK, workers=2)
    db.until_job(job, "failed = 1")
    db.mend()
    db.call("retry", job)
    db.until_done([1])
    gate.open()
    db.wait(job)


def test_skipping_the_failures_lets_the_job_succeed(db, failed):
    db.call("skip", failed, 2)
    with raises(BROKEN, "broken: 4"):
        db.wait(failed)
    db.call("skip", failed, 4)
    db.wait(failed)
    assert db.task_states(failed)[:2] == ["succeeded", "skipped"]
    assert (db.job(failed).state, db.attempts()) == ("succeeded", 5)


def test_skipped_pending_task_never_runs(db):
    with db.transaction():
        job = db.for_each(keys(3), WORK)
        db.call("skip", job, 2)
    db.wait(job)
    assert db.done() == [1, 3]


@pytest.mark.parametrize("action", ["retry", "skip"])
def test_task_must_exist_and_not_have_succeeded(db, failed, action):
    with raises("42704"):
        db.call(action, failed, 404)
    with raises("55000"):
        db.call(action, failed, 1)


def test_resume_needs_the_name_to_be_free(db):
    db.gate()
    first = db.submit("SELECT work(1)", name="nightly")
    db.call("cancel", first)
    db.submit("SELECT work(2)", name="nightly")
    with raises("42710", "nightly"):
        db.call("resume", first)


def test_drop_job(db, failed):
    db.call("drop_job", failed)
    assert (db.jobs(), db.tasks(failed)) == ([], [])


def test_dropping_a_running_job_takes_force(db):
    gate = db.gate()
    job = db.for_each(keys(3), WORK, workers=1)
    gate.reached()
    with raises("55000", "force"):
        db.call("drop_job", job)
    db.call("drop_job", job, force=True)
    until(lambda: not gate.held(), "the task to stop")
    assert (db.jobs(), db.tasks(job), db.done()) == ([], [], [])


def test_retry_of_a_running_task_is_refused_at_once(db):
    gate = db.gate()
    job = db.submit("SELECT work(1)")
    gate.reached()
    db.run("SET lock_timeout = '1s'")
    with raises("55000"):
        db.call("retry", job, 1)


def test_a_waiting_task_of_a_cancelled_job_can_be_skipped(db):
    gate = db.gate()
    job = db.submit("SELECT " + fanout("submit", "SELECT work(1)"))
    gate.reached()
    db.call("cancel", job)
    db.call("skip", job, 1)
    assert db.task_states(job) == ["skipped"]
