"""Every kind of job, half done, meets what an administrator does."""

import shutil
import subprocess

import pytest

from copies import CANNOT_RESUME, until_tidy
from halfway import SETTINGS, Halfway
from harness import PAUSED, WORK, fanout, keys, raises, until
from splits import GATED, make_items, updates
from tools import stage

pytest_plugins = ["remotes"]


@pytest.fixture
def work(private_server, stock_server):
    return Halfway(private_server(SETTINGS).database(), stock_server)


def assert_finished_but(work, db, stuck):
    """The others finish. These say that they cannot, and have no row twice."""
    work.assert_finished(db, [name for name in work.jobs if name not in stuck])
    for name in stuck:
        print(name)
        with raises(CANNOT_RESUME, "restored", hint="Drop the job"):
            db.wait(work.jobs[name])
        rows = work.rows(db, name)
        assert 0 < len(rows) == len(set(rows))
        db.call("drop_job", work.jobs[name])


def test_dump_and_restore(work):
    server = work.db.server
    restored = server.restore(work.db)
    with server.admin() as admin:
        admin.run(f"DROP DATABASE {work.db.name} WITH (FORCE)")
    work.release()

    assert [job.state for job in restored.jobs()
            if job.state != "paused"] == ["succeeded"]  # a shard
    with raises(PAUSED):
        restored.wait(work.jobs["split"])
    for job in work.jobs.values():
        restored.call("resume", job)

    # These would have to find their rows by xid. The source of "inward" is
    # where it was, so its ranges are verified, and stay.
    assert_finished_but(work, restored,
                        {"blocks", "new", "append", "several.items"})
    until_tidy(restored)


def test_restored_split_does_not_take_later_marks_for_its_own(server, far):
    db = far.db
    make_items(far.there, 100)
    gate = far.there.gate(100)
    with db.transaction():
        job = far.call("split", GATED, chunk_rows=100, workers=1)
        db.call("pause", job)
    restored = server.restore(db)

    # Its one range meets the gate, and the first half keeps the task's id.
    db.call("resume", job)
    db.until_job(job, "succeeded > 0")
    with raises(CANNOT_RESUME, "original went on"):
        restored.call("resume", job)
    gate.open()
    db.wait(job)
    assert updates(far.there) == {1: 100}


def test_promotion(private_server, work):
    standby = private_server(standby_of=work.db.server).attach(work.db.name)
    work.db.cluster.stop("immediate")
    work.release()
    standby.cluster.promote()
    work.assert_finished(standby)
    until_tidy(standby)
    until_tidy(work.there)


def major(pg_config):
    output = subprocess.check_output([pg_config, "--version"], text=True)
    return int(output.split()[1].partition(".")[0][:2])


def test_pg_upgrade(private_server, stock_server):
    if not (shutil.which(stage.USUAL)
            and major(stage.USUAL) < major(stage.PG_CONFIG)):
        pytest.skip("this takes two versions, as in make test PG=18")
    old = private_server(SETTINGS, pg_config=stage.USUAL).database()
    old.run("CREATE EXTENSION pg_fanout_oracle")
    old.run("CALL xpp.event_initiate('later', 'id NUMBER', NULL, NULL)")
    old.run("CALL xpp.event_process('later', ROW(1))")
    if old.server.version() == 15:
        old.run("SET force_parallel_mode = off")  # its last version
    work = Halfway(old, stock_server)
    for name in ("for_each", "missing", "new"):
        old.call("pause", work.jobs[name])

    # Recent minor releases give each column this option, and pg_upgrade
    # fails on it if the new server was released before them.
    old.run("UPDATE pg_attribute SET attoptions = NULL "
            "WHERE attoptions[1] ^@ 'pg_attver='")

    new = private_server(SETTINGS)
    new.cluster.upgrade(old.cluster)
    work.release()
    new.cluster.start()
    db = new.attach(old.name)
    for name in ("for_each", "missing", "new"):
        assert db.job(work.jobs[name]).state == "paused"
        db.call("resume", work.jobs[name])
    assert_finished_but(work, db, {"new"})
    db.wait(db.call("start", "f"))
    db.run("""CREATE PROCEDURE later(r later_type) LANGUAGE sql
              AS 'SELECT work(r.id::int)'""")
    db.run("CALL xpp.event_open('later', 1, 'later')")
    db.until_done([1])


def test_drop_extension(work):
    db = work.db
    dropper = db.connect()
    dropped = dropper.background("DROP EXTENSION pg_fanout")
    db.until(f"SELECT pg_blocking_pids({dropper.pid}) <> '{{}}'")
    work.release()
    dropped.result()
    db.until("SELECT count(*) = 0 FROM pg_stat_activity "
             "WHERE backend_type = 'pg_fanout worker'")
    work.far.until_quiet()
    assert db.column("SELECT nspname FROM pg_namespace "
                     "WHERE nspname = 'fanout_store'") == []
    for name in set(work.jobs) - {"missing"}:
        rows = work.rows(db, name)
        assert len(rows) == len(set(rows))

    # Job ids start again, and must not meet what the old jobs have left.
    db.run("CREATE EXTENSION pg_fanout")
    for key in range(1, len(work.jobs) + 2):
        db.wait(db.submit(f"SELECT work({key})"))
    assert len(db.done()) == len(work.jobs) + 1
    assert "XX000" not in db.server.log()


def test_drop_extension_under_a_stream_of_tasks(db):
    for _ in range(5):
        job = db.for_each(keys(50_000), WORK, workers=3)
        db.until_job(job, "succeeded > 0")
        db.run("DROP EXTENSION pg_fanout")
        done = db.done()
        assert len(done) == len(set(done))
        db.run("TRUNCATE done; CREATE EXTENSION pg_fanout")
    db.wait(db.submit("SELECT work(0)"))
    assert db.done() == [0]


def test_only_old_successes_are_pruned(work):
    db = work.db
    work.release()
    work.assert_finished(db)
    db.call("close", work.jobs["queue"])
    db.until_job(work.jobs["queue"], "state = 'succeeded'")
    failed = db.submit("SELECT 1 / count(*) FROM done")
    db.wait(failed, raise_error=False)
    with db.transaction():
        cancelled, paused = db.submit("SELECT"), db.submit("SELECT")
        db.call("cancel", cancelled)
        db.call("pause", paused)
    db.until("SELECT NOT bool_or(tidying) FROM fanout.jobs")

    def age(days):
        db.run(f"UPDATE fanout_store.job SET finished_at = finished_at - "
               f"interval '{days} days'")

    age(2)
    young = db.submit("SELECT " + fanout("submit", "SELECT"))
    db.wait(young)
    age(6)

    # A new launcher prunes at once.
    db.terminate(*db.backends("launcher"), *db.backends("worker"))
    kept = [failed, cancelled, paused, young, young + 1]
    until(lambda: kept == db.column(
        "SELECT id FROM fanout_store.job ORDER BY id"), "pruning")
    assert db.column("""
        SELECT job FROM fanout_store.task UNION
        SELECT job FROM fanout_store.history UNION
        SELECT run FROM fanout_store.step WHERE run IS NOT NULL
        ORDER BY 1""") == kept
    assert db.task(failed).error_code == "22012"
    assert db.value("SELECT steps FROM fanout.flows") == 3
