"""The recipe for pg_cron in docs/flows.md works as it is printed there.

pg_cron's shortest period is a minute, so these tests change the schedule to
@reboot and restart the server.
"""

import re

import pytest

from harness import BROKEN, raises
from tools import stage

PAGE = (stage.CHECKOUT / "docs/flows.md").read_text()
(RECIPE,) = re.findall(r"```pgsql\n(SELECT cron\.schedule.*?)```", PAGE, re.S)
(SETTINGS,) = re.findall(r"```text\n(shared_preload_lib.*?)```", PAGE, re.S)


@pytest.fixture(params=["background workers", "socket"])
def db(private_server, request):
    """A database with the schedule and its flow, whose step is work(1)."""
    db = private_server().database()
    if not db.rows("SELECT FROM pg_available_extensions "
                   "WHERE name = 'pg_cron'"):
        pytest.skip("this build of PostgreSQL has no pg_cron")

    db.cluster.configure({
        **dict(re.findall(r"^(\S+) = '?([^'\n]*)", SETTINGS, re.M)),
        "cron.database_name": db.name, "cron.host": db.cluster.host})
    if request.param == "socket":
        db.cluster.configure({"cron.use_background_workers": "off"})
    db.restart()

    db.run("CREATE EXTENSION pg_cron")
    db.call("create_flow", "reconcile")
    db.call("add_step", "reconcile", "work", "SELECT work(1)")
    db.run(f"SELECT cron.alter_job({db.value(RECIPE)}, '@reboot')")
    return db


def tick(db):
    """Make pg_cron run the command once."""
    db.run("TRUNCATE cron.job_run_details")
    db.restart()


def outcome(db):
    ended = ("SELECT status, return_message FROM cron.job_run_details "
             "WHERE status IN ('succeeded', 'failed')")
    db.until(ended)
    return db.row(ended)


def test_outcome_of_the_run_is_that_of_the_cron_job(db):
    db.break_keys(1)
    tick(db)
    status, message = outcome(db)
    assert status == "failed"
    assert "this key is broken" in message

    db.mend()
    tick(db)
    assert outcome(db).status == "succeeded"
    assert db.done() == [1]
    failed, succeeded = db.jobs()
    assert (failed.error_code, succeeded.state) == (BROKEN, "succeeded")
    assert "deadline" in succeeded.settings


def test_runs_never_overlap(db):
    db.call("add_step", "reconcile", "work", "SELECT pg_sleep(600)")
    tick(db)
    db.until("SELECT state = 'running' FROM fanout.tasks")
    with raises("42710"):
        db.call("start", "reconcile", name="reconcile")

    # pg_cron forgets its run at a restart, but the flow's run goes on.
    tick(db)
    status, message = outcome(db)
    assert status == "failed"
    assert '"reconcile"' in message
    assert [job.state for job in db.jobs()] == ["running"]
