"""Servers, databases and connections for the tests.

Nothing here waits for a guessed time. A test holds a task at a gate, or polls
for a condition with `until`. The SQL side of this is in fixture.sql.
"""

import contextlib
import itertools
import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import namedtuple_row
from psycopg.sql import quote

DEADLINE = int(os.environ.get("TEST_DEADLINE", 30))  # seconds

WORK = "SELECT work($1)"
BROKEN = "U0001"  # what work() raises for a broken key
FLAKY = "U0002"  # what flaky() raises

TIMED_OUT = "FO001"
PAUSED = "FO002"
CANCELLED = "FO003"
INTERRUPTED = "FO004"
SET_ASIDE = "FO005"
UNLOGGED_LOST = "FO006"

_FIXTURE = Path(__file__).with_name("fixture.sql").read_text()
KILLED = re.compile(r"terminated by signal 9\b")
TROUBLE = re.compile(
    r"PANIC:|TRAP:|terminated by (signal|exception)|"
    r"WARNING:.*(leak|reference|not closed|still active|non-empty SPI|"
    r"you don't own a lock|problem in alloc set|past chunk end)")
_NO_ICU = re.compile(r'-x-icu" for encoding "UTF8" does not exist|'
                     r"ICU is not supported in this build")
_serial = itertools.count(1)


def keys(count):
    """A query for the keys 1 to `count`."""
    return f"SELECT generate_series(1, {count})"


def upto(count):
    """The same keys as a list."""
    return list(range(1, count + 1))


def fanout(routine, *args, **named):
    """The SQL expression that calls fanout.`routine` with these values."""
    values = [quote(value) for value in args]
    values += [f"{name} => {quote(value)}" for name, value in named.items()]
    return f"fanout.{routine}({', '.join(values)})"


def until(condition, what="the condition", seconds=DEADLINE):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


@contextlib.contextmanager
def raises(sqlstate, match=None, hint=None):
    """Expect an error. `match` is searched for in message, detail and hint."""
    with pytest.raises(psycopg.Error) as caught:
        yield caught
    diag = caught.value.diag
    parts = diag.message_primary, diag.message_detail, diag.message_hint
    text = "\n".join(filter(None, parts))
    assert diag.sqlstate == sqlstate, caught.value
    assert match is None or re.search(match, text), text
    assert hint is None or re.search(hint, diag.message_hint or ""), text


class Connection:
    """A connection in autocommit mode, with shorthands for our interface."""

    def __init__(self, dsn):
        self.dsn = dsn
        self.notices = []
        self._threads = ThreadPoolExecutor(1)
        self._open()

    def _open(self):
        self.raw = psycopg.connect(
            self.dsn, autocommit=True, prepare_threshold=None,
            row_factory=namedtuple_row,
            options=f"-c statement_timeout={DEADLINE + 10}s")
        self.pid = self.raw.info.backend_pid
        self.raw.add_notice_handler(
            lambda notice: self.notices.append(notice.message_primary))

    def reconnect(self):
        """Connect anew, as soon as the server allows."""
        def connected():
            with contextlib.suppress(psycopg.OperationalError):
                self._open()
                return True

        self.close()
        until(connected, "a connection")

    def close(self):
        # Queue behind a background call, which still uses the connection.
        self._threads.submit(self.raw.close).result(DEADLINE)

    def run(self, sql):
        try:
            return self.raw.execute(sql)
        except psycopg.Error as error:
            if _NO_ICU.search(str(error)):
                pytest.skip("this build of PostgreSQL has no ICU")
            raise

    def rows(self, sql):
        return self.run(sql).fetchall()

    def column(self, sql):
        return [row[0] for row in self.rows(sql)]

    def row(self, sql):
        (row,) = self.rows(sql)
        return row

    def value(self, sql):
        return self.row(sql)[0]

    def until(self, sql, seconds=DEADLINE):
        """Poll until the query's first value is true, and return it."""
        return until(lambda: next(iter(self.column(sql)), None), sql, seconds)

    def transaction(self, rollback=False):
        """A transaction block or, inside one, a savepoint."""
        return self.raw.transaction(force_rollback=rollback)

    def call(self, routine, *args, **named):
        return self.value("SELECT " + fanout(routine, *args, **named))

    def submit(self, *args, **named):
        return self.call("submit", *args, **named)

    def for_each(self, *args, **named):
        return self.call("for_each", *args, **named)

    def wait(self, job, timeout=f"{DEADLINE} s", **named):
        self.run("CALL " + fanout("wait", job, timeout=timeout, **named))

    def background(self, sql):
        """Start `sql`, and return a future once the server is running it."""
        future = self._threads.submit(self.run, sql)
        with psycopg.connect(self.dsn, autocommit=True) as watcher:
            until(lambda: future.done() or watcher.execute(
                "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND query = %s",
                [self.pid, sql]).fetchone(), sql)
        return future

    def jobs(self):
        return self.rows("SELECT * FROM fanout.jobs ORDER BY id")

    def job(self, job):
        return self.row(f"SELECT * FROM fanout.jobs WHERE id = {job}")

    def tasks(self, job):
        return self.rows(
            f"SELECT * FROM fanout.tasks WHERE job = {job} ORDER BY id")

    def task(self, job):
        """The only task of a job."""
        (task,) = self.tasks(job)
        return task

    def task_states(self, job):
        return [task.state for task in self.tasks(job)]

    def until_job(self, job, condition, seconds=DEADLINE):
        """Poll until the job's row in fanout.jobs meets an SQL condition."""
        self.until(f"SELECT {condition} FROM fanout.jobs WHERE id = {job}",
                   seconds)

    def done(self):
        """The keys that work() has committed, repeats included."""
        return self.column("SELECT key FROM public.done ORDER BY key")

    def until_done(self, expected):
        until(lambda: self.done() == expected, f"the keys {expected}")

    def attempts(self):
        return self.value("SELECT last_value * is_called::int FROM attempts")

    def break_keys(self, *broken):
        """Make work() fail for these keys, and no longer for any other."""
        self.run("DELETE FROM broken; INSERT INTO broken "
                 f"SELECT unnest({quote(list(broken))}::int[])")

    def mend(self):
        self.break_keys()

    def backends(self, kind):
        """The pids of the server's "launcher", "worker" or "keeper"."""
        return self.column("SELECT pid FROM pg_stat_activity "
                           f"WHERE backend_type = 'pg_fanout {kind}'")

    def terminate(self, *pids):
        """Terminate server processes, and wait until they have gone."""
        chosen = f"pg_stat_activity WHERE pid = ANY ({quote(list(pids))})"
        self.run(f"SELECT pg_terminate_backend(pid) FROM {chosen}")
        self.until(f"SELECT count(*) = 0 FROM {chosen}")


class Gate:
    """Holds tasks in the SQL function gate() until it is opened."""

    def __init__(self, connection, key):
        self._connection = connection
        self.pid = connection.pid
        connection.run(f"SELECT pg_advisory_lock({key})")

    def held(self):
        """The pids of those who are at the gate now."""
        return self._connection.column(
            "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND "
            "NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))")

    def reached(self, count=1):
        """Wait until `count` tasks are at the gate, and return their pids."""
        return until(lambda: len(pids := self.held()) >= count and pids,
                     f"{count} at the gate")

    def open(self):
        self._connection.run("SELECT pg_advisory_unlock_all()")

    def discard(self):
        """Open it for good, even if its server has gone."""
        self._connection.close()


class Database(Connection):
    """A superuser's connection to a database, which owns all other ones."""

    def __init__(self, server, name):
        super().__init__(server.cluster.dsn(name))
        self.server = server
        self.cluster = server.cluster
        self.name = name
        self._connections = []

    def connect(self, user="postgres"):
        self._connections.append(Connection(self.cluster.dsn(self.name, user)))
        return self._connections[-1]

    def disconnect(self):
        """Close this connection and those made from it."""
        for connection in (*self._connections, self):
            connection.close()

    def role(self, options="LOGIN", usage=True):
        """Create a role, by default one that may submit; return its name."""
        name = f"role_{next(_serial)}"
        self.run(f"CREATE ROLE {name} {options}")
        if usage:
            self.run(f"GRANT USAGE ON SCHEMA fanout TO {name}")
        return name

    def gate(self, key=0):
        """Hold work() for one key or, by default, for all."""
        return Gate(self.connect(), key)

    def halfway(self, start, gate):
        """Start a job, and pause it after the task that meets the gate."""
        job = start()
        gate.reached()
        self.call("pause", job)
        gate.open()
        self.until_job(job, "workers = 0")
        assert self.job(job).succeeded and self.job(job).pending
        return job

    def stopped_early(self):
        """A job that has failed, and the gate at which a task still is."""
        slow, bad = self.gate(1), self.gate(2)
        self.break_keys(2)
        with self.transaction():
            job = self.for_each(keys(2), WORK, workers=2)
            self.call("configure", job, "max_failures", "0")
        slow.reached()
        bad.open()
        self.until_job(job, "state = 'failed'")
        return job, slow

    def foreign_server(self, name, **options):
        """Create a postgres_fdw server; by default it is this database."""
        options = {"host": self.cluster.host, "port": self.cluster.port,
                   "dbname": self.name, **options}
        listed = ", ".join(f"{key} {quote(str(value))}"
                           for key, value in options.items())
        self.run(f"""
            CREATE EXTENSION IF NOT EXISTS postgres_fdw;
            CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS ({listed});
            CREATE USER MAPPING FOR postgres SERVER {name}
                OPTIONS (user 'postgres')""")

    def restart(self, mode="fast"):
        """Restart a private server. Other connections and gates are lost."""
        self.cluster.restart(mode)
        self.reconnect()

    def kill(self, pid):
        """SIGKILL a process of a private server, and await the recovery."""
        self.server.expect_kills = True
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(psycopg.OperationalError):
            self.run(f"SELECT pg_sleep({DEADLINE})")
        self.reconnect()


class Server:
    """One test's use of a running cluster: its databases, settings and log."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.expect_kills = False
        self._log_start = cluster.log.stat().st_size
        self._databases = []
        self._settings = set()

    def admin(self):
        """A connection to the database postgres, for a `with` block."""
        return contextlib.closing(Connection(self.cluster.dsn()))

    def version(self):
        """PostgreSQL's major version."""
        return int((self.cluster.data / "PG_VERSION").read_text())

    def attach(self, name):
        """Connect to a database that exists."""
        self._databases.append(Database(self, name))
        return self._databases[-1]

    def empty_database(self, template="template0", options=""):
        name = f"test_{next(_serial)}"
        with self.admin() as admin:
            admin.run(f"CREATE DATABASE {name} TEMPLATE {template} {options}")
        return self.attach(name)

    def database(self, extension=True):
        """A new database with fixture.sql, and by default the extension."""
        db = self.empty_database()
        if extension:
            db.run("CREATE EXTENSION pg_fanout")
        db.run(_FIXTURE)
        return db

    def restore(self, db, options=""):
        """A new database with these options, from a dump of `db`."""
        restored = self.empty_database(options=options)
        self.program("psql", "-X", "-v", "ON_ERROR_STOP=1", restored.dsn,
                     stdin=self.program("pg_dump", db.dsn))
        return restored

    def set(self, name, value):
        """Change a reloadable setting for the rest of the test."""
        self._settings.add(name)
        with self.admin() as admin:
            admin.run(f"ALTER SYSTEM SET {name} = {quote(value)}")
            admin.run("SELECT pg_reload_conf()")
            admin.until(
                f"SELECT current_setting('{name}') = {quote(str(value))}")

    def program(self, name, *arguments, stdin=None):
        """Run psql, pg_dump or the like, and return its output."""
        result = subprocess.run(
            [self.cluster.program(name), *arguments], input=stdin, text=True,
            capture_output=True, timeout=DEADLINE)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def log(self):
        """What the server has logged during this test."""
        with open(self.cluster.log, "rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def check_log(self):
        log = self.log()
        print(log[-8000:])  # pytest shows it if the test has failed
        trouble = [line for line in log.splitlines() if TROUBLE.search(line)
                   and not (self.expect_kills and KILLED.search(line))]
        assert not trouble, "\n".join(trouble)

    def clean(self):
        """Leave the cluster as the next test expects it."""
        with self.admin() as admin:
            for name in self._settings:
                admin.run(f"ALTER SYSTEM RESET {name}")
            if self._settings:
                admin.run("SELECT pg_reload_conf()")
            for gid, name in admin.rows(
                    "SELECT gid, database FROM pg_prepared_xacts"):
                self.attach(name).run(f"ROLLBACK PREPARED {quote(gid)}")
            for db in self._databases:
                admin.run(f"DROP DATABASE IF EXISTS {db.name} WITH (FORCE)")

    def disconnect(self):
        for db in self._databases:
            db.disconnect()


class SilentPeer(contextlib.ExitStack):
    """A port on loopback that accepts connections and never answers."""

    def __init__(self):
        super().__init__()
        self._listener = self.enter_context(
            socket.create_server(("127.0.0.1", 0)))
        self._listener.settimeout(DEADLINE)
        self.host, self.port = self._listener.getsockname()

    def accept(self):
        """Wait until somebody has connected."""
        self.enter_context(self._listener.accept()[0])
