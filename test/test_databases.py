"""Several databases, and databases that are dropped, cloned and restored."""

from harness import BROKEN, PAUSED, WORK, keys, raises, upto


def drop(db, options=""):
    with db.server.admin() as admin:
        admin.run(f"DROP DATABASE {db.name} {options}")


def test_jobs_stay_in_their_database(server):
    first, second = server.database(), server.database()
    gates = first.gate(), second.gate()
    jobs = [db.for_each(keys(3), WORK, workers=1) for db in (first, second)]
    pids = [gate.reached() for gate in gates]
    assert second.column("SELECT pid FROM fanout.workers") == pids[1]
    first.call("cancel", jobs[0])
    gates[1].open()
    second.wait(jobs[1])
    assert (first.done(), second.done(), second.attempts()) == ([], upto(3), 3)


def test_every_database_goes_on_after_a_restart(private_server):
    server = private_server()
    server.empty_database()
    databases = [server.database() for _ in range(3)]
    for db in databases:
        gate = db.gate()
        db.submit("SELECT work(1)")
        gate.reached()
    server.cluster.restart("immediate")
    for db in databases:
        db.reconnect()
        db.until_done([1])


def test_database_without_running_work_can_be_dropped(server, db):
    db.wait(db.submit("SELECT work(1)"))
    with db.transaction():
        db.call("pause", db.submit("SELECT work(2)"))
    db.disconnect()
    drop(db)
    with server.admin() as admin:
        assert db.name not in admin.column("SELECT datname FROM pg_database")


def test_dropping_a_busy_database_frees_its_workers(server, db):
    server.set("fanout.max_workers", 2)
    job = db.for_each(keys(10), "SELECT pg_sleep(600)", workers=2)
    db.until_job(job, "workers = 2")
    drop(db, "WITH (FORCE)")
    other = server.database()
    gate = other.gate()
    other.for_each(keys(2), WORK, workers=2)
    assert len(gate.reached(2)) == 2


def test_extension_can_be_dropped_and_created_again(db):
    for key in (1, 2):
        db.wait(db.submit(f"SELECT work({key})"))
        db.run("DROP EXTENSION pg_fanout; CREATE EXTENSION pg_fanout")
    assert (db.done(), db.jobs()) == ([1, 2], [])


def test_clone_has_unfinished_jobs_paused(server, db):
    server.set("fanout.max_workers", 1)
    hog = server.database()
    gate = hog.gate()
    hog.submit("SELECT work(1)")
    gate.reached()
    job = db.for_each(keys(3), WORK)
    db.disconnect()
    clone = server.empty_database(template=db.name)
    gate.open()
    db.reconnect()
    db.wait(job)
    with raises(PAUSED):
        clone.wait(job)
    assert (clone.job(job).state, clone.done()) == ("paused", [])
    clone.call("resume", job)
    clone.wait(job)
    assert clone.done() == upto(3)


def test_dump_and_restore(server, db):
    db.run("CREATE TYPE digit AS ENUM ('1', '2', '3', '4')")
    owner = db.role()
    user = db.connect(owner)
    db.break_keys(9)
    failed = user.submit("SELECT work(9)")
    user.wait(failed, raise_error=False)
    gate = db.gate(3)
    # The type and its values have other OIDs after the restore.
    unfinished = user.for_each("SELECT unnest(enum_range(NULL::digit))",
                               "SELECT work($1::text::int)", workers=1)
    gate.reached()

    restored = server.restore(db)
    user = restored.connect(owner)
    with raises(BROKEN):
        user.wait(failed)
    with raises(PAUSED):
        user.wait(unfinished)
    row = user.job(unfinished)
    assert (row.state, row.owner, row.succeeded) == ("paused", owner, 2)
    user.call("resume", unfinished)
    user.wait(unfinished)
    assert restored.done() == upto(4)
    assert user.submit("SELECT") > unfinished
