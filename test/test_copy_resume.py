"""A copy is its source at one moment, whatever happens on the way."""

import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from copies import (CANNOT_RESUME, CHECK, COLUMNS, GATED, ROWS, assert_rows,
                    contents, items)
from harness import raises, until
from resumes import CHANGE, assert_finished, copied_again, prepare, versions

SEEDS = int(os.environ.get("COPY_SEEDS", 2))


def cut_short(side):
    """Terminate whoever is at a gate. True if nobody was."""
    return not side.rows("""
        SELECT pg_terminate_backend(pid) FROM pg_locks
        WHERE locktype = 'advisory' AND NOT granted""")


@contextlib.contextmanager
def transfers(route, *tables):
    """Meanwhile, move amounts and rows about, keeping the sum of n at 0."""
    finished = Event()

    def write(connection):
        choice = random.Random(0)
        while not finished.is_set():
            payer, payee = choice.choices(tables, k=2)
            a, b = choice.sample(range(1, ROWS + 1), 2)
            connection.run(f"""
                UPDATE {payer} SET n = n - {a} WHERE id = {a};
                UPDATE {payee} SET n = n + {a} WHERE id = {b}""")
            if a % 20 == 0:
                connection.run(f"VACUUM (TRUNCATE off) {payer}")

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write, route.source.connect())
        try:
            route.source.until(f"SELECT bool_or(n <> 0) FROM {tables[0]}")
            yield
        finally:
            finished.set()
    writer.result()


# One moment

def test_writes_during_the_copy_are_not_seen(route):
    prepare(route)
    before = contents(route.source, "items")
    job, gate = route.hold()
    route.source.run(CHANGE)
    route.source.run("VACUUM items")
    gate.open()
    route.db.wait(job)
    assert_rows(contents(route.target, "copied"), before)


def test_transfers_keep_their_sum_across_tables(route):
    route.target.run("CREATE SCHEMA dest")
    for table in "ab":
        route.make_items(table=table)
    with transfers(route, "a", "b"):
        route.db.wait(route.start_tables("ab", "dest", workers=3))
    assert route.target.row("""
        SELECT count(*), sum(n) FROM (TABLE dest.a UNION ALL TABLE dest.b) s
    """) == (2 * ROWS, 0)


def test_transfers_keep_their_sum_across_a_lost_snapshot(route):
    prepare(route)
    with transfers(route, "items"):
        route.finish(route.halfway())
    assert route.target.row("SELECT count(*), sum(n) FROM copied") == (ROWS, 0)


def test_view_is_read_at_one_moment(route):
    prepare(route)
    route.source.run("CREATE VIEW shown AS TABLE items")
    before = contents(route.source, "items")
    job, gate = route.hold("shown", key="id")
    route.source.run(CHANGE)
    gate.open()
    route.db.wait(job)
    assert_rows(contents(route.target, "copied"), before)


def test_governor_keeps_the_snapshot_which_holds_no_lock(remote):
    prepare(remote)
    remote.source.run(f"""ALTER ROLE {remote.reader}
        SET idle_in_transaction_session_timeout = '100ms'""")
    before = contents(remote.source, "items")
    job, gate = remote.hold()
    (holder,) = remote.holders(job)
    remote.db.call("configure", job, "pause_when", "SELECT true")
    gate.open()
    remote.db.until_job(job, "waiting_for ~ 'pause_when'")
    remote.source.until(f"""SELECT now() - state_change > '300 ms'
                            FROM pg_stat_activity WHERE pid = {holder}""")
    assert holder not in remote.source.column(
        "SELECT pid FROM pg_locks WHERE relation = 'items'::regclass")
    remote.source.run(CHANGE)
    remote.db.call("configure", job, "pause_when", None)
    remote.db.wait(job)
    assert_rows(contents(remote.target, "copied"), before)


@pytest.mark.parametrize("statement", [
    "VACUUM FULL items",
    f"TRUNCATE items; INSERT INTO items {items(51, 400)}",
    "ALTER TABLE items ALTER n TYPE int USING n + 1",
], ids=["vacuum full", "truncate", "alter"])
def test_source_rewritten_between_two_ranges(route, statement):
    prepare(route)
    route.source.run("DELETE FROM items WHERE id % 7 = 0")
    job, gate = route.hold()
    rewriter = route.source.connect()
    rewrite = rewriter.background(statement)
    until(lambda: rewrite.done() or route.source.value(
        f"SELECT pg_blocking_pids({rewriter.pid}) <> '{{}}'"), "the rewrite")
    gate.open()
    rewrite.result()
    assert_finished(route, job)


# Lost snapshots

def test_only_changed_ranges_are_copied_again(route):
    prepare(route)
    job = route.halfway(at=170)
    before, tasks = versions(route), route.ranges(job)
    route.source.run("""UPDATE items SET n = 1 WHERE id = 25;
                        DELETE FROM items WHERE id = 65;
                        SELECT FROM items WHERE id = 85 FOR UPDATE""")
    with route.source.transaction(rollback=True):
        route.source.run("DELETE FROM items WHERE id = 105")
    route.db.call("resume", job)
    assert_finished(route, job)
    assert copied_again(route, before) == {*range(21, 41), *range(61, 81)}
    now = {task.id: task for task in route.db.tasks(job)}
    again = [now[task.id] for task in tasks
             if now[task.id].started_at != task.started_at]
    assert [task.attempts for task in again] == [2, 2]


def test_change_that_keeps_the_count_and_is_frozen(route):
    prepare(route)
    job = route.halfway()
    route.source.run("DELETE FROM items WHERE id = 5")
    route.source.run("VACUUM items")
    route.source.run("UPDATE items SET n = 1 WHERE id = 6")
    route.source.run(f"INSERT INTO items {items(1001, 1001)}")
    route.source.run("VACUUM FREEZE items")
    route.finish(job)
    route.assert_same()


def test_transaction_that_was_open_at_the_first_snapshot(route):
    prepare(route)
    route.source.run("DELETE FROM items WHERE id % 20 = 7")
    route.source.run("VACUUM items")
    writer = route.source.connect()
    with writer.transaction(), writer.transaction():
        writer.run("UPDATE items SET n = 1 WHERE id = 1")
        route.source.run("INSERT INTO done VALUES (1)")
        job = route.halfway()
    route.finish(job)
    route.assert_same()


def test_row_that_moves_between_finished_ranges_meets_no_duplicate(route):
    prepare(route)
    route.source.run("DELETE FROM items WHERE id IN (5, 45)")
    job = route.halfway()
    route.source.run("""UPDATE items SET id = 0 WHERE id = 1;
                        UPDATE items SET id = 1 WHERE id = 41;
                        UPDATE items SET id = 41 WHERE id = 0""")
    route.finish(job)
    route.assert_same()


def test_source_that_has_shrunk(route):
    prepare(route)
    job = route.halfway()
    route.source.run("DELETE FROM items WHERE id > 30")
    route.source.run("VACUUM items")
    route.db.call("resume", job)
    assert_finished(route, job)


@pytest.mark.parametrize("route, side", [
    ("local", "db"), ("remote", "db"), ("remote", "source"),
    ("outward", "db"), ("across", "source"),
], indirect=["route"])
def test_holder_is_terminated(route, side):
    prepare(route)
    job, gate = route.hold()
    side = getattr(route, side)
    (holder,) = route.holders(job, side)
    side.terminate(holder)
    route.source.run(CHANGE)
    gate.open()
    assert_finished(route, job)


def test_connection_drops_in_the_middle_of_a_range(remote):
    remote.make_items(2000)
    remote.make_target()
    before = contents(remote.source, "items")
    job, gate = remote.hold(filter=GATED, at=1500, chunk_bytes=50 * 8192)
    remote.source.terminate(*gate.held())
    gate.reached()
    assert remote.count() == 1000
    gate.open()
    remote.db.wait(job)
    assert_rows(contents(remote.target, "copied"), before)


def test_worker_is_terminated(route):
    prepare(route)
    job, gate = route.hold()
    route.target.terminate(*gate.held())
    gate.open()
    assert_finished(route, job)


def test_failed_copy_keeps_its_work(route):
    route.make_items()
    route.source.run("UPDATE items SET n = -1 WHERE id = 150")
    route.make_target("CHECK (n >= 0)")
    job = route.start()
    with raises("23514"):
        route.db.wait(job)
    route.until_released(job)
    before = versions(route)
    route.source.run("UPDATE items SET n = 0 WHERE id = 150")
    route.db.call("resume", job)
    assert_finished(route, job)
    assert before and not copied_again(route, before)


def test_snapshots_lost_without_progress_fail_the_job(local):
    prepare(local)
    local.db.gate()
    job = local.start(workers=1, retries=100)

    def failed():
        local.db.terminate(*local.holders(job) or [0])
        cut_short(local.db)
        return local.db.job(job).state == "failed"

    until(failed, "the job to fail")
    assert local.db.job(job).error_code == CANNOT_RESUME
    assert local.count() == 0
    local.until_released(job)


# Changes that no row's xmin shows

def test_filter_that_is_not_immutable(route):
    prepare(route)
    route.source.run("INSERT INTO broken VALUES (1), (45)")
    chosen = "id NOT IN (SELECT key FROM public.broken)"
    job = route.halfway(filter=f"{chosen} AND {GATED}")
    before = versions(route)
    route.source.break_keys(2, 45)
    route.finish(job)
    route.assert_same(f"(SELECT * FROM items WHERE {chosen})")
    assert copied_again(route, before) == set(range(2, 21))


def test_policy_that_shows_other_rows(route):
    user = route.user()
    prepare(route)
    route.target.run(f"GRANT ALL ON copied TO {user.writer}")
    route.source.run("""
        INSERT INTO broken VALUES (0);
        ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY half ON items USING (id % 2 = (TABLE broken))""")
    job = user.halfway()
    route.source.break_keys(1)
    user.finish(job)
    route.assert_same("(SELECT * FROM items WHERE id % 2 = 1)")


@pytest.mark.parametrize("statement", [
    "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'",
    "ALTER TABLE items DROP n, ADD n int DEFAULT 7",
    """ALTER TABLE items RENAME n TO x; ALTER TABLE items RENAME other TO n;
       ALTER TABLE items RENAME x TO other""",
    "CLUSTER items USING backwards",
], ids=["enum label", "column added again", "columns swapped", "cluster"])
def test_source_altered_during_a_pause(route, statement):
    prepare(route, "m text", "other int")
    route.source.run("""
        CREATE TYPE mood AS ENUM ('ok');
        ALTER TABLE items ADD m mood DEFAULT 'ok', ADD other int DEFAULT 5;
        CREATE INDEX backwards ON items (id DESC)""")
    job = route.halfway()
    route.source.run(statement)
    route.finish(job)
    route.assert_same("(SELECT id, n, pad, m, other FROM items)")


def test_partitions_come_and_go(route):
    route.source.run(f"""
        CREATE TABLE items ({COLUMNS}) PARTITION BY RANGE (id);
        CREATE TABLE a PARTITION OF items FOR VALUES FROM (1) TO (41);
        CREATE TABLE b PARTITION OF items FOR VALUES FROM (41) TO (81);
        CREATE TABLE c PARTITION OF items FOR VALUES FROM (81) TO (121);
        CREATE TABLE d PARTITION OF items FOR VALUES FROM (121) TO (201);
        CREATE TABLE e ({COLUMNS});
        INSERT INTO items {items(1, ROWS)};
        INSERT INTO e {items(201, 250)}""")
    route.make_target(CHECK)
    job = route.halfway(at=130)
    before = versions(route)
    route.source.run("TRUNCATE c")
    gate = route.target.gate(170)
    route.db.call("resume", job)
    gate.reached()
    assert copied_again(route, before) == set(range(81, 121))

    route.pause(job, gate)
    route.source.run("""ALTER TABLE items DETACH PARTITION a;
                        ALTER TABLE items ATTACH PARTITION e DEFAULT""")
    route.db.call("resume", job)
    assert_finished(route, job)


def test_source_dropped_during_a_pause(route):
    prepare(route)
    job = route.halfway()
    route.source.run("DROP TABLE items")
    with raises("42P01", "items"):
        route.finish(job)


def test_ranges_of_a_view_are_all_copied_again(route):
    prepare(route)
    route.source.run("CREATE VIEW shown AS TABLE items")
    job = route.halfway("shown", key="id")
    route.source.run(CHANGE)
    route.db.call("resume", job)
    assert_finished(route, job)


def test_not_consistent_just_goes_on(route):
    prepare(route)
    job = route.halfway(consistent=False)
    before = versions(route)
    route.source.run("UPDATE items SET n = 1")
    route.finish(job)
    assert before and not copied_again(route, before)
    route.assert_same("(SELECT id FROM items)", "(SELECT id FROM copied)")


# The target

@pytest.mark.parametrize("mode", ["new", "replace"])
def test_table_that_is_being_built_is_mended(route, mode):
    route.make_items()
    if mode == "replace":
        route.target.run(f"CREATE TABLE copied AS {items(-5, -1)}")
    job = route.halfway(mode=mode, filter=GATED)
    route.source.run(CHANGE)
    route.db.call("resume", job)
    assert_finished(route, job)
    route.until_tidy()


def test_append_takes_out_only_its_own_rows(route):
    prepare(route)
    route.target.run(f"INSERT INTO copied {items(-9, -5)}")
    job = route.halfway(mode="append")
    route.target.run(f"INSERT INTO copied {items(-4, -1)}")
    route.target.run("VACUUM (FULL, FREEZE) copied")
    route.source.run(CHANGE)
    route.finish(job)
    route.assert_same(f"(TABLE items UNION ALL {items(-9, -1)})")


@pytest.mark.parametrize("statement", [
    "TRUNCATE copied", "DELETE FROM copied"])
def test_target_emptied_during_a_pause(into, statement):
    prepare(into)
    job = into.halfway()
    into.target.run(statement)
    into.db.call("resume", job)
    assert_finished(into, job)


@pytest.mark.parametrize("reason, obstacle", [
    ("trigger", """CREATE TRIGGER fires BEFORE DELETE ON copied FOR EACH ROW
        EXECUTE FUNCTION suppress_redundant_updates_trigger()"""),
    ("foreign key", """
        CREATE TABLE child (id int REFERENCES copied ON DELETE CASCADE);
        INSERT INTO child VALUES (1)"""),
    ("DELETE", "REVOKE DELETE ON copied FROM PUBLIC"),
    ("copied", "UPDATE copied SET n = 5 WHERE id = 3"),
    ("copied", "ALTER TABLE copied ALTER n TYPE int USING n + 0"),
], ids=["trigger", "foreign key", "privilege", "updated", "rewritten"])
def test_rows_that_cannot_be_taken_out(into, reason, obstacle):
    user = into.user()
    prepare(into)
    into.target.run("GRANT ALL ON copied TO PUBLIC")
    job = user.halfway(mode="append")
    into.target.run(obstacle)
    before = contents(into.target, "copied")
    into.source.run(CHANGE)
    with raises(CANNOT_RESUME, reason):
        user.finish(job)
    assert_rows(contents(into.target, "copied"), before)


def test_target_with_triggers_resumes_if_nothing_changed(into):
    prepare(into)
    into.target.run("""
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO done VALUES (NEW.id); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON copied
            FOR EACH ROW EXECUTE FUNCTION note()""")
    into.finish(into.halfway())
    into.assert_same()
    into.assert_same("(SELECT id FROM items)", "done")


# At random

@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_changes_and_losses(route, seed):
    """COPY_SEEDS=100 tries more."""
    choice = random.Random(f"{seed} {route.options}")
    route.make_items(400)
    mode = choice.choice(["new", "append", "replace"])
    if mode != "new" or choice.random() < 0.5:
        route.make_target()
    chosen = choice.choice(["true", "id % 3 <> 1", "n % 2 = 0"])
    # Rows at the gate stay, and the copy cannot end without passing them.
    stops = [90, 180, 270, 360]
    free = "id % 90 <> 0"
    hold = mode == "replace" or not route.exists() or chosen != "true"
    if not hold:
        route.target.run(f"ALTER TABLE copied ADD {CHECK}")
    side = route.source if hold else route.target
    gates = [side.gate(stop) for stop in stops]
    job = route.start(
        mode=mode, filter=f"{chosen} AND {GATED}" if hold else None,
        workers=choice.randint(1, 3), chunk_bytes=8192 * choice.randint(1, 3))

    for round in range(3):
        until(lambda: any(gate.held() for gate in gates), "a gate")
        route.db.call("pause", job)
        until(lambda: cut_short(side) and route.db.job(job).workers == 0)
        route.until_released(job)
        for step in range(choice.randint(1, 4)):
            low = choice.randint(1, 400)
            some = f"{free} AND id BETWEEN {low} AND {low + 30 * step}"
            first = 1000 * (4 * round + step + 1)
            route.source.run(choice.choice([
                f"UPDATE items SET n = n + 1 WHERE {some}",
                f"UPDATE items SET pad = left(pad, 9) WHERE {some}",
                f"UPDATE items SET id = -id WHERE {some}",
                f"DELETE FROM items WHERE {some}",
                f"INSERT INTO items {items(first, first + 25)}",
                "VACUUM items", "VACUUM FREEZE items", "VACUUM FULL items"]))
        gates.pop(0).open()
        route.db.call("resume", job)
    gates.pop().open()
    assert_finished(route, job, f"(SELECT * FROM items WHERE {chosen})")
