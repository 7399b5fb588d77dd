"""How a run goes: order, conditions, steps' options and child jobs."""

import pytest

from flows import DIAMOND, add, counts, define, ended, loop, start, states
from harness import BROKEN, FLAKY, INTERRUPTED, fanout, raises, until, upto


def test_fork_and_join(db):
    define(db, DIAMOND)
    left, right = db.gate(2), db.gate(3)
    job = start(db)
    left.reached()
    right.reached()
    assert states(db, job) == {
        1: "succeeded", 2: "running", 3: "running", 4: "pending"}
    left.open()
    db.until_job(job, "succeeded = 2")
    assert (states(db, job)[4], db.attempts()) == ("pending", 3)
    right.open()
    db.wait(job)
    row = db.job(job)
    assert (row.kind, row.statement) == ("flow", "f")
    assert (db.done(), counts(db, job)) == (upto(4), (4, 4, 0, 0, 0))


def test_empty_flow_succeeds(db):
    define(db)
    job = start(db)
    db.wait(job)
    assert counts(db, job) == (0, 0, 0, 0, 0)


def test_start_is_transactional(db):
    define(db, DIAMOND)
    with db.transaction(rollback=True):
        start(db)
    db.wait(start(db))
    assert (len(db.jobs()), db.done()) == (1, upto(4))


def test_each_run_has_its_params(db):
    define(db)
    add(db, 1, [], "SELECT work(($1->>'key')::int)")
    add(db, 2, [1], "CALL work_after_commit(($1->>'key')::int + 10)",
        atomic=False)
    gate = db.gate()
    jobs = [start(db, f'{{"key": {key}}}') for key in (1, 2)]
    gate.reached(2)
    gate.open()
    for job in jobs:
        db.wait(job)
    assert db.done() == [-12, -11, 1, 2, 11, 12]


def test_name_keeps_runs_from_overlapping(db):
    define(db, {1: []})
    gate = db.gate()
    job = start(db, name="nightly")
    with raises("42710", "nightly"):
        start(db, name="nightly")
    gate.open()
    db.wait(job)
    db.wait(start(db, name="nightly"))
    assert db.done() == [1, 1]


def test_step_uses_a_table_that_its_parent_creates(db):
    define(db)
    add(db, 1, [], "CREATE TABLE staging AS SELECT 7 AS key")
    add(db, 2, [1], "INSERT INTO done TABLE staging; DROP TABLE staging")
    add(db, 3, [2], "VACUUM done", atomic=False)
    for _ in range(2):
        db.wait(start(db))
    assert db.done() == [7, 7]


def test_ready_steps_all_start_at_once(db):
    define(db, {1: []} | {n: [1] for n in range(2, 10)})
    gates = [db.gate(n) for n in range(2, 10)]
    job = start(db)
    for gate in gates:
        gate.reached()
    for gate in gates:
        gate.open()
    db.wait(job)
    assert db.done() == upto(9)


def test_failure_skips_followers_and_spares_the_rest(db):
    define(db, DIAMOND | {5: [4], 6: [3]})
    db.break_keys(2)
    job = start(db)
    with raises(BROKEN, "s2"):
        db.wait(job)
    assert (db.done(), counts(db, job)) == ([1, 3, 6], (6, 3, 1, 2, 0))


@pytest.mark.parametrize("broken, done", [
    ([], [1, 2, 3, 4, 6, 8]),
    ([1], [2, 6, 8]),           # 3 is skipped, which is no failure
    ([2], [1, 3, 5, 6, 7, 8]),
    ([2, 5], [1, 3, 6, 8]),
])
def test_run_if(db, broken, done):
    define(db, {1: [], 2: [], 3: [1], 4: [2, 3]})
    add(db, 5, [2, 3], run_if="failed")
    add(db, 6, [2, 3], run_if="always")
    add(db, 7, [5])
    add(db, 8, [4, 7], run_if="always")
    db.break_keys(*broken)
    job = ended(db, start(db))
    assert db.done() == done
    assert db.job(job).state == ("failed" if broken else "succeeded")


def test_handler_waits_for_all_its_parents(db):
    define(db, {1: [], 2: []})
    add(db, 3, [1, 2], run_if="failed")
    db.break_keys(1)
    gate = db.gate(2)
    job = start(db)
    gate.reached()
    db.until_job(job, "failed = 1")
    assert states(db, job)[3] == "pending"
    gate.open()
    ended(db, job)
    assert db.done() == [2, 3]


def test_run_if_without_parents(db):
    define(db)
    add(db, 1, run_if="failed")
    db.wait(start(db))
    add(db, 2, run_if="always")
    add(db, 3, [1])
    job = start(db)
    db.wait(job)
    assert states(db, job) == {1: "skipped", 2: "succeeded", 3: "skipped"}


@pytest.mark.parametrize("own, runs, done", [
    ({"retries": 1}, {}, [2]), ({}, {"retries": 1}, [2]), ({}, {}, [3])])
def test_only_the_last_attempt_counts(db, own, runs, done):
    define(db)
    add(db, 1, [], "SELECT flaky(1)", **own)
    add(db, 2, [1])
    add(db, 3, [1], run_if="failed")
    ended(db, start(db, **runs))
    assert db.done() == done


def test_own_retries_win(db):
    define(db)
    add(db, 1, [], "SELECT flaky(9)", retries=1)
    with raises(FLAKY):
        db.wait(start(db, retries=5))
    assert db.attempts() == 2


@pytest.mark.parametrize("first, second, runs", [
    ("100 ms", None, None), (None, "1 h", "100 ms")])
def test_timeout_of_the_step_or_else_the_run(db, first, second, runs):
    define(db)
    add(db, 1, timeout=first)
    add(db, 2, [1], "SELECT pg_sleep(0.2), work(2)", timeout=second,
        run_if="failed")
    db.gate(1)
    with raises("57014", "s1"):
        db.wait(start(db, timeout=runs))
    assert db.done() == [2]


def test_atomic_belongs_to_the_step(db):
    define(db)
    add(db, 1, [], "CALL work_after_commit(1)", atomic=False)
    add(db, 2, [1], "CALL work_after_commit(2)")
    with raises("2D000", "s2"):
        db.wait(start(db, workers=1))
    assert db.done() == [-1, 1]


def test_interrupted_step_that_commits_has_failed(db):
    define(db, {2: [1]})
    add(db, 1, [], "CALL work_after_commit(1)", atomic=False)
    add(db, 3, [1], run_if="failed")
    gate = db.gate(1)
    job = start(db)
    db.terminate(*gate.reached())
    with raises(INTERRUPTED, "s1"):
        db.wait(job)
    assert (db.done(), states(db, job)[2]) == ([-1, 3], "skipped")


@pytest.mark.parametrize("statement, atomic", [
    (loop(3), True), (loop(3), False),
    (f"CALL fanout.wait({loop(3).removeprefix('SELECT ')})", False),
], ids=["atomic", "committing", "waiting"])
def test_followers_wait_for_a_steps_children(db, statement, atomic):
    define(db)
    add(db, 1, [], statement, atomic=atomic)
    add(db, 2, [1], "INSERT INTO done SELECT count(*) FROM done")
    gate = db.gate(13)
    job = start(db, workers=1)
    gate.reached()
    assert states(db, job)[2] == "pending"
    gate.open()
    db.wait(job)
    assert db.done() == [3, 11, 12, 13]


def test_failed_child_fails_its_step(db):
    define(db, {2: [1], 5: [4]})
    add(db, 1, [], loop(2))
    add(db, 3, [1], run_if="failed")
    add(db, 4, [], loop(0))
    db.break_keys(12)
    job = start(db)
    with raises(BROKEN, "s1"):
        db.wait(job)
    assert (db.done(), counts(db, job)) == ([3, 5, 11], (5, 3, 1, 1, 0))


def test_step_starts_another_flow(db):
    define(db, DIAMOND)
    db.call("create_flow", "outer")
    db.call("add_step", "outer", "inner", "SELECT " + fanout("start", "f"))
    db.call("add_step", "outer", "count",
            "INSERT INTO done SELECT count(*) + 1 FROM done", ["inner"])
    db.wait(db.call("start", "outer", workers=1))
    assert db.done() == upto(5)


def test_workers_cover_steps_and_their_children(db):
    # A task's exclusive lock shows, to the others, that it is running.
    db.run("""
        CREATE TABLE crowd (size bigint);
        CREATE FUNCTION mingle() RETURNS void LANGUAGE sql AS $$
            SELECT pg_advisory_xact_lock(1, pg_backend_pid());
            SELECT gate(), pg_sleep(0.005);
            INSERT INTO crowd SELECT count(*) FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 2 $$""")
    define(db)
    for n in upto(3):
        add(db, n, [], "SELECT " + fanout(
            "for_each", "SELECT generate_series(1, 20)", "SELECT mingle()",
            workers=4))
        add(db, n + 3, [], "SELECT mingle()")
    gate = db.gate()
    job = start(db, workers=3)
    gate.reached(3)
    gate.open()
    db.wait(job)
    assert db.row("SELECT count(*), max(size) FROM crowd") == (63, 3)


def test_pause_holds_back_the_followers(db):
    define(db, DIAMOND)
    gate = db.gate(1)
    job = start(db)
    gate.reached()
    db.call("pause", job)
    gate.open()
    db.until_job(job, "succeeded = 1 AND workers = 0")
    assert db.attempts() == 1
    db.call("resume", job)
    db.wait(job)
    assert db.done() == upto(4)


def test_drop_job_takes_the_runs_steps(db):
    define(db, DIAMOND)
    gate = db.gate(2)
    job = start(db)
    gate.reached()
    db.call("drop_job", job, force=True)
    until(lambda: not gate.held(), "the step to stop")
    assert db.rows("TABLE fanout.run_steps") == []
    assert len(db.rows("TABLE fanout.steps")) == 4


def test_many_failures_do_not_stop_other_steps(db):
    define(db, {n: [] for n in upto(120)})
    add(db, 121, upto(120), run_if="failed")
    db.break_keys(*upto(120))
    job = ended(db, start(db, workers=1))
    assert (db.done(), counts(db, job)) == ([121], (121, 1, 120, 0, 0))
