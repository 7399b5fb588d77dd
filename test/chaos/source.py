"""The tables that copies read, one at each site, and their writers."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from chaos.world import despite_faults
from harness import Connection

ROWS = 600
COLUMNS = "site text, id int, version int, pad text"


def create(world):
    """source.items at each site, and source.shards of them all at home."""
    for site in world.sites:
        site.db.run("DROP SCHEMA IF EXISTS source CASCADE;"
                    f"CALL make_source('{site.name}', {ROWS})")
    world.home.db.run(
        f"CREATE TABLE source.shards ({COLUMNS}) PARTITION BY LIST (site)")
    world.shard("source.shards", "source.items",
                [f"IN ('{site.name}')" for site in world.sites])


def version(site):
    return site.db.value("SELECT max(born) FROM source.lives")


def rows_at(site, version):
    return site.db.rows(f"""
        SELECT '{site.name}' AS site, id, born FROM source.lives
        WHERE int4range(born, died) @> {version}""")


def _write(site, dice, stop):
    # Most blocks are left alone, so that a resumed copy has some to keep.
    busy = range(1, ROWS // 3)
    while not stop.wait(0.05):
        with despite_faults(), contextlib.closing(Connection(site.dsn)) as db:
            while not stop.wait(0.1):
                db.run(f"CALL write_source('{site.name}', "
                       f"{dice.choice(busy)}, {dice.choice(busy)})")


@contextlib.contextmanager
def being_written(world, dice):
    stop = threading.Event()
    with ThreadPoolExecutor(len(world.sites)) as threads:
        writers = [
            threads.submit(_write, site, random.Random(dice.random()), stop)
            for site in world.sites]
        try:
            yield
        finally:
            stop.set()
    for writer in writers:
        writer.result()
