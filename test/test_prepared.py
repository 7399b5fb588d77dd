"""Jobs submitted and steered by prepared transactions."""

from harness import WORK, fanout, keys, upto


def prepare(db, call):
    db.run("BEGIN")
    result = db.value(f"SELECT {call}")
    db.run("PREPARE TRANSACTION 'held'")
    return result


def test_job_starts_at_commit_prepared(db):
    submitter = db.connect()
    prepare(submitter, fanout("for_each", keys(3), WORK))
    submitter.close()
    db.wait(db.submit("SELECT work(4)"))
    assert db.attempts() == 1
    db.run("COMMIT PREPARED 'held'")
    db.until_done(upto(4))


def test_rollback_prepared_leaves_nothing(db):
    prepare(db, fanout("submit", "SELECT work(1)"))
    db.run("ROLLBACK PREPARED 'held'")
    db.wait(db.submit("SELECT work(2)"))
    assert (len(db.jobs()), db.done()) == (1, [2])


def test_prepared_resume(db):
    with db.transaction():
        job = db.submit("SELECT work(1)")
        db.call("pause", job)
    prepare(db, fanout("resume", job))
    assert db.job(job).state == "paused"
    db.run("COMMIT PREPARED 'held'")
    db.until_done([1])


def test_commit_prepared_after_a_restart(private_server):
    db = private_server({"max_prepared_transactions": "2"}).database()
    prepare(db, fanout("submit", "SELECT work(1)"))
    db.restart("immediate")
    db.wait(db.submit("SELECT work(2)"))
    assert db.done() == [2]
    db.run("COMMIT PREPARED 'held'")
    db.until_done([1, 2])


def test_a_prepared_rollback_is_forgotten(private_server):
    server = private_server({"max_prepared_transactions": "5"})
    db = server.database()
    db.run("BEGIN")
    db.submit("SELECT 1")
    db.run("PREPARE TRANSACTION 'old'")
    db.run("ROLLBACK PREPARED 'old'")

    # Have the first segment of pg_xact removed.
    db.run("SET synchronous_commit = off")
    db.run("DO $$ BEGIN FOR i IN 1..1100000 LOOP "
           "PERFORM txid_current(); COMMIT; END LOOP; END $$")
    db.run("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
    for name in db.column("SELECT datname FROM pg_database"):
        server.attach(name).run("VACUUM FREEZE")

    db.run("BEGIN; INSERT INTO done VALUES (1); PREPARE TRANSACTION 'new'")
    db.run("COMMIT PREPARED 'new'")
