"""Situations in which tools of this kind are known to go wrong.

Those that belong to one feature are mostly tested with it.
"""

import re
import time

import pytest

import flows
from copies import CHECK, GATED, ROWS, Route, items
from harness import SilentPeer, WORK, keys, raises, until, upto
from splits import BUMP, make_items, updates
from tools import sandbox

pytest_plugins = ["remotes"]

SOON = 10  # seconds
QUERY_CANCELED = "57014"


@pytest.fixture(params=["here", "there"])
def place(request, db):
    """The database that a statement runs in, and what submits it."""
    if request.param == "here":
        return db, db
    far = request.getfixturevalue("far")
    return far.there, far


def seconds_for(action, *args):
    start = time.monotonic()
    action(*args)
    return time.monotonic() - start


# Sizes and keys

@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["key", "blocks"])
def test_split_does_not_trust_statistics(db, place, key):
    side, submitter = place
    side.run(f"""CREATE TABLE items (id int {key}, n int, pad text)
                 WITH (autovacuum_enabled = off)""")

    def assert_split(expected):
        side.run("TRUNCATE done")
        job = submitter.call("split", "INSERT INTO done SELECT id FROM items",
                             chunk_rows=100)
        db.wait(job)
        assert side.done() == expected
        return db.job(job).tasks

    assert_split([])
    side.run("VACUUM ANALYZE items")  # so that relpages says that it is empty
    side.run(f"INSERT INTO items {items(1, 1000)}")
    assert assert_split(upto(1000)) > 3
    side.run("DELETE FROM items WHERE id BETWEEN 3 AND 998")
    side.run("VACUUM items")
    assert_split([1, 2, 999, 1000])


def test_six_keys_far_apart_make_few_ranges(db, place):
    side, submitter = place
    side.run(f"""
        CREATE TABLE items (id int8 PRIMARY KEY, n int);
        INSERT INTO items SELECT unnest(
            '{{{-2 ** 63}, -1, 0, 1, {2 ** 63 - 2}, {2 ** 63 - 1}}}'::int8[]),
            0""")
    for statement in BUMP, f"{BUMP} WHERE id BETWEEN $1 AND $2":
        job = submitter.call("split", statement, chunk_rows=1)
        db.wait(job)
        assert db.job(job).tasks <= 7
    assert updates(side) == {2: 6}


def test_text_key_that_the_other_server_sorts_otherwise(db, far):
    far.there.run("""
        CREATE TABLE items (k text COLLATE "en-x-icu" PRIMARY KEY, n int);
        INSERT INTO items SELECT substr('aBcD_Z', g % 6 + 1, 1) || g, 0
        FROM generate_series(1, 600) g""")
    for statement in BUMP, f"{BUMP} WHERE k BETWEEN $1 AND $2":
        job = far.call("split", statement, chunk_rows=50)
        db.wait(job)
        assert db.job(job).tasks > 3
    assert updates(far.there) == {2: 600}


@pytest.mark.parametrize("key", [
    "1 + g * 2e-16::float8", "date '2020-01-01' + g",
    "interval '-1 day' + g * interval '-1 hour'",
], ids=["float", "date", "interval"])
def test_bounds_ignore_the_formats_of_the_remote_role(db, far, key):
    far.there.run(f"""
        CREATE TABLE items AS
        SELECT {key} AS k, 0 AS n FROM generate_series(1, 300) g;
        CREATE INDEX ON items (k);
        ALTER ROLE {far.role} SET extra_float_digits = 0;
        ALTER ROLE {far.role} SET DateStyle = 'SQL, DMY';
        ALTER ROLE {far.role} SET IntervalStyle = sql_standard""")
    for statement in BUMP, f"{BUMP} WHERE k BETWEEN $1 AND $2":
        job = far.call("split", statement, key="k", chunk_rows=30)
        db.wait(job)
        assert max(task.rows for task in db.tasks(job)) < 100
    assert updates(far.there) == {2: 300}


# Between two ranges

@pytest.mark.parametrize("change", [
    "VACUUM FULL items",
    f"TRUNCATE items; INSERT INTO items {items(51, 300)}",
], ids=["vacuum full", "truncate"])
def test_source_of_a_split_by_blocks_is_rewritten(db, place, change):
    side, submitter = place
    side.run(f"""CREATE TABLE items AS {items(1, ROWS)};
                 DELETE FROM items WHERE id % 7 = 0;
                 CREATE TABLE copied (id int {CHECK})""")
    gate = side.gate(100)
    job = submitter.call("split", "INSERT INTO copied SELECT id FROM items",
                         chunk_rows=20, workers=1)
    gate.reached()
    rewriter = side.connect()
    rewrite = rewriter.background(change)
    side.until(f"SELECT pg_blocking_pids({rewriter.pid}) <> '{{}}'")
    gate.open()
    rewrite.result()
    db.wait(job)
    assert (side.column("SELECT id FROM copied ORDER BY id")
            == side.column("SELECT id FROM items ORDER BY id"))


def test_target_that_ends_idle_transactions(outward):
    outward.make_items()
    outward.target.run(f"""ALTER ROLE {outward.writer}
        SET idle_in_transaction_session_timeout = '200 ms'""")
    job, gate = outward.hold(filter=GATED)
    outward.target.until(f"""
        SELECT bool_or(now() - state_change > '400 ms') FROM pg_stat_activity
        WHERE usename = '{outward.writer}' AND xact_start IS NOT NULL""")
    gate.open()
    outward.db.wait(job)
    outward.assert_same()
    assert {task.attempts for task in outward.ranges(job)} == {1}


def test_crash_before_a_missing_target_is_named(private_db):
    route = Route(private_db)
    route.make_items()
    job, gate = route.hold(filter=GATED)
    private_db.connect().run(f"BEGIN; TABLE copied_fanout_{job}")
    gate.open()
    private_db.until("SELECT true FROM pg_locks WHERE NOT granted "
                     "AND mode = 'AccessExclusiveLock'")
    assert not route.exists()
    private_db.restart("immediate")
    private_db.wait(job)
    route.assert_same()
    assert private_db.column("SELECT indexname FROM pg_indexes "
                             "WHERE tablename = 'copied'") == ["copied_pkey"]
    route.until_tidy()


# Joins

def test_join_of_two_skipped_parents(db):
    flows.define(db, flows.DIAMOND)
    flows.add(db, 5, [2, 3], run_if="always")
    db.break_keys(1)
    job = flows.ended(db, flows.start(db))
    assert flows.states(db, job) == {
        1: "failed", 2: "skipped", 3: "skipped", 4: "skipped", 5: "succeeded"}
    assert (flows.counts(db, job), db.done()) == ((5, 1, 1, 3, 0), [5])


def test_join_of_two_loops_over_no_rows(db):
    flows.define(db)
    for n in 1, 2:
        flows.add(db, n, statement=flows.loop(0))
    flows.add(db, 3, [1, 2])
    db.wait(flows.start(db))
    assert db.done() == [3]


# Peers that do not answer

def test_drop_database_without_the_synchronous_standby(private_db):
    db, server = private_db, private_db.server
    gate = db.gate()
    db.submit("SELECT work(1)")
    gate.reached()
    server.set("synchronous_standby_names", "absent")
    with server.admin() as admin:
        # The checkpointer is the one to tell the others, and has done so now.
        admin.run("CHECKPOINT")
        gate.open()
        admin.until("SELECT true FROM pg_stat_activity "
                    "WHERE wait_event = 'SyncRep'")
        admin.run("SET synchronous_commit = local")
        assert seconds_for(
            admin.run, f"DROP DATABASE {db.name} WITH (FORCE)") < SOON


@pytest.mark.parametrize("side", ["origin", "destination"])
def test_copy_with_a_silent_peer(private_db, stock_server, side):
    db, route = private_db, Route(private_db)
    link = route.read_from if side == "origin" else route.write_to
    link(stock_server.database(extension=False))
    route.make_items()
    with db.transaction():
        job = route.start(timeout="200 ms")
        db.call("pause", job)

    with SilentPeer() as peer:
        db.run(f"ALTER SERVER {side} OPTIONS "
               f"(SET port '{peer.port}', ADD connect_timeout '600')")
        db.call("resume", job)
        with raises(QUERY_CANCELED):
            db.wait(job, timeout=f"{SOON} s")

    with SilentPeer() as peer:
        db.run(f"ALTER SERVER {side} OPTIONS (SET port '{peer.port}')")
        db.call("configure", job, "timeout", None)
        db.call("resume", job)
        peer.accept()
        db.call("cancel", job)
        db.until_job(job, "workers = 0", SOON)
        db.call("resume", job)
        peer.accept()
        assert seconds_for(db.cluster.stop, "fast") < SOON


# Workers that live long

@pytest.mark.parametrize("kind", ["for_each", "split"])
def test_memory_of_a_worker_is_flat(db, place, kind):
    side, submitter = place
    make_items(side, 1500)
    gates = side.gate(500), side.gate(1500)
    statement = f"{BUMP}, note = gate(id)::text"
    job = (submitter.call("split", statement, chunk_rows=1, workers=1)
           if kind == "split" else
           submitter.for_each(keys(1500), f"{statement} WHERE id = $1",
                              workers=1))

    def totals():
        return re.findall(r"Grand total: (\d+) bytes", db.server.log())

    for count, gate in enumerate(gates, 1):
        gate.reached()
        db.run("SELECT pg_log_backend_memory_contexts(pid) "
               f"FROM fanout.workers WHERE job = {job}")
        until(lambda: len(totals()) == count, "the worker's report")
        gate.open()
    early, late = map(int, totals())
    assert late - early < 256 * 1024


def test_long_notices_and_errors_are_cut(db):
    job = db.submit("""DO $$ BEGIN
        FOR n IN 1 .. 150 LOOP RAISE NOTICE '%', repeat('é', 2001); END LOOP;
        RAISE '%', repeat('é', 4001) USING DETAIL = repeat('x', 8001);
    END $$""")
    db.wait(job, raise_error=False)
    task = db.task(job)
    assert sum("é" in notice for notice in task.notices) == 100
    assert task.notices[0].count("é") in range(1990, 2001)
    assert (task.error_message, task.error_detail) == ("é" * 4000, "x" * 8000)


# Upgrades

def test_nothing_runs_while_pg_upgrade_has_the_server(private_db):
    db, cluster = private_db, private_db.cluster
    gate = db.gate()
    job = db.for_each(keys(3), WORK)
    gate.reached()
    cluster.stop()
    sandbox.run(cluster.program("pg_ctl"), "-D", cluster.data, "start",
                "--log", cluster.log, "--options", "-b")
    db.reconnect()
    db.wait(job, timeout="500 ms", raise_error=False)
    assert (db.backends("launcher"), db.done()) == ([], [])
    db.restart()
    db.wait(job)
    assert db.done() == upto(3)
