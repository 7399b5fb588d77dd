"""The deadline setting, of a run and of any other job."""

import pytest

from flows import DIAMOND, LATE, add, define, loop, start, states, task_of
from harness import WORK, fanout, keys, raises, until, upto


def expire(db, job, match=None):
    """Give a job a deadline that it has missed, and see it fail."""
    db.call("configure", job, "deadline", "1 ms")
    with raises(LATE, match):
        db.wait(job)
    assert db.job(job).state == "failed"


def resume(db, job, deadline=None):
    db.call("configure", job, "deadline", deadline)
    db.call("resume", job)
    db.wait(job)


def test_late_steps_are_rolled_back_and_named(db):
    define(db, DIAMOND)
    add(db, 5, [2], run_if="always")
    add(db, 6, [2], run_if="failed")
    gates = db.gate(2), db.gate(3)
    job = start(db)
    for gate in gates:
        gate.reached()
    expire(db, job, "s2.*s3|s3.*s2")
    assert "s1" not in db.job(job).error
    for gate in gates:
        until(lambda: not gate.held(), "the step to stop")
        gate.open()
    assert (db.done(), db.attempts()) == ([1], 3)
    assert [states(db, job)[n] for n in (2, 3)] == ["failed"] * 2
    resume(db, job)
    assert (db.done(), states(db, job)[6]) == (upto(5), "skipped")


def test_skip_one_of_two_late_steps(db):
    define(db, {1: [], 2: [], 3: [1], 4: [2]})
    gate = db.gate()
    job = start(db)
    gate.reached(2)
    expire(db, job)
    db.call("configure", job, "deadline", None)
    db.call("skip", job, task_of(db, job, 1))
    with raises(LATE, "s2"):
        db.wait(job, timeout="3 s")
    assert states(db, job)[4] == "skipped"


def test_children_are_cancelled_and_continued(db):
    define(db, {2: [1]})
    add(db, 1, [], loop(3, workers=1))
    gate = db.gate(12)
    job = start(db)
    gate.reached()
    expire(db, job, "s1")
    until(lambda: not gate.held(), "the child to stop")
    assert [job.state for job in db.jobs()] == ["failed", "cancelled"]
    assert (states(db, job)[1], db.done()) == ("failed", [11])
    gate.open()
    resume(db, job)
    assert (len(db.jobs()), db.done()) == (2, [2, 11, 12, 13])


def test_late_child_fails_its_step(db):
    define(db)
    child = fanout("submit", "SELECT work(1)")
    add(db, 1, [], f"SELECT fanout.configure({child}, 'deadline', '100 ms')")
    add(db, 2, [1], run_if="failed")
    db.gate(1)
    with raises(LATE, "s1"):
        db.wait(start(db))
    assert db.done() == [2]


def test_for_each(db):
    gate = db.gate(7)
    job = db.for_each(keys(9), WORK, workers=1, retries=5)
    gate.reached()
    expire(db, job, "7")
    assert db.task_states(job)[5:] == [
        "succeeded", "failed", "pending", "pending"]
    until(lambda: not gate.held(), "the task to stop")
    gate.open()
    resume(db, job)
    assert db.done() == upto(9)


@pytest.mark.parametrize("job", [
    fanout("submit", "SELECT stubborn()"),
    fanout("submit", "SELECT stubborn()", atomic=False),
    fanout("submit", "SELECT 1 / 0", retries=1000),
    fanout("create_queue", "q", WORK, "{int}"),
], ids=["stubborn", "committing", "retrying", "idle queue"])
def test_passes_with_nobody_waiting(db, job):
    job = db.value(f"SELECT fanout.configure({job}, 'deadline', '200 ms')")
    db.until_job(job, f"state = 'failed' AND error_code = '{LATE}'")
    db.until(f"SELECT count(*) = 0 FROM fanout.workers WHERE job = {job}")
    row = db.job(job)
    assert (row.finished_at - row.submitted_at).total_seconds() >= 0.2


def test_counts_anew_from_resume(db):
    db.gate()
    job = db.submit("SELECT work(1)")
    db.call("configure", job, "deadline", "300 ms")
    with raises(LATE):
        db.wait(job)
    resumed = db.value("SELECT now()")
    with raises(LATE):
        resume(db, job, "300 ms")
    assert (db.job(job).finished_at - resumed).total_seconds() >= 0.3


def test_survives_a_crash(private_db):
    db = private_db
    job = db.submit("SELECT pg_sleep(600)")
    db.call("configure", job, "deadline", "1 s")
    db.restart("immediate")
    with raises(LATE):
        db.wait(job)


def test_setting(db):
    gate = db.gate()
    job = db.submit("SELECT work(1)")
    for value in ("soon", "0", "-1 s"):
        with raises("22023", "deadline"):
            db.call("configure", job, "deadline", value)
    db.call("configure", job, "deadline", "100 min")
    assert db.job(job).settings["deadline"] == "01:40:00"
    db.call("configure", job, "deadline", None)
    assert "deadline" not in db.job(job).settings
    db.call("configure", job, "deadline", "1000000 years")
    gate.open()
    db.wait(job)


@pytest.mark.parametrize("statement, atomic", [
    ("SELECT stubborn()", True), ("SELECT stubborn()", False),
    ("SELECT flaky(1), work(1)", True)])
def test_late_step_shows_its_attempt(db, statement, atomic):
    define(db)
    add(db, 1, [], statement, atomic=atomic, retries=1)
    db.gate(1)
    job = start(db)
    db.until("SELECT count(*) = 1 FROM fanout.workers "
             "WHERE wait_event IN ('PgSleep', 'advisory')")
    running = db.task(job)
    expire(db, job)
    late = db.task(job)
    assert (late.started_at, late.attempts) == (
        running.started_at, running.attempts)
    assert "failed, " in db.call("mermaid", job)


def test_handlers_are_not_named_as_late(db):
    define(db, {1: []})
    add(db, 2, [1], run_if="failed")
    gate = db.gate(1)
    job = start(db)
    gate.reached()
    expire(db, job)
    assert db.job(job).error.endswith("finished: s1")


def test_deadline_lifted_too_late_repeats_no_commit(db):
    define(db, {2: []})
    add(db, 1, [], "CALL work_after_commit(1)", atomic=False)
    gate = db.gate()
    job = start(db)
    gate.reached(2)
    db.run(f"""SELECT fanout.configure(id, 'deadline',
                   (now() - submitted_at + '500 ms')::text)
               FROM fanout.jobs WHERE id = {job}""")
    with db.transaction():
        db.call("configure", job, "deadline", None)
        until(lambda: not gate.held(), "the steps to stop")
    gate.open()
    with raises("FO004", "s1.*deadline"):
        db.wait(job)
    assert db.done() == [-1, 2]
