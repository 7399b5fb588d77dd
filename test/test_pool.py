"""How many workers a job gets. Too few slow it down, and never fail it."""

import os

import pytest

from harness import WORK, fanout, keys, until, upto

SLEEP = "SELECT pg_sleep(0.02)"


def record_spans(db):
    """Create span(task), which records when and where a statement ran."""
    db.run("""
        CREATE TABLE spans (during tstzrange, pid int);
        CREATE FUNCTION span(task text) RETURNS void LANGUAGE plpgsql AS $$
        DECLARE
            start timestamptz = clock_timestamp();
        BEGIN
            EXECUTE task;
            INSERT INTO spans
            VALUES (tstzrange(start, clock_timestamp()), pg_backend_pid());
        END $$""")


def concurrency(db):
    """For each span in turn, how many were under way when it began."""
    return db.column("""
        SELECT (SELECT count(*) FROM spans b WHERE b.during @> lower(a.during))
        FROM spans a ORDER BY during""")


def test_workers_is_reached_and_never_exceeded(db):
    record_spans(db)
    gate = db.gate()
    job = db.for_each(keys(60), f"SELECT span('{SLEEP}, gate()')", workers=5)
    gate.reached(5)
    gate.open()
    db.wait(job)
    assert max(concurrency(db)) == 5
    assert db.value("SELECT count(DISTINCT pid) FROM spans") == 5


def test_workers_includes_the_children(db):
    record_spans(db)
    child = fanout("for_each", keys(8), f"SELECT span('{SLEEP}')", workers=8)
    db.wait(db.for_each(keys(3), f"SELECT {child}", workers=2))
    counts = concurrency(db)
    assert len(counts) == 24 and max(counts) <= 2


def test_slow_key_holds_back_no_other(db):
    db.gate(5)
    db.for_each(keys(500), WORK, workers=2)
    db.until_done([key for key in upto(500) if key != 5])


def test_count_grows_for_work_that_sleeps(db):
    job = db.for_each(keys(50000), "SELECT pg_sleep(0.03)")
    db.until_job(job, "workers >= 12")


def test_few_long_tasks_all_start(db):
    gate = db.gate()
    db.for_each(keys(8), WORK)
    assert len(gate.reached(8)) == 8


def test_count_stays_low_for_work_that_burns_cpu(db):
    record_spans(db)
    db.wait(db.for_each(keys(300), """SELECT span(
        'SELECT count(*) FROM (SELECT generate_series(1, 200000)) s')"""))
    # A trial of more workers may be under way at any moment: take the median.
    settled = sorted(concurrency(db)[100:])
    assert settled[len(settled) // 2] <= 2 * os.cpu_count()


def test_max_workers_caps_the_pool(db):
    db.server.set("fanout.max_workers", 2)
    gate = db.gate()
    job = db.for_each(keys(10), WORK, workers=5)
    gate.reached(2)
    db.until_job(job, "waiting_for LIKE '%fanout.max_workers%'")
    assert len(gate.held()) == 2
    db.server.set("fanout.max_workers", 5)
    gate.reached(5)


def test_small_job_gets_past_a_large_one(db):
    db.server.set("fanout.max_workers", 2)
    large = db.for_each(keys(20000), SLEEP, workers=2)
    db.until_job(large, "workers = 2")
    db.wait(db.for_each(keys(5), WORK))
    assert db.job(large).state == "running"


def test_higher_priority_gets_more_but_not_all(db):
    db.server.set("fanout.max_workers", 6)
    low = db.for_each(keys(20000), SLEEP, workers=6, name="low")
    db.until_job(low, "workers = 6")
    high = db.for_each(keys(20000), SLEEP, workers=6, name="high")
    db.call("configure", high, "priority", "3")
    db.until(f"""SELECT h.workers > l.workers AND l.workers > 0
                        AND h.succeeded > l.succeeded
                 FROM fanout.jobs h, fanout.jobs l
                 WHERE h.id = {high} AND l.id = {low}""")


def test_stock_server_makes_do(private_db):
    db = private_db
    gate = db.gate()
    jobs = [db.for_each(keys(50), WORK, workers=16)]
    gate.reached(4)
    db.until_job(jobs[0], "waiting_for LIKE '%max_worker_processes%'")
    jobs += [db.submit(f"SELECT work({key})") for key in range(51, 61)]
    gate.open()
    for job in jobs:
        db.wait(job)
    assert db.done() == upto(60)


def test_two_free_slots(private_server):
    # Ours and the logical replication launcher take the other two.
    db = private_server({"max_worker_processes": "4"}).database()
    db.wait(db.for_each(keys(200), WORK, workers=16))
    assert db.done() == upto(200)


def test_worker_memory_is_flat(db):
    db.run("CREATE TABLE usage (key int, bytes numeric)")
    db.wait(db.for_each(keys(20000), """
        INSERT INTO usage SELECT $1, sum(total_bytes)
        FROM pg_backend_memory_contexts HAVING $1 IN (3000, 20000)
        """, workers=1))
    early, late = db.column("SELECT bytes FROM usage ORDER BY key")
    assert late - early < 512 * 1024


def test_tasks_that_wait_go_on_when_the_job_slots_are_full(private_db):
    db = private_db
    statement = f"CALL fanout.wait({fanout('submit', 'SELECT work(1)')})"
    db.run(f"SELECT {fanout('submit', statement, atomic=False)} "
           "FROM generate_series(1, 3600)")
    until(lambda: len(db.done()) >= 10, "children to run")


def test_measuring_does_not_fail_tasks_that_are_not_atomic(db):
    role = db.role("LOGIN CONNECTION LIMIT 5")
    db.foreign_server("remote")
    db.run(f"""
        ALTER USER MAPPING FOR postgres SERVER remote
            OPTIONS (SET user '{role}');
        CREATE VIEW slow AS SELECT pg_sleep(0.02)::text AS nap;
        GRANT SELECT ON slow TO PUBLIC;
        CREATE FOREIGN TABLE far (nap text) SERVER remote
            OPTIONS (table_name 'slow')""")
    job = db.for_each(keys(600), "SELECT * FROM far", atomic=False)
    db.wait(job, raise_error=False)
    assert db.job(job).failed < 20


@pytest.mark.parametrize("processes", ["1", "2"])
def test_no_process_at_all_is_explained(private_server, processes):
    db = private_server({"max_worker_processes": processes}).database()
    job = db.for_each(keys(3), WORK)
    db.until_job(job, "waiting_for LIKE '%max_worker_processes%'")
    db.cluster.configure({"max_worker_processes": "3"})
    db.restart()
    db.wait(job)
    assert db.done() == upto(3)
