"""Enqueueing, steering a queue and waiting on it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (
    BROKEN, CANCELLED, PAUSED, TIMED_OUT, WORK, fanout, raises, upto)
from queues import (
    ON_ERROR, ON_SUCCESS, create, enqueue, enqueue_in, enqueue_keys, prepare,
    until_blocked)


def test_each_request_has_its_own_transaction(db):
    job = create(db)
    tasks = enqueue_keys(db, 50)
    db.wait(job)
    assert db.done() == upto(50)
    assert db.value("SELECT count(DISTINCT xmin::text) FROM done") == 50
    assert [(task.id, task.state) for task in db.tasks(job)] == [
        (task, "succeeded") for task in tasks]
    row = db.job(db.call("job", "q"))
    assert (row.id, row.kind, row.state, row.tasks, row.succeeded,
            row.pending) == (job, "queue", "running", 50, 50, 0)


def test_view_of_queues(db):
    job = create(db, types="{int, text}", on_success=ON_SUCCESS,
                 on_error=ON_ERROR, order_by="{2}", unique_by="{1, 2}")
    assert db.row("""
        SELECT name, job, owner::text, statement, types::text, on_success,
               on_error, order_by, unique_by, callbacks_commit, tablespace
        FROM fanout.queues""") == (
        "q", job, "postgres", WORK, "{integer,text}", ON_SUCCESS, ON_ERROR,
        [2], [1, 2], False, None)


def test_queues_are_apart(db):
    jobs = [create(db), db.call("create_queue", "other", "SELECT work(-$1)",
                                "{int}")]
    tasks = db.column("SELECT fanout.enqueue(name, n) FROM generate_series"
                      "(1, 2) n, unnest('{q, other}'::text[]) name")
    for job in jobs:
        db.wait(job)
    assert (db.done(), len(set(tasks))) == ([-2, -1, 1, 2], 4)


def test_only_committed_requests_run(db):
    with db.transaction(rollback=True):
        create(db)
        enqueue(db, -1)
    with raises("42704"):
        enqueue(db, -2)
    with db.transaction():
        job = create(db)
        enqueue(db, 1)
        with db.transaction(rollback=True):
            enqueue(db, -3)
        enqueue(db, 2)
    with db.transaction(rollback=True):
        enqueue(db, -4)
    db.wait(job)
    assert (db.done(), db.job(job).tasks) == ([1, 2], 2)


def test_late_commit_of_an_early_request(db):
    job = create(db)
    slow = db.connect()
    with slow.transaction():
        enqueue(slow, 1)
        enqueue_keys(db, 500, first=2)
        db.wait(job)
        assert db.done() == upto(500)[1:]
    db.until_done(upto(500))


@pytest.mark.parametrize("end, expected", [("COMMIT", [1, 2]),
                                           ("ROLLBACK", [2])])
def test_prepared_transaction(db, end, expected):
    job = create(db)
    client = db.connect()
    prepare(client, 1)
    client.close()
    enqueue(db, 2)
    db.wait(job)
    assert db.done() == [2]
    db.run(f"{end} PREPARED 'held'")
    db.until_done(expected)
    db.call("close", job)
    db.wait(job)
    assert db.done() == expected


@pytest.mark.parametrize("trigger", [
    "TRIGGER t BEFORE INSERT ON source",
    "CONSTRAINT TRIGGER t AFTER INSERT ON source INITIALLY DEFERRED",
], ids=["before", "deferred"])
def test_enqueue_from_a_trigger(db, trigger):
    db.run(f"""
        CREATE TABLE source (key int);
        CREATE FUNCTION forward() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM fanout.enqueue('q', NEW);
            RETURN NEW;
        END $$;
        CREATE {trigger} FOR EACH ROW EXECUTE FUNCTION forward()""")
    create(db, "SELECT work(($1).key)", "{source}")
    db.run("INSERT INTO source SELECT generate_series(1, 20)")
    db.until_done(upto(20))


def test_request_enqueues_the_next(db):
    create(db, f"{WORK}; SELECT fanout.enqueue('q', $1 + 1) WHERE $1 < 20")
    enqueue(db, 1)
    db.until_done(upto(20))


def test_many_clients(db):
    """Each rolls back every fifth request, and waits for its own last one."""
    job = create(db)

    def client(connection, first):
        for key in range(first, first + 100):
            with connection.transaction(rollback=key % 5 == 1):
                enqueue(connection, key)
        connection.wait(job)
        assert key in connection.done()

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(client, [db.connect() for _ in range(12)],
                      range(1, 1200, 100)))
    assert db.done() == [key for key in upto(1200) if key % 5 != 1]


def test_every_commit_wakes_a_sleeping_worker(db):
    job = create(db, workers=1)
    for key in upto(300):
        enqueue(db, key)
        db.wait(job)
    assert db.done() == upto(300)


def test_lone_delayed_request_runs_when_due(db):
    create(db, "INSERT INTO done SELECT (clock_timestamp() >= $1)::int",
           "{timestamptz}")
    db.run("SELECT fanout.enqueue_at('q', due, due) "
           "FROM (VALUES (now() + '0.3 s')) AS request (due)")
    db.until_done([1])


def test_wait_leaves_out_what_is_not_due(db):
    job = create(db)
    later = enqueue_in(db, "1 hour", 1)
    enqueue_in(db, "-1 hour", 2)
    db.wait(job)
    assert db.done() == [2]
    assert db.row(f"""
        SELECT state, next_attempt_at > now() + '59 min' AS delayed
        FROM fanout.tasks WHERE id = {later}""") == ("pending", True)


def test_wait_leaves_out_later_requests(db):
    job = create(db, workers=2)
    first, second = db.gate(1), db.gate(2)
    enqueue(db, 1)
    waiter = db.connect()
    waiting = waiter.background(f"CALL fanout.wait({job})")
    db.until("SELECT wait_event_type = 'Extension' FROM pg_stat_activity "
             f"WHERE pid = {waiter.pid}")
    enqueue(db, 2)
    second.reached()
    assert not waiting.done()
    first.open()
    waiting.result()
    assert db.done() == [1]


def test_wait_includes_retries(db):
    job = create(db, "SELECT flaky(1)", "{}", retries=1)
    enqueue(db)
    db.wait(job)
    assert (db.task(job).state, db.attempts()) == ("succeeded", 2)


def test_wait_reports_each_failure_once(db):
    job = create(db, workers=1)
    db.break_keys(2, 3, 5)
    enqueue_keys(db, 4)
    db.wait(job, raise_error=False)
    with raises(BROKEN, "2 tasks failed.*broken: 2"):
        db.wait(job)
    db.connect().wait(job)
    enqueue(db, 5)
    with raises(BROKEN, "broken: 5"):
        db.wait(job)
    db.wait(job)
    row = db.job(job)
    assert (row.state, row.failed, db.done()) == ("running", 3, [1, 4])


def test_wait_never_waits_for_its_own_transaction(db):
    job = create(db)
    with raises("25001"), db.transaction():
        enqueue(db, 1)
        db.wait(job)


def test_wait_commits_and_covers_the_callers_requests(db):
    job = create(db, f"{WORK}, pg_sleep(0.01)")
    for key in upto(5):
        db.run(f"""DO $$ BEGIN
                       PERFORM fanout.enqueue('q', {key});
                       CALL fanout.wait({job});
                   END $$""")
        assert db.done() == upto(key)


def test_timeouts(db):
    db.gate()
    job = create(db)
    enqueue(db, 1)
    with raises(TIMED_OUT):
        db.wait(job, timeout="50 ms")
    job = db.call("create_queue", "hasty", WORK, "{int}", timeout="50 ms")
    db.call("enqueue", "hasty", 1)
    with raises("57014"):
        db.wait(job)


def test_failures_in_a_row_do_not_stop_a_queue(db):
    job = create(db, "INSERT INTO done VALUES (1 / ($1 / 150))")
    enqueue_keys(db, 150)
    with raises("22012", "149"):
        db.wait(job)
    assert (db.job(job).state, db.done()) == ("running", [1])


def test_retry_and_skip_while_open(db):
    job = create(db)
    db.break_keys(1, 2)
    first, second = enqueue_keys(db, 2)
    with raises(BROKEN):
        db.wait(job)
    db.call("retry", job, first)
    with raises(BROKEN, "broken: 1"):
        db.wait(job)
    db.mend()
    db.call("skip", job, second)
    db.call("retry", job)
    db.wait(job)
    assert (db.task_states(job), db.done()) == (["succeeded", "skipped"], [1])


def test_non_atomic_requests(db):
    job = create(db, "CALL work_after_commit($1)", atomic=False,
                 on_success=ON_SUCCESS, on_error=ON_ERROR)
    db.break_keys(2)
    enqueue_keys(db, 2)
    with raises(BROKEN):
        db.wait(job)
    assert db.done() == [-2, -1, 1, 101, 202]


def test_paused_queue_accepts_requests(db):
    job = create(db)
    db.call("pause", job)
    enqueue(db, 1)
    with raises(PAUSED):
        db.wait(job)
    assert db.attempts() == 0
    db.call("resume", job)
    db.until_done([1])


def test_cancel_loses_nothing(db):
    job = create(db, workers=1)
    gate = db.gate(2)
    enqueue_keys(db, 3)
    gate.reached()
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job)
    with raises("55000"):
        enqueue(db, 4)
    gate.open()
    db.call("resume", job)
    enqueue(db, 4)
    db.wait(job)
    assert db.done() == upto(4)


def test_close_and_reopen(db):
    job = create(db)
    gate = db.gate()
    enqueue_keys(db, 3)
    with db.transaction(rollback=True):
        db.call("close", job)
    enqueue_in(db, "0.2 s", 4)
    db.call("close", job)
    with raises("55000", "closed"):
        enqueue(db, 5)
    gate.open()
    db.wait(job)
    assert (db.job(job).state, db.done()) == ("succeeded", upto(4))
    db.call("resume", job)
    db.break_keys(6)
    enqueue_keys(db, 6, first=5)
    db.call("close", job)
    with raises(BROKEN):
        db.wait(job)
    assert (db.job(job).state, db.done()) == ("failed", upto(5))
    with raises("55000"):
        enqueue(db, 7)


def test_close_waits_for_enqueuers(db):
    job = create(db)
    client, closer = db.connect(), db.connect()
    with client.transaction():
        enqueue(client, 1)
        closing = closer.background("SELECT " + fanout("close", job))
        until_blocked(db, closer)
        enqueue(client, 2)
    closing.result()
    db.wait(job)
    assert (db.job(job).state, db.done()) == ("succeeded", [1, 2])


def test_name_is_free_once_the_queue_has_ended(db):
    """One call site, with its kept plan, follows the name to a new queue."""
    db.run("PREPARE add (int) AS SELECT fanout.enqueue('q', $1)")
    for factor, end in [(1, "close({})"), (2, "drop_job({}, true)"),
                        (3, "close({})")]:
        job = create(db, f"SELECT work($1 * {factor})")
        with raises("42710"):
            create(db)
        db.run("EXECUTE add (1)")
        db.until_done(upto(factor))
        db.run("SELECT fanout." + end.format(job))
        db.until("SELECT bool_and(state = 'succeeded') FROM fanout.jobs")


def test_change_the_sql_of_a_live_queue(db):
    job = create(db)
    enqueue(db, 1)
    db.wait(job)
    for setting in ("statement", "on_success", "on_error"):
        with raises("42P01"):
            db.call("configure", job, setting, "TABLE nowhere")
    db.call("configure", job, "statement", "SELECT work($1 * 10)")
    db.call("configure", job, "on_success", ON_SUCCESS)
    enqueue(db, 2)
    db.wait(job)
    db.call("configure", job, "on_success", None)
    db.call("configure", job, "on_error", ON_ERROR)
    db.break_keys(40)
    enqueue_keys(db, 4, first=3)
    db.wait(job, raise_error=False)
    assert db.done() == [1, 20, 30, 102, 204]


def test_change_the_workers_of_a_live_queue(db):
    job = create(db, workers=1)
    gate = db.gate()
    enqueue_keys(db, 10)
    assert len(gate.reached()) == 1
    db.call("configure", job, "workers", "4")
    assert len(gate.reached(4)) == 4


def test_idle_worker_gives_way(server, db):
    server.set("fanout.max_workers", 1)
    job = create(db)
    enqueue(db, 1)
    db.wait(job)
    db.wait(db.submit("SELECT work(2)"))
    enqueue(db, 3)
    db.wait(job)
    assert db.done() == upto(3)
    db.disconnect()
    with server.admin() as admin:
        admin.run(f"DROP DATABASE {db.name}")


def test_request_that_closes_its_queue_is_counted(db):
    job = create(db, "SELECT work($1), CASE WHEN $1 = 2 THEN "
                 "fanout.close(fanout.job('q')) END", workers=1)
    with db.transaction():
        enqueue_in(db, "1 s", 1)
        enqueue(db, 2)
    db.until_job(job, "state = 'succeeded'")
    assert (db.done(), db.job(job).tasks) == ([1, 2], 2)


def test_many_requests_of_one_statement_follow_its_fate(db):
    job = create(db)
    db.run("""
        CREATE FUNCTION stumble(n int) RETURNS int LANGUAGE plpgsql AS $$
        BEGIN
            IF n % 100 = 0 THEN
                PERFORM fanout.enqueue('q', -m) FROM generate_series(1, 50) m
                WHERE 1 / (50 - m) >= 0;
            END IF;
            RETURN n;
        EXCEPTION WHEN division_by_zero THEN
            RETURN n;
        END $$""")
    with db.transaction():
        db.run("SELECT fanout.enqueue('q', stumble(n)) "
               "FROM generate_series(1, 700) n")
        assert len(db.tasks(job)) == 700
        with db.transaction(rollback=True):
            db.run("SELECT fanout.enqueue('q', 0) FROM generate_series(1, 99)")
        db.run(f"SELECT count(fanout.enqueue('q', n)), fanout.close({job}) "
               "FROM generate_series(701, 800) n")
    db.wait(job)
    assert (db.job(job).tasks, db.done()) == (800, upto(800))
