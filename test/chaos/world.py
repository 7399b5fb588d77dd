"""Three servers: one with pg_fanout, and two that it reaches by proxies."""

import contextlib
import time
from pathlib import Path

import psycopg

from chaos.disk import Disk
from chaos.traps import Traps
from copies import link, login
from harness import Connection, Server, until
from proxy import Proxy
from tools.cluster import Cluster

SETTINGS = {"fsync": "off", "shared_buffers": "32MB", "max_wal_size": "64MB",
            "min_wal_size": "32MB", "max_worker_processes": "48"}
_SETUP = Path(__file__).with_name("setup.sql").read_text()


def is_fault(sqlstate):
    """Whether a lost connection, a stop or a full disk explains an error."""
    return (sqlstate is None or sqlstate.startswith("08")
            or sqlstate in ("53100", "57P01", "57P02", "57P03"))


@contextlib.contextmanager
def despite_faults(*sqlstates):
    """Give up the block at an error that a fault explains, or one of these."""
    try:
        yield
    except psycopg.Error as error:
        if not is_fault(error.sqlstate) and error.sqlstate not in sqlstates:
            raise


class Site:
    """A server and its database. `server` is its name at home, if any."""

    def __init__(self, stack, name, home=None):
        self.name = name
        self.server = name if home else None
        self.cluster = Cluster(SETTINGS, preload=not home, tcp=bool(home))
        stack.callback(self.cluster.close)
        self.disk = stack.enter_context(Disk.under(self.cluster.data))
        stack.callback(self.cluster.stop, "immediate")
        self.cluster.start()

        self.log = Server(self.cluster).log
        self._db = Server(self.cluster).database(extension=not home)
        self._db.run(_SETUP)
        self.dsn = self._db.dsn
        stack.callback(lambda: self._db.close())

        self.role = self.proxy = None
        self.traps = Traps()
        if home:
            self.role = login(self._db, "IN ROLE postgres")
            self.proxy = stack.enter_context(Proxy(self.cluster, self.traps))
            link(home.db, name, self._db, self.role)
            home.db.run(f"ALTER SERVER {name} "
                        f"OPTIONS (SET port '{self.proxy.port}')")

    @property
    def db(self):
        """A live connection, or an error if the server is down."""
        try:
            self._db.run("SELECT")
        except psycopg.OperationalError:
            self._db.close()
            self._db = Connection(self.dsn)
        return self._db

    def revive(self):
        """Free the disk, and start the server unless it is running."""
        if self.disk:
            self.disk.free()
        # The children of a killed postmaster may still hold its memory.
        with contextlib.suppress(RuntimeError):
            self.cluster.start()

    def until_up(self):
        def is_up():
            self.revive()
            with despite_faults():
                return self.db

        until(is_up, f"{self.name} to start")

    def sessions(self):
        """A FROM item for the processes that work for pg_fanout."""
        condition = (f"usename = '{self.role}'" if self.role else
                     "backend_type ^@ 'pg_fanout'")
        return f"(SELECT * FROM pg_stat_activity WHERE {condition}) AS session"


class World(contextlib.ExitStack):
    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.home = Site(stack, "home")
            self.east = Site(stack, "east", self.home)
            self.west = Site(stack, "west", self.home)
            self.push(stack.pop_all())
        self.away = [self.east, self.west]
        self.sites = [self.home, *self.away]
        self.diary = []
        return self

    def note(self, event):
        """Record an event, with the time as the servers' logs have it."""
        now = time.time()
        clock = time.strftime("%T", time.localtime(now))
        self.diary.append(f"{clock}.{int(now % 1 * 1000):03} {event}")

    def shard(self, parent, table, bounds):
        """Make `table` of each site a partition, with these bounds in turn."""
        for site, bound in zip(self.sites, bounds):
            schema, name = table.split(".")
            self.home.db.run(
                f"""CREATE FOREIGN TABLE {parent}_{site.name}
                    PARTITION OF {parent} FOR VALUES {bound}
                    SERVER {site.server}
                    OPTIONS (schema_name '{schema}', table_name '{name}')"""
                if site.server else
                f"""ALTER TABLE {parent} ATTACH PARTITION {table}
                    FOR VALUES {bound}""")
