"""split against the single statement, and the cost of planning.

Each statement runs on a new copy of its tables, on a server just started with
default settings, and both ways must leave the same rows. ROWS=n in the
environment scales every table.
"""

import contextlib
import functools
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, median

import psycopg
from psycopg.sql import quote

from bench.measure import (ROWS, Connection, Figure, check, connect, digest,
                           private_mb, sampling, seconds)
from tools.cluster import Cluster

FEW_ROWS = ROWS // 10  # for the expensive expression
MANY_ROWS = ROWS * 10  # for planning
ROUNDS = 3  # for statements that take only seconds
CLIENTS = 4
CLIENT_RATE = 200  # statements a second, of all clients together

BACKFILL = "UPDATE orders SET total = price * qty WHERE total IS NULL"

Way = Callable[[Connection, str], float]


def run() -> Iterator[Figure]:
    yield from update()
    yield from delete()
    yield from insert()
    yield from expensive()
    yield from uuid()
    yield from selective()
    yield from join()
    yield from clients()
    yield from planning()
    close()


def close() -> None:
    cluster().close()
    cluster.cache_clear()
    template.cache_clear()


def orders(rows: int = ROWS, key: str = "n::bigint") -> str:
    return f"""
        CREATE TABLE orders AS
        SELECT {key} AS id, (n * 7919::bigint % {rows} + 1)::int AS invoice,
               n % 7 + 1 AS qty, (n % 997 * 0.1)::numeric(10, 2) AS price,
               NULL::numeric(12, 2) AS total, 0 AS hits, 'note ' || n AS note
        FROM generate_series(1, {rows}) n;
        ALTER TABLE orders ADD PRIMARY KEY (id)"""


@functools.cache
def cluster() -> Cluster:
    """Holds the templates. It runs only while a measurement does."""
    return Cluster()


def attach(name: str) -> Connection:
    return psycopg.connect(cluster().dsn(name), autocommit=True)


@functools.cache
def template(*scripts: str) -> str:
    """The name of a database in which the scripts have run."""
    parent = template(*scripts[:-1]) if scripts else "template0"
    name = f"tables_{template.cache_info().currsize}"
    with connect(cluster()) as admin:
        admin.execute(
            f"CREATE DATABASE {name} TEMPLATE {parent} STRATEGY file_copy")
    with attach(name) as db:
        db.execute("SET maintenance_work_mem = '1GB'")
        db.execute(scripts[-1] if scripts else "CREATE EXTENSION pg_fanout")
        db.execute("VACUUM ANALYZE")
    return name


@contextlib.contextmanager
def database(*scripts: str) -> Iterator[Connection]:
    """A copy of the scripts' tables, with a checkpoint just behind it."""
    cluster().start()
    with connect(cluster()) as admin:
        admin.execute(f"CREATE DATABASE trial TEMPLATE {template(*scripts)} "
                      "STRATEGY file_copy")
    cluster().restart()
    with attach("trial") as db:
        yield db
    with connect(cluster()) as admin:
        admin.execute("DROP DATABASE trial WITH (FORCE)")
    cluster().stop()


def split(db: Connection, statement: str) -> float:
    return seconds(db, f"CALL fanout.wait(fanout.split({quote(statement)}))")


def sequential_scans(db: Connection) -> int:
    """Of orders. Workers are ended first, so that they report theirs."""
    db.execute("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
               "WHERE backend_type = 'pg_fanout worker'")
    [(scans,)] = db.execute("SELECT pg_stat_get_numscans('orders'::regclass)")
    return int(scans)


def compare(what: str, statement: str, *scripts: str, at_least: float,
            written: str = "orders", by_key: bool = False,
            rounds: int = 1) -> list[Figure]:
    """Both rates. With by_key, no task may read orders from end to end."""
    our_times, peer_times, scans = [], [], 0
    for _ in range(rounds):
        with database(*scripts) as db:
            peer_times.append(seconds(db, statement))
            [expected] = db.execute(digest(written))
        with database(*scripts) as db:
            our_times.append(split(db, statement))
            scans += sequential_scans(db)
            [(rows, tasks)] = db.execute("SELECT rows, tasks FROM fanout.jobs")
            check(db, digest(written), *expected)

    ours, peer = median(our_times), median(peer_times)
    rates = Figure(f"{what} vs single statement", rows / ours, rows / peer,
                   "/s", at_least=at_least)
    scanning = Figure("  sequential scans vs tasks", scans, tasks, "",
                      at_most=0)
    return [rates, scanning] if by_key else [rates]


def update() -> Iterator[Figure]:
    yield from compare(f"UPDATE of {ROWS:,} rows", BACKFILL, orders(),
                       at_least=1.6, by_key=True)


def delete() -> Iterator[Figure]:
    yield from compare(
        "DELETE of six rows in seven", "DELETE FROM orders WHERE qty > 1",
        orders(), at_least=1.6, by_key=True, rounds=ROUNDS)


def insert() -> Iterator[Figure]:
    yield from compare(
        "INSERT ... SELECT into a table with a key",
        "INSERT INTO archive SELECT * FROM orders",
        orders(), "CREATE TABLE archive (LIKE orders INCLUDING ALL)",
        written="archive", at_least=1.6, by_key=True, rounds=ROUNDS)


def expensive() -> Iterator[Figure]:
    yield from compare(
        f"expensive UPDATE of {FEW_ROWS:,} rows",
        "UPDATE orders SET note = md5(repeat(md5(note), 300))",
        orders(FEW_ROWS), at_least=1.85)


def uuid() -> Iterator[Figure]:
    yield from compare("UPDATE with random uuid keys", BACKFILL,
                       orders(key="md5(n::text)::uuid"), at_least=1)


def selective() -> Iterator[Figure]:
    yield from compare(
        "UPDATE of 1%, found by another index,",
        f"UPDATE orders SET total = 0 WHERE invoice <= {ROWS // 100}",
        orders(), "CREATE INDEX ON orders (invoice)", at_least=1,
        rounds=ROUNDS)


def join() -> Iterator[Figure]:
    yield from compare(
        "UPDATE of 25%, joined to as large a table,",
        """UPDATE orders o SET total = o.price * i.rate FROM invoices i
           WHERE i.id = o.invoice AND i.quarter = 0""",
        orders(), f"""
            CREATE TABLE invoices AS
            SELECT n AS id, n % 4 AS quarter, n % 9 AS rate
            FROM generate_series(1, {ROWS}) n;
            ALTER TABLE invoices ADD PRIMARY KEY (id)""", at_least=1)


def client_latencies(way: Way) -> list[float]:
    """Those of pgbench's UPDATEs during the backfill, in ms, slowest first."""
    with database(orders()) as db, tempfile.TemporaryDirectory() as directory:
        Path(directory, "script").write_text(
            f"\\set id random(1, {ROWS})\n"
            "UPDATE orders SET hits = hits + 1 WHERE id = :id\n")
        with subprocess.Popen(
                [cluster().program("pgbench"), "--no-vacuum", "--log",
                 f"--client={CLIENTS}", f"--rate={CLIENT_RATE}", "--time=3600",
                 "--file=script", cluster().dsn("trial")],
                cwd=directory, stdout=subprocess.DEVNULL) as pgbench:
            try:
                time.sleep(1)
                way(db, BACKFILL)
            finally:
                pgbench.send_signal(signal.SIGALRM)  # its time is up
        if pgbench.returncode != 0:
            raise SystemExit("a client of pgbench failed")

        log = Path(directory, f"pgbench_log.{pgbench.pid}").read_text()
        latencies = [
            (int(elapsed) - int(lag)) / 1000
            for _, _, elapsed, *_, lag in map(str.split, log.splitlines())]
        check(db, "SELECT count(total), sum(hits) FROM orders",
              ROWS, len(latencies))
    return sorted(latencies, reverse=True)


def clients() -> Iterator[Figure]:
    ours, peer = client_latencies(split), client_latencies(seconds)
    yield Figure("slowest UPDATE of pgbench, during split vs single statement",
                 ours[0], peer[0], "ms", at_most=1)
    yield Figure(f"  mean of the {CLIENTS} slowest", mean(ours[:CLIENTS]),
                 mean(peer[:CLIENTS]), "ms", at_most=1)


def plan(db: Connection, rows: int) -> tuple[float, float]:
    """The seconds and megabytes that a new session needs to make a job."""
    db.execute(f"""
        CREATE UNLOGGED TABLE narrow AS
        SELECT generate_series(1, {rows}) AS id, 0 AS n;
        SET maintenance_work_mem = '1GB';
        ALTER TABLE narrow ADD PRIMARY KEY (id)""")
    with attach("trial") as session, session.transaction(force_rollback=True):
        def probe(_: object = None) -> float:
            return private_mb(session.info.backend_pid)

        with sampling(cluster(), probe, interval=0.002) as samples:
            elapsed = seconds(
                session, "SELECT fanout.split('UPDATE narrow SET n = 1')")
        peak = max([probe(), *samples])
        check(session, "SELECT tasks > 0 FROM fanout.jobs", True)
    db.execute("DROP TABLE narrow")
    return elapsed, peak


def planning() -> Iterator[Figure]:
    with database() as db:
        _, small_mb = plan(db, ROWS)
        elapsed, large_mb = plan(db, MANY_ROWS)

    yield Figure(f"planning for {MANY_ROWS:,} rows vs a second",
                 elapsed, 1, "s", at_most=1)
    yield Figure(f"  peak private memory vs that for {ROWS:,} rows",
                 large_mb, small_mb, "MB", at_most=1.25)
