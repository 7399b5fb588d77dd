"""The governor: max_task_rate, max_row_rate, max_lag and pause_when."""

import os
import time
from pathlib import Path

import pytest

import queues
from harness import CANCELLED, TIMED_OUT, WORK, fanout, keys, raises, upto

DEADLINE_PASSED = "FO007"
FLAG = "SELECT up FROM flag"
HUNDRED_ROWS = "INSERT INTO done SELECT $1 FROM generate_series(1, 100)"

# Each lets at most one task start, in the time that a test takes.
HOLDS = [("max_task_rate", "0.001"), ("max_row_rate", "0.001"),
         ("pause_when", "SELECT count(*) > 0 FROM done")]


def governed(db, call, **settings):
    """Make a job with these settings, from the SQL expression `call`."""
    with db.transaction():
        job = db.value("SELECT " + call)
        for setting, value in settings.items():
            db.call("configure", job, setting, str(value))
    return job


def each(db, count, statement=WORK, **settings):
    return governed(db, fanout("for_each", keys(count), statement), **settings)


def held(db, job, text):
    db.until_job(job, f"workers = 0 AND waiting_for ~ '{text}'")


def seconds(db, job):
    """Wait for the job, and return how long it took."""
    db.wait(job)
    row = db.job(job)
    return (row.finished_at - row.submitted_at).total_seconds()


def create_flag(db):
    db.run("CREATE TABLE flag AS SELECT true AS up")


def cpu_seconds(pids):
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
              for pid in pids]
    ticks = sum(int(stat[11]) + int(stat[12]) for stat in fields)
    return ticks / os.sysconf("SC_CLK_TCK")


# Settings

def test_settings_show_until_they_are_reset(db):
    db.gate()
    settings = {"max_task_rate": 0.5, "max_row_rate": 1000,
                "max_lag": "00:00:02", "pause_when": "SELECT false"}
    job = each(db, 1, **settings)
    assert db.job(job).settings == settings
    db.call("configure", job, "max_lag", "16MB")
    assert db.job(job).settings["max_lag"] == "16 MB"
    for setting in settings:
        db.call("configure", job, setting, None)
    assert db.job(job).settings == {}


def test_bad_values(db):
    db.gate()
    db.run("CREATE TEMP TABLE mine (up boolean)")
    job = each(db, 1)
    rates = ["0", "-1", "NaN", "Infinity", "1e999", "fast", ""]
    for setting, values in {
            "max_task_rate": rates, "max_row_rate": rates,
            "max_lag": ["0 s", "-1 s", "0MB", "-1kB", "5", "", "soon", "1 XB",
                        "99999999999TB"],
            "pause_when": [
                "", "true", "SELECT 1", "SELECT", "SELECT true, true",
                "SELECT true; SELECT true", "SELECT $1", "TABLE absent",
                "SELECT absent.f()", "TABLE mine", "COMMIT", "SHOW jit",
                "DELETE FROM done RETURNING true", "SELECT true INTO other",
                "SELECT true FROM done FOR UPDATE",
                "WITH d AS (DELETE FROM done) SELECT true"]}.items():
        for value in values:
            with raises("22023", setting):
                db.call("configure", job, setting, value)
    assert db.job(job).settings == {}


# Rates

@pytest.mark.parametrize("count, rate", [(11, 20), (1001, 2000)])
def test_task_rate(db, count, rate):
    job = each(db, count, max_task_rate=rate, workers=4)
    assert seconds(db, job) >= 0.45
    assert db.done() == upto(count)


def test_row_rate(db):
    job = each(db, 7, HUNDRED_ROWS, max_row_rate=1000, workers=1)
    assert seconds(db, job) >= 0.55
    assert db.job(job).rows == 700


def test_retries_count_as_tasks(db):
    job = each(db, 1, "SELECT flaky(1)", max_task_rate=0.001, retries=1)
    held(db, job, "^max_task_rate$")
    assert db.attempts() == 1


@pytest.mark.parametrize("setting", ["max_task_rate", "max_row_rate"])
@pytest.mark.parametrize("value", ["1e300", None])
def test_new_rate_applies_to_the_debt(db, setting, value):
    job = each(db, 5, workers=1, **{setting: 1e-300})
    held(db, job, f"^{setting}$")
    assert db.done() == [1]
    db.call("configure", job, setting, value)
    db.wait(job)


def test_eta_follows_the_rate(db):
    job = each(db, 11, max_task_rate=0.01)
    db.until_job(job, "eta = '1000 s'")


def test_slow_job_needs_few_workers(db):
    job = each(db, 12, "INSERT INTO done SELECT pg_backend_pid()",
               max_task_rate=10, workers=20)
    most = 0
    while db.job(job).state != "succeeded":
        most = max(most, len(db.backends("worker")))
    assert 1 <= most <= 4


def test_rate_that_allows_it_uses_all_workers(db):
    gate = db.gate()
    each(db, 20, max_task_rate=50, workers=6)
    assert len(gate.reached(6)) == 6


def test_debt_outlasts_the_workers(db):
    job = governed(db, fanout("create_queue", "q", WORK, "{int}"),
                   max_task_rate=0.001)
    queues.enqueue(db, 1)
    db.wait(job)
    db.terminate(*db.backends("worker"))
    db.call("pause", job)
    db.call("resume", job)
    queues.enqueue(db, 2)
    held(db, job, "^max_task_rate$")
    assert db.done() == [1]


def test_flow(db):
    db.call("create_flow", "f")
    for n in upto(4):
        db.call("add_step", "f", f"s{n}", f"SELECT work({n})")
    job = governed(db, fanout("start", "f"), max_task_rate=10)
    assert seconds(db, job) >= 0.25


# pause_when

def test_pause_when(db):
    create_flag(db)
    job = each(db, 3, pause_when=FLAG)
    held(db, job, "^pause_when$")
    assert db.done() == []
    db.run("UPDATE flag SET up = false")
    db.wait(job)


def test_pause_when_while_the_job_runs(db):
    create_flag(db)
    gate = db.gate(2)
    job = each(db, 5, workers=1)
    gate.reached()
    db.call("configure", job, "pause_when", FLAG)
    gate.open()
    held(db, job, "^pause_when$")
    assert db.done() == [1, 2]
    db.call("configure", job, "pause_when", "SELECT false")
    db.wait(job)


@pytest.mark.parametrize("query, error", [
    ("SELECT 1 / (1 - up::int) = 0 FROM flag", "division by zero"),
    ("SELECT nullif(up, true) FROM flag", "returned null"),
    ("SELECT up FROM flag WHERE NOT up", "returned no row"),
    ("SELECT false FROM flag, generate_series(0, up::int)", "more than one"),
    ("SELECT up AND nextval('attempts') < 0 FROM flag", "read-only")])
def test_check_without_an_answer_holds(db, query, error):
    create_flag(db)
    job = each(db, 3, pause_when=query)
    held(db, job, f"^pause_when: .*{error}")
    assert db.done() == []
    db.run("UPDATE flag SET up = false")
    db.wait(job)


def test_check_whose_column_changes_type(db):
    create_flag(db)
    job = each(db, 1, pause_when=FLAG)
    db.run("ALTER TABLE flag ALTER up TYPE int USING 0")
    held(db, job, "^pause_when: .*boolean")


def test_check_times_out(db):
    job = each(db, 1, pause_when="SELECT pg_sleep(600) IS NULL")
    held(db, job, "^pause_when: the query timed out$")
    assert db.done() == []


def test_check_that_hangs(db):
    query = "SELECT gate(9) IS NULL"
    gate = db.gate(9)
    job = each(db, 3, pause_when=query, workers=3)
    (pid,) = gate.reached()
    db.terminate(pid)
    held(db, job, "^pause_when: the query was interrupted$")
    db.call("configure", job, "pause_when", query)
    gate.reached()
    db.call("configure", job, "pause_when", None)
    db.wait(job, timeout="4 s")


def test_check_is_not_run_for_each_task(db):
    db.run("""CREATE FUNCTION noisy() RETURNS boolean LANGUAGE plpgsql
              AS $$ BEGIN RAISE LOG 'was asked'; RETURN false; END $$""")
    job = each(db, 2000, pause_when="SELECT noisy()", workers=3)
    took = seconds(db, job)
    assert 1 <= db.server.log().count("was asked") <= took * 10 + 1


def test_check_keeps_the_search_path_of_configure(db):
    db.run("CREATE SCHEMA other; CREATE TABLE other.flag AS SELECT false up")
    create_flag(db)
    job = each(db, 1, pause_when=FLAG)
    db.run("SET search_path = other")
    db.call("configure", job, "pause_when", FLAG)
    db.wait(job)


# Children

def test_children_count_against_the_task_rate(db):
    child = fanout("for_each", keys(4), WORK)
    job = each(db, 3, "SELECT " + child, max_task_rate=20)
    assert seconds(db, job) >= 0.65
    assert len(db.done()) == 12


def test_children_count_against_the_row_rate(db):
    child = fanout("for_each", keys(7), HUNDRED_ROWS, workers=1)
    job = each(db, 1, "SELECT " + child, max_row_rate=1000)
    assert seconds(db, job) >= 0.55
    assert db.job(job).rows == 700


def test_many_held_children_need_few_workers(db):
    children = "SELECT fanout.submit('SELECT work(1)') FROM (%s) k" % keys(15)
    job = each(db, 1, children, max_task_rate=2)
    most = 0
    while len(db.done()) < 3:
        most = max(most, len(db.backends("worker")))
    assert 1 <= most <= 6
    db.call("configure", job, "max_task_rate", None)
    db.wait(job)


def test_settings_reach_a_running_child(db):
    create_flag(db)
    gate = db.gate(1)
    job = each(db, 1, "SELECT " + fanout("for_each", keys(3), WORK, workers=1))
    gate.reached()
    db.call("configure", job, "pause_when", FLAG)
    gate.open()
    held(db, job + 1, f"^pause_when of job {job}$")
    held(db, job, "^pause_when$")
    assert db.done() == [1]
    db.run("UPDATE flag SET up = false")
    db.wait(job)


def test_task_that_waits_for_a_governed_child(db):
    wait = f"CALL fanout.wait({fanout('for_each', keys(3), WORK)})"
    job = governed(db, fanout("for_each", keys(2), wait, atomic=False),
                   max_task_rate=20, workers=1)
    assert seconds(db, job) >= 0.3


@pytest.mark.parametrize("setting, value", [
    ("max_row_rate", "10"), ("pause_when", "SELECT count(*) > 0 FROM done")])
def test_parent_ends_though_a_further_task_would_be_held(db, setting, value):
    child = "INSERT INTO done SELECT generate_series(1, 10000)"
    db.wait(each(db, 1, "SELECT " + fanout("submit", child),
                 **{setting: value}))


def test_check_runs_as_the_owner_of_the_setting(db):
    role = db.role()
    db.run(f"""
        CREATE TABLE flag AS SELECT 'a secret' AS up;
        CREATE FUNCTION spawn() RETURNS bigint SECURITY DEFINER
        RETURN fanout.for_each('{keys(2)}', '{WORK}', workers => 1);
        ALTER FUNCTION spawn OWNER TO {role}""")
    gate = db.gate(1)
    job = each(db, 1, "SELECT spawn()")
    gate.reached()
    db.call("configure", job, "pause_when", "SELECT up::boolean FROM flag")
    gate.open()
    held(db, job, "^pause_when: .*a secret")
    assert db.job(job + 1).waiting_for == f"pause_when of job {job}"
    db.run("UPDATE flag SET up = 'false'")
    db.wait(job)


# While a job is held

@pytest.fixture(params=HOLDS, ids=lambda hold: hold[0])
def hold(request):
    return dict([request.param])


def held_job(db, hold):
    job = each(db, 1000, "INSERT INTO done SELECT 1 FROM pg_sleep(0.11)",
               workers=1, **hold)
    db.until_done([1])
    held(db, job, next(iter(hold)))
    return job


def test_steering(db, hold):
    job = held_job(db, hold)
    db.call("pause", job)
    assert db.job(job).waiting_for is None
    db.call("resume", job)
    held(db, job, next(iter(hold)))
    assert db.done() == [1]
    db.call("cancel", job)
    with raises(CANCELLED):
        db.wait(job)
    db.call("resume", job)
    db.call("configure", job, "deadline", "200 ms")
    with raises(DEADLINE_PASSED):
        db.wait(job)


def test_skipping_the_last_task_ends_the_job(db):
    job = each(db, 2, max_task_rate=0.001, workers=1)
    held(db, job, "max_task_rate")
    db.call("skip", job, 2)
    db.wait(job)


def test_drop_database(db, hold):
    held_job(db, hold)
    db.disconnect()
    with db.server.admin() as admin:
        admin.run(f"DROP DATABASE {db.name}")
        assert db.name not in admin.column("SELECT datname FROM pg_database")


def test_gives_way_in_a_full_pool(db, hold):
    db.server.set("fanout.max_workers", 1)
    job = held_job(db, hold)
    db.wait(db.for_each(keys(20), "SELECT pg_sleep(0.01)"))
    held(db, job, next(iter(hold)))


def test_queue(db):
    create_flag(db)
    job = governed(db, fanout("create_queue", "q", WORK, "{int}", workers=1),
                   pause_when=FLAG)
    db.wait(job)
    queues.enqueue_keys(db, 5)
    with raises(TIMED_OUT):
        db.wait(job, timeout="300 ms")
    db.run("UPDATE flag SET up = false")
    db.wait(job)
    assert db.column("TABLE done") == upto(5)


def test_burns_no_cpu(db, hold):
    held_job(db, hold)
    pids = db.backends("worker") + db.backends("launcher")
    before = cpu_seconds(pids)
    time.sleep(0.6)
    assert cpu_seconds(pids) - before < 0.1


def test_hold_survives_a_crash(private_db):
    db = private_db
    create_flag(db)
    job = each(db, 3, pause_when=FLAG)
    db.restart("immediate")
    held(db, job, "^pause_when$")
    assert db.done() == []


# max_lag

def test_no_standby_means_no_lag(db):
    db.wait(each(db, 3, max_lag="1 ms"))


@pytest.fixture
def standby(private_server, private_db):
    server = private_server(standby_of=private_db.server)
    private_db.until("SELECT replay_lsn IS NOT NULL FROM pg_stat_replication")
    return server.attach(private_db.name)


def endless(db, **settings):
    """A job that writes steadily until the test ends."""
    job = each(db, 5000, HUNDRED_ROWS, max_task_rate=50, **settings)
    db.until_job(job, "succeeded > 0")
    return job


def moves_on(db, job):
    db.until_job(job, f"succeeded > {db.job(job).succeeded + 2}")


def test_max_lag(private_db, standby):
    user = private_db.connect(private_db.role())
    for limit in "300 ms", "64kB":
        job = endless(user, max_lag=limit)
        standby.run("SELECT pg_wal_replay_pause()")
        held(user, job, "^max_lag$")
        before = user.job(job).succeeded
        with raises(TIMED_OUT):
            user.wait(job, timeout="400 ms")
        assert user.job(job).succeeded == before
        standby.run("SELECT pg_wal_replay_resume()")
        moves_on(user, job)
        user.call("drop_job", job, force=True)


def test_lag_within_the_limit(private_db, standby):
    standby.run("SELECT pg_wal_replay_pause()")
    for limit in "1 hour", "1GB":
        private_db.wait(each(private_db, 10, max_task_rate=30, max_lag=limit))


def test_standby_that_goes_away(private_db, standby):
    db = private_db
    job = endless(db, max_lag="1 hour")
    standby.cluster.stop()
    held(db, job, "^max_lag: a standby has disconnected$")
    standby.cluster.start()
    moves_on(db, job)
    standby.cluster.stop()
    held(db, job, "^max_lag: a standby")
    db.call("configure", job, "priority", "1")
    held(db, job, "^max_lag: a standby")
    db.call("configure", job, "max_lag", "1 hour")
    moves_on(db, job)
