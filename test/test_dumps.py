"""What a dump or a subscription must not bring to life elsewhere."""

import flows
import queues
from harness import PAUSED, WORK, keys, raises, upto

PACKAGE = "dbms_parallel_execute"
OWNED = ["fanout_store.job", "fanout_store.flow", "fanout_oracle.task",
         "fanout_oracle.chunk"]


def own_one_of_each(user):
    flows.define(user, {1: []})
    with user.transaction():
        job = flows.start(user)
        user.call("pause", job)
    user.run(f"CALL {PACKAGE}.create_task('t')")
    user.run(f"CALL {PACKAGE}.create_chunks_by_sql('t', 'SELECT 1, 1', false)")
    return job


def test_dump_leaves_out_what_a_dropped_role_owned(server, db):
    """Where it is restored, the role's number may be a stranger's."""
    db.run("CREATE EXTENSION pg_fanout_oracle")
    dropped, kept = db.role(), db.role()
    user = db.connect(dropped)
    user.wait(user.submit("SELECT"))
    own_one_of_each(user)
    job = own_one_of_each(db.connect(kept))
    user.close()
    db.run(f"DROP OWNED BY {dropped}; DROP ROLE {dropped}")

    restored = server.restore(db)
    for table in OWNED:
        assert restored.column(f"SELECT owner::text FROM {table}") == [kept]
    assert restored.column("""
        SELECT job FROM fanout_store.task UNION
        SELECT job FROM fanout_store.history UNION
        SELECT run FROM fanout_store.step ORDER BY 1""") == [job, None]
    user = restored.connect(kept)
    user.call("resume", job)
    user.wait(job)
    user.wait(flows.start(user))
    assert restored.done() == [1, 1]


def test_dump_leaves_out_what_a_dropped_role_was_granted(server, db):
    dropped, kept = db.role(usage=False), db.role()
    job = queues.create(db)
    for role in dropped, kept:
        db.call("grant_queue", "q", role)
    db.run(f"DROP ROLE {dropped}")
    assert db.value("SELECT grantees::text[] FROM fanout.queues") == [kept]

    restored = server.restore(db)
    grantees = "SELECT role::text FROM fanout_store.grantee"
    assert restored.column(grantees) == [kept]
    queues.enqueue(restored.connect(kept), 1)
    restored.call("resume", job)
    restored.until_done([1])
    restored.call("cancel", job)
    restored.wait(job, raise_error=False)
    restored.call("drop_job", job)
    restored.until(f"SELECT NOT EXISTS ({grantees})")


def test_subscriber_has_the_publishers_jobs_paused(private_server):
    db = private_server({"wal_level": "logical"}).database()
    other = private_server()
    copy = other.database()
    oid = "SELECT oid FROM pg_database WHERE datname = current_database()"
    assert copy.value(oid) == db.value(oid)

    db.run("CREATE PUBLICATION p FOR ALL TABLES")
    copy.run(f"CREATE SUBSCRIPTION s CONNECTION $${db.dsn}$$ PUBLICATION p "
             "WITH (copy_data = false)")
    gate = db.gate()
    job = db.for_each(keys(5), WORK, workers=1)
    gate.reached()
    copy.until("SELECT started_at IS NOT NULL FROM fanout.jobs")
    copy.run("ALTER SUBSCRIPTION s DISABLE")
    copy.restart()
    with raises(PAUSED):
        copy.wait(job)
    assert copy.done() == []

    copy.call("resume", job)
    copy.wait(job)
    assert copy.done() == upto(5)
