"""copy, from a source that stands still: what is read, and by whom."""

from copies import CHECK, COLUMNS, OLD, PASSWORD, ROWS, admit, contents, items
from harness import raises


# Sources

def test_table_that_was_never_analysed(route):
    route.make_items()
    job = route.copy()
    route.assert_same()
    row = route.db.job(job)
    assert (row.kind, row.rows, row.percent) == ("copy", ROWS, 100)
    assert [task.rows for task in route.ranges(job)] == [20] * 10
    first, *others = route.db.tasks(job)
    assert first.label == "copy"
    assert all(task.finished_at <= first.finished_at for task in others)
    route.until_released(job)
    route.until_tidy()


def test_empty_blocks_and_empty_tables(route):
    route.make_items(1000)
    route.source.run("DELETE FROM items WHERE id BETWEEN 15 AND 990")
    route.source.run("VACUUM ANALYZE items")
    route.source.run(f"INSERT INTO items {items(2001, 2005)}")
    route.copy()
    route.assert_same()
    route.make_items(0, "empty")
    assert route.db.job(route.copy("empty", "void")).rows == 0
    assert route.count("void") == 0


def test_small_heap_with_much_toast_makes_many_tasks(route):
    route.source.run("""
        CREATE TABLE items (id int, body text);
        ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
        INSERT INTO items SELECT g, repeat(md5(g::text), 300)
        FROM generate_series(1, 600) g""")
    job = route.copy(chunk_bytes=1 << 20)
    assert len(route.ranges(job)) >= 4
    route.assert_same(*(f"(SELECT id, md5(body) FROM {table})"
                        for table in ("items", "copied")))


def test_partitions_are_read_each_by_itself(route):
    route.source.run(f"""
        CREATE TABLE items ({COLUMNS}) PARTITION BY RANGE (id);
        CREATE TABLE low (pad text, gone int, n int NOT NULL, id int NOT NULL);
        ALTER TABLE low DROP gone;
        ALTER TABLE items ATTACH PARTITION low FOR VALUES FROM (1) TO (70);
        CREATE TABLE unused PARTITION OF items FOR VALUES FROM (-9) TO (0);
        CREATE TABLE high PARTITION OF items DEFAULT PARTITION BY HASH (id);
        CREATE TABLE high0 PARTITION OF high
            FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE high1 PARTITION OF high
            FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO items {items(1, ROWS)}""")
    assert len(route.ranges(route.copy())) >= 10
    route.assert_same()
    route.copy("low", "part")
    route.assert_same("low", "part")


def test_inheritance_children_are_read_once(route):
    route.make_items(50)
    route.source.run(f"""
        CREATE TABLE a (extra int) INHERITS (items);
        CREATE TABLE b () INHERITS (items);
        CREATE TABLE ab () INHERITS (a, b);
        INSERT INTO a {items(51, 100)};
        INSERT INTO ab {items(101, 150)}""")
    route.copy()
    route.assert_same()


def test_views(route):
    route.make_items()
    route.source.run("""
        CREATE VIEW doubled AS SELECT id, id * 2 AS twice, pad FROM items;
        CREATE MATERIALIZED VIEW kept AS TABLE items""")
    assert len(route.ranges(route.copy("doubled", "whole"))) == 1
    assert len(route.ranges(route.copy("doubled", "keyed", key="id"))) > 1
    assert len(route.ranges(route.copy("kept"))) == 10
    route.assert_same("doubled", "whole")
    route.assert_same("doubled", "keyed")
    route.assert_same("kept")


def test_awkward_keys(route):
    route.source.run("""
        CREATE TABLE extremes AS SELECT unnest('{-9223372036854775808, -1, 0,
            1, 9223372036854775806, 9223372036854775807}'::int8[]) AS k;
        CREATE TABLE skewed AS
            SELECT CASE g % 3 WHEN 0 THEN 7 WHEN 1 THEN g END AS k, g
            FROM generate_series(1, 1500) g;
        CREATE TABLE words AS
            SELECT (substr('aBé_Z''\\', g % 7 + 1, 1) || g)
                COLLATE "en-x-icu" AS k
            FROM generate_series(1, 1500) g""")
    route.target.run('CREATE TABLE words_copy (k text COLLATE "C")')
    for table in ("extremes", "skewed", "words"):
        route.source.run(f"CREATE VIEW {table}_view AS TABLE {table}")
        job = route.copy(f"{table}_view", f"{table}_copy", key="k")
        assert route.db.job(job).tasks < 100
        route.assert_same(table, f"{table}_copy")


def test_foreign_table_is_read_from_its_server(remote):
    remote.make_items()
    remote.db.run("""
        CREATE FOREIGN TABLE far (pad text, k int OPTIONS (column_name 'id'))
        SERVER origin OPTIONS (schema_name 'public', table_name 'items')""")
    job = remote.copy("far", source_server=None, filter="k > 10")
    assert len(remote.ranges(job)) == 10
    remote.assert_same("(SELECT pad, id FROM items WHERE id > 10)",
                       "(SELECT pad, k FROM copied)")


def test_not_consistent_goes_by_key_and_holds_no_snapshot(route):
    route.make_items()
    route.make_target(CHECK)
    job, gate = route.hold(consistent=False)
    assert route.holders(job) == []
    # These rows move to other blocks, but keep their keys.
    route.source.run("UPDATE items SET pad = pad")
    gate.open()
    route.db.wait(job)
    assert len(route.ranges(job)) > 1
    route.assert_same()


def test_names_that_need_quotes(route):
    route.on_both('CREATE SCHEMA "My Data"')
    source, target = '"My Data"."it\'s ""x"""', f'"My Data"."{"É" * 31}"'
    route.source.run(f"""
        CREATE TABLE {source} (
            "select" int PRIMARY KEY, "A, b" text, "%s" int);
        INSERT INTO {source} VALUES (1, 'one', 1), (2, NULL, 2)""")
    route.copy(source, target, filter='"%s" > 0 -- all of them')
    route.assert_same(source, target)


# Columns and filter

def test_columns_and_filter(route):
    route.make_items()
    route.source.run("CREATE INDEX ON items (n)")
    job = route.copy(columns="{pad,id}", filter="id < 30 OR id % 50 = 0")
    route.assert_same(
        "(SELECT id, pad FROM items WHERE id < 30 OR id % 50 = 0)",
        "(SELECT id, pad FROM copied)")
    assert route.db.job(job).rows == 33
    assert len(route.target.row("TABLE copied LIMIT 1")) == 2


def test_columns_match_by_name(route):
    route.source.run(f"""
        CREATE TABLE items AS
        SELECT *, id + 1000 AS serial, -1 AS twice FROM ({items(1, ROWS)}) s
    """)
    route.target.run("""
        CREATE TABLE copied (
            pad text, gone int, extra text DEFAULT 'default', serial serial,
            twice int GENERATED ALWAYS AS (id * 2) STORED, n int,
            id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
        ALTER TABLE copied DROP gone""")
    route.copy()
    route.assert_same(
        "(SELECT pad, 'default', serial, id * 2, n, id FROM items)")
    added = route.target.row("INSERT INTO copied DEFAULT VALUES RETURNING *")
    assert added.id > ROWS and added.serial > 1000 + ROWS


def test_differing_types_follow_assignment_casts(route):
    route.source.run("""
        CREATE TABLE items AS SELECT g AS a, g / 3.0 AS b, g / 7.0 AS c,
            g AS d, timestamp '2020-01-01 12:00' AS e, true AS f
        FROM generate_series(1, 200) g""")
    route.target.run("""CREATE TABLE copied (
        a int8, b int, c numeric(6, 2), d varchar(3), e date, f text);
        CREATE TABLE short (d varchar(2))""")
    route.copy()
    route.assert_same("""(SELECT a, b::int, c::numeric(6, 2), d, e::date,
                                 f::text FROM items)""")
    with raises("22001"):
        route.copy(target="short", columns="{d}")


def test_types_of_users_and_types_with_no_binary_form(route):
    route.source.run("CREATE TYPE shifts_oids AS (a int)")
    route.on_both("""
        CREATE TYPE mood AS ENUM ('sad', 'ok', 'a "b"');
        CREATE TYPE pair AS (m mood, t text);
        CREATE DOMAIN small AS int CHECK (VALUE < 9)""")
    for table, columns in {
            "moods": """'ok'::mood AS m, '{sad,NULL,ok}'::mood[] AS ms""",
            "pairs": """('ok', E'\\t\\\\N')::pair AS p, '{1}'::small[] AS s""",
            "rights": "'postgres=r/postgres'::aclitem AS a",
            "names": "'done'::regclass AS r, 'mood'::regtype AS t"}.items():
        route.source.run(f"CREATE TABLE {table} AS SELECT {columns}")
        route.copy(table, f"{table}_copy")
        route.assert_same(table, f"{table}_copy")


def test_settings_of_the_remote_role_change_no_value(remote):
    remote.on_both("CREATE TYPE forces_text AS (f float8)")
    remote.source.run("""
        CREATE TABLE items AS SELECT 0.1::float8 + 0.2 AS f,
            (1 / 3.0)::float4 AS r, date '2020-02-03' AS d,
            timestamptz '2020-02-03 04:05+00' AS t,
            interval '-1 day -2 hours' AS i, '\\x00ff5c'::bytea AS b,
            12.34::money AS m, ROW(pi())::forces_text AS c""")
    for setting in ("extra_float_digits = 0", "DateStyle = 'SQL, DMY'",
                    "IntervalStyle = sql_standard", "bytea_output = escape",
                    "TimeZone = 'Asia/Kolkata'", "client_encoding = LATIN1",
                    "default_transaction_read_only = on"):
        remote.source.run(f"ALTER ROLE {remote.reader} SET {setting}")
    remote.copy()
    remote.assert_same()
    remote.copy(target="plain", columns="{f,r,d,t,i,b,m}")
    remote.assert_same("(SELECT f, r, d, t, i, b, m FROM items)", "plain")


def test_latin1_source(local, stock_server):
    with stock_server.admin() as admin:
        admin.run("CREATE DATABASE latin TEMPLATE template0 "
                  "ENCODING LATIN1 LOCALE 'C'")
    route = local.read_from(stock_server.attach("latin"))
    route.source.run("""
        CREATE TABLE items AS SELECT 'Zoë ÿ' AS "é", '{ñ}'::text[] AS a,
            '{"ü": "ß"}'::jsonb AS j, 'å'::char(2) AS c, 'ø'::name AS n""")
    route.copy(filter="é ~ 'ë'")
    route.assert_same()


# Privileges

def test_select_on_the_source_is_enough(route):
    user = route.user()
    route.make_items()
    user.copy()
    route.assert_same()
    assert route.target.value("SELECT tableowner FROM pg_tables "
                              "WHERE tablename = 'copied'") == user.writer


def test_privileges_on_the_source(route):
    user = route.user()
    route.make_items()
    route.source.run(f"REVOKE ALL ON items FROM {user.reader}")
    with raises("42501", "items"):
        user.start()
    route.source.run(f"GRANT SELECT (id, n) ON items TO {user.reader}")
    with raises("42501", "items"):
        user.start()
    user.copy(columns="{id,n}")
    route.assert_same("(SELECT id, n FROM items)")


def test_select_on_the_parent_is_enough_and_its_policy_holds(route):
    user = route.user()
    route.source.run(f"""
        CREATE TABLE items ({COLUMNS}) PARTITION BY RANGE (id);
        CREATE TABLE leaf PARTITION OF items DEFAULT;
        INSERT INTO items {items(1, ROWS)};
        REVOKE ALL ON leaf FROM {user.reader}""")
    user.copy(target="whole")
    route.assert_same(target="whole")
    route.source.run(f"""
        GRANT SELECT ON leaf TO {user.reader};
        ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY even ON items USING (id % 2 = 0)""")
    user.copy()
    route.assert_same("(SELECT * FROM items WHERE id % 2 = 0)")


def test_row_security_of_the_source_holds(route):
    user = route.user()
    route.make_items()
    route.source.run("""ALTER TABLE items ENABLE ROW LEVEL SECURITY;
                        CREATE POLICY even ON items USING (id % 2 = 0)""")
    user.copy()
    route.assert_same("(SELECT * FROM items WHERE id % 2 = 0)")


def test_privileges_on_the_target(route):
    user = route.user()
    route.make_items()
    route.make_target()
    route.target.run(f"REVOKE ALL ON copied FROM {user.writer}; "
                     "CREATE SCHEMA closed; "
                     f"GRANT USAGE ON SCHEMA closed TO {user.writer}")
    with raises("42501", "closed"):
        user.start(target="closed.copied")
    with raises("42501", "copied"):
        user.start(mode="append")
    route.target.run(f"GRANT INSERT ON copied TO {user.writer}")
    with raises("42501", "copied"):
        user.start(mode="replace")
    user.copy(mode="append")
    route.assert_same()

    route.target.run(f"{OLD}; GRANT TRUNCATE ON copied TO {user.writer}")
    user.copy(mode="replace")
    route.assert_same()
    route.target.run("ALTER TABLE copied ENABLE ROW LEVEL SECURITY")
    with raises("0A000", "row security"):
        user.start(mode="append")


def test_use_of_a_server(remote):
    user = remote.user()
    remote.make_items()
    mapping = f"USER MAPPING FOR {user.writer} SERVER origin"
    remote.db.run(f"ALTER {mapping} OPTIONS (SET password 'not-this-one')")
    with raises("28P01", "origin") as caught:
        user.start()
    assert "not-this-one" not in str(caught.value)
    remote.db.run(f"ALTER {mapping} OPTIONS (DROP password)")
    with raises("2F003"):
        user.start()
    remote.db.run(f"DROP {mapping}")
    with raises("42704", "user mapping"):
        user.start()
    admit(remote.db, user.writer, "origin", user.reader)
    remote.db.run(f"REVOKE USAGE ON FOREIGN SERVER origin FROM {user.writer}")
    with raises("42501", "origin"):
        user.start()


def test_password_shows_nowhere(remote):
    remote.make_items()
    with raises("22012"):
        remote.copy(filter="1 / (id - 77) < 9")
    tables = remote.db.column("""
        SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r'
        AND relnamespace = 'fanout_store'::regnamespace""")
    text = str([contents(remote.db, table) for table in tables])
    assert PASSWORD not in text + remote.db.server.log()
    assert PASSWORD.encode().hex() not in text


# Errors at submit

def test_errors_name_their_cause(route):
    route.make_items()
    route.source.run("CREATE SEQUENCE counter")
    route.target.run("""CREATE TABLE narrow (id int, n int);
                        CREATE TABLE dated (id int, n date, pad text)""")
    route.db.run(f"CREATE TEMP TABLE mine ({COLUMNS})")
    for code, cause, named in [
            ("42P01", "absent", {"source": "absent"}),
            ("42809", "counter", {"source": "counter"}),
            ("3F000", "absent", {"target": "absent.copied"}),
            ("42703", "absent", {"columns": "{id,absent}"}),
            ("42703", "absent", {"filter": "absent > 0"}),
            ("42804", "boolean", {"filter": "id"}),
            ("42601", None, {"filter": "id >"}),
            ("42601", None, {"filter": "true) OR (true"}),
            ("42601", None, {"filter": "true; SELECT 1"}),
            ("42703", "absent", {"key": "absent", "consistent": False}),
            ("42703", "pad", {"target": "narrow"}),
            ("42804", '"n"', {"target": "dated"}),
            ("0A000", "temporary", {"target": "pg_temp.mine",
                                    "target_server": None}),
            ("42704", "absent", {"source_server": "absent"}),
            ("42704", "absent", {"target_server": "absent"}),
            ("22023", "mode", {"mode": "merge"}),
            ("22023", "columns", {"columns": "{}"}),
            ("22023", "chunk_bytes", {"chunk_bytes": 0}),
            ("22004", "source", {"source": None}),
            ("22004", "target", {"target": None})]:
        with raises(code, cause):
            route.start(**named)
    assert route.db.jobs() == []
    assert not route.exists()


def test_column_that_is_listed_twice(local):
    local.make_items()
    with raises("42701", "id"):
        local.start(columns="{id,id}")


def test_type_that_only_the_source_has(remote):
    remote.source.run("""CREATE TYPE mood AS ENUM ('ok');
                         CREATE TABLE items AS SELECT 'ok'::mood AS m""")
    with raises("42704", "mood"):
        remote.start()


def test_rollback_leaves_nothing(route):
    route.make_items()
    with route.db.transaction(rollback=True):
        job = route.start()
    assert route.db.jobs() == []
    route.until_released(job)
    route.until_tidy()
    assert not route.exists()


def test_source_made_in_the_same_transaction(local):
    with local.db.transaction():
        local.make_items()
        job = local.start()
    local.db.wait(job)
    local.assert_same()


# Progress

def test_progress(route):
    route.make_items()
    route.make_target(CHECK)
    job, gate = route.hold()
    size = route.source.value("SELECT pg_relation_size('items')")
    row = route.db.job(job)
    assert (row.state, row.rows) == ("running", route.count())
    assert 0 < row.bytes < size <= row.total_bytes
    assert 0 < row.percent < 100
    with raises("55000", "cannot skip"):
        route.db.call("skip", job, route.db.tasks(job)[-1].id)
    gate.open()
    route.db.wait(job)
    row = route.db.job(job)
    assert (row.rows, row.bytes) == (ROWS, row.total_bytes)
    assert route.db.job(route.db.submit("SELECT 1")).total_bytes is None


def test_one_worker_in_the_pool_is_enough(route):
    route.db.server.set("fanout.max_workers", 1)
    route.make_items()
    for job in [route.start(target=target, workers=16) for target in "ab"]:
        route.db.wait(job)
    route.assert_same(target="a")
    route.assert_same(target="b")
