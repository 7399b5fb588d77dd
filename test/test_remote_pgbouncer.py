"""A `server` behind PgBouncer, in transaction mode."""

import contextlib
import os
import shutil
import socket
import subprocess

import psycopg
import pytest

import flows
from harness import BROKEN, CANCELLED, DEADLINE, keys, raises, until, upto
from remotes import PASSWORD, SERVER, Remote
from splits import BUMP, make_items, updates
from tools import sandbox

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
POOL_SIZE = 2

pytestmark = pytest.mark.skipif(not PGBOUNCER, reason="needs PgBouncer")


class Pooled(Remote):
    """A remote whose few connections are handed round, one to each turn."""

    def __init__(self, db, server):
        super().__init__(db, server)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._directory = sandbox.new_directory()
        (self._directory / "users").write_text(f'"{self.role}" "{PASSWORD}"\n')
        (self._directory / "pgbouncer.ini").write_text("\n".join([
            "[databases]",
            f"* = host=127.0.0.1 port={server.cluster.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self._port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            "auth_file = users",
            "pool_mode = transaction",
            f"default_pool_size = {POOL_SIZE}",
            "server_round_robin = 1\n"]))
        self.reach_at(self._port)

    def start(self):
        def listening():
            assert self._process.poll() is None
            with contextlib.suppress(psycopg.OperationalError), self.client():
                return True

        self._process = subprocess.Popen(
            [PGBOUNCER, "--quiet", "pgbouncer.ini"], cwd=self._directory,
            user=self._directory.stat().st_uid)  # it refuses root
        until(listening, "PgBouncer")

    def stop(self):
        self._process.kill()
        self._process.wait(DEADLINE)

    def client(self):
        """Somebody else's connection to the pool."""
        return psycopg.connect(host="127.0.0.1", port=self._port,
                               dbname=self.there.name, user=self.role,
                               password=PASSWORD, application_name="other")

    def sessions(self):
        """What clients find in the pool's connections, as a set of pairs."""
        query = """
            SELECT name, setting FROM pg_settings WHERE source <> 'default'
            UNION SELECT 'app.tenant',
                         coalesce(current_setting('app.tenant', true), '')
            UNION SELECT name, statement FROM pg_prepared_statements"""
        with contextlib.ExitStack() as stack:
            return {pair for _ in range(POOL_SIZE) for pair in
                    stack.enter_context(self.client()).execute(query)}


@pytest.fixture
def far(stock_server, db):
    remote = Pooled(db, stock_server)
    with contextlib.ExitStack() as stack:
        stack.callback(remote.disconnect)
        stack.callback(remote.stop)
        remote.start()
        yield remote


def test_more_workers_than_connections(db, far):
    far.there.break_keys(7)
    job = far.each(100, workers=2 * POOL_SIZE)
    with raises(BROKEN):
        db.wait(job)
    far.there.mend()
    db.call("resume", job)
    db.wait(job)
    assert (far.there.done(), far.there.attempts()) == (upto(100), 101)
    far.until_no_marks()


def test_split_and_flow(db, far):
    make_items(far.there)
    db.wait(far.call("split", BUMP, chunk_rows=50, workers=2 * POOL_SIZE))
    assert updates(far.there) == {1: 1000}
    flows.define(db)
    flows.add(db, 1, server=SERVER)
    flows.add(db, 2, [1], "CALL work_after_commit(2)", atomic=False,
              server=SERVER)
    db.wait(flows.start(db))
    assert far.there.done() == [-2, 1, 2]
    far.until_no_marks()


@pytest.mark.parametrize("atomic", [True, False])
def test_settings_reach_each_task_and_stay_out_of_the_pool(db, far, atomic):
    far.there.run("CREATE TABLE seen (settings text)")
    before = far.sessions()
    far.there.break_keys(5, 20)
    db.run("""SET work_mem = '7MB'; SET app.tenant = 'ours';
              SET TimeZone = 'Asia/Kolkata'; SET search_path = a, public""")
    note = """INSERT INTO seen SELECT concat_ws(' ', current_setting(
        'work_mem'), current_setting('app.tenant'), current_setting(
        'TimeZone'), current_setting('search_path'))"""
    job = far.for_each(keys(20), f"{note}; SELECT work($1); {note}",
                       atomic=atomic, workers=2 * POOL_SIZE)
    with raises(BROKEN):
        db.wait(job)
    assert db.job(job).succeeded == 18
    assert far.there.column("SELECT DISTINCT * FROM seen") == [
        "7MB ours Asia/Kolkata a, public"]
    assert far.sessions() - before == set()


def test_maintenance_commands(db, far):
    far.there.run(f"ALTER TABLE done OWNER TO {far.role}")
    db.wait(far.submit("VACUUM done; CREATE INDEX CONCURRENTLY i ON done(key)",
                       atomic=False))
    assert far.there.value("SELECT to_regclass('i') IS NOT NULL")


@pytest.mark.parametrize("atomic", [True, False])
def test_cancel_leaves_no_query_running(db, far, atomic):
    before = far.sessions()
    job = far.submit("SELECT stubborn()", atomic=atomic)
    until(far.there.attempts, "the task")
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job)
    far.until_quiet()
    assert far.sessions() - before == set()


def test_pgbouncer_is_restarted(db, far):
    gate = far.there.gate(5)
    job = far.each(10, workers=POOL_SIZE)
    gate.reached()
    far.stop()
    db.until_job(job, f"waiting_for ~ '{SERVER}'")
    gate.open()
    far.start()
    db.wait(job)
    assert far.there.done() == upto(10)
