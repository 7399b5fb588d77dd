"""What a member of pg_monitor sees, and what it cannot see or do."""

import pytest

import flows
from harness import BROKEN, WORK, fanout, keys, raises

DENIED = "42501"
UNKNOWN = "42704"
SECRET = "s3cret"

pytest_plugins = ["remotes"]


@pytest.fixture
def owner(db):
    return db.connect(db.role())


@pytest.fixture
def monitor(db):
    return db.connect(db.role("LOGIN IN ROLE pg_monitor", usage=False))


def everything(connection):
    """All that our views show to a connection, as one text."""
    views = connection.column(
        "SELECT viewname FROM pg_views WHERE schemaname = 'fanout'")
    assert {"jobs", "tasks", "workers"} <= set(views)
    return "\n".join(row for view in views for row in connection.column(
        f"SELECT v::text FROM fanout.{view} v"))


def test_sees_counts_and_states(db, owner, monitor):
    db.break_keys(2)
    job = owner.for_each(keys(3), WORK, name="nightly", workers=2)
    owner.wait(job, raise_error=False)
    db.until_job(job, "workers = 0")

    seen = monitor.job(job)
    assert seen == owner.job(job)._replace(statement=None, error=None)
    assert (seen.name, seen.state, seen.succeeded, seen.failed,
            seen.error_code) == ("nightly", "failed", 2, 1, BROKEN)
    assert monitor.tasks(job) == []


def test_sees_workers_and_what_blocks_them(db, owner, monitor):
    gate = db.gate()
    job = owner.for_each(keys(1), WORK)
    (pid,) = gate.reached()

    assert monitor.rows(
        "SELECT pid, job, task, blocked_by FROM fanout.workers") == [
            (pid, job, 1, [gate.pid])]
    monitor.until_job(job, "waiting_for LIKE 'locks: see%'")
    assert owner.task(job).worker == 1


def test_workers_show_their_job_in_pg_stat_activity(db, owner, monitor):
    gate = db.gate()
    jobs = [owner.submit(f"SELECT work({n})") for n in (1, 2)]
    gate.reached(2)

    assert monitor.rows("""
        SELECT job, backend_type, application_name, usename
        FROM fanout.workers JOIN pg_stat_activity USING (pid)
        ORDER BY job""") == [
            (job, "pg_fanout worker", f"pg_fanout job {job}",
             owner.value("SELECT current_user")) for job in jobs]


def test_others_see_nothing(db, owner):
    gate = db.gate()
    owner.for_each(keys(1), WORK)
    gate.reached()

    for options in ("LOGIN", "LOGIN NOINHERIT IN ROLE pg_monitor"):
        assert everything(db.connect(db.role(options))) == ""


def test_statements_arguments_and_errors_stay_hidden(db, owner, monitor):
    bad = f"SELECT '{SECRET}'::text::int"
    failed = owner.for_each(f"SELECT '{SECRET}'", "SELECT $1::int")
    owner.call("create_queue", "q", f"SELECT $1, '{SECRET}'", "{text}",
               on_success=bad, on_error=f"SELECT '{SECRET}'")
    owner.run(f"SELECT fanout.enqueue('q', '{SECRET}'::text)")
    owner.call("create_flow", SECRET)
    owner.call("add_step", SECRET, SECRET, bad)
    run = owner.call("start", SECRET, f'"{SECRET}"')
    with owner.transaction():
        held = owner.for_each(keys(1), WORK)
        owner.call("configure", held, "pause_when", f"{bad} > 0")
    flows.ended(db, failed)
    flows.ended(db, run)
    db.until_job(held, f"waiting_for LIKE '%{SECRET}%'")

    assert len(monitor.jobs()) == 4
    assert monitor.job(held).waiting_for.startswith("pause_when")
    assert SECRET in everything(owner)
    assert SECRET not in everything(monitor)
    with raises(DENIED):
        monitor.run("TABLE fanout_store.job")


def test_a_filter_does_not_see_more(owner, monitor):
    job = owner.submit(f"SELECT '{SECRET}'::text::int")
    owner.wait(job, raise_error=False)

    assert monitor.rows(f"SELECT FROM fanout.jobs WHERE statement ~ '{SECRET}'"
                        f" OR error ~ '{SECRET}'") == []


@pytest.mark.parametrize("call", [
    fanout("submit", "SELECT"),
    fanout("for_each", keys(1), WORK),
    fanout("split", "DELETE FROM done", key="key"),
    fanout("copy", "done", "broken"),
    fanout("create_queue", "q", WORK, "{int}"),
    fanout("create_flow", "f")], ids=lambda call: call.split("(")[0])
def test_cannot_make_jobs(db, monitor, call):
    with raises(DENIED):
        monitor.run(f"SELECT {call}")
    assert db.jobs() == []


def test_cannot_steer_or_wait_for_others_jobs(db, owner, monitor):
    db.break_keys(1)
    job = flows.ended(db, owner.for_each(keys(1), WORK))
    db.run("GRANT USAGE ON SCHEMA fanout TO "
           + monitor.value("SELECT current_user"))

    for routine in ("pause", "cancel", "resume", "retry", "drop_job"):
        with raises(UNKNOWN):
            monitor.call(routine, job)
    with raises(UNKNOWN):
        monitor.wait(job)
    assert db.job(job).state == "failed"


def test_a_monitor_with_usage_has_jobs_of_its_own(db):
    both = db.connect(db.role("LOGIN IN ROLE pg_monitor"))
    job = both.for_each(keys(1), WORK)
    both.wait(job)

    assert both.job(job).statement == WORK
    assert both.task_states(job) == ["succeeded"]


def test_who_sees_what_is_tidying(db, far, owner, monitor):
    role = owner.value("SELECT current_user")
    far.admit(role)
    gate = far.there.gate(2)
    job = owner.for_each(keys(2), WORK, server="far", workers=1)
    gate.reached()
    assert db.rows("TABLE fanout.tidying") == []

    seers = db, owner, monitor, db.connect(db.role(f"LOGIN IN ROLE {role}"))
    stranger = db.connect(db.role())
    with far.there.transaction():
        far.there.run(f"SELECT FROM fanout_done_{far.role} FOR UPDATE")
        gate.open()
        db.until_job(job, "state = 'succeeded'")
        since = db.job(job).finished_at
        for seer in seers:
            assert seer.rows("TABLE fanout.tidying") == [
                (job, role, "far", False, since)]
        owner.call("drop_job", job)
        for seer in seers:
            assert seer.jobs() == []
            assert seer.rows("SELECT job, dropped FROM fanout.tidying") == [
                (job, True)]
        assert stranger.rows("TABLE fanout.tidying") == []
    db.until("SELECT count(*) = 0 FROM fanout.tidying")
    far.until_no_marks()
