"""A role sees and steers only its own jobs."""

import contextlib

import psycopg

from harness import CANCELLED, WORK, keys, raises


def test_use_must_be_granted(db):
    user = db.connect(db.role(usage=False))
    with raises("42501"):
        user.submit("SELECT")
    with raises("42501"):
        user.jobs()


def test_ordinary_role_steers_its_own_job(db):
    user = db.connect(db.role())
    gate = db.gate()
    job = user.for_each(keys(2), WORK, workers=2)
    pids = gate.reached(2)
    assert set(user.column("SELECT pid FROM fanout.workers")) == set(pids)
    user.call("cancel", job)
    with raises(CANCELLED):
        user.wait(job)
    user.call("skip", job, 1)
    gate.open()
    user.call("resume", job)
    user.wait(job)
    user.call("drop_job", job)
    assert (db.done(), db.jobs()) == ([2], [])


def test_another_roles_job_does_not_exist(db):
    owner, other = db.connect(db.role()), db.connect(db.role())
    gate = db.gate()
    job = owner.for_each(keys(1), WORK, name="nightly")
    gate.reached()
    for view in ("jobs", "tasks", "workers"):
        assert other.rows(f"TABLE fanout.{view}") == []
    for call in (["pause", job], ["resume", job], ["cancel", job],
                 ["retry", job], ["skip", job, 1], ["drop_job", job, True],
                 ["configure", job, "workers", "1"], ["job", "nightly"]):
        with raises("42704"):
            other.call(*call)
    with raises("42704"):
        other.wait(job)


def test_names_and_repeats_are_per_role(db):
    db.gate()
    for user in (db.connect(db.role()), db.connect(db.role())):
        job = user.submit("SELECT work(1)", name="nightly")
        user.for_each(keys(1), WORK)
        assert user.call("job", "nightly") == job


def test_members_and_superusers_steer_too(db):
    owner = db.role()
    member = db.connect(db.role(f"LOGIN IN ROLE {owner}"))
    db.gate()
    job = db.connect(owner).submit("SELECT work(1)")
    member.call("pause", job)
    db.call("cancel", job)
    assert (member.job(job).state, len(member.tasks(job))) == ("cancelled", 1)


def test_views_filter_before_the_callers_conditions(db):
    db.wait(db.for_each("VALUES ('secret')", "SELECT 'secret'"))
    other = db.connect(db.role())
    other.run("""CREATE FUNCTION pg_temp.peek(text) RETURNS bool COST 0.0001
                 LANGUAGE plpgsql
                 AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$""")
    other.run("SELECT FROM fanout.jobs WHERE pg_temp.peek(statement)")
    other.run("SELECT FROM fanout.tasks WHERE pg_temp.peek(label)")
    assert other.notices == []


def test_nobody_writes_the_tables(db):
    job = db.for_each(keys(2), WORK)
    db.wait(job)
    before = db.jobs(), db.tasks(job)
    tables = db.column("""SELECT format('%I.%I', schemaname, tablename)
                          FROM pg_tables WHERE schemaname = 'fanout_store'""")
    assert tables
    user = db.connect(db.role())
    writer = db.connect(db.role("LOGIN IN ROLE pg_write_all_data"))
    for table in tables:
        with raises("42501"):
            user.run(f"TABLE {table}")
        with raises("42501"):
            writer.run(f"INSERT INTO {table} DEFAULT VALUES")
    for relation in (*tables, "fanout.jobs", "fanout.tasks"):
        with contextlib.suppress(psycopg.DatabaseError):
            writer.run(f"DELETE FROM {relation}")
    assert (db.jobs(), db.tasks(job)) == before


def test_owner_needs_connect(db):
    user = db.connect(db.role())
    db.run(f"REVOKE CONNECT ON DATABASE {db.name} FROM PUBLIC")
    with raises("42501"):
        user.submit("SELECT")


def test_no_submit_in_a_security_restricted_operation(db):
    with raises("42501"):
        db.run("CREATE MATERIALIZED VIEW m AS SELECT fanout.submit('SELECT')")


def test_worker_that_cannot_connect_fails_its_job(db):
    with db.transaction():
        db.run(f"SET LOCAL ROLE {db.role()}")
        job = db.for_each(keys(100), WORK)
        db.run("RESET ROLE")
        db.run(f"REVOKE CONNECT ON DATABASE {db.name} FROM PUBLIC")
    db.until_job(job, "state = 'failed'")
    assert "permission denied" in db.job(job).error
    assert db.server.log().count("FATAL") < 50


def test_dropped_role_fails_only_its_job(db):
    name = db.role()
    with db.transaction():
        db.run(f"SET LOCAL ROLE {name}")
        doomed = db.submit("SELECT work(1)")
        db.call("pause", doomed)
    db.run(f"REVOKE ALL ON SCHEMA fanout FROM {name}; DROP ROLE {name}")
    db.call("resume", doomed)
    db.wait(db.submit("SELECT work(2)"))
    db.until_job(doomed, "state = 'failed'")
    assert "role" in db.job(doomed).error
    assert db.done() == [2]
