"""What the tests of split share."""

import contextlib
import itertools

import psycopg

from harness import Connection, Server

REFUSED = "0A000"  # at submit
CAUGHT = "FO008"  # while a task runs

BUMP = "UPDATE items SET n = n + 1"
GATED = f"{BUMP}, note = gate(id)::text"

_serial = itertools.count(1)


def make_items(db, rows=1000):
    """A table with the keys 1 to `rows`, whose n counts updates."""
    db.run(f"""
        CREATE TABLE items (id int PRIMARY KEY, n int NOT NULL, note text);
        INSERT INTO items SELECT generate_series(1, {rows}), 0;
        ANALYZE items""")


def updates(db):
    """For each number of updates, how many rows of items have had it."""
    return dict(db.rows("SELECT n, count(*) FROM items GROUP BY n"))


@contextlib.contextmanager
def twins_database(cluster):
    """A database for many Twins. Yields the DSN of an ordinary role."""
    server = Server(cluster)
    with contextlib.ExitStack() as stack:
        stack.callback(server.disconnect)
        stack.callback(server.clean)
        db = server.database()
        role = db.role()
        db.run(f"""CREATE EXTENSION citext;
                   GRANT CREATE ON DATABASE {db.name} TO {role}""")
        yield cluster.dsn(db.name, role)


class Twins(Connection):
    """Two equal schemas: one for the single statement, and one for split."""

    def __init__(self, dsn, setup):
        super().__init__(dsn)
        number = next(_serial)
        self._single, self._split = f"single_{number}", f"split_{number}"
        for schema in (self._single, self._split):
            self.run(f"CREATE SCHEMA {schema}")
            self._use(schema)
            self.run(setup.replace("{schema}", schema))

    def _use(self, schema):
        self.run(f"SET search_path = {schema}, public")

    def _contents(self, schema):
        tables = self.rows(f"""
            SELECT relname, format('%I.%I', '{schema}', relname)
            FROM pg_class
            WHERE relnamespace = '{schema}'::regnamespace AND relkind = 'r'""")
        with self.transaction(rollback=True):
            for _, table in tables:
                self.run(f"ALTER TABLE {table} NO FORCE ROW LEVEL SECURITY")
            return {name: sorted(self.column(
                        f"SELECT ROW(t.*)::text FROM ONLY {table} t"))
                    for name, table in tables}

    def compare(self, statement, may_refuse=False, **options):
        """Run it both ways. Return the job, or None if it was refused."""
        before = may_refuse and self._contents(self._split)
        single, split = (statement.replace("{schema}", schema)
                         for schema in (self._single, self._split))
        with self.transaction():  # so that both have the same now()
            self._use(self._single)
            rows = self.run(single).rowcount
            self.run("SET CONSTRAINTS ALL IMMEDIATE")
            self._use(self._split)
            try:
                with self.transaction():
                    job = self.call("split", split, **options)
            except psycopg.errors.FeatureNotSupported as refusal:
                assert may_refuse, refusal
                assert refusal.diag.message_hint, refusal
                return None

        self.run("RESET DateStyle")  # psycopg reads only ISO
        self.wait(job, raise_error=False)
        job = self.job(job)
        if may_refuse and job.error_code == CAUGHT:
            _assert_same(self._contents(self._split), before)
            return None
        assert job.state == "succeeded", job.error or job
        _assert_same(self._contents(self._split), self._contents(self._single))
        assert job.rows == rows
        return job


def _assert_same(actual, expected):
    for table, rows in expected.items():
        # A bare comparison would have pytest diff thousands of lines.
        same = actual[table] == rows
        assert same, (
            f"{table} has {len(actual[table])} rows for {len(rows)}; "
            f"extra: {sorted(set(actual[table]) - set(rows))[:3]}, "
            f"missing: {sorted(set(rows) - set(actual[table]))[:3]}")
