"""Work on other servers and on shards, run from a small server beside them.

All servers share this machine. The tables, and the peers of split and copy,
are those of their own benchmarks, and so are ROWS=n and ROUNDS=n.
"""

import contextlib
import importlib
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import mean, median
from typing import Any

import psycopg
from psycopg.sql import quote

from bench import copy, split
from bench.for_each import check_seen, server
from bench.measure import (ROWS, Connection, Figure, check, connect, digest,
                           seconds)
from tools.cluster import Cluster
from tools.stage import CHECKOUT

ROUND_TRIP = 0.01  # seconds
TASKS = 300
SHARDS = 4
SLOW_ROWS = max(ROWS // 250, 1000)

# A shard serves one transaction at a time, as a busy disk would. Were there no
# such limit, more workers on one shard would do as well as more shards.
SLOW = """
    CREATE FUNCTION slow(n int) RETURNS int
    RETURN (SELECT n + 1 FROM pg_advisory_xact_lock(0), pg_sleep(0.001))"""


def run() -> Iterator[Figure]:
    yield from update()
    split.close()
    yield from across()
    copy.close()
    yield from round_trips()
    yield from shards()


def link(db: Connection, name: str, host: str, port: int,
         dbname: str = "postgres") -> None:
    db.execute(f"""
        CREATE EXTENSION IF NOT EXISTS postgres_fdw;
        CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{host}', port '{port}', dbname '{dbname}');
        CREATE USER MAPPING FOR postgres SERVER {name}
            OPTIONS (user 'postgres', password 'postgres')""")


def split_from_afar(_: Connection, statement: str) -> float:
    with server() as (_cluster, db):
        link(db, "far", split.cluster().host, split.cluster().port, "trial")
        return seconds(db, f"CALL fanout.wait(fanout.split({quote(statement)},"
                       " server => 'far'))")


def update() -> Iterator[Figure]:
    """On a stock server, and on one whose WAL writer needs no nudging."""
    yield Figure(f"remote split of {ROWS:,} rows vs the same one run there",
                 *update_times("DEFAULT"), "s", at_most=1.1)
    yield Figure("  with wal_writer_delay = 2ms there",
                 *update_times("'2ms'"), "s", at_most=1.1)


def update_times(wal_writer_delay: str) -> tuple[float, float]:
    times = {way: list[float]() for way in (split_from_afar, split.split)}
    for way in [*times] * copy.ROUNDS:
        with split.database(split.orders()) as db:
            [expected] = db.execute(digest(
                "(SELECT id, invoice, qty, price, "
                "(price * qty)::numeric(12, 2), hits, note FROM orders)"))
            db.execute("ALTER SYSTEM SET wal_writer_delay = " +
                       wal_writer_delay)
            db.execute("SELECT pg_reload_conf(); CHECKPOINT")
            times[way].append(way(db, split.BACKFILL))
            check(db, digest("orders"), *expected)

    far, near = (median(each) for each in times.values())
    return far, near


def copy_from_afar(_: Connection, tables: copy.Tables) -> float:
    """The rows that are then checked are those that recovery brings back."""
    [name] = tables.names
    with server() as (_cluster, db):
        link(db, "source", copy.source().host, copy.source().port, tables.name)
        link(db, "target", copy.target().host, copy.target().port, "trial")
        elapsed = seconds(db, f"CALL fanout.wait(fanout.copy('{name}', "
                          f"'{name}', 'source', 'target'))")
    copy.target().restart("immediate")
    return elapsed


def across() -> Iterator[Figure]:
    yield from copy.compare(
        f"remote to remote, {ROWS:,} rows,", copy.USAGE,
        ("pgcopydb", copy.pgcopydb, 1.3), copy.UNVACUUMED, way=copy_from_afar)


class Turns:
    """Watches a proxy for clients that speak after their server has."""

    def __init__(self) -> None:
        self._turns = Counter[int]()
        self._speaking: set[int] = set()
        self._at_commits = defaultdict[int, list[int]](list)

    def __call__(self, message: Any) -> list[Any]:
        connection = message.connection
        if message.from_server:
            self._speaking.discard(connection)
            if message.kind == "C" and message.body == b"COMMIT\0":
                self._at_commits[connection].append(self._turns[connection])
        elif connection not in self._speaking:
            self._speaking.add(connection)
            self._turns[connection] += 1
        return [message]

    def of_last(self, commits: int) -> int:
        """Those taken for so many commits, on the busiest connection."""
        turns = max(self._at_commits.values(), key=len)
        return turns[-1] - turns[-1 - commits]


def round_trips() -> Iterator[Figure]:
    """One worker's tasks, counted and timed, without the job's own start."""
    sys.path.append(str(CHECKOUT / "test"))
    proxy_class = importlib.import_module("proxy").Proxy
    turns = Turns()

    with (Cluster(preload=False, tcp=True) as far, connect(far) as there,
          proxy_class(far, turns, ROUND_TRIP / 2) as proxy,
          server() as (_, db)):
        there.execute("ALTER ROLE postgres PASSWORD 'postgres'")
        there.execute("CREATE TABLE seen (key int, at timestamptz)")
        link(db, "far", proxy.host, proxy.port)
        db.execute(f"""CALL fanout.wait(fanout.for_each(
            'SELECT generate_series(1, {TASKS})',
            'INSERT INTO seen VALUES ($1, clock_timestamp())',
            server => 'far', workers => 1))""")
        counted = turns.of_last(TASKS - 10) / (TASKS - 10)
        check_seen(there, TASKS)
        [(task,)] = there.execute(
            "SELECT date_part('epoch', max(at) - min(at)) / (count(*) - 1) "
            "FROM seen")

        # The peer: the same INSERT and its COMMIT, sent one after the other.
        with psycopg.connect(host=proxy.host, port=proxy.port, user="postgres",
                             password="postgres", autocommit=True) as client:
            bare = mean(
                seconds(client, "BEGIN; INSERT INTO seen VALUES (0, now())") +
                seconds(client, "COMMIT") for _ in range(TASKS))

    yield Figure("round trips of a small task vs two", counted, 2, "",
                 at_most=1)
    yield Figure(f"  its time at {ROUND_TRIP * 1000:g} ms each "
                 "vs a client that makes two",
                 task * 1000, bare * 1000, "ms", at_most=1.1)


def sharded_rate(count: int) -> float:
    """Rows a second of a split whose rows wait, spread over so many shards."""
    with contextlib.ExitStack() as stack:
        _, db = stack.enter_context(server())
        db.execute(f"{SLOW}; CREATE TABLE items (id int, n int) "
                   "PARTITION BY HASH (id)")
        for number in range(count):
            shard = stack.enter_context(Cluster(preload=False))
            with connect(shard) as there:
                there.execute(
                    f"{SLOW}; CREATE TABLE items (id int PRIMARY KEY, n int)")
            link(db, f"shard_{number}", shard.host, shard.port)
            db.execute(f"""
                CREATE FOREIGN TABLE items_{number} PARTITION OF items
                FOR VALUES WITH (MODULUS {count}, REMAINDER {number})
                SERVER shard_{number} OPTIONS (table_name 'items')""")
        db.execute(f"INSERT INTO items SELECT generate_series(1, {SLOW_ROWS}),"
                   " 0")
        elapsed = split.split(db, "UPDATE items SET n = slow(n)")
        check(db, "SELECT count(*), min(n), max(n) FROM items",
              SLOW_ROWS, 1, 1)
    return SLOW_ROWS / elapsed


def shards() -> Iterator[Figure]:
    yield Figure(f"split of {SLOW_ROWS:,} rows that wait, {SHARDS} shards "
                 "vs one", sharded_rate(SHARDS), sharded_rate(1), "/s",
                 at_least=3.5)
