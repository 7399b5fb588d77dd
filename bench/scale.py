"""Many jobs, queues, databases and chunks; and what no work costs a server.

A cost that grew with the square would show as a ratio of 10. SCALE=10 makes a
tenth of everything.
"""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from bench.for_each import check_seen, server
from bench.measure import CORES, Connection, Figure, check, connect, seconds
from tools.cluster import Cluster

Phases = dict[str, float]  # seconds, by what was done

SCALE = int(os.environ.get("SCALE", 1))
INSERT = "INSERT INTO seen VALUES ($1)"


def run() -> Iterator[Figure]:
    yield from jobs()
    yield from queues()
    yield from databases()
    yield from chunks()
    yield from idle()
    yield from pgbench()


def tenfold(what: str, count: int,
            measure: Callable[[int], Phases]) -> Iterator[Figure]:
    few = max(count // SCALE // 10, 1)
    small, large = measure(few), measure(few * 10)
    for phase in large:
        yield Figure(f"{few * 10:,} {what} vs {few:,}: {phase}, for each",
                     large[phase] / few * 100, small[phase] / few * 1000,
                     "ms", at_most=1.5)


def wait_for_all(db: Connection) -> float:
    return seconds(db, """
        DO $$
        DECLARE
            job bigint;
        BEGIN
            FOR job IN SELECT id FROM fanout.jobs ORDER BY id LOOP
                CALL fanout.wait(job);
            END LOOP;
        END $$""")


def time_jobs(count: int) -> Phases:
    with server() as (_, db):
        with db.transaction():
            submit = seconds(
                db, "SELECT fanout.submit(replace(%s, '$1', n::text)) "
                "FROM generate_series(1, %s) n", INSERT, count)
        phases = {"submit": submit, "run": wait_for_all(db),
                  "list": seconds(db, "TABLE fanout.jobs")}
        check_seen(db, count)
        phases["drop"] = seconds(
            db, "SELECT fanout.drop_job(id) FROM fanout.jobs")
    return phases


def time_queues(count: int) -> Phases:
    with server() as (_, db):
        def each(call: str) -> float:
            return sum(seconds(db, f"SELECT fanout.{call}", f"q{n}", n)
                       for n in range(1, count + 1))

        phases = {
            "create": each(f"create_queue(%s, '{INSERT}', '{{int}}', "
                           "retries => %s)"),
            "a request": each("enqueue(%s, %s)") + wait_for_all(db),
            "list": seconds(db, "TABLE fanout.jobs")}
        check_seen(db, count)
        phases["close"] = seconds(
            db, "SELECT fanout.close(id) FROM fanout.jobs") + wait_for_all(db)
    return phases


def time_databases(count: int) -> Phases:
    keys = 1000
    names = [f"db{n}" for n in range(count)]
    with server() as (cluster, admin):
        for name in names:
            admin.execute(f"CREATE DATABASE {name}")
            with connect(cluster, name) as db:
                db.execute("CREATE EXTENSION pg_fanout")
                db.execute("CREATE TABLE seen (key int)")

        def work(restart: bool) -> float:
            began = time.perf_counter()
            for name in names:
                with connect(cluster, name) as db:
                    db.execute("TRUNCATE seen")
                    db.execute("SELECT fanout.for_each(%s, %s)",
                               [f"SELECT generate_series(1, {keys})", INSERT])
            if restart:
                cluster.restart()
            for name in names:
                with connect(cluster, name) as db:
                    wait_for_all(db)
                    check_seen(db, keys)
            return time.perf_counter() - began

        return {"a job": work(False), "a job and a restart": work(True)}


def time_chunks(count: int) -> Phases:
    with server() as (_, db):
        def call(procedure: str) -> float:
            return seconds(db, f"CALL dbms_parallel_execute.{procedure}")

        db.execute(f"""
            CREATE EXTENSION pg_fanout_oracle;
            CREATE TABLE items (id int PRIMARY KEY);
            INSERT INTO items SELECT generate_series(1, {count * 10});
            ANALYZE""")
        call("create_task('t')")
        phases = {
            "create": call("create_chunks_by_rowid('t', NULL, 'items', "
                           "true, 10)"),
            "run": call("run_task('t', 'INSERT INTO seen SELECT id FROM items "
                        "WHERE rowid BETWEEN :start_id AND :end_id', 1, "
                        f"parallel_level => {CORES})")}
        check_seen(db, count * 10)
    return phases


def jobs() -> Iterator[Figure]:
    yield from tenfold("jobs", 10_000, time_jobs)


def queues() -> Iterator[Figure]:
    yield from tenfold("queues", 1_000, time_queues)


def databases() -> Iterator[Figure]:
    yield from tenfold("databases", 50, time_databases)


def chunks() -> Iterator[Figure]:
    yield from tenfold("Oracle-style chunks", 20_000, time_chunks)


def idle() -> Iterator[Figure]:
    """With open queues, their lingering workers, and a request for later."""
    count, interval = 20, 20 / SCALE
    with server() as (_, db):
        for n in range(1, count + 1):
            db.execute("SELECT fanout.create_queue(%s, %s, '{int}')",
                       [f"q{n}", INSERT])
            db.execute("SELECT fanout.enqueue(%s, %s)", [f"q{n}", n])
        db.execute("SELECT fanout.enqueue_at('q1', now() + '1 day', 0)")
        wait_for_all(db)
        time.sleep(3)  # for the workers' statistics to go out
        pids = db.execute("SELECT pid FROM pg_stat_activity "
                          "WHERE backend_type ^@ 'pg_fanout'").fetchall()

        def cpu_seconds() -> float:
            return sum(
                int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
                for pid, in pids) / 1e9

        before = cpu_seconds()
        time.sleep(interval)
        used = cpu_seconds() - before
        check_seen(db, count)
    yield Figure(f"idle with {count} open queues: CPU vs 0.01% of a core",
                 used / interval * 1e6, 100, "us/s", at_most=1)


def transactions_a_second(cluster: Cluster, script: str) -> float:
    output = subprocess.check_output(
        [cluster.program("pgbench"), "--no-vacuum", "--protocol=prepared",
         "--transactions=2000", f"--builtin={script}", cluster.dsn()],
        text=True)
    return float(re.findall(r"tps = ([\d.]+)", output)[0])


def pgbench() -> Iterator[Figure]:
    """Many short runs in turn, so that noise falls on both servers alike."""
    settings = {"synchronous_commit": "off"}
    with contextlib.ExitStack() as stack:
        loaded, plain = clusters = [
            stack.enter_context(Cluster(settings, preload=preload))
            for preload in (True, False)]
        for cluster in clusters:
            subprocess.run([cluster.program("pgbench"), "--initialize",
                            cluster.dsn()], check=True, capture_output=True)
        with connect(loaded) as db:
            db.execute("CREATE EXTENSION pg_fanout")
            check(db, "SELECT count(*) FROM fanout.jobs", 0)

        for script in ("select-only", "tpcb-like"):
            pairs = [{cluster: transactions_a_second(cluster, script)
                      for cluster in clusters[::(-1) ** turn]}
                     for turn in range(100 // SCALE)]
            peer = median(pair[plain] for pair in pairs)
            ratio = median(pair[loaded] / pair[plain] for pair in pairs)
            yield Figure(f"pgbench {script}: with the library vs without",
                         peer * ratio, peer, "tps", at_least=0.99)
