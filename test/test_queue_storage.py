"""A queue outlives crashes and dumps, stays small, and lies where told."""

import pytest

from harness import BROKEN, PAUSED, WORK, raises, until, upto
from queues import (
    ON_ERROR, ON_SUCCESS, create, enqueue, enqueue_in, enqueue_keys, prepare)


def kill_worker(db):
    db.kill(db.until("SELECT pid FROM fanout.workers"))


@pytest.mark.parametrize("order_by", [None, "{2}"])
def test_exactly_once_through_crashes(private_db, order_by):
    db = private_db
    job = create(db, f"{WORK}, pg_sleep(0.001)", "{int, int}", workers=3,
                 on_success="SELECT work($1 + 10000)",
                 on_error="SELECT work(-$1)", order_by=order_by)
    failing = range(7, 901, 7)
    db.break_keys(*failing)
    for turn, disaster in enumerate([kill_worker,
                                     lambda db: db.restart("immediate"),
                                     lambda db: db.restart("fast")]):
        # A failing request has a key to itself, and so holds nobody back.
        db.run(f"""
            SELECT fanout.enqueue('q', n, CASE n % 7 WHEN 0 THEN n
                                                     ELSE -n % 5 END)
            FROM generate_series({turn * 300 + 1}, {turn * 300 + 300}) n""")
        db.until(f"SELECT max(key) > {10050 + turn * 300} FROM done")
        disaster(db)
    db.until_job(job, "pending = 0")
    good = [key for key in upto(900) if key not in failing]
    assert db.done() == sorted([*good, *(key + 10000 for key in good),
                                *(-key for key in failing)])
    row = db.job(job)
    assert (row.succeeded, row.failed) == (len(good), len(failing))


def test_wait_is_durable(private_server):
    db = private_server({"wal_writer_delay": "10s"}).database()
    job = create(db, on_error=ON_ERROR)
    db.break_keys(3)
    enqueue_keys(db, 3)
    with raises(BROKEN):
        db.wait(job)
    before = db.tasks(job)
    db.restart("immediate")
    assert (db.tasks(job), db.done()) == (before, [1, 2, 203])
    db.wait(job)


def test_restart_keeps_keys_delays_and_prepared_requests(private_server):
    db = private_server({"max_prepared_transactions": "2"}).database()
    job = create(db, types="{int, int}", order_by="{2}", unique_by="{1}")
    prepare(db, 5, 5)
    db.break_keys(1)
    enqueue(db, 1, 0)
    follower = enqueue(db, 2, 0)
    db.wait(job, raise_error=False)
    enqueue_in(db, "0.5 s", 3, 3)
    db.restart("immediate")
    assert enqueue(db, 2, 0) == follower
    assert enqueue(db, 4, 4) > follower
    db.until_done([3, 4])
    db.run("COMMIT PREPARED 'held'")
    db.until_done([3, 4, 5])
    db.mend()
    db.call("retry", job)
    db.until_done(upto(5))


def test_dump_and_restore(server, db):
    # The type and its values have other OIDs after the restore.
    db.run("CREATE TYPE lane AS ENUM ('left', 'right')")
    owner, client = db.role(), db.role()
    user = db.connect(owner)
    job = create(user, types="{int, lane}", on_success=ON_SUCCESS,
                 order_by="{2}", unique_by="{1, 2}")
    user.call("grant_queue", "q", client)
    db.break_keys(2)
    *_, follower = [enqueue(user, key, "left") for key in upto(3)]
    user.wait(job, raise_error=False)

    restored = server.restore(db)
    user, client = restored.connect(owner), restored.connect(client)
    with raises(PAUSED):
        user.wait(job)
    assert enqueue(client, 3, "left") == follower
    assert enqueue(client, 4, "left") > follower
    enqueue(client, 5, "right")
    user.call("resume", job)
    user.wait(job, raise_error=False)
    assert 4 not in restored.done()
    restored.mend()
    user.call("retry", job)
    user.wait(job)
    assert restored.done() == upto(5) + [key + 100 for key in upto(5)]


def test_size_is_bounded(db):
    batch = 25_000
    job = create(db, "SELECT", workers=1)
    sizes = []
    for _ in range(5):
        enqueue_keys(db, batch)
        db.wait(job)
        db.run("VACUUM")
        sizes.append(db.value("""
            SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
            WHERE relkind = 'r'
              AND relnamespace = 'fanout_store'::regnamespace"""))
    assert 5_000 <= db.value("SELECT count(*) FROM fanout.tasks") <= 20_000
    assert db.job(job).succeeded == 5 * batch
    assert sizes[-1] < 1.5 * max(sizes[:2]), sizes


def test_old_snapshot_costs_a_request_no_more_reads_or_memory(db):
    """No row of ours can be removed, so a search from the start would show."""
    db.run("CREATE TABLE usage (key int, bytes numeric, reads numeric)")
    job = create(db, """
        INSERT INTO usage SELECT $1, sum(total_bytes), (
            SELECT sum(pg_stat_get_tuples_returned(oid)
                       + pg_stat_get_xact_tuples_returned(oid))
            FROM pg_class WHERE relnamespace::regnamespace::text ~ 'store')
        FROM pg_backend_memory_contexts HAVING $1 % 5000 = 0""", workers=1)
    db.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE done")
    for first in range(1, 25_000, 500):
        enqueue_keys(db, first + 499, first)
        db.wait(job)
    usage = db.rows("TABLE usage ORDER BY key")
    assert usage[-1].bytes - usage[0].bytes < 512 * 1024
    assert 0 < usage[-1].reads < 25_000 * 10, usage


def test_tablespace(private_db):
    db = private_db
    db.run("SET allow_in_place_tablespaces = on")
    db.run("CREATE TABLESPACE spare LOCATION ''")
    name = db.role()
    owner = db.connect(name)
    with raises("42501"):
        create(owner, tablespace="spare")
    db.run(f"GRANT CREATE ON TABLESPACE spare TO {name}")
    job = create(owner, tablespace="spare")
    assert owner.value("SELECT tablespace FROM fanout.queues") == "spare"
    owner.call("pause", job)
    empty = db.value("SELECT pg_tablespace_size('spare')")
    enqueue_keys(owner, 2000)
    assert db.value("SELECT pg_tablespace_size('spare')") > empty + 2000 * 30
    assert owner.task_states(job) == ["pending"] * 2000

    db.restart("immediate")
    for copy in (db.server.restore(db), db):
        owner = copy.connect(name)
        enqueue(owner, 2001)
        owner.call("resume", job)
        owner.wait(job)
        assert copy.done() == upto(2001)
        owner.call("drop_job", job, force=True)
    db.until("""SELECT count(*) = 0 FROM pg_class WHERE reltablespace =
                (SELECT oid FROM pg_tablespace WHERE spcname = 'spare')""")


def test_drop_stops_a_request_of_a_queue_with_a_tablespace(db):
    job = create(db, tablespace="pg_default")
    gate = db.gate()
    enqueue(db, 1)
    gate.reached()
    db.run("SET lock_timeout = '2s'")
    db.call("drop_job", job, force=True)


def test_drop_stops_a_request_that_has_enqueued(db):
    job = create(db, "SELECT fanout.enqueue('q', $1 + 1), work($1)")
    gate = db.gate()
    enqueue(db, 1)
    gate.reached()
    db.run("SET lock_timeout = '2s'")
    db.call("drop_job", job, force=True)


@pytest.mark.parametrize("swept_first", [0, 12])
def test_wait_covers_a_request_prepared_before_a_restart(private_server,
                                                         swept_first):
    server = private_server({"max_prepared_transactions": "2"})
    for _ in range(swept_first):
        server.database()
    db = server.database()
    job = create(db)
    prepare(db, 1)
    db.restart()
    enqueue(db, 2)
    db.wait(job)
    db.run("COMMIT PREPARED 'held'")
    db.wait(job)
    assert db.done() == [1, 2]


def test_wait_covers_a_prepared_transaction_with_many_queues(db):
    job = create(db)
    db.run("SELECT fanout.create_queue('q' || n, 'SELECT', '{}') "
           "FROM generate_series(1, 16) n")
    db.run("BEGIN; SELECT fanout.enqueue('q' || n) "
           "FROM generate_series(1, 16) n;"
           "SELECT fanout.enqueue('q', 1); PREPARE TRANSACTION 'held'")
    db.run("COMMIT PREPARED 'held'")
    db.wait(job)
    assert db.done() == [1]


def test_queue_that_is_reopened_while_it_is_pruned(db):
    job, user = create(db), db.connect()
    db.call("close", job)
    db.until_job(job, "state = 'succeeded'")
    db.run("UPDATE fanout_store.job "
           "SET finished_at = finished_at - interval '8 days'")
    with user.transaction():
        user.call("resume", job)
        enqueue(user, 1)
        db.terminate(*db.backends("launcher"))  # a new one prunes at once
        db.until("SELECT true FROM pg_stat_activity WHERE backend_type = "
                 "'pg_fanout keeper' AND wait_event_type = 'Lock'")
    until(lambda: not db.backends("keeper"), "the keeper to leave")
    enqueue(db, 2)
    db.wait(job)
    assert (db.job(job).state, db.done()) == ("running", [1, 2])
