"""What the tests of `server =>` share.

It is also a plugin, for its fixtures, that may have been imported before:
PYTEST_DONT_REWRITE.
"""

import pytest

from harness import WORK, keys
from proxy import Cut

SERVER = "far"
PASSWORD = "far-and-away"


class Remote:
    """Jobs of `db` that run in `there`, a database without the extension.

    They log in over TCP as `role`, which is no superuser. It may create tables
    in public, and use those that the test creates.
    """

    def __init__(self, db, server):
        self.db = db
        self.there = server.database(extension=False)
        self.role = self.there.role(f"LOGIN PASSWORD '{PASSWORD}'",
                                    usage=False)
        self.there.run(f"""
            GRANT CREATE ON SCHEMA public TO {self.role};
            ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {self.role}""")
        self.define_in(db)

    def define_in(self, db):
        """Create the server in a database, with a mapping for postgres."""
        db.foreign_server(SERVER, host="127.0.0.1", dbname=self.there.name,
                          port=self.there.cluster.port)
        db.run(f"DROP USER MAPPING FOR postgres SERVER {SERVER}")
        self.map("postgres", db)

    def map(self, role, db=None):
        (db or self.db).run(f"""
            CREATE USER MAPPING FOR {role} SERVER {SERVER}
                OPTIONS (user '{self.role}', password '{PASSWORD}')""")

    def admit(self, role):
        """Let a local role use the server."""
        self.db.run(f"GRANT USAGE ON FOREIGN SERVER {SERVER} TO {role}")
        self.map(role)

    def reach_at(self, port):
        """From now on, connect to this port on loopback."""
        self.db.run(f"ALTER SERVER {SERVER} OPTIONS (SET port '{port}')")

    def call(self, routine, *args, **named):
        return self.db.call(routine, *args, server=SERVER, **named)

    def submit(self, *args, **named):
        return self.call("submit", *args, **named)

    def for_each(self, *args, **named):
        return self.call("for_each", *args, **named)

    def each(self, count, **named):
        """A job that does work() for the keys 1 to `count`."""
        return self.for_each(keys(count), WORK, **named)

    def paused(self, count, **named):
        """The same, paused before any task has started."""
        with self.db.transaction():
            job = self.each(count, **named)
            self.db.call("pause", job)
        return job

    def mark_tables(self):
        return self.there.column("""
            SELECT oid::regclass::text FROM pg_class
            WHERE relname ^@ 'fanout_done' AND relkind = 'r'""")

    def until_no_marks(self):
        (table,) = self.mark_tables()
        self.there.until(f"SELECT count(*) = 0 FROM {table}")

    def until_blocked(self):
        self.there.until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted")

    def until_quiet(self):
        """Wait until the role has no query or transaction open there."""
        self.there.until(f"""
            SELECT count(*) = 0 FROM pg_stat_activity
            WHERE usename = '{self.role}' AND state <> 'idle'""")

    def disconnect(self):
        """A database that nobody uses is dropped sooner."""
        self.db.disconnect()
        self.there.disconnect()


class LostAnswer:
    """A proxy's edit: the first work() commits, and the answer is cut.

    `meanwhile` is called just before that.
    """

    def __init__(self, far, meanwhile):
        self._there = far.there.connect()
        self._meanwhile = meanwhile
        self.happened = False

    def __call__(self, message):
        if (message.is_from_server("C") and b"COMMIT" in message.body
                and not self.happened and self._there.done()):
            self._meanwhile()
            self.happened = True
            raise Cut
        return [message]


@pytest.fixture
def far(stock_server, db):
    """A remote for `db`, on the shared stock server."""
    remote = Remote(db, stock_server)
    yield remote
    remote.disconnect()


@pytest.fixture
def private_far(private_server, db):
    """A remote that the test may stop."""
    return Remote(db, private_server(preload=False, tcp=True))
