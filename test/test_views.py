"""The views jobs, tasks and workers."""

from datetime import timedelta

from harness import WORK, keys, until


def test_job_before_it_starts(db):
    with db.transaction():
        job = db.for_each(keys(4), WORK, name="four")
        row = db.job(job)
        assert [(task.state, task.attempts, task.started_at)
                for task in db.tasks(job)] == [("pending", 0, None)] * 4
    assert (row.name, row.kind, row.statement) == ("four", "for_each", WORK)
    assert (row.owner, row.parent, row.state) == ("postgres", None, "pending")
    assert (row.tasks, row.pending, row.succeeded, row.failed) == (4, 4, 0, 0)
    assert (row.percent, row.started_at, row.finished_at) == (0, None, None)


def test_job_under_way(db):
    gate = db.gate(4)
    job = db.for_each(keys(4), "SELECT work($1), pg_sleep(0.02)", workers=1)
    gate.reached()
    db.until_job(job, "succeeded = 3 AND eta IS NOT NULL")
    row = db.job(job)
    assert (row.state, row.percent, row.workers) == ("running", 75, 1)
    assert row.eta >= timedelta(0) and row.finished_at is None
    assert db.task_states(job) == ["succeeded"] * 3 + ["running"]
    assert db.tasks(job)[3].started_at >= row.started_at


def test_finished_job(db):
    job = db.submit("SELECT work(1)")
    db.wait(job)
    row, task = db.job(job), db.task(job)
    assert (row.kind, row.state, row.error) == ("submit", "succeeded", None)
    assert (row.tasks, row.succeeded, row.pending) == (1, 1, 0)
    assert (row.percent, row.workers, row.waiting_for) == (100, 0, None)
    assert (task.attempts, task.error_code) == (1, None)
    assert row.submitted_at <= row.started_at <= row.finished_at
    assert task.started_at <= task.finished_at <= row.finished_at


def test_rows_written_or_returned(db):
    for statement in ("INSERT INTO done SELECT generate_series(1, $1)",
                      "SELECT generate_series(1, $1)"):
        job = db.for_each(keys(3), statement)
        db.wait(job)
        assert [task.rows for task in db.tasks(job)] == [1, 2, 3]
        assert db.job(job).rows == 6


def test_notices_stay_with_their_task(db):
    job = db.for_each("""VALUES
        ($$DO 'BEGIN RAISE NOTICE ''hello''; RAISE WARNING ''mind''; END'$$),
        ($$SELECT$$),
        ($$DO 'BEGIN RAISE NOTICE ''last words''; RAISE ''no''; END'$$)""",
                      workers=1)
    db.wait(job, raise_error=False)
    assert [task.notices or [] for task in db.tasks(job)] == [
        ["NOTICE: hello", "WARNING: mind"], [], ["NOTICE: last words"]]


def test_worker_shows_its_task_and_who_blocks_it(db):
    gate = db.gate(2)
    job = db.for_each(keys(2), WORK, workers=1)
    (pid,) = gate.reached()
    db.until("SELECT wait_event ~ 'advisory' FROM fanout.workers "
             f"WHERE pid = {pid}")
    worker = db.row(f"SELECT * FROM fanout.workers WHERE pid = {pid}")
    assert (worker.job, worker.task, worker.blocked_by) == (job, 2, [gate.pid])
    assert worker.since >= db.job(job).submitted_at
    gate.open()
    until(lambda: not db.rows("TABLE fanout.workers"), "the worker to leave")


def test_notices_are_kept_in_the_database_encoding(db):
    job = db.submit("SET client_encoding = 'LATIN1';"
                    "DO $$ BEGIN RAISE NOTICE '%', chr(233); END $$")
    db.wait(job)
    assert db.task(job).notices == ["NOTICE: \xe9"]


def test_no_arguments_make_no_label(db):
    """A member of pg_read_all_data can call the function behind the view."""
    assert db.value("SELECT fanout_store.label('{}')") is None
