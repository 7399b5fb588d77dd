"""copy against pgcopydb, a pipe of binary COPY, and postgres_fdw.

Two servers share this machine and are reached through their sockets. Every way
reads the same cached tables, writes to a new database just after a checkpoint,
and must leave the source's rows in logged tables. Each source table has an
integer primary key, without which pgcopydb could not split it.

In the environment, ROWS=n scales every table, and ROUNDS=n reports the median
of n runs. With FULL=1, memory is measured on a table ten times as large.
"""

import contextlib
import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlencode

from bench.measure import (CORES, FULL, ROWS, Connection, Figure, check,
                           connect, digest, private_mb, sampling, seconds)
from tools.cluster import Cluster

ROUNDS = int(os.environ.get("ROUNDS", 1))
WAL_SEGMENTS = max(ROWS // 40_000, 4)  # of 16 MB: enough for any timed copy
LARGE_ROW_MB = 32

SETTINGS = {
    "maintenance_work_mem": "1GB",  # as pgcopydb sets for itself
    "checkpoint_timeout": "1h",
    "min_wal_size": "4GB",
    "max_wal_size": "8GB",
}


@dataclass(frozen=True)
class Tables:
    """The contents of one database of the source."""

    name: str
    rows: int  # in each table
    columns: str  # besides id, in terms of the row number n
    count: int = 1
    indexes: tuple[str, ...] = ()  # besides the primary key

    @property
    def names(self) -> list[str]:
        return [f"{self.name}_{number}" for number in range(self.count)]

    def create(self, table: str) -> str:
        return (f"CREATE TABLE {table} AS SELECT n AS id, {self.columns} "
                f"FROM generate_series(1::bigint, {self.rows}) n")


Way = Callable[[Connection, Tables], float]

USAGE_COLUMNS = """
    n * 7919 % 1000003 AS account, (n % 5000)::int AS product,
    (n % 40)::smallint AS region,
    timestamptz '2024-01-01Z' + n * interval '0.5 s' AS started,
    timestamp '2024-01-01' + n * interval '0.6 s' AS ended,
    date '2024-01-01' + (n % 31)::int AS billed, (n % 3600)::int AS duration,
    n * 104729 % 100000007 AS volume,
    (n % 99991 * 0.01)::numeric(12, 2) AS amount,
    (n % 997 * 0.0001)::numeric(8, 4) AS rate, n / 7::float8 AS score,
    n % 3 = 0 AS roaming, md5(n::text)::uuid AS session,
    (15550000000 + n * 31 % 9999991)::varchar(20) AS caller,
    (15550000000 + n * 37 % 9999991)::varchar(20) AS callee,
    (ARRAY['EUR', 'USD', 'GBP'])[n % 3 + 1]::char(3) AS currency,
    (ARRAY['rated', 'billed', 'disputed'])[n % 7 % 3 + 1] AS status,
    CASE WHEN n % 4 > 0 THEN 'batch ' || n / 100 END AS note"""


def noise(characters: int) -> str:
    """An expression for text that does not compress."""
    return (f"(SELECT string_agg(md5((n * {characters} + part)::text), '') "
            f"FROM generate_series(1, {characters // 32}) part)")


USAGE = Tables("usage", ROWS, USAGE_COLUMNS, indexes=("account", "started"))
NARROW = Tables("narrow", ROWS, "(n % 1000)::int AS value")
WIDE = Tables("wide", ROWS // 20, """
    repeat(md5(n::text) || ' süß ', 20) AS body,
    jsonb_build_object(
        'id', n, 'price', n % 997 * 0.1, 'tags', ARRAY['a' || n % 9, 'b'],
        'customer', jsonb_build_object('name', md5(n::text), 'new', n % 2 = 0),
        'note', repeat(md5((-n)::text), 8)) AS document""")
TOASTED = Tables("toasted", ROWS // 2000, f"""
    {noise(32_000)} AS plain, repeat({noise(320)}, 200) AS compressible""")
SMALL = Tables("small", ROWS // 5000, USAGE_COLUMNS, count=500)


def run() -> Iterator[Figure]:
    yield from plain()
    yield from indexed()
    yield from narrow()
    yield from wide()
    yield from toasted()
    yield from small()
    yield from local()
    yield from resume()
    yield from memory()
    close()


def close() -> None:
    source().close()
    target().close()
    source.cache_clear()
    target.cache_clear()
    prepare.cache_clear()


@functools.cache
def source() -> Cluster:
    cluster = Cluster(SETTINGS, preload=False)
    cluster.start()
    return cluster


@functools.cache
def target() -> Cluster:
    """Its WAL files exist already, so that the first way does not pay."""
    cluster = Cluster(SETTINGS)
    cluster.start()
    with connect(cluster) as db:
        db.execute("CREATE ROLE loader LOGIN")
        for _ in range(WAL_SEGMENTS):
            db.execute("SELECT pg_logical_emit_message(false, '', ''), "
                       "pg_switch_wal()")
    return cluster


def contents(db: Connection, tables: Tables) -> list[tuple[Any, ...]]:
    return [row for name in tables.names for row in db.execute(digest(name))]


def settle(tables: Tables) -> list[tuple[Any, ...]]:
    """Leave the source nothing to write, and return its tables' digests."""
    with connect(source(), tables.name) as db:
        db.execute("VACUUM (FREEZE, ANALYZE)")
        db.execute("CHECKPOINT")
        return contents(db, tables)


@functools.cache
def prepare(tables: Tables) -> list[tuple[Any, ...]]:
    """Make the tables on the source, once, and return their digests."""
    with connect(source()) as admin:
        admin.execute(f"CREATE DATABASE {tables.name}")
    with connect(source(), tables.name) as db:
        for name in tables.names:
            db.execute(tables.create(name))
            db.execute(f"ALTER TABLE {name} ADD PRIMARY KEY (id)")
            for column in tables.indexes:
                db.execute(f"CREATE INDEX ON {name} ({column})")
    return settle(tables)


def verify(tables: Tables, indexes: int = 0) -> None:
    with connect(target(), "trial") as db:
        for name, expected in zip(tables.names, prepare(tables)):
            check(db, digest(name), *expected)
            check(db, f"""
                SELECT relpersistence, count(indrelid) FROM pg_class
                LEFT JOIN pg_index ON indrelid = oid AND indisvalid
                WHERE oid = '{name}'::regclass GROUP BY 1""", "p", indexes)


@contextlib.contextmanager
def trial(tables: Tables, missing: bool = False) -> Iterator[Connection]:
    """A new database, with empty tables and no indexes, or with no tables."""
    prepare(tables)
    with connect(target()) as admin:
        admin.execute("CREATE DATABASE trial")
    with connect(target(), "trial") as db:
        db.execute(f"""
            CREATE EXTENSION pg_fanout;
            CREATE EXTENSION postgres_fdw;
            CREATE SERVER source FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                host '{source().host}', port '{source().port}',
                dbname '{tables.name}', fetch_size '10000');
            CREATE USER MAPPING FOR postgres SERVER source
                OPTIONS (user 'postgres')""")
        for name in [] if missing else tables.names:
            db.execute(f"{tables.create(name)} WITH NO DATA")
        db.execute("CHECKPOINT")
        yield db
    verify(tables, indexes=1 + len(tables.indexes) if missing else 0)
    with connect(target()) as admin:
        admin.execute("DROP DATABASE trial WITH (FORCE)")


def submission(tables: Tables, mode: str = "new") -> str:
    if tables.count > 1:
        return (f"fanout.copy_tables(ARRAY{tables.names}, 'public', "
                "source_server => 'source')")
    [name] = tables.names
    return (f"fanout.copy('{name}', '{name}', source_server => 'source', "
            f"mode => '{mode}')")


def ours(db: Connection, tables: Tables) -> float:
    return seconds(db, f"CALL fanout.wait({submission(tables)})")


def ours_before_crash(db: Connection, tables: Tables) -> float:
    """The rows that are then checked are those that recovery brings back."""
    elapsed = ours(db, tables)
    target().restart("immediate")
    return elapsed


def postgres_fdw(db: Connection, tables: Tables) -> float:
    db.execute("CREATE SCHEMA remote; "
               "IMPORT FOREIGN SCHEMA public FROM SERVER source INTO remote")
    return sum(seconds(db, f"INSERT INTO {name} TABLE remote.{name}")
               for name in tables.names)


def together(directory: str, *commands: list[str]) -> float:
    """How long programs take that run side by side in a directory."""
    programs = target().program("psql").parent
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}",
                                "XDG_DATA_HOME": directory}
    log = Path(directory, "log")
    with open(log, "w") as output, ThreadPoolExecutor() as pool:
        began = time.perf_counter()
        processes = [subprocess.Popen(command, cwd=directory, env=environment,
                                      stdout=output, stderr=output)
                     for command in commands]
        for end in as_completed(pool.submit(each.wait) for each in processes):
            if end.result() != 0:
                for process in processes:
                    process.kill()
                raise SystemExit(f"a peer failed:\n{log.read_text()[-4000:]}")
        return time.perf_counter() - began


def pipe(db: Connection, tables: Tables) -> float:
    """Through named pipes, so that all tables share one psql at each end."""
    def psql(dsn: str, direction: str) -> list[str]:
        return ["psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", dsn, *(
            rf"--command=\copy {name} {direction} {name} (FORMAT binary)"
            for name in tables.names)]

    with tempfile.TemporaryDirectory() as directory:
        for name in tables.names:
            os.mkfifo(Path(directory, name))
        return together(directory, psql(source().dsn(tables.name), "TO"),
                        psql(target().dsn("trial"), "FROM"))


def run_pgcopydb(tables: Tables, *command: str,
                 user: str = "postgres") -> float:
    """With a job for each core, and a lone table cut into as many parts."""
    def uri(cluster: Cluster, name: str, user: str) -> str:
        return f"postgres:///{name}?" + urlencode(
            {"host": cluster.host, "port": cluster.port, "user": user})

    options = [f"--table-jobs={CORES}", f"--index-jobs={CORES}"]
    if tables.count == 1:
        with connect(source(), tables.name) as db:
            [(size,)] = db.execute("SELECT pg_table_size(%s)", tables.names)
        part_kb = size // CORES // 1024 + 8
        options.append(f"--split-tables-larger-than={part_kb} kB")

    with tempfile.TemporaryDirectory() as directory:
        return together(directory, [
            "pgcopydb", *command, *options, f"--dir={directory}/work",
            f"--source={uri(source(), tables.name, 'postgres')}",
            f"--target={uri(target(), 'trial', user)}"])


def pgcopydb(db: Connection, tables: Tables) -> float:
    return run_pgcopydb(tables, "copy", "table-data")


def pgcopydb_unvacuumed(db: Connection, tables: Tables) -> float:
    """It always runs VACUUM ANALYZE, which skips other roles' tables."""
    db.execute("GRANT ALL ON ALL TABLES IN SCHEMA public TO loader")
    return run_pgcopydb(tables, "copy", "table-data", user="loader")


def pgcopydb_clone(db: Connection, tables: Tables) -> float:
    return run_pgcopydb(tables, "clone", "--skip-large-objects",
                        "--skip-extensions")


UNVACUUMED = "pgcopydb, no VACUUM", pgcopydb_unvacuumed, 1


def compare(what: str, tables: Tables, *peers: tuple[str, Way, float],
            way: Way = ours, missing: bool = False) -> list[Figure]:
    """Rows a second. A peer is its name, its way, and the ratio to reach."""
    times: dict[Way, list[float]] = {peer: [] for _, peer, _ in peers}
    times[way] = []
    for _ in range(ROUNDS):
        for each in times:
            with trial(tables, missing) as db:
                times[each].append(each(db, tables))

    rows = tables.rows * tables.count
    return [Figure(f"{what} vs {name}", rows / median(times[way]),
                   rows / median(times[peer]), "/s", at_least=ratio)
            for name, peer, ratio in peers]


def ahead(what: str, tables: Tables) -> list[Figure]:
    return compare(what, tables, UNVACUUMED, ("binary pipe", pipe, 1))


def plain() -> Iterator[Figure]:
    yield from compare(
        f"{ROWS:,} rows of 19 columns", USAGE, ("pgcopydb", pgcopydb, 2),
        UNVACUUMED, ("binary pipe", pipe, 1.4),
        ("postgres_fdw", postgres_fdw, 1), way=ours_before_crash)


def indexed() -> Iterator[Figure]:
    yield from compare(f"{ROWS:,} rows and three indexes", USAGE,
                       ("pgcopydb clone", pgcopydb_clone, 1.5), missing=True)


def narrow() -> Iterator[Figure]:
    yield from ahead(f"{NARROW.rows:,} narrow rows", NARROW)


def wide() -> Iterator[Figure]:
    yield from ahead(f"{WIDE.rows:,} rows of wide text and jsonb", WIDE)


def toasted() -> Iterator[Figure]:
    yield from ahead(f"{TOASTED.rows:,} rows of TOASTed values", TOASTED)


def small() -> Iterator[Figure]:
    yield from ahead(f"{SMALL.count} tables of {SMALL.rows:,} rows", SMALL)


def local() -> Iterator[Figure]:
    [name], [expected] = USAGE.names, prepare(USAGE)
    statements = {
        f"INSERT INTO twin TABLE {name}": list[float](),
        f"CALL fanout.wait(fanout.copy('{name}', 'twin'))": list[float]()}
    with trial(USAGE) as db:
        ours(db, USAGE)
        db.execute(f"VACUUM (FREEZE, ANALYZE) {name}")
        for statement in [*statements] * ROUNDS:
            db.execute(f"CREATE TABLE twin (LIKE {name}); CHECKPOINT")
            statements[statement].append(seconds(db, statement))
            check(db, digest("twin"), *expected)
            db.execute("DROP TABLE twin")

    peer, copy = (median(times) for times in statements.values())
    yield Figure(f"local copy of {ROWS:,} rows vs INSERT ... SELECT",
                 ROWS / copy, ROWS / peer, "/s", at_least=1.6)


def interrupt(db: Connection, call: str) -> tuple[int, float]:
    """Stop a copy at about 90%, without its snapshot: its job and share."""
    def await_job(condition: str) -> None:
        query = f"SELECT {condition}, state FROM fanout.jobs"
        while not (row := db.execute(query).fetchall()[0])[0]:
            if row[1] in ("succeeded", "failed"):
                raise SystemExit(f"the copy is {row[1]}, and never stopped")
            time.sleep(0.005)

    with db.transaction():
        [(job,)] = db.execute(f"SELECT {call}")
        db.execute(f"SELECT fanout.configure({job}, 'max_task_rate', '20')")
    await_job("bytes >= 0.88 * total_bytes")  # running tasks still finish
    db.execute(f"SELECT fanout.pause({job})")
    await_job(f"""workers = 0 AND NOT EXISTS (
        SELECT FROM pg_stat_activity
        WHERE application_name = 'pg_fanout job {job} snapshot')""")
    db.execute(f"SELECT fanout.configure({job}, 'max_task_rate', NULL)")
    [(share,)] = db.execute(
        "SELECT bytes::float8 / total_bytes FROM fanout.jobs")
    return job, share


def time_whole() -> float:
    with trial(USAGE) as db:
        return ours(db, USAGE)


def time_resume(mode: str) -> tuple[float, float]:
    with trial(USAGE) as db:
        job, share = interrupt(db, submission(USAGE, mode))
        with connect(source(), USAGE.name) as remote:
            remote.execute(f"UPDATE {USAGE.names[0]} SET score = score + 1 "
                           f"WHERE id IN (1, {ROWS // 3}, {ROWS * 2 // 3})")
        db.execute("CHECKPOINT")
        rest = (seconds(db, f"SELECT fanout.resume({job})") +
                seconds(db, f"CALL fanout.wait({job})"))
        prepare(USAGE)[:] = settle(USAGE)
    return rest, share


def resume() -> Iterator[Figure]:
    """In mode 'new', a resume also counts the rows of an existing target."""
    whole = median(time_whole() for _ in range(ROUNDS))
    for mode in "new", "append":
        runs = sorted(time_resume(mode) for _ in range(ROUNDS))
        rest, share = runs[len(runs) // 2]
        yield Figure(f"resume '{mode}' at {share:.0%}, 3 rows changed, vs all",
                     rest, whole, "s", at_most=0.25)


def peak_mb(tables: Tables) -> float:
    """The most private memory seen in any process of ours during a copy."""
    def probe(db: Connection) -> float:
        pids = db.execute("SELECT pid FROM pg_stat_activity "
                          "WHERE backend_type LIKE 'pg_fanout%'")
        return max((private_mb(pid) for (pid,) in pids), default=0)

    with trial(tables) as db, sampling(target(), probe, 0.005) as samples:
        ours(db, tables)
    return max(samples)


def memory() -> Iterator[Figure]:
    other = Tables("other", ROWS * 10 if FULL else ROWS // 10, USAGE_COLUMNS)
    for tables in sorted((USAGE, other), key=lambda each: each.rows):
        yield Figure(f"a worker's peak memory, {tables.rows:,} rows, vs 64 MB",
                     peak_mb(tables), 64, "MB", at_most=1)

    large = Tables("large", 4, f"repeat({noise(2 ** 16)}, {LARGE_ROW_MB * 16})"
                   " AS body")
    yield Figure(f"  with rows of {LARGE_ROW_MB} MB vs 64 MB and one row",
                 peak_mb(large), 64 + LARGE_ROW_MB, "MB", at_most=1)
