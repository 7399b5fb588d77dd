"""Queues: rate, latency and the cost of enqueueing.

Each request is one INSERT in a transaction of its own. A rate counts from the
first enqueue to the durable end, on a new server with default settings.
"""

import contextlib
import functools
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench import graphile
from bench.for_each import check_seen
from bench.measure import (CORES, Connection, Figure, check, connect,
                           private_mb, sampling, seconds)
from tools.cluster import Cluster

REQUESTS = 500_000
MANY_REQUESTS = 2_000_000
FEW_REQUESTS = 50_000  # for the peers, which slow down as dead rows pile up
LATENCY_ROUNDS = 300
PGBENCH_SECONDS = 4

CREATE_QUEUE = """
    SELECT fanout.create_queue('q', 'INSERT INTO seen VALUES ($1)', '{int}')"""
ENQUEUE = "SELECT count(fanout.enqueue('q', n)) FROM generate_series(1, %s) n"
WAIT = "CALL fanout.wait(fanout.job('q'))"


def run() -> Iterator[Figure]:
    yield from rate()
    yield from old_snapshot()
    yield from order_by()
    yield from xpp()
    yield from latency()
    yield from clients()


@contextlib.contextmanager
def server() -> Iterator[tuple[Cluster, Connection]]:
    """A new server, with a table in which each request leaves its key."""
    with Cluster() as cluster, connect(cluster) as db:
        db.execute("CREATE EXTENSION pg_fanout")
        db.execute("CREATE TABLE seen (key int, began timestamptz)")
        yield cluster, db


def flush(db: Connection) -> float:
    """The seconds that it takes to make asynchronous commits durable."""
    return seconds(db, "SELECT pg_logical_emit_message(true, 'flush', '')")


def in_parallel(cluster: Cluster, scripts: list[str]) -> float:
    """The seconds that the scripts take, each committing asynchronously."""
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(connect(cluster)) for _ in scripts]
        for db in connections:
            db.execute("SET synchronous_commit = off")
        with ThreadPoolExecutor(len(scripts)) as pool:
            elapsed = max(pool.map(seconds, connections, scripts))
    return elapsed


def median_of_three(measure: Callable[[], float]) -> float:
    return median(measure() for _ in range(3))


def queue_rate(db: Connection, requests: int, enqueue: str = ENQUEUE,
               wait: str = WAIT) -> float:
    elapsed = seconds(db, enqueue % requests) + seconds(db, wait)
    check_seen(db, requests)
    return requests / elapsed


@functools.cache
def plain_rate() -> float:
    def once() -> float:
        with server() as (_, db):
            db.execute(CREATE_QUEUE)
            return queue_rate(db, REQUESTS)

    return median_of_three(once)


def bare_rate() -> float:
    """No queue at all: INSERT and COMMIT, in one connection for each core."""
    with server() as (cluster, db):
        elapsed = in_parallel(cluster, [f"""
            DO $$ BEGIN
                FOR key IN {first}..{REQUESTS} BY {CORES} LOOP
                    INSERT INTO seen VALUES (key);
                    COMMIT;
                END LOOP;
            END $$""" for first in range(1, CORES + 1)]) + flush(db)
        check_seen(db, REQUESTS)
    return REQUESTS / elapsed


def skip_locked_rate(consumers: int) -> float:
    """The usual table queue, consumed inside the server with kept plans."""
    with server() as (cluster, db):
        db.execute("CREATE TABLE request (id bigserial PRIMARY KEY, key int)")
        elapsed = seconds(db, "INSERT INTO request (key) "
                          f"SELECT generate_series(1, {FEW_REQUESTS})")
        elapsed += in_parallel(cluster, consumers * ["""
            DO $$ DECLARE taken int; BEGIN
                LOOP
                    DELETE FROM request
                    WHERE ctid = (SELECT ctid FROM request ORDER BY id
                                  LIMIT 1 FOR UPDATE SKIP LOCKED)
                    RETURNING key INTO taken;
                    EXIT WHEN NOT FOUND;
                    INSERT INTO seen VALUES (taken);
                    COMMIT;
                END LOOP;
            END $$"""]) + flush(db)
        check_seen(db, FEW_REQUESTS)
    return FEW_REQUESTS / elapsed


def graphile_rate() -> float:
    with server() as (cluster, db), graphile.worker(cluster, "rate"):
        began = time.perf_counter()
        # Without statistics it would sort the whole queue for each batch.
        db.execute(f"""
            SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
                SELECT ('see', to_json(n), NULL, NULL, NULL, NULL, NULL,
                        NULL)::graphile_worker.job_spec
                FROM generate_series(1, {FEW_REQUESTS}) n));
            ANALYZE graphile_worker._private_jobs""")
        while db.execute("SELECT 1 FROM graphile_worker._private_jobs "
                         "WHERE last_error IS NULL LIMIT 1").fetchone():
            time.sleep(0.05)
        elapsed = time.perf_counter() - began + flush(db)
        check_seen(db, FEW_REQUESTS)
    return FEW_REQUESTS / elapsed


def rate() -> Iterator[Figure]:
    yield Figure(f"{REQUESTS:,} requests vs bare INSERT and COMMIT loop",
                 plain_rate(), median_of_three(bare_rate), "/s", at_least=0.3)
    yield Figure(f"  vs SKIP LOCKED loop over {FEW_REQUESTS:,}", plain_rate(),
                 max(map(skip_locked_rate, {1, CORES})), "/s", at_least=4)
    yield Figure(f"  vs Graphile Worker {graphile.VERSION}, batching, "
                 f"over {FEW_REQUESTS:,}",
                 plain_rate(), graphile_rate(), "/s", at_least=1)


def old_snapshot() -> Iterator[Figure]:
    def worker_mb(db: Connection) -> float:
        return max((private_mb(pid) for pid, in db.execute(
            "SELECT pid FROM fanout.workers")), default=0)

    with server() as (cluster, db), connect(cluster) as holder:
        db.execute(CREATE_QUEUE)
        holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE seen")
        with sampling(cluster, worker_mb) as samples:
            ours = queue_rate(db, MANY_REQUESTS)

    yield Figure(f"{MANY_REQUESTS:,} requests, old snapshot held, vs plain",
                 ours, plain_rate(), "/s", at_least=0.8)
    sizes = list(filter(None, samples))
    yield Figure("  a worker's private memory: peak vs first quarter",
                 max(sizes), max(sizes[:len(sizes) // 4 + 1]), "MB",
                 at_most=1.25)


def order_by() -> Iterator[Figure]:
    keys = 1_000
    with server() as (_, db):
        db.execute("""
            SELECT fanout.create_queue(
                'q', 'INSERT INTO seen VALUES ($1, clock_timestamp())',
                '{int, int}', order_by => '{2}')""")
        ours = queue_rate(db, REQUESTS, f"""
            SELECT count(fanout.enqueue('q', n, mod(n, {keys})))
            FROM generate_series(1, %s) n""")
        check(db, f"""
            SELECT count(*) FROM seen earlier
            JOIN seen later ON later.key = earlier.key + {keys}
            WHERE later.began < earlier.began""", 0)

    yield Figure(f"order_by over {keys:,} keys vs plain",
                 ours, plain_rate(), "/s", at_least=0.333)


def xpp() -> Iterator[Figure]:
    with server() as (_, db):
        db.execute("CREATE EXTENSION pg_fanout_oracle")
        [(request,)] = db.execute(
            "CALL xpp.event_initiate('q', 'key int', NULL, NULL)")
        db.execute(f"""
            CREATE PROCEDURE see(request {request}) LANGUAGE plpgsql AS $$
            BEGIN
                INSERT INTO seen VALUES (request.key);
            END $$""")
        db.execute(f"CALL xpp.event_open('q', {CORES}, 'see')")
        ours = queue_rate(db, REQUESTS, f"""
            DO $$ DECLARE request {request}; BEGIN
                FOR key IN 1..%s LOOP
                    request.key := key;
                    CALL xpp.event_process('q', request);
                END LOOP;
            END $$""", "CALL xpp.event_wait_processing_end('q')")

    yield Figure("a PL/pgSQL loop through xpp vs plain",
                 ours, plain_rate(), "/s", at_least=0.333)


def commit_to_start(db: Connection, enqueue: str) -> float:
    """The median in milliseconds, leaving out the enqueuer's WAL flush."""
    db.execute("SET synchronous_commit = off")
    commits = []
    for key in range(1, LATENCY_ROUNDS + 1):
        with db.transaction():
            db.execute(enqueue % key)
            commits.append(time.time())
        time.sleep(0.02)
    time.sleep(0.5)
    check_seen(db, LATENCY_ROUNDS)
    starts = db.execute("SELECT began FROM seen ORDER BY key")
    return 1000 * float(median(began.timestamp() - commit
                               for (began,), commit in zip(starts, commits)))


def latency() -> Iterator[Figure]:
    with server() as (_, db):
        db.execute("""
            SELECT fanout.create_queue(
                'q', 'INSERT INTO seen VALUES ($1, clock_timestamp())',
                '{int}')""")
        ours = commit_to_start(db, "SELECT fanout.enqueue('q', %s)")
    with server() as (cluster, db), graphile.worker(cluster, "latency"):
        peer = commit_to_start(
            db, "SELECT graphile_worker.add_job('see', to_json(%s))")

    yield Figure("commit to start, quiet queue, vs Graphile Worker, medians",
                 ours, peer, "ms", at_most=0.5)


def pgbench_rate(count: int, statement: str) -> float:
    """Transactions a second, while the queue works on what they enqueue."""
    with server() as (cluster, db):
        db.execute(CREATE_QUEUE)
        report = subprocess.run(
            [cluster.program("pgbench"), "--no-vacuum", "--protocol=prepared",
             f"--client={count}", f"--jobs={min(count, CORES)}",
             f"--time={PGBENCH_SECONDS}", "--define=n=0", "--file=-",
             cluster.dsn()],
            input=f"\\set n :n + 1\n\\set key :n * {count} + :client_id\n"
            f"{statement}\n",
            stdout=subprocess.PIPE, text=True, check=True).stdout
        [(processed, tps)] = re.findall(
            r"actually processed: (\d+).*tps = ([\d.]+)", report, re.S)
        db.execute(WAIT)
        check(db, "SELECT count(*), count(DISTINCT key) FROM seen",
              int(processed), int(processed))
    return float(tps)


def clients() -> Iterator[Figure]:
    for count in (CORES, 4 * CORES):
        yield Figure(
            f"{count} pgbench clients, one request a transaction, vs INSERT",
            pgbench_rate(count, "SELECT fanout.enqueue('q', :key::int)"),
            pgbench_rate(count, "INSERT INTO seen VALUES (:key)"), "/s",
            at_least=0.7)
