"""on_success and on_error, in the request's transaction or in their own."""

import pytest

from harness import BROKEN, FLAKY, raises
from queues import ON_ERROR, ON_SUCCESS, create, enqueue, enqueue_keys

both_ways = pytest.mark.parametrize("commit", [False, True],
                                    ids=["default", "callbacks_commit"])


@both_ways
def test_each_request_gets_one_callback(db, commit):
    job = create(db, on_success=ON_SUCCESS, on_error=ON_ERROR,
                 callbacks_commit=commit)
    db.break_keys(2)
    enqueue_keys(db, 2)
    with raises(BROKEN, "broken: 2"):
        db.wait(job)
    assert db.done() == [1, 101, 202]
    assert db.task_states(job) == ["succeeded", "failed"]
    assert db.value("SELECT count(DISTINCT xmin::text) FROM done "
                    "WHERE key IN (1, 101)") == (2 if commit else 1)


def test_on_error_hears_of_the_last_attempt(db):
    db.run("CREATE TABLE heard (word text, code text, message text, at text)")
    job = create(db, "SELECT flaky(9)", "{text}", retries=1,
                 on_error="INSERT INTO heard VALUES ($1, $2, $3, $4)")
    enqueue(db, "hello")
    with raises(FLAKY):
        db.wait(job)
    *heard, context = db.row("TABLE heard")
    assert heard == ["hello", FLAKY, "not this time"]
    assert "flaky" in context
    assert (db.task(job).attempts, db.attempts()) == (2, 2)


def test_on_error_hears_of_timeouts_and_failed_commits(db):
    db.run("""CREATE TABLE once (n int UNIQUE INITIALLY DEFERRED);
              CREATE TABLE heard (code text)""")
    job = create(db, "INSERT INTO once VALUES ($1), ($1); SELECT gate($1)",
                 on_error="INSERT INTO heard VALUES ($2)", timeout="0.5 s")
    db.gate(2)
    enqueue_keys(db, 2)
    db.wait(job, raise_error=False)
    assert sorted(db.column("TABLE heard")) == ["23505", "57014"]


def test_failed_on_success_undoes_the_request(db):
    job = create(db, on_success=ON_SUCCESS, on_error=ON_ERROR)
    db.break_keys(101)
    enqueue(db, 1)
    with raises(BROKEN, "broken: 101"):
        db.wait(job)
    assert db.done() == [201]


def test_retry_runs_only_a_separate_on_success(db):
    job = create(db, on_success=ON_SUCCESS, callbacks_commit=True)
    db.break_keys(101)
    enqueue(db, 1)
    with raises(BROKEN, "broken: 101"):
        db.wait(job)
    assert (db.task(job).state, db.done()) == ("failed", [1])
    db.mend()
    db.call("retry", job)
    db.wait(job)
    assert (db.task(job).state, db.done()) == ("succeeded", [1, 101])


@both_ways
def test_failed_on_error_is_recorded_too(db, commit):
    job = create(db, on_error="SELECT flaky(9)", callbacks_commit=commit)
    db.break_keys(1)
    enqueue(db, 1)
    with raises(BROKEN, "(?s)broken: 1.*not this time"):
        db.wait(job)
    assert "not this time" in db.task(job).error_message


@both_ways
def test_retry_after_on_error_runs_the_request(db, commit):
    job = create(db, on_success=ON_SUCCESS, on_error=ON_ERROR,
                 callbacks_commit=commit)
    db.break_keys(1)
    enqueue(db, 1)
    db.wait(job, raise_error=False)
    db.mend()
    db.call("retry", job)
    db.wait(job)
    assert db.done() == [1, 101, 201]


def test_commit_in_a_callback(db):
    options = {"on_success": "CALL work_after_commit($1 + 100)",
               "on_error": "CALL work_after_commit($1 + 200)"}
    job = create(db, **options)
    enqueue(db, 1)
    with raises("2D000"):
        db.wait(job)
    db.call("drop_job", job, force=True)

    job = create(db, callbacks_commit=True, **options)
    db.break_keys(2)
    enqueue_keys(db, 2)
    db.wait(job, raise_error=False)
    assert db.done() == [-202, -101, 1, 101, 202]


@both_ways
def test_request_lasts_until_its_callback_is_done(db, commit):
    job = create(db, on_success=ON_SUCCESS, on_error=ON_ERROR,
                 callbacks_commit=commit, workers=2)
    db.break_keys(2)
    gates = db.gate(101), db.gate(202)
    enqueue_keys(db, 2)
    for gate in gates:
        gate.reached()
    assert db.task_states(job) == ["running"] * 2
    for gate in gates:
        gate.open()
    db.wait(job, raise_error=False)
    assert db.done() == [1, 101, 202]


def test_on_error_outlives_its_worker(db):
    job = create(db, on_error=ON_ERROR)
    db.break_keys(1)
    gate = db.gate(201)
    enqueue(db, 1)
    db.terminate(*gate.reached())
    db.mend()
    gate.open()
    with raises(BROKEN, "broken: 1"):
        db.wait(job)
    assert db.done() == [201]


def test_retry_runs_the_request_after_on_errors_child_failed(db):
    job = create(db, on_error="SELECT fanout.submit('SELECT work(200)')")
    db.break_keys(1, 200)
    enqueue(db, 1)
    with raises(BROKEN):
        db.wait(job)
    db.mend()
    db.call("retry", job)
    db.wait(job)
    assert 1 in db.done()


@pytest.mark.parametrize("callback", ["on_success", "on_error"])
def test_interrupted_callback_does_not_commit_twice(db, callback):
    job = create(db, callbacks_commit=True, workers=1,
                 **{callback: "CALL work_after_commit($1 + 100)"})
    if callback == "on_error":
        db.break_keys(1)
    gate = db.gate(101)
    enqueue(db, 1)
    db.terminate(*gate.reached())
    gate.open()
    db.wait(job, raise_error=False)
    assert db.done().count(-101) == 1


def test_callback_that_commits_is_started_once(db):
    db.run("CREATE PROCEDURE note() LANGUAGE plpgsql AS "
           "'BEGIN PERFORM nextval(''attempts''); COMMIT; END'")
    job = create(db, "SELECT", on_success="CALL note()", callbacks_commit=True)
    enqueue(db, 1)
    db.wait(job)
    assert db.attempts() == 1
