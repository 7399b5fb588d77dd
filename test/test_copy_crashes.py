"""A copy outlasts a crash of either server, and a source that is replaced."""

import pytest

from copies import GATED, ROWS, Route
from harness import UNLOGGED_LOST, raises
from resumes import CHANGE, assert_finished, copied_again, prepare, versions


@pytest.fixture
def fragile_source(private_server):
    """A source on a server that the test may crash."""
    return private_server(preload=False, tcp=True).database(extension=False)


@pytest.mark.parametrize("far", [False, True], ids=["local", "remote"])
def test_crashes_here(private_db, stock_server, far):
    route = Route(private_db)
    if far:
        route.read_from(stock_server.database(extension=False))
    prepare(route)
    job = route.halfway()
    route.source.run(CHANGE)
    gate = route.target.gate(1040)
    route.db.call("resume", job)
    gate.reached()
    route.db.restart("immediate")
    assert_finished(route, job)

    # After the last range, while the commit that ends it waits for a reader
    route.target.run("ALTER TABLE copied DROP CONSTRAINT copied_id_check")
    route.source.run("DELETE FROM items WHERE id % 2 = 0")
    route.target.connect().run("BEGIN; TABLE copied")
    job = route.start(mode="replace")
    route.target.until("SELECT true FROM pg_locks WHERE NOT granted "
                       "AND relation = 'copied'::regclass")
    route.db.restart("immediate")
    assert_finished(route, job)
    route.until_tidy()


def test_source_crashes_while_the_copy_runs(local, fragile_source):
    route = local.read_from(fragile_source)
    prepare(route)
    job, gate = route.hold()
    route.source.restart("immediate")
    route.source.run(CHANGE)
    gate.open()
    assert_finished(route, job)


def test_source_crash_gives_transaction_ids_out_again(local, fragile_source):
    route = local.read_from(fragile_source)
    prepare(route)
    route.source.run("DELETE FROM items WHERE id = 7")
    route.source.run("VACUUM items")
    route.source.run("CHECKPOINT")
    route.source.server.set("wal_writer_delay", "1s")
    for _ in range(100):
        route.source.run("BEGIN; SELECT pg_current_xact_id(); ROLLBACK")
    job = route.halfway()
    route.source.restart("immediate")
    route.source.run("UPDATE items SET n = 1 WHERE id = 1")
    route.finish(job)
    route.assert_same()


def test_standby_as_the_source(local, fragile_source, private_server):
    route = local.read_from(fragile_source)
    prepare(route)
    route.source.run("DELETE FROM items WHERE id = 7")
    route.source.run("VACUUM items")
    primary = route.source
    standby = private_server(standby_of=primary.server).attach(primary.name)
    route.source = standby
    route.db.run("ALTER SERVER origin "
                 f"OPTIONS (SET port '{standby.cluster.port}')")

    def replicate(sql):
        primary.run(sql)
        position = primary.value("SELECT pg_current_wal_flush_lsn()")
        standby.until(f"SELECT pg_last_wal_replay_lsn() >= '{position}'")

    job = route.halfway()
    before = versions(route)
    replicate("UPDATE items SET n = 1 WHERE id = 5")
    gate = route.target.gate(170)
    route.db.call("resume", job)
    gate.reached()
    assert copied_again(route, before) == set(range(1, 21)) - {7}

    route.pause(job, gate)
    standby.cluster.promote()
    standby.run("UPDATE items SET n = 1 WHERE id = 1")
    route.finish(job)
    route.assert_same()


def test_server_that_now_leads_elsewhere(remote, stock_server):
    prepare(remote)
    remote.source.run("DELETE FROM items WHERE id = 7")
    remote.source.disconnect()
    twin = stock_server.empty_database(template=remote.source.name)
    remote.source.reconnect()
    twin.run("UPDATE items SET n = 1 WHERE id = 1")
    job = remote.halfway()
    remote.db.run(f"ALTER SERVER origin OPTIONS (SET dbname '{twin.name}')")
    remote.source = twin
    remote.finish(job)
    remote.assert_same()


def test_crash_empties_the_unlogged_target_of_a_paused_copy(private_db):
    route = Route(private_db)
    route.make_items()
    route.db.run("CREATE UNLOGGED TABLE copied (LIKE items)")
    job = route.halfway(mode="append", filter=GATED, consistent=False)
    route.db.run("CHECKPOINT")
    route.db.restart("immediate")
    with raises(UNLOGGED_LOST, "a crash has emptied"):
        route.finish(job)
    assert route.count() == 0
    route.finish(job)  # without what was lost
    route.assert_same(f"(SELECT * FROM items WHERE id > {ROWS // 2})")
