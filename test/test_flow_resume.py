"""Going on with a run that has failed or was stopped."""

import pytest

from flows import (DIAMOND, add, counts, define, ended, loop, names, start,
                   states, task_of)
from harness import BROKEN, CANCELLED, raises, until, upto


def failed_run(db, *broken):
    """A run in which these keys failed. They are mended afterwards."""
    db.break_keys(*broken)
    job = start(db)
    with raises(BROKEN):
        db.wait(job)
    db.mend()
    return job


def resume(db, job, **options):
    db.call("resume", job, **options)
    db.wait(job)


@pytest.mark.parametrize("action", ["resume", "retry"])
def test_only_what_has_not_succeeded_runs(db, action):
    define(db, DIAMOND | {5: [4]})
    job = failed_run(db, 2)
    db.call(action, job)
    db.wait(job)
    assert (db.done(), db.attempts()) == (upto(5), 6)
    assert (counts(db, job), db.job(job).error) == ((5, 5, 0, 0, 0), None)


def test_failing_again(db):
    define(db, DIAMOND)
    job = failed_run(db, 1)
    db.break_keys(3)
    with raises(BROKEN, "s3"):
        resume(db, job)
    assert (db.done(), counts(db, job)) == ([1, 2], (4, 2, 1, 1, 0))


def test_retry_one_of_two_failed_steps(db):
    define(db, DIAMOND | {5: [2]})
    job = failed_run(db, 2, 3)
    db.call("retry", job, task_of(db, job, 2))
    with raises(BROKEN, "s3"):
        db.wait(job)
    assert (db.done(), states(db, job)[4]) == ([1, 2, 5], "skipped")
    db.call("retry", job, task_of(db, job, 3))
    db.wait(job)
    assert db.done() == upto(5)


def test_retry_of_one_step_leaves_a_corrected_one_alone(db):
    define(db, {1: [], 2: []})
    job = failed_run(db, 1, 2)
    add(db, 2, [], "SELECT work(20)")
    db.call("retry", job, task_of(db, job, 1))
    assert states(db, ended(db, job)) == {1: "succeeded", 2: "failed"}


def test_retry_while_the_run_goes_on(db):
    define(db, DIAMOND | {5: [2]})
    db.break_keys(2)
    gate = db.gate(3)
    job = start(db)
    db.until_job(job, "failed = 1")
    db.mend()
    db.call("retry", job)
    db.until_done([1, 2, 5])
    gate.open()
    db.wait(job)
    assert db.done() == upto(5)


def test_only_failed_steps_take_the_new_definition(db):
    define(db, DIAMOND)
    job = failed_run(db, 2)
    add(db, 2, [], "CALL work_after_commit(20)", atomic=False, retries=3)
    for n in (1, 4, 5):
        add(db, n, [], "SELECT work(99)")
    resume(db, job)
    assert db.done() == [-20, 1, 3, 4, 20]
    assert db.row("""SELECT after, atomic, retries FROM fanout.run_steps
                     WHERE step = 's2'""") == (["s1"], False, 3)


def test_corrected_timeout(db):
    define(db)
    add(db, 1, [], "SELECT pg_sleep(0.1)", timeout="10 ms")
    job = start(db)
    with raises("57014"):
        db.wait(job)
    add(db, 1, [], "SELECT pg_sleep(0.1)")
    resume(db, job)


@pytest.mark.parametrize("drop", [
    ["drop_flow", "f"], ["drop_step", "f", "s2"]], ids=["flow", "step"])
def test_definition_has_been_dropped(db, drop):
    define(db, DIAMOND)
    job = failed_run(db, 2)
    db.call(*drop)
    resume(db, job)
    assert db.done() == upto(4)


def test_cancelled_run(db):
    define(db, DIAMOND)
    add(db, 5, [4], run_if="always")
    gate = db.gate(2)
    job = start(db)
    gate.reached()
    db.until_done([1, 3])
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job)
    until(lambda: not gate.held(), "the step to stop")
    gate.open()
    assert db.done() == [1, 3]
    resume(db, job)
    assert db.done() == upto(5)


@pytest.mark.parametrize("run_if, done", [
    ("always", [1, 2, 3, 4, 5, 5]), ("failed", [1, 2, 3, 4, 5])])
def test_refused_after_a_clean_up(db, run_if, done):
    define(db, DIAMOND)
    add(db, 5, [2, 4], run_if=run_if)
    job = failed_run(db, 2)
    for action in ("resume", "retry"):
        with raises("55000", "s5", hint="steps =>"):
            db.call(action, job)
    assert counts(db, job) == (5, 3, 1, 1, 0)
    resume(db, job, steps=[])
    skipped = int(run_if == "failed")
    assert (db.done(), counts(db, job)) == (
        done, (5, 5 - skipped, 0, skipped, 0))


def test_clean_up_that_failed_is_no_obstacle(db):
    define(db, {1: []})
    add(db, 2, [1], run_if="always")
    add(db, 3, [1], run_if="failed")
    job = failed_run(db, 1, 2, 3)
    resume(db, job)
    assert states(db, job) == {1: "succeeded", 2: "succeeded", 3: "skipped"}


def test_paused_run_is_never_refused(db):
    define(db, {1: [], 3: [2]})
    add(db, 2, [1], run_if="always")
    gate = db.gate(3)
    job = start(db)
    gate.reached()
    db.call("pause", job)
    gate.open()
    resume(db, job)
    assert db.done() == upto(3)


def test_named_steps_and_their_followers_run_again(db):
    define(db, DIAMOND | {5: [], 6: [5], 7: []})
    job = failed_run(db, 6)
    gate = db.gate()
    db.call("resume", job, steps=names([2, 4, 2]))
    gate.reached(2)
    assert counts(db, job) == (7, 4, 0, 0, 3)
    assert (len(db.tasks(job)), states(db, job)[4]) == (7, "pending")
    gate.open()
    db.wait(job)
    assert db.done() == [1, 2, 2, 3, 4, 4, 5, 6, 7]
    assert (len(db.tasks(job)), counts(db, job)) == (7, (7, 7, 0, 0, 0))


def test_resume_is_transactional(db):
    define(db, DIAMOND)
    job = failed_run(db, 4)
    before = db.job(job), db.tasks(job)
    with db.transaction(rollback=True):
        db.call("resume", job, steps=["s1"])
    assert (db.job(job), db.tasks(job)) == before


def test_bad_steps(db):
    define(db, DIAMOND)
    job = failed_run(db, 2)
    with raises("42704", "s9"):
        db.call("resume", job, steps=["s1", "s9"])
    with raises("22023"):
        db.call("resume", job, steps=[None])
    assert counts(db, job) == (4, 2, 1, 1, 0)
    with raises("22023"):
        db.call("resume", ended(db, db.submit("SELECT 1 / 0")), steps=[])


def test_skip_leaves_the_followers_skipped(db):
    define(db, DIAMOND | {5: [3]})
    job = failed_run(db, 2, 3)
    db.call("skip", job, task_of(db, job, 2))
    resume(db, ended(db, job))
    assert (db.done(), counts(db, job)) == ([1, 3, 5], (5, 3, 0, 2, 0))


def test_resume_right_after_skip(db):
    define(db, {1: [], 2: []})
    job = failed_run(db, 1, 2)
    with db.transaction():
        db.call("skip", job, task_of(db, job, 1))
        db.call("resume", job)
    db.wait(job)
    assert db.done() == [2]


def test_existing_child_is_continued(db):
    define(db, {2: [1]})
    add(db, 1, [], loop(3))
    resume(db, failed_run(db, 12))
    assert (len(db.jobs()), db.done()) == (2, [2, 11, 12, 13])


def test_corrected_step_whose_child_has_done_nothing(db):
    define(db, {2: [1]})
    add(db, 1, [], loop(2))
    job = failed_run(db, 11, 12)
    add(db, 1, [], loop(2, offset=20))
    resume(db, job)
    assert db.done() == [2, 21, 22]


def test_corrected_step_whose_child_is_half_done(db):
    define(db, {2: [1]})
    add(db, 1, [], loop(2))
    job = failed_run(db, 12)
    add(db, 1, [], loop(2, offset=20))
    with raises("55000", "s1", hint="steps =>"):
        db.call("resume", job)
    resume(db, job, steps=["s1"])
    assert db.done() == [2, 11, 21, 22]


@pytest.mark.parametrize("broken, done", [
    (3, [1, 1, 3, 11, 11, 12, 12]), (12, [1, 1, 3, 11, 11, 12])])
def test_step_after_a_named_one_gets_a_new_child(db, broken, done):
    define(db, {1: [], 3: [2]})
    add(db, 2, [1], loop(2))
    resume(db, failed_run(db, broken), steps=["s1"])
    assert db.done() == done


def test_skipped_step_keeps_its_followers_behind_its_parents(db):
    define(db, {1: [], 2: [1], 4: []})
    add(db, 3, [2], run_if="always")
    db.break_keys(4)
    gate = db.gate(1)
    job = start(db, workers=2)
    db.until_job(job, "failed = 1")
    db.call("skip", job, task_of(db, job, 2))
    db.mend()
    db.call("retry", job)
    db.until_done([4])
    gate.open()
    db.wait(job)
    tasks = {task.label: task for task in db.tasks(job)}
    assert tasks["s3"].started_at >= tasks["s1"].finished_at
    assert db.done() == [1, 3, 4]


def test_skip_of_a_step_that_a_failure_has_skipped_lasts(db):
    define(db, {1: [], 2: [1], 3: [2], 4: [1]})
    job = failed_run(db, 1)
    db.call("skip", job, task_of(db, job, 2))
    resume(db, ended(db, job))
    assert (db.done(), counts(db, job)) == ([1, 4], (4, 2, 0, 2, 0))


def test_clean_up_after_a_skipped_step_runs_again(db):
    define(db, {1: [], 2: [1], 4: []})
    add(db, 3, [2], run_if="always")
    job = failed_run(db, 2, 4)
    db.call("skip", job, task_of(db, job, 2))
    resume(db, ended(db, job), steps=["s1"])
    assert db.done() == [1, 1, 3, 3, 4]


@pytest.mark.parametrize("statement, done", [
    ("SELECT work(5)", [5]), (loop(1), [11])], ids=["done", "waiting"])
def test_step_that_starts_during_a_retry_runs_once(db, statement, done):
    """A lock on step 3 holds the retry up before it comes to step 5."""
    define(db, {1: [], 2: [], 3: [1], 4: [2]})
    add(db, 5, [4], statement)
    db.break_keys(1)
    gate, child = db.gate(2), db.gate(11)
    job = start(db)
    db.until_job(job, "failed = 1")
    db.mend()
    with db.transaction():
        db.run("SELECT FROM fanout_store.task WHERE label = 's3' FOR UPDATE")
        retry = db.connect().background(f"SELECT fanout.retry({job})")
        db.until("SELECT count(*) > 0 FROM pg_locks "
                 "WHERE locktype = 'transactionid' AND NOT granted")
        gate.open()
        until(lambda: states(db, job)[5] in ("succeeded", "waiting"))
    retry.result()
    child.open()
    db.wait(job)
    assert db.done() == upto(4) + done


def test_child_of_a_failed_step_does_not_outlast_it(db):
    define(db)
    add(db, 1, [], f"BEGIN; {loop(1)}; COMMIT; SELECT work(1)", atomic=False)
    add(db, 2, [1], run_if="always")
    gate = db.gate(11)
    job = failed_run(db, 1)
    assert [job.state for job in db.jobs()] == ["failed", "cancelled"]
    gate.open()
    resume(db, job, steps=[])
    assert (len(db.jobs()), db.done()) == (2, [1, 2, 2, 11])
