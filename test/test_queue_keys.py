"""order_by and unique_by."""

import random

import pytest

from harness import BROKEN, fanout, raises, until, upto
from queues import (
    create, enqueue, enqueue_in, enqueue_keys, prepare, until_blocked)


@pytest.fixture
def ordered(db):
    """A queue of work($1), in order for each $2."""
    return create(db, types="{int, numeric}", order_by="{2}", workers=3)


@pytest.fixture
def unique(db):
    """A queue of work($1), with one pending request for each $2."""
    return create(db, types="{int, numeric}", unique_by="{2}", workers=2)


@pytest.mark.parametrize("first, second", [("1.0", "1.00"), (None, None)])
def test_equal_keys_take_turns(db, ordered, first, second):
    gate = db.gate(1)
    for request in [(1, first), (2, second), (3, 7)]:
        enqueue(db, *request)
    db.until_done([3])
    gate.reached()
    assert db.attempts() == 2
    gate.open()
    db.wait(ordered)
    assert db.done() == upto(3)


@pytest.mark.parametrize("action, expected", [("retry", [1, 2, 3, 4]),
                                              ("skip", [2, 3, 4])])
def test_failure_holds_back_its_followers(db, ordered, action, expected):
    db.break_keys(1)
    first = enqueue(db, 1, 0)
    enqueue(db, 2, 0)
    enqueue(db, 3, 7)
    with raises(BROKEN):
        db.wait(ordered)
    enqueue(db, 4, 0)
    with raises("55000"):
        db.wait(ordered)
    assert db.done() == [3]
    db.mend()
    db.call(action, ordered, first)
    db.wait(ordered)
    assert db.done() == expected


def test_delay_holds_back_its_followers(db, ordered):
    first = enqueue_in(db, "1 hour", 1, 0)
    enqueue(db, 2, 0)
    enqueue(db, 3, 7)
    db.until_done([3])
    assert db.attempts() == 1
    db.call("skip", ordered, first)
    db.until_done([2, 3])


def test_skipping_a_follower_releases_nobody(db, ordered):
    gate = db.gate(1)
    tasks = [enqueue(db, key, 0) for key in upto(3)]
    db.call("skip", ordered, tasks[1])
    enqueue(db, 4, 7)
    db.until_done([4])
    gate.open()
    db.wait(ordered)
    assert db.done() == [1, 3, 4]


def test_late_commit_does_not_overlap_its_key(db, ordered):
    gate = db.gate(2)
    slow = db.connect()
    with slow.transaction():
        enqueue(slow, 1, 0)
        enqueue(db, 2, 0)
        gate.reached()
    enqueue(db, 3, 7)
    db.until_done([3])
    assert db.attempts() == 2
    gate.open()
    db.wait(ordered)
    assert db.done() == upto(3)


def test_closed_queue_with_only_followers_fails(db, ordered):
    db.break_keys(1)
    enqueue(db, 1, 0)
    enqueue(db, 2, 0)
    db.call("close", ordered)
    db.until_job(ordered, "state = 'failed'")
    assert db.task_states(ordered) == ["failed", "pending"]
    db.mend()
    db.call("resume", ordered)
    db.wait(ordered)
    assert db.done() == [1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_order_holds_whatever_happens(db, seed):
    """A request finds its predecessor committed, and nobody beside it."""
    chance = random.Random(seed)
    db.run("""
        CREATE TABLE latest AS SELECT generate_series(0, 11) AS lane, 0 AS n;
        CREATE FUNCTION follow(request int, own int, previous int)
        RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            ASSERT pg_try_advisory_xact_lock(1, own), 'overlap';
            UPDATE latest SET n = request WHERE (lane, n) = (own, previous);
            ASSERT FOUND, 'out of order';
            PERFORM work(request);
        END $$""")
    job = create(db, "SELECT follow($1, $2, $3)", "{int, int, int}",
                 order_by="{2}", workers=4)
    broken = chance.sample(upto(600), 20)
    db.break_keys(*broken)

    def mend_failures():
        for task in db.rows("SELECT id, error_code, error_message "
                            "FROM fanout.tasks WHERE state = 'failed'"):
            assert task.error_code == BROKEN, task
            db.run("DELETE FROM broken WHERE key = "
                   + task.error_message.split()[-1])
            db.call("retry", job, task.id)

    disturbances = [
        mend_failures,
        lambda: db.run("SELECT pg_terminate_backend(pid) "
                       "FROM fanout.workers LIMIT 1"),
        lambda: (db.call("pause", job), db.call("resume", job)),
        lambda: (db.call("cancel", job), db.call("resume", job)),
        lambda: db.call("configure", job, "workers",
                        str(chance.randint(1, 5)))]
    latest = {}
    for first in range(1, 600, 30):
        with db.transaction():
            for request in range(first, first + 30):
                lane = min(chance.randrange(12), chance.randrange(12))
                enqueue(db, request, lane, latest.get(lane, 0))
                latest[lane] = request
        chance.choice(disturbances)()
    for _ in range(len(broken) + 1):
        db.wait(job, raise_error=False)
        mend_failures()
    assert db.done() == upto(600)


def test_duplicate_gets_the_pending_id(db, unique):
    db.call("pause", unique)
    with db.transaction():
        one, null = enqueue(db, 1, "1.0"), enqueue(db, 2, None)
        assert enqueue(db, -1, 1) == one
    assert (enqueue(db, -2, "1.00"), enqueue(db, -3, None)) == (one, null)
    with db.transaction(rollback=True):
        enqueue(db, -4, 7)
    enqueue(db, 3, 7)
    db.call("resume", unique)
    db.wait(unique)
    assert db.done() == upto(3)


def test_keys_of_several_arguments(db):
    job = create(db, "SELECT", "{text, text}", unique_by="{1, 2}")
    db.call("pause", job)
    requests = [("a", "bc"), ("ab", "c"), ("bc", "a"), ("", None), (None, ""),
                ("x" * 100_000, "a"), ("x" * 100_000, "b")]
    tasks = [enqueue(db, *request) for request in requests * 2]
    assert tasks == sorted(set(tasks)) * 2


def test_only_a_pending_request_absorbs_duplicates(db, unique):
    skipped = enqueue_in(db, "1 hour", -1, 0)
    assert enqueue(db, -2, 0) == skipped
    db.call("skip", unique, skipped)
    db.break_keys(9)
    enqueue(db, 9, 0)
    with raises(BROKEN):
        db.wait(unique)
    enqueue(db, 1, 0)
    db.wait(unique)
    gate = db.gate(2)
    enqueue(db, 2, 0)
    gate.reached()
    enqueue(db, 3, 0)
    gate.open()
    db.wait(unique)
    assert db.done() == upto(3)


def test_request_sees_what_its_duplicate_wrote(db):
    db.run("CREATE TABLE change (n int)")
    job = create(db, "INSERT INTO done SELECT $1 + count(*) FROM change",
                 unique_by="{1}", workers=2)
    db.call("pause", job)
    pending = enqueue(db, 10)
    enqueue(db, 20)
    client = db.connect()
    with client.transaction():
        assert enqueue(client, 10) == pending
        db.call("resume", job)
        db.until_done([20])
        client.run("INSERT INTO change VALUES (1)")
    db.wait(job)
    assert db.done() == [11, 20]


@pytest.mark.parametrize("end, expected", [("COMMIT", [1]), ("ROLLBACK", [2])])
def test_concurrent_duplicates_add_one_request(db, unique, end, expected):
    db.call("pause", unique)
    prepare(db, 1, 0)
    client = db.connect()
    second = client.background("SELECT " + fanout("enqueue", "q", 2, 0))
    until_blocked(db, client)
    db.run(f"{end} PREPARED 'held'")
    assert second.result().fetchone()[0] == db.task(unique).id
    db.call("resume", unique)
    db.wait(unique)
    assert db.done() == expected


def test_many_keys_in_one_transaction(db, unique):
    """More than the lock table could hold."""
    db.call("pause", unique)
    assert db.value("SELECT count(DISTINCT fanout.enqueue('q', n, n % 30000)) "
                    "FROM generate_series(1, 31000) n") == 30000


def test_timestamptz_key_ignores_the_time_zone(db):
    job = create(db, "SELECT", "{timestamptz}", unique_by="{1}")
    db.call("pause", job)
    first = enqueue(db, "2030-01-01 00:00+00")
    db.run("SET TimeZone = 'Asia/Tokyo'")
    assert enqueue(db, "2030-01-01 00:00+00") == first


def test_key_is_not_held_back_by_its_negative(db):
    job = create(db, "SELECT work($1::int)", "{numeric}", order_by="{1}")
    db.break_keys(5)
    enqueue(db, 5)
    enqueue(db, -5)
    db.wait(job, raise_error=False)
    assert db.done() == [-5]


def test_open_duplicate_holds_back_no_other_key(db):
    job = create(db, unique_by="{1}", workers=1)
    db.call("pause", job)
    enqueue_keys(db, 2)
    client = db.connect()
    with client.transaction():
        enqueue(client, 1)
        db.call("resume", job)
        until(lambda: db.done() == [2], "the other key", 3)


def test_open_duplicate_holds_back_no_other_delayed_request(db):
    create(db, unique_by="{1}", workers=4)
    client = db.connect()
    enqueue_in(db, "0.3 s", 1)
    enqueue_in(db, "0.4 s", 2)
    with client.transaction():
        enqueue(client, 1)
        until(lambda: db.done() == [2], "the other key", 3)


def test_order_holds_for_a_frozen_request(db):
    job = create(db, "SELECT work($2)", "{int, int}", order_by="{1}",
                 workers=1)
    db.break_keys(9)
    other = enqueue(db, 7, 9)
    slow = db.connect()
    with slow.transaction():
        enqueue_in(slow, "1 day", 0, 1)
        enqueue(db, 0, 2)
        db.until_done([2])
    enqueue(db, 0, 3)
    db.wait(job, timeout="0.2 s", raise_error=False)
    db.run("VACUUM FREEZE fanout_store.task")
    db.call("skip", job, other)
    enqueue(db, 8, 8)
    db.until("SELECT true FROM done WHERE key = 8")
    assert db.done() == [2, 8]


def test_wait_passes_a_long_chain_that_is_not_due(db):
    job = create(db, order_by="{1}")
    db.run("SELECT fanout.enqueue_at('q', now() + '1 day', 1) "
           "FROM generate_series(1, 10000)")
    db.run("SET statement_timeout = '5s'")
    db.wait(job)
