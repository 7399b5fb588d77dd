"""What the `fanout` command adds to the SQL call that it makes."""

import itertools
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator

from bench.measure import Figure, check, connect, seconds
from tools.cluster import Cluster
from tools.embedded import Embedded

KEYS = "SELECT 1"
INSERT = "INSERT INTO done VALUES ($1)"
TABLE = "CREATE TABLE done (key int)"


def milliseconds(action: Callable[[], float], times: int) -> float:
    return 1000 * statistics.median(action() for _ in range(times))


def each(embedded: Embedded, *options: str) -> float:
    command = embedded.command("each", *options, "--keys", KEYS, INSERT)
    environment = embedded.environment()
    began = time.perf_counter()
    subprocess.run(command, env=environment, check=True,
                   stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def run() -> Iterator[Figure]:
    """The peer of each figure is its budget."""
    with (Cluster() as hub, connect(hub) as db,
          Cluster(preload=False) as stock, connect(stock) as remote):
        db.execute(f"""
            CREATE EXTENSION pg_fanout; CREATE EXTENSION postgres_fdw; {TABLE};
            CREATE SERVER stock FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '{stock.host}', dbname 'postgres');
            CREATE USER MAPPING FOR postgres SERVER stock""")
        remote.execute(TABLE)
        runs = itertools.count()

        def call(server: str | None) -> float:
            return milliseconds(lambda: seconds(
                db, "CALL fanout.wait(fanout.for_each(%s, %s, server => %s))",
                KEYS, INSERT, server), 21)

        def away(embedded: Embedded) -> float:
            next(runs)
            return each(embedded, "--on", stock.dsn())

        here, there, embedded = call(None), call("stock"), Embedded()
        with embedded:
            running = milliseconds(lambda: away(embedded), 21)
        for what, elapsed, budget in [
            ("--db", milliseconds(
                lambda: each(embedded, "--db", hub.dsn()), 21) - here, 50),
            ("--on, embedded server running", running - there, 50),
            ("--on, embedded server stopped",
             milliseconds(lambda: away(embedded), 11) - there, 500),
            ("--on, first use",
             milliseconds(lambda: away(Embedded()), 3) - there, 3000),
        ]:
            yield Figure(f"added to the call by {what} vs budget",
                         elapsed, budget, "ms", at_most=1)
        check(db, "SELECT count(*) FROM done", 42)
        check(remote, "SELECT count(*) FROM done", 21 + next(runs))
