"""Timing, sampling and checking, and the line that reports a target."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

import psycopg

from tools.cluster import Cluster
from tools.embedded import Embedded

T = TypeVar("T")
Connection = psycopg.Connection[tuple[Any, ...]]

CORES = len(os.sched_getaffinity(0))
FULL = os.environ.get("FULL") == "1"
ROWS = int(os.environ.get("ROWS", 5_000_000))  # of a large table

_LINE = "{:<62} {:>14} {:>14} {:>6} {:>7}  {}"
HEADING = _LINE.format("what", "ours", "peer", "ratio", "target", "").rstrip()


@dataclass
class Figure:
    """Two measurements, and one bound for the ratio of ours to the peer's."""

    what: str
    ours: float
    peer: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        ratio = self.ours / self.peer
        if self.at_least is not None:
            target, met = f">= {self.at_least:g}", ratio >= self.at_least
        else:
            assert self.at_most is not None
            target, met = f"<= {self.at_most:g}", ratio <= self.at_most
        return _LINE.format(
            self.what, f"{self.ours:,.2f} {self.unit}",
            f"{self.peer:,.2f} {self.unit}", f"{ratio:.2f}", target,
            "met" if met else "MISSED")


def connect(cluster: Cluster | Embedded,
            dbname: str = "postgres") -> Connection:
    return psycopg.connect(cluster.dsn(dbname), autocommit=True)


def seconds(db: Connection, query: str, *parameters: object) -> float:
    """How long a statement takes."""
    began = time.perf_counter()
    db.execute(query, parameters or None)
    return time.perf_counter() - began


def digest(table: str) -> str:
    return f"SELECT count(*), sum(hash_record_extended(t, 0)) FROM {table} t"


def check(db: Connection, query: str, *expected: object) -> None:
    """Fail unless the query's only row is the expected one."""
    rows = db.execute(query).fetchall()
    if rows != [expected]:
        raise SystemExit(f"wrong result: {query}: {rows}, not {expected}")


@contextlib.contextmanager
def sampling(cluster: Cluster, probe: Callable[[Connection], T],
             interval: float = 0.25) -> Iterator[list[T]]:
    """Call probe on a connection of its own while the block runs."""
    samples: list[T] = []
    done = Event()

    def sample() -> None:
        with connect(cluster) as db:
            while not done.wait(interval):
                samples.append(probe(db))

    with ThreadPoolExecutor() as pool:
        sampler = pool.submit(sample)
        try:
            yield samples
        finally:
            done.set()
        sampler.result()


def private_mb(pid: int) -> float:
    """A process's private memory, or 0 if it has ended."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return 0
    match = re.search(r"RssAnon:\s*(\d+) kB", status)
    return int(match[1]) / 1024 if match else 0
