"""The engine and for_each: speed-up, balance, latency and scale."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median, quantiles

from psycopg import pq

from bench.measure import (CORES, FULL, Connection, Figure, check, connect,
                           private_mb, sampling, seconds)
from tools import demo
from tools.cluster import Cluster
from tools.stage import CHECKOUT

# Room for the default pool of 64, beside the server's own workers.
ROOMY = {"max_worker_processes": "80"}


def run() -> Iterator[Figure]:
    yield from remote_view()
    yield from cpu_bound()
    yield from slow_key()
    yield from latency()
    yield from scale()


@contextlib.contextmanager
def server() -> Iterator[tuple[Cluster, Connection]]:
    """A new server, with a table in which each task leaves its key."""
    with Cluster(ROOMY) as cluster, connect(cluster) as db:
        db.execute("CREATE EXTENSION pg_fanout")
        db.execute("CREATE TABLE seen (key int)")
        yield cluster, db


def check_seen(db: Connection, keys: int) -> None:
    check(db, "SELECT count(*), count(DISTINCT key), min(key), max(key) "
          "FROM seen", keys, keys, 1, keys)


def for_each(db: Connection, keys: int, statement: str,
             workers: int | None = None) -> float:
    """The seconds that a job over 1..keys takes, from submit to its end."""
    return seconds(
        db, "CALL fanout.wait(fanout.for_each(%s, %s, workers => %s))",
        f"SELECT generate_series(1, {keys})", statement, workers)


def remote_view() -> Iterator[Figure]:
    """The demo's story. Unless FULL=1, the slow runs take fewer keys."""
    everyone = 20_000
    for_loop, for_four = (everyone, everyone) if FULL else (500, 2_000)
    lookup = ("INSERT INTO pay "
              "SELECT * FROM hr.slow_view WHERE employee_no = $1")

    with demo.servers() as servers, connect(servers.local) as db:
        def rate(keys: int, elapsed: float) -> float:
            db.execute("CALL check_pay(%s)", [keys])
            db.execute("TRUNCATE pay")
            return keys / elapsed

        servers.run(CHECKOUT / "examples/setup/hr.sql")
        loop = rate(for_loop, seconds(db, "CALL serial_loop(%s)", for_loop))
        for label, keys, workers, target in [("4 workers", for_four, 4, 3.8),
                                             ("no count", everyone, None, 30)]:
            yield Figure(
                f"remote view, {label}: {keys:,} keys vs loop of {for_loop:,}",
                rate(keys, for_each(db, keys, lookup, workers)), loop, "/s",
                at_least=target)


def cpu_bound() -> Iterator[Figure]:
    keys = 1_000

    def running(db: Connection) -> int:
        return sum(n or 0 for n, in db.execute(
            "SELECT workers FROM fanout.jobs"))

    with server() as (cluster, db):
        db.execute("""
            CREATE PROCEDURE burn(key int) LANGUAGE plpgsql AS $$
            DECLARE digest text := key;
            BEGIN
                FOR i IN 1..30000 LOOP digest := md5(digest); END LOOP;
                INSERT INTO seen VALUES (key);
            END $$""")
        loop = seconds(db, f"DO $$ BEGIN FOR key IN 1..{keys} LOOP "
                       "CALL burn(key); END LOOP; END $$")
        check_seen(db, keys)
        db.execute("TRUNCATE seen")
        with sampling(cluster, running) as counts:
            ours = for_each(db, keys, "CALL burn($1)")
        check_seen(db, keys)

    yield Figure(f"CPU-bound, no count: {keys:,} keys vs loop",
                 keys / ours, keys / loop, "/s", at_least=1.8)
    yield Figure("  median workers in the second half vs cores",
                 median(counts[len(counts) // 2:]), CORES, "", at_most=2)


def slow_key() -> Iterator[Figure]:
    """The slow key outlasts all the rest, so a task stuck behind it shows."""
    keys, workers = 200, 4
    with server() as (_, db):
        db.execute("""
            ALTER TABLE seen ADD began timestamptz, ADD ended timestamptz;
            CREATE PROCEDURE nap(key int) LANGUAGE plpgsql AS $$
            DECLARE began timestamptz := clock_timestamp();
            BEGIN
                PERFORM pg_sleep(CASE key WHEN 10 THEN 3 ELSE 0.03 END);
                INSERT INTO seen VALUES (key, began, clock_timestamp());
            END $$""")
        for_each(db, keys, "CALL nap($1)", workers)
        check_seen(db, keys)
        [(busy, span)] = db.execute("""
            SELECT sum(least(ended, last) - began), max(last) - min(began)
            FROM seen, (SELECT max(began) FROM seen) AS starts (last)""")

    yield Figure("one key 100x slower: busy workers while tasks remain vs all",
                 busy / span, workers, "", at_least=0.95)


def latency() -> Iterator[Figure]:
    rounds = 200
    jobs, connections = [], []
    with server() as (cluster, db):
        for key in range(1, rounds + 1):
            # Let the last job's worker leave, so that it slows neither.
            time.sleep(0.02)
            connections.append(seconds_to_connect(cluster))
            time.sleep(0.02)
            jobs.append(seconds(db, "CALL fanout.wait(fanout.submit(%s))",
                                f"INSERT INTO seen VALUES ({key})"))
        check_seen(db, rounds)

    yield Figure("one trivial task vs a new connection, medians",
                 median(jobs) * 1000, median(connections) * 1000, "ms",
                 at_most=3)


def seconds_to_connect(cluster: Cluster) -> float:
    """With bare libpq, so that the driver's own set-up does not count."""
    began = time.perf_counter()
    connection = pq.PGconn.connect(cluster.dsn().encode())
    elapsed = time.perf_counter() - began
    assert connection.status == pq.ConnStatus.OK
    connection.finish()
    return elapsed


@dataclass
class LargeJob:
    microseconds_a_key: float
    peak_mb: dict[str, float]
    view_seconds: list[float]


def large_job(keys: int) -> LargeJob:
    peak_mb: dict[str, float] = {}

    with server() as (cluster, db):
        submitter = db.info.backend_pid

        def look(observer: Connection) -> float:
            for pid, kind in observer.execute(
                    "SELECT pid, backend_type FROM pg_stat_activity "
                    "WHERE backend_type ~ 'fanout' OR pid = %s", [submitter]):
                peak_mb[kind] = max(peak_mb.get(kind, 0), private_mb(pid))
            return seconds(observer, "SELECT * FROM fanout.jobs")

        with sampling(cluster, look) as view_seconds:
            elapsed = for_each(db, keys, "INSERT INTO seen VALUES ($1)")
        check_seen(db, keys)
    assert len(peak_mb) > 1, "saw no process of pg_fanout"
    return LargeJob(elapsed / keys * 1e6, peak_mb, view_seconds)


def scale() -> Iterator[Figure]:
    """Ten times the keys may cost a quarter more a key, for noise."""
    small, large = large_job(1_000_000), large_job(10_000_000)
    yield Figure("10 million keys vs 1 million: time a key",
                 large.microseconds_a_key, small.microseconds_a_key, "us",
                 at_most=1.25)
    for kind in sorted(small.peak_mb.keys() & large.peak_mb.keys()):
        yield Figure(f"  peak private memory of {kind}", large.peak_mb[kind],
                     small.peak_mb[kind], "MB", at_most=1.25)
    yield Figure("  SELECT * FROM fanout.jobs, 95th percentile, vs 50 ms",
                 quantiles(large.view_seconds, n=20)[-1] * 1000, 50, "ms",
                 at_most=1)
