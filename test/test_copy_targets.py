"""copy and copy_tables: what becomes of their targets."""

import pytest

from copies import (CHECK, COLUMNS, GATED, OLD, ROWS, contents, definition,
                    items, trigger)
from harness import CANCELLED, raises, until


# Targets

def test_missing_target_gets_columns_keys_and_indexes(route):
    route.make_items()
    route.source.run("""
        ALTER TABLE items ADD gone int, ADD code varchar(9) COLLATE "C",
            ADD price numeric(8, 2) NOT NULL DEFAULT 1.5, ADD tags int[],
            ADD UNIQUE (code, id) DEFERRABLE;
        ALTER TABLE items DROP gone;
        CREATE INDEX ON items (n DESC NULLS LAST) INCLUDE (price);
        CREATE UNIQUE INDEX ON items (md5(pad)) WHERE id > 5;
        CREATE INDEX ON items USING gin (tags)""")
    route.copy()
    route.assert_same()
    assert (definition(route.target, "copied") ==
            definition(route.source, "items"))
    assert route.target.row("""
        SELECT relpersistence, reltuples,
               EXISTS (SELECT FROM pg_stats WHERE tablename = relname)
        FROM pg_class WHERE relname = 'copied'""") == ("p", ROWS, True)
    route.until_tidy()


def test_missing_target_appears_whole(route):
    route.make_items()
    job, gate = route.hold(filter=GATED)
    assert not route.exists()
    gate.open()
    route.db.wait(job)
    route.assert_same()


def test_target_created_meanwhile_is_left_alone(into):
    into.make_items()
    job, gate = into.hold(filter=GATED)
    into.make_target()
    into.target.run(OLD)
    gate.open()
    with raises("42P07", "copied"):
        into.db.wait(job)
    assert into.count() == 1


def test_constraints_of_the_target_hold(route):
    route.make_items()
    route.target.run("CREATE TABLE parent (id int PRIMARY KEY)")
    for code, columns in {
            "23514": "id int CHECK (id <> 77), n int",
            "23505": "id int, n int UNIQUE",
            "23502": "id int, n int, other int NOT NULL",
            "23503": "id int, n int REFERENCES parent"}.items():
        route.target.run(f"CREATE TABLE t{code} ({columns})")
        with raises(code):
            route.copy(target=f"t{code}", columns="{id,n}", chunk_bytes=None)


def test_triggers_of_the_target_fire(route):
    route.make_items()
    route.make_target()
    route.target.run(trigger("copied", "BEFORE INSERT", """
        NEW.n := 1; RETURN CASE WHEN NEW.id % 2 = 0 THEN NEW END"""))
    assert route.db.job(route.copy()).rows == ROWS // 2
    route.assert_same("(SELECT id, 1, pad FROM items WHERE id % 2 = 0)")

    route.target.run("CREATE TABLE once (LIKE copied)")
    route.target.run(trigger(
        "once", "AFTER INSERT",
        "INSERT INTO done SELECT count(*) FROM once; RETURN NULL",
        each="STATEMENT"))
    route.copy(target="once")
    assert route.target.done() == [ROWS]


def test_target_that_refers_to_itself(route):
    route.make_items()
    route.source.run(f"UPDATE items SET n = {ROWS} + 1 - id")
    route.make_target("FOREIGN KEY (n) REFERENCES copied")
    route.copy()
    route.assert_same()


def test_partitioned_target(route):
    route.make_items()
    route.target.run(f"""
        CREATE TABLE copied ({COLUMNS}) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF copied FOR VALUES FROM (-9) TO (50);
        CREATE TABLE high PARTITION OF copied DEFAULT""")
    route.copy()
    route.assert_same()
    route.target.run(OLD)
    route.copy(mode="replace")
    route.assert_same()
    assert route.count("low") == 49


# Modes

def test_new_refuses_rows_and_append_keeps_them(route):
    route.make_items()
    route.make_target()
    route.target.run(OLD)
    with raises("55000", "copied", hint="append"):
        route.start()
    assert route.db.job(route.copy(mode="append")).rows == ROWS
    route.assert_same("(TABLE items UNION ALL VALUES (-1, 0, 'old'))")
    for mode in ("append", "replace"):
        route.copy(target=mode + "_creates", mode=mode)
        route.assert_same(target=mode + "_creates")


def test_table_appended_to_itself_doubles(local):
    local.db.run(f"CREATE TABLE items AS {items(1, ROWS)}")
    before = contents(local.db, "items")
    local.copy(target="items", mode="append")
    assert contents(local.db, "items") == sorted(before * 2)


def test_replace_shows_the_old_rows_and_keeps_what_depends_on_them(route):
    route.make_items()
    route.make_target()
    role = route.target.role(usage=False)
    route.target.run(f"""
        INSERT INTO copied VALUES (1, 9, 'old'), (-1, 9, 'old');
        CREATE INDEX ON copied (n);
        GRANT SELECT ON copied TO {role};
        CREATE VIEW shown AS TABLE copied;
        CREATE TABLE child (id int REFERENCES copied ON DELETE CASCADE);
        INSERT INTO child VALUES (1)""")
    before = definition(route.target, "copied")
    job, gate = route.hold(mode="replace", filter=GATED)
    assert route.count("shown") == 2
    gate.open()
    route.db.wait(job)
    route.assert_same(target="shown")
    assert route.count("child") == 1
    assert definition(route.target, "copied") == before
    reader = route.target.connect(role)
    reader.run("SET enable_seqscan = off")
    assert reader.value("SELECT count(*) FROM copied WHERE n = 0") == ROWS
    assert reader.value("SELECT n FROM copied WHERE id = 1") == 0
    with raises("23503"):
        route.target.run("INSERT INTO child VALUES (-1)")
    route.until_tidy()


@pytest.mark.parametrize("code, obstacle", [
    ("23514", "ALTER TABLE copied ADD CHECK (id <> 77)"),
    ("23505", "CREATE UNIQUE INDEX ON copied (n)"),
    ("23503", """CREATE TABLE child (id int REFERENCES copied);
                 INSERT INTO child VALUES (-1)"""),
    ("23503", """CREATE TABLE parent AS SELECT -1 AS id;
                 ALTER TABLE parent ADD UNIQUE (id);
                 ALTER TABLE copied ADD FOREIGN KEY (id)
                    REFERENCES parent (id)"""),
], ids=["check", "unique", "incoming key", "outgoing key"])
def test_failed_replace_leaves_the_old_rows(into, code, obstacle):
    into.make_items()
    into.make_target()
    into.target.run(f"{OLD}; {obstacle}")
    job = into.start(mode="replace")
    with raises(code):
        into.db.wait(job)
    assert contents(into.target, "copied") == ["(-1,0,old)"]
    into.db.call("drop_job", job)
    into.until_tidy()


def test_replace_fires_triggers_once_and_fills_defaults(into):
    into.make_items()
    into.make_target("serial serial", "twice int GENERATED ALWAYS AS "
                     "(id * 2) STORED")
    into.target.run(OLD)
    into.target.run(trigger("copied", "AFTER INSERT",
                            "INSERT INTO done VALUES (NEW.id); RETURN NULL"))
    into.copy(mode="replace")
    into.assert_same("(SELECT id FROM items)", "done")
    into.assert_same("(SELECT id, id * 2 FROM items)",
                     "(SELECT id, twice FROM copied)")
    assert into.count("(SELECT DISTINCT serial FROM copied) s") == ROWS


def test_repeats(local):
    local.make_items()
    local.make_target(CHECK)
    job, gate = local.hold(mode="append")
    with raises("42710"):
        local.start(mode="append")
    local.db.call("cancel", job)
    gate.open()
    with raises("42710", hint="(?s)(?=.*resume)(?=.*drop_job)"):
        local.start(mode="append")

    options = {"target": "other", "filter": "1 / (id - 77) < 9"}
    for _ in range(2):
        with raises("22012"):
            local.copy(**options)


# Tidying

def test_cancel_and_drop_job_leave_nothing(route):
    route.make_items()
    route.target.run(f"CREATE TABLE copied AS {items(-1, -1)}")
    relations = """SELECT relname FROM pg_class
                   WHERE relname !~ '^(fanout_done|pg_toast)_' ORDER BY 1"""
    before = route.target.column(relations)
    for named, stop in [({"target": "missing"}, "cancel({})"),
                        ({"mode": "replace"}, "drop_job({}, force => true)")]:
        job, gate = route.hold(filter=GATED, **named)
        route.db.run("SELECT fanout." + stop.format(job))
        route.until_released(job)
        gate.open()
        until(lambda: route.target.column(relations) == before, "tidying")
    assert route.count() == 1


def test_cancelled_new_is_taken_out_and_starts_over(route):
    route.make_items()
    route.make_target(CHECK)
    job, gate = route.hold()
    route.target.run(OLD)
    route.db.call("cancel", job)
    with raises(CANCELLED):
        route.db.wait(job)
    route.target.until("SELECT array_agg(id) = '{-1}' FROM copied")
    route.target.run("DELETE FROM copied")
    gate.open()
    route.finish(job)
    route.assert_same()
    assert route.db.job(job).rows == ROWS


def test_cancelled_append_stays_and_goes_on(into):
    into.make_items()
    into.make_target(CHECK)
    job, gate = into.hold(mode="append")
    into.db.call("cancel", job)
    into.until_released(job)
    into.db.until_job(job, "workers = 0")
    done = into.ranges(job)
    assert into.count() == 20 * len(done) > 0
    gate.open()
    into.finish(job)
    into.assert_same()
    assert into.ranges(job)[0].started_at == done[0].started_at


def test_dropping_a_succeeded_job_keeps_its_rows(into):
    into.make_items()
    into.make_target()
    into.db.call("drop_job", into.copy())
    into.db.wait(into.db.submit("SELECT 1"))
    into.assert_same()


# copy_tables

def test_copy_tables_creates_and_replaces(route):
    tables = {"a": ROWS, "b": 0, '"C c"': 30}
    for table, rows in tables.items():
        route.make_items(rows, table)
    route.target.run("CREATE SCHEMA dest")
    for mode in ("new", "replace"):
        job = route.start_tables(["a", "public.b", r'"\"C c\""'], "dest",
                                 mode=mode)
        route.db.wait(job)
        assert route.db.job(job).rows == route.source.value(
            'SELECT count(*) FROM (TABLE a UNION ALL TABLE "C c") s')
        for table in tables:
            route.assert_same(table, f"dest.{table}")
            assert (definition(route.target, f"dest.{table}") ==
                    definition(route.source, table))
        route.source.run("DELETE FROM a WHERE id % 3 = 0")
    route.until_tidy()


def test_copy_tables_follows_foreign_keys(route):
    for table in "abc":
        route.make_items(table=table)
    route.target.run(f"""
        CREATE SCHEMA dest;
        CREATE TABLE dest.b ({COLUMNS});
        CREATE TABLE dest.c ({COLUMNS}, FOREIGN KEY (id) REFERENCES dest.b);
        CREATE TABLE dest.a ({COLUMNS}, FOREIGN KEY (id) REFERENCES dest.c)""")
    for mode in ("new", "replace"):
        route.db.wait(route.start_tables("abc", "dest", mode=mode, workers=4))
        for table in "abc":
            route.assert_same(table, f"dest.{table}")
            route.source.run(f"DELETE FROM {table} WHERE id % 3 = 0")


def test_copy_tables_errors(local):
    local.make_items()
    local.db.run("CREATE SCHEMA dest; CREATE SCHEMA other; "
                 "CREATE TABLE other.items (id int)")
    for code, cause, sources, schema in [
            ("42P01", "absent", ["items", "absent"], "dest"),
            ("3F000", "target's schema absent", ["items"], "absent"),
            ("42P07", "items", ["items", "other.items"], "dest"),
            ("22023", "sources", [], "dest"),
            ("22023", "sources", ["items", "NULL"], "dest")]:
        with raises(code, cause):
            local.start_tables(sources, schema)
    assert local.db.jobs() == []
