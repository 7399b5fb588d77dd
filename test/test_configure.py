"""configure: a job's settings, before it is committed and while it runs."""

from harness import BROKEN, WORK, keys, raises, upto


def test_settings_show_until_they_are_reset(db):
    db.gate()
    job = db.submit("SELECT work(1)", workers=2)
    assert db.call("configure", job, "priority", "-10") == job
    settings = db.job(job).settings
    assert (int(settings["workers"]), int(settings["priority"])) == (2, -10)
    db.call("configure", job, "workers", None)
    assert "workers" not in db.job(job).settings


def test_bad_settings(db):
    db.gate()
    job = db.submit("SELECT work(1)")
    before = db.job(job).settings
    for setting, value in [
            ("colour", "red"), ("colour", None), ("workers", "0"),
            ("workers", "many"), ("workers", "99999999999"), ("retries", "-1"),
            ("timeout", "soon"), ("timeout", "-1 s"), ("priority", "11"),
            ("priority", "-11"), ("max_failures", "-1")]:
        with raises("22023", setting):
            db.call("configure", job, setting, value)
    with raises("22004"):
        db.call("configure", job, None, "1")
    assert db.job(job).settings == before


def test_in_the_line_that_submits(db):
    db.run("""CALL fanout.wait(fanout.configure(
                  fanout.submit('SELECT flaky(1)'), 'retries', '1'))""")
    assert db.attempts() == 2


def test_workers_while_the_job_runs(db):
    job = db.for_each(keys(5000), "SELECT gate(), pg_sleep(0.02)", workers=1)
    gate = db.gate()
    gate.reached()
    db.call("configure", job, "workers", "4")
    gate.reached(4)
    db.call("configure", job, "workers", "2")
    gate.open()
    db.until_job(job, "succeeded > 20")
    gate = db.gate()
    assert len(gate.reached(2)) == 2


def test_timeout_while_the_job_runs(db):
    gate = db.gate(1)
    db.gate(2)
    job = db.for_each(keys(2), WORK, workers=1)
    gate.reached()
    db.call("configure", job, "timeout", "200 ms")
    gate.open()
    with raises("57014"):
        db.wait(job)


def test_max_failures(db):
    db.break_keys(2, 4, 6, 8)
    with db.transaction():
        job = db.for_each(keys(10), WORK, workers=1)
        db.call("configure", job, "max_failures", "2")
    with raises(BROKEN):
        db.wait(job)
    assert (db.job(job).failed, db.done()) == (3, [1, 3, 5])


def test_job_that_stopped_early_can_be_resumed(db):
    db.break_keys(2)
    with db.transaction():
        job = db.for_each(keys(10), WORK, workers=1)
        db.call("configure", job, "max_failures", "0")
    with raises(BROKEN):
        db.wait(job)
    db.mend()
    db.call("resume", job)
    db.wait(job)
    assert db.done() == upto(10)
