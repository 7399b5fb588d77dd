"""What others may do to a copy's tables, and targets that are not plain."""

import pytest

from copies import (CANNOT_RESUME, CHECK, COLUMNS, GATED, OLD, ROWS, Route,
                    items)
from harness import raises

UNSUPPORTED = "0A000"
BLOCKED = ("SELECT count(*) > 0 FROM pg_locks "
           "WHERE NOT granted AND locktype = 'relation'")


def resume(db, job):
    db.call("resume", job)
    db.wait(job)


def drop_and_tidy(db, job):
    db.call("drop_job", job)
    db.until(f"SELECT count(*) = 0 FROM fanout_store.job WHERE id = {job}")


def between_ranges(db, gate, sql):
    """Run `sql`, which needs a lock, right after the range at the gate."""
    future = db.connect().background(sql)
    db.until(BLOCKED)
    gate.open()
    future.result()


def make_routed_target(db):
    db.run(f"""
        CREATE TABLE copied (id int, n int, pad text);
        CREATE TABLE kid ({CHECK}) INHERITS (copied);
        CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO kid SELECT NEW.*; RETURN NULL; END';
        CREATE TRIGGER route BEFORE INSERT ON copied
            FOR EACH ROW EXECUTE FUNCTION route()""")


def test_rows_that_a_trigger_diverted_are_not_copied_again(local):
    local.make_items()
    make_routed_target(local.db)
    job = local.halfway(mode="append")
    local.db.call("cancel", job)
    local.db.until_job(job, "NOT tidying")
    resume(local.db, job)
    local.assert_same()


def test_rows_that_a_trigger_diverted_cannot_be_taken_out(local):
    local.make_items()
    make_routed_target(local.db)
    job = local.halfway(mode="append")
    local.db.run("DELETE FROM items WHERE id = 1")
    with raises(CANNOT_RESUME, "triggers"):
        resume(local.db, job)


def test_target_whose_rows_are_hidden_is_not_taken_for_empty(local):
    db, user = local.db, local.user()
    db.run(f"""
        CREATE TABLE items AS {items(1, 200)};
        CREATE TABLE copied (id int, n int, pad text, {CHECK});
        GRANT SELECT, INSERT ON copied TO {user.writer};
        ALTER TABLE copied ENABLE ROW LEVEL SECURITY;
        CREATE POLICY adding ON copied FOR INSERT WITH CHECK (true)""")
    gate = db.gate(100)
    job = user.db.call("split", "INSERT INTO copied SELECT * FROM items",
                       chunk_rows=20, workers=1)
    gate.reached()
    local.pause(job, gate)
    resume(db, job)
    local.assert_same()


@pytest.mark.parametrize("kind", ["split", "filter"])
def test_other_table_that_is_reloaded_meanwhile(local, kind):
    db = local.db
    db.run(f"""
        CREATE TABLE items AS {items(1, 200)};
        CREATE TABLE lookup AS SELECT 0 AS n;
        CREATE TABLE copied (id int, n int, pad text, {CHECK})""")
    gate = db.gate(100)
    if kind == "split":
        job = db.call("split", "INSERT INTO copied SELECT i.* FROM items i "
                      "JOIN lookup USING (n)",
                      relation="items", chunk_rows=20, workers=1)
    else:
        job = local.start(filter="n IN (SELECT n FROM lookup)", workers=1)
    gate.reached()
    between_ranges(db, gate, "TRUNCATE lookup; INSERT INTO lookup VALUES (0)")
    db.wait(job)
    local.assert_same()


def test_view_that_is_replaced_meanwhile(local):
    local.make_items()
    local.make_target(CHECK)
    db = local.db
    db.run("CREATE VIEW v AS TABLE items")
    job, gate = local.hold("v", key="id")
    between_ranges(db, gate, "CREATE OR REPLACE VIEW v AS "
                   "SELECT id, n + 1 AS n, pad FROM items")
    db.wait(job)
    local.assert_same("v")


def test_child_that_is_attached_meanwhile(local):
    local.make_items()
    local.make_target(CHECK)
    local.db.run(f"CREATE TABLE kid ({COLUMNS}); "
                 f"INSERT INTO kid {items(1001, 1200)}")
    job, gate = local.hold()
    local.db.run("ALTER TABLE kid INHERIT items")
    gate.open()
    local.db.wait(job)
    local.assert_same()


def test_source_column_that_is_widened_meanwhile(remote):
    remote.make_items()
    job = remote.halfway(filter=GATED)
    remote.source.run("ALTER TABLE items ALTER n TYPE numeric USING n + 0.4")
    with raises(CANNOT_RESUME, "column n of public.items was altered"):
        resume(remote.db, job)


@pytest.mark.parametrize("mode, change", [
    ("new", "DELETE FROM copied WHERE id > 5"),
    ("append", f"TRUNCATE copied; INSERT INTO copied {items(1001, 1200)}")])
def test_copied_rows_that_have_gone_are_missed(local, mode, change):
    local.make_items()
    local.make_target(CHECK)
    job = local.halfway(mode=mode)
    local.db.run(change)
    with raises(CANNOT_RESUME, "have gone"):
        resume(local.db, job)


def test_dropping_an_old_job_spares_rows_that_are_not_its_own(local):
    db = local.db
    db.run("""
        CREATE SCHEMA s;
        CREATE TABLE s.parent AS SELECT generate_series(1, 10) id;
        CREATE TABLE s.child AS SELECT 99 id;
        CREATE TABLE parent (id int PRIMARY KEY);
        CREATE TABLE child (id int REFERENCES parent)""")
    old = local.start_tables(["s.parent", "s.child"], "public")
    with raises("23503"):
        db.wait(old)
    local.copy("s.parent", "parent", mode="replace")
    drop_and_tidy(db, old)
    assert local.count("parent") == 10


def test_tidying_passes_over_a_target_that_was_dropped(local):
    db = local.db
    db.run(f"CREATE SCHEMA s; CREATE TABLE b ({COLUMNS}, CHECK (id < 150))")
    local.make_items(table="s.a")
    local.make_items(table="s.b")
    job = local.start_tables(["s.a", "s.b"], "public")
    with raises("23514"):
        db.wait(job)
    db.run("DROP TABLE b")
    drop_and_tidy(db, job)
    assert not db.rows("SELECT FROM pg_class WHERE relname ~ '_fanout_'")


def test_filter_on_a_foreign_table_means_what_it_does_here(remote):
    remote.make_items()
    remote.source.run("CREATE TABLE wanted AS SELECT 7 AS id")
    db = remote.db
    db.run("""
        CREATE FOREIGN TABLE items (id int, n int, pad text) SERVER origin;
        CREATE TABLE wanted AS SELECT 1 AS id""")
    db.wait(db.call("copy", "items", "copied", filter="id IN (TABLE wanted)"))
    assert db.column("SELECT id FROM copied") == [1]


def test_domain_that_only_the_source_has(remote):
    remote.source.run("CREATE DOMAIN positive AS int; "
                      "CREATE TABLE items AS SELECT 1::positive AS id")
    remote.db.run("CREATE TABLE copied (id int)")
    remote.copy()
    remote.assert_same()


def test_index_functions_get_the_submitters_path(local):
    local.make_items()
    local.make_target()
    local.db.run("""
        CREATE FUNCTION g(int) RETURNS int IMMUTABLE RETURN $1;
        CREATE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
            'BEGIN RETURN g($1); END'""")
    if local.db.raw.info.server_version >= 170000:  # which allows no other
        local.db.run("ALTER FUNCTION f SET search_path = public")
    local.db.run("CREATE INDEX ON copied (f(id)); "
                 "CREATE INDEX ON items (f(id))")
    local.copy(target="fresh")
    local.copy(mode="replace")
    local.assert_same()
    local.assert_same(target="fresh")


def test_index_that_cannot_be_built_fails_before_any_row(remote):
    remote.make_items()
    remote.source.run("CREATE FUNCTION f(int) RETURNS int IMMUTABLE RETURN $1;"
                      "CREATE INDEX ON items (f(id))")
    job = remote.start()
    with raises("42883", r"public\.f"):
        remote.db.wait(job)
    assert remote.db.job(job).rows == 0


@pytest.mark.parametrize("setup", [
    f"""CREATE TABLE copied ({COLUMNS}); CREATE TABLE child (id int);
        ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES copied NOT VALID""",
    f"""CREATE TABLE whole ({COLUMNS}) PARTITION BY RANGE (id);
        CREATE TABLE copied PARTITION OF whole DEFAULT;
        CREATE TABLE child (id int REFERENCES whole)"""],
    ids=["not valid", "partition"])
def test_replace_behind_a_key_that_cannot_be_checked(local, setup):
    local.make_items()
    local.db.run(setup)
    with raises(UNSUPPORTED, "child_id_fkey"):
        local.start(mode="replace")


def test_older_snapshot_keeps_the_rows_that_were_replaced(local):
    local.make_items()
    local.make_target(CHECK)
    local.db.run(f"INSERT INTO copied {items(1001, 1007)}")
    job, gate = local.hold(mode="replace")
    reader = local.db.connect()
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    gate.open()
    local.db.wait(job)
    assert reader.value("SELECT count(*) FROM copied") == 7
    local.assert_same()


def test_publication_of_all_tables(private_server):
    db = private_server({"wal_level": "logical"}).database()
    route = Route(db)
    route.make_items()
    route.make_target()
    db.run("CREATE PUBLICATION everything FOR ALL TABLES")
    db.run("SELECT pg_create_logical_replication_slot('slot', 'pgoutput')")
    route.copy(mode="replace")
    assert not db.rows("""
        SELECT FROM pg_logical_slot_peek_binary_changes('slot', NULL, NULL,
            'proto_version', '1', 'publication_names', 'everything')
        WHERE get_byte(data, 0) = ascii('R')  -- describes a relation
          AND position('copied_fanout_'::bytea IN data) > 0""")

    db.run("DROP TABLE copied")
    job = route.halfway(filter=GATED)
    db.run("DELETE FROM items WHERE id = 1")
    resume(db, job)
    route.assert_same()


def test_table_and_its_partition_together(local):
    for schema in "ab":
        local.db.run(f"""
            CREATE SCHEMA {schema};
            CREATE TABLE {schema}.t (id int) PARTITION BY RANGE (id);
            CREATE TABLE {schema}.t1 PARTITION OF {schema}.t DEFAULT""")
    with raises("42P07", "b.t1"):
        local.start_tables(["a.t", "a.t1"], "b")


def test_foreign_keys_in_a_cycle(local):
    local.db.run("""
        CREATE SCHEMA s;
        CREATE TABLE s.a AS SELECT 1 id; CREATE TABLE s.b AS SELECT 1 id;
        CREATE TABLE a (id int PRIMARY KEY);
        CREATE TABLE b (id int PRIMARY KEY REFERENCES a);
        ALTER TABLE a ADD FOREIGN KEY (id) REFERENCES b""")
    with raises(UNSUPPORTED, "cycle", hint="replace"):
        local.start_tables(["s.a", "s.b"], "public")
    local.db.wait(local.start_tables(["s.a", "s.b"], "public", mode="replace"))
    assert local.count("a") == local.count("b") == 1


def test_snapshot_that_can_never_be_imported(remote):
    """As behind a balancer that gives each connection another server."""
    remote.make_items()
    remote.source.run("""
        CREATE OR REPLACE FUNCTION pg_catalog.pg_export_snapshot() RETURNS text
        LANGUAGE sql AS $$SELECT '00000099-00000099-1'$$""")
    with raises(CANNOT_RESUME, "keep being lost"):
        remote.copy()


@pytest.mark.parametrize("late", ["key", "attachment"])
def test_replace_does_not_cascade_through_a_key_that_came_later(into, late):
    target = into.target
    into.make_items()
    target.run(f"""CREATE TABLE whole ({COLUMNS}) PARTITION BY RANGE (id);
                   CREATE TABLE copied (LIKE whole INCLUDING ALL);
                   CREATE TABLE lines (id int); {OLD}""")
    changes = {
        "attachment": "ALTER TABLE whole ATTACH PARTITION copied DEFAULT",
        "key": "ALTER TABLE lines ADD CONSTRAINT refers FOREIGN KEY (id) "
               "REFERENCES whole ON DELETE CASCADE"}
    change = changes.pop(late)
    target.run(*changes.values())
    job, gate = into.hold(mode="replace", filter=GATED)
    target.run(f"{change}; INSERT INTO lines VALUES (-1)")
    gate.open()
    with raises(UNSUPPORTED, "foreign key .* could not be checked"):
        into.db.wait(job)
    assert (into.count(), into.count("lines")) == (1, 1)

    target.run("ALTER TABLE lines DROP CONSTRAINT refers")
    into.finish(job)
    into.assert_same()
    assert into.count("lines") == 1


def test_replace_refuses_a_rule_that_came_later(local):
    db = local.db
    local.make_items()
    db.run(f"CREATE TABLE copied ({COLUMNS}) WITH (fillfactor = 90); {OLD}")
    job, gate = local.hold(mode="replace", filter=GATED)
    db.run("CREATE RULE soft AS ON DELETE TO copied DO INSTEAD NOTHING")
    gate.open()
    with raises(UNSUPPORTED, "cannot copy into public.copied, which has rule"):
        db.wait(job)
    assert db.column("SELECT id FROM copied") == [-1]

    db.run("DROP RULE soft ON copied")
    local.finish(job)
    local.assert_same()


def test_replace_that_waits_for_a_dump_blocks_no_writer(local):
    db, dump = local.db, local.db.connect()
    local.make_items()
    local.make_target()
    job, gate = local.hold(mode="replace", filter=GATED)
    dump.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT; LOCK TABLE "
             f"copied, copied_fanout_{job} IN ACCESS SHARE MODE")
    gate.open()
    db.until(f"SELECT bool_or({dump.pid} = ANY (blocked_by)) "
             "FROM fanout.workers")
    db.run(f"SET lock_timeout = '5 s'; {OLD}")
    assert local.count() == 1
    dump.run("COMMIT")
    db.wait(job)
    assert local.count() == ROWS


def test_drop_extension_ends_the_snapshot_of_a_copy_that_is_held_back(local):
    db = local.db
    local.make_items()
    job, gate = local.hold(filter=GATED)
    db.call("configure", job, "max_task_rate", "0.001")
    gate.open()
    db.until_job(job, "waiting_for ~ 'max_task_rate' AND workers = 0")
    assert local.holders(job)
    db.run("DROP EXTENSION pg_fanout")
    local.until_released(job)
