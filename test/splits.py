"""What the tests of split share.

It is also a plugin, for its fixtures, that may have been imported before:
PYTEST_DONT_REWRITE.
"""

import contextlib
import functools
import itertools
import re

import psycopg
import pytest

from harness import Connection, Server
from remotes import SERVER, Remote

REFUSED = "0A000"  # at submit
CAUGHT = "FO008"  # while a task runs

BUMP = "UPDATE items SET n = n + 1"
GATED = f"{BUMP}, note = gate(id)::text"

_TIME = r"(\d+-\d+-\d+ )?\d+:\d+:[\d.]+"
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
def _server(cluster):
    server = Server(cluster)
    with contextlib.ExitStack() as stack:
        stack.callback(server.disconnect)
        stack.callback(server.clean)
        yield server


def _prepare(db, role):
    db.run(f"""CREATE EXTENSION citext;
               GRANT CREATE ON DATABASE {db.name} TO {role}""")
    return db.cluster.dsn(db.name, role)


@pytest.fixture(scope="module", params=["local", "remote"])
def twins_database(request, shared_cluster, stock_cluster):
    """One database for many Twins: this server's, and then another's."""
    with contextlib.ExitStack() as stack:
        db = stack.enter_context(_server(shared_cluster)).database()
        role = db.role()
        if request.param == "local":
            yield functools.partial(Twins, _prepare(db, role))
            return
        far = Remote(db, stack.enter_context(_server(stock_cluster)))
        far.admit(role)
        yield functools.partial(RemoteTwins, db.connect(role),
                                _prepare(far.there, far.role))


@pytest.fixture
def make_twins(server, stock_server, twins_database):
    """Makes an ordinary role's Twins from a setup script, on either server."""
    with contextlib.ExitStack() as stack:
        yield lambda setup: stack.enter_context(
            contextlib.closing(twins_database(setup)))


class Twins(Connection):
    """Two equal schemas: one for the single statement, and one for split."""

    def __init__(self, dsn, setup):
        super().__init__(dsn)
        self._submitter = self
        number = next(_serial)
        self._single, self._split = f"single_{number}", f"split_{number}"
        for schema in (self._single, self._split):
            self.run(f"CREATE SCHEMA {schema}")
            self._use(schema)
            self.run(setup.replace("{schema}", schema))

    def close(self):
        # On another server, code is searched by names without their schemas,
        # so a trigger that was left here would have later statements refused.
        self.run(f"DROP SCHEMA {self._single}, {self._split} CASCADE")
        super().close()

    def _use(self, schema):
        self.run(f"SET search_path = {schema}, public")

    def _contents(self, schema):
        tables = self.rows(f"""
            SELECT relname, format('%I.%I', '{schema}', relname)
            FROM pg_class
            WHERE relnamespace = '{schema}'::regnamespace AND relkind = 'r'
              AND NOT relname ^@ 'fanout_done'""")
        with self.transaction(rollback=True):
            for _, table in tables:
                self.run(f"ALTER TABLE {table} NO FORCE ROW LEVEL SECURITY")
            return {name: sorted(self.column(
                        f"SELECT ROW(t.*)::text FROM ONLY {table} t"))
                    for name, table in tables}

    def _run_single(self, statement):
        self._use(self._single)
        rows = self.run(statement).rowcount
        self.run("SET CONSTRAINTS ALL IMMEDIATE")
        self._use(self._split)
        return rows

    def _run_both(self, single, split, options):
        """The single statement's count of rows, and the job."""
        with self.transaction():  # so that both have the same now()
            rows = self._run_single(single)
            return rows, self.call("split", split, **options)

    def compare(self, statement, may_refuse=False, **options):
        """Run it both ways. Return the job, or None if it was refused."""
        before = may_refuse and self._contents(self._split)
        single, split = (statement.replace("{schema}", schema)
                         for schema in (self._single, self._split))
        try:
            rows, job = self._run_both(single, split, options)
        except psycopg.errors.FeatureNotSupported as refusal:
            assert may_refuse, refusal
            assert refusal.diag.message_hint, refusal
            return None

        self._submitter.run("RESET DateStyle")  # psycopg reads only ISO
        self._submitter.wait(job, raise_error=False)
        job = self._submitter.job(job)
        if may_refuse and job.error_code == CAUGHT:
            _assert_same(self._contents(self._split), before)
            return None
        assert job.state == "succeeded", job.error or job
        _assert_same(self._contents(self._split), self._contents(self._single))
        assert job.rows == rows
        return job


class RemoteTwins(Twins):
    """Twins on a server without the extension, which `submitter` reaches."""

    def __init__(self, submitter, dsn, setup):
        super().__init__(dsn, setup)
        self._submitter = submitter
        self._stamps_rows = "now()" in setup
        submitter.run(";".join([
            "RESET ALL", f"SET search_path = {self._split}, public",
            *re.findall(r"^SET \S+ = [^;]*(?=;$)", setup, re.M)]))

    def _run_both(self, single, split, options):
        with self.transaction():
            rows = self._run_single(single)
        return rows, self._submitter.call("split", split, server=SERVER,
                                          **options)

    def _contents(self, schema):
        contents = super()._contents(schema)
        if not self._stamps_rows:
            return contents
        # There, a trigger's now() is that of its range.
        return {name: sorted(re.sub(_TIME, "", row) for row in rows)
                for name, rows in contents.items()}


def _assert_same(actual, expected):
    for table, rows in expected.items():
        # A bare comparison would have pytest diff thousands of lines.
        same = actual[table] == rows
        assert same, (
            f"{table} has {len(actual[table])} rows for {len(rows)}; "
            f"extra: {sorted(set(actual[table]) - set(rows))[:3]}, "
            f"missing: {sorted(set(rows) - set(actual[table]))[:3]}")
