"""fanout report: its time and size for a million tasks."""

import subprocess
import time
from collections.abc import Iterator

from bench.for_each import for_each, server
from bench.measure import Figure

TASKS = 1_000_000


def run() -> Iterator[Figure]:
    with server() as (cluster, db):
        for_each(db, TASKS, "SELECT $1")
        began = time.perf_counter()
        page = subprocess.check_output(
            [cluster.program("fanout"), "report", "--db", cluster.dsn(),
             "--output", "-", "1"])
        elapsed = time.perf_counter() - began
    if f"<dt>Succeeded</dt><dd>{TASKS:,}<".encode() not in page:
        raise SystemExit("wrong result: the report lacks tasks")
    yield Figure(f"report of {TASKS:,} tasks: time vs 3 s",
                 elapsed, 3, "s", at_most=1)
    yield Figure(f"report of {TASKS:,} tasks: size vs 500 kB",
                 len(page) / 1000, 500, "kB", at_most=1)
