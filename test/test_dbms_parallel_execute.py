"""The package DBMS_PARALLEL_EXECUTE of the extension pg_fanout_oracle."""

import pytest
from psycopg.sql import quote

from harness import BROKEN, INTERRUPTED, raises, upto
from oracles import ordinary_user

PACKAGE = "dbms_parallel_execute"
TASKS = f"{PACKAGE}.user_parallel_execute_tasks"
CHUNKS = f"{PACKAGE}.user_parallel_execute_chunks"
TASK_STATUSES = ["CREATED", "CHUNKING", "CHUNKING_FAILED", "NO_CHUNKS",
                 "CHUNKED", "PROCESSING", "FINISHED", "FINISHED_WITH_ERROR",
                 "CRASHED"]
CHUNK_STATUSES = ["UNASSIGNED", "ASSIGNED", "PROCESSED",
                  "PROCESSED_WITH_ERROR"]

PLAIN = "SELECT public.work(k) FROM generate_series(:start_id, :end_id) k"
BLOCK = "BEGIN work_range(:start_id, :end_id); END;"
COMMITS = "BEGIN work_after_commit(:start_id); END;"
BUMP = "UPDATE items SET n = n + 1 WHERE {} BETWEEN :start_id AND :end_id"

OBJECTS = """
    CREATE TABLE items (id int PRIMARY KEY, n int NOT NULL DEFAULT 0);
    INSERT INTO items SELECT generate_series(1, 1000);
    CREATE TABLE said (what text);
    CREATE PROCEDURE work_range(low int, high int) LANGUAGE sql
        AS 'SELECT work(k) FROM generate_series(low, high) k';
    CREATE PROCEDURE nothing() LANGUAGE sql AS ''"""


def statement(verb, *args, **named):
    """The CALL of a procedure for the task t."""
    values = [quote(value) for value in ("t", *args)]
    values += [f"{name} => {quote(value)}" for name, value in named.items()]
    return f"CALL {PACKAGE}.{verb}({', '.join(values)})"


def call(connection, *args, **named):
    return connection.run(statement(*args, **named))


def run(connection, sql, level=2):
    call(connection, "run_task", sql, 1, parallel_level=level)


def start(connection, sql, level=2):
    return connection.background(
        statement("run_task", sql, 1, parallel_level=level))


def by_keys(connection, count):
    """Give the task a chunk for each of the keys 1 to `count`."""
    call(connection, "create_chunks_by_sql",
         f"SELECT k, k FROM generate_series(1, {count}) k", False)


def by_rowid(connection, table="ITEMS", by_row=True, size=100):
    call(connection, "create_chunks_by_rowid", connection.role.upper(), table,
         by_row, size)


def by_number(connection, table="ITEMS", column="ID", size=100):
    call(connection, "create_chunks_by_number_col", connection.role.upper(),
         table, column, size)


def take(connection, verb="get_number_col_chunk"):
    return call(connection, verb, None, None, None, None).fetchone()


def status(connection):
    number = connection.value(f"SELECT {PACKAGE}.task_status('t')")
    return TASK_STATUSES[number - 1]


def chunks(connection, columns="status"):
    rows = connection.rows(f"SELECT {columns} FROM {CHUNKS} ORDER BY chunk_id")
    return [tuple(row) if len(row) > 1 else row[0] for row in rows]


def bumps(connection):
    return connection.column("SELECT DISTINCT n FROM items")


def user_with_task(db):
    """A connection as a new role, which has OBJECTS and the task t."""
    user = ordinary_user(db)
    user.run(OBJECTS)
    call(user, "create_task")
    return user


@pytest.fixture
def user(db):
    return user_with_task(db)


def test_constants_and_names(user):
    for statuses, first in (TASK_STATUSES, 1), (CHUNK_STATUSES, 0):
        for number, name in enumerate(statuses, first):
            assert user.value(f"SELECT {PACKAGE}.{name}()") == number
    assert user.row(f"SELECT {PACKAGE}.generate_task_name() AS a, "
                    f"{PACKAGE}.generate_task_name(prefix => 'X') AS b"
                    ) == ("TASK$_1", "X2")


def test_life_of_a_task(user):
    call(user, "drop_task")
    call(user, "create_task", comment="note")
    assert status(user) == "CREATED"
    by_number(user, size=400)
    assert status(user) == "CHUNKED"
    run(user, BUMP.format("id"))
    assert bumps(user) == [1]
    assert chunks(user, "status, start_id, end_id, start_ts <= end_ts") == [
        ("PROCESSED", 1, 400, True), ("PROCESSED", 401, 800, True),
        ("PROCESSED", 801, 1000, True)]
    assert user.row(f"TABLE {TASKS}") == (
        "t", "NUMBER_RANGE", "FINISHED", user.role, "items", "id", "note",
        user.jobs()[0].name, BUMP.format("id"), 1, None, None, "TRUE", 2,
        "DEFAULT_JOB_CLASS")

    call(user, "drop_chunks")
    assert user.row(f"SELECT status, task_comment FROM {TASKS}") == (
        "CREATED", "note")
    assert (chunks(user), user.jobs()) == ([], [])
    by_keys(user, 1)
    call(user, "drop_task")
    assert (user.rows(f"TABLE {TASKS}"), chunks(user)) == ([], [])


def test_calls_out_of_turn(user):
    with raises("42710", "already exists"):
        call(user, "create_task")
    with raises("22023", "needs a name"):
        user.run(f"CALL {PACKAGE}.create_task('')")
    with raises("55000", "status is CREATED"):
        run(user, PLAIN)
    by_keys(user, 2)
    with raises("55000", "status is CHUNKED"):
        by_keys(user, 2)
    with raises("55000", "status is CHUNKED"):
        call(user, "resume_task", True)
    with raises("55000", "ROWID_RANGE"):
        take(user, "get_rowid_chunk")
    with raises("25001"), user.transaction():
        run(user, PLAIN)
    with raises("0A000", "editions"):
        call(user, "run_task", PLAIN, 1, "ORA$BASE")
    with raises("22023", "parallel_level"):
        run(user, PLAIN, -1)
    with raises("22004"):
        run(user, None)
    run(user, PLAIN)
    with raises("55000", "status is FINISHED"):
        run(user, PLAIN)
    with raises("55000", "status is FINISHED"):
        call(user, "resume_task")
    call(user, "resume_task", True)
    call(user, "stop_task")
    assert (status(user), user.done()) == ("FINISHED", [1, 2])


def test_no_chunks(user):
    user.run("TRUNCATE items")
    for make in (by_rowid, by_number, lambda user: call(
            user, "create_chunks_by_sql",
            "SELECT min(id), max(id) FROM items", False)):
        make(user)
        run(user, PLAIN)
        assert (status(user), chunks(user)) == ("NO_CHUNKS", [])
        call(user, "drop_chunks")


def test_tables_are_found(db, user):
    user.run('CREATE TABLE "ITEMS" AS SELECT 1 AS "ID", 2 AS id')
    db.run(f"""CREATE TABLE public.shared AS SELECT 3 AS id;
               ALTER TABLE shared OWNER TO {user.role}""")
    for owner, table, column, first in [
            (user.role, "ITEMS", "ID", 1), (None, '"ITEMS"', "id", 2),
            ("PUBLIC", "Shared", "ID", 3),
            (user.role.upper(), "SHARED", "ID", 3)]:
        call(user, "create_chunks_by_number_col", owner, table, column, 9)
        assert chunks(user, "start_id") == [first]
        call(user, "drop_chunks")


def test_chunking_is_refused(db, user):
    db.run(f"CREATE TABLE {user.role}.secret (id int PRIMARY KEY)")
    user.run("""CREATE TABLE odd (sparse bigint, fraction real, nan numeric);
                INSERT INTO odd VALUES (0, 0.5, 1), (1e18, 1, 'NaN')""")
    for sqlstate, arguments in [
            ("42P01", ["missing"]), ("42703", ["items", "missing"]),
            ("42501", ["secret"]), ("42804", ["said", "what"]),
            ("54000", ["odd", "sparse"]), ("54000", ["odd", "nan"]),
            ("42804", ["odd", "fraction"]), ("22023", ["items", "id", 0]),
            ("22023", ["items", "id", None])]:
        with raises(sqlstate):
            by_number(user, *arguments)
    with raises("0A000"):
        by_rowid(user, "said")
    with raises("42501"):
        by_rowid(user, "secret")
    with raises("0A000", "lasting address"):
        call(user, "create_chunks_by_sql", "SELECT 1, 2", True)
    with raises("22004", "two columns"):
        call(user, "create_chunks_by_sql", "SELECT 1", False)
    assert status(user) == "CREATED"


@pytest.mark.parametrize("keys", [
    "k::smallint", "(k / 8.0)::numeric", "k::float8", "k::whole",
    "k - 9223372036854775788"])
def test_number_chunks_cover_each_row_once(user, keys):
    user.run(f"""
        CREATE DOMAIN whole AS int;
        DROP TABLE items;
        CREATE TABLE items AS
            SELECT {keys} AS id, 0 AS n FROM generate_series(-20, 20) k""")
    by_number(user, size=2)
    run(user, BUMP.format("id"))
    assert (status(user), bumps(user)) == ("FINISHED", [1])


@pytest.mark.parametrize("sql", [
    BUMP.format("ROWID"),
    BUMP.format("items.rowid") + " AND n % 2 = 0;",
    """UPDATE /*+ ROWID (i) */ items "I %" SET n = o.n + 1 FROM items o
       WHERE "I %" . rowid /* c */ between :START_ID and :END_ID
         AND o.rowid BETWEEN :start_id AND :end_id
         AND (o.id, o.tag) = ("I %".id, "I %".tag)""",
    f"BEGIN {BUMP.format('rowid')}; COMMIT; END;"])
def test_rowid_on_a_key_of_two_columns(user, sql):
    user.run("""
        ALTER TABLE items DROP CONSTRAINT items_pkey, ADD tag text;
        UPDATE items SET tag = $x$'%s\\$$ :end_id $x$ || id % 7;
        ALTER TABLE items ADD PRIMARY KEY (tag, id)""")
    by_rowid(user)
    assert 5 <= len(chunks(user)) <= 20
    run(user, sql)
    assert (status(user), bumps(user)) == ("FINISHED", [1])


def test_rowid_chunks_by_blocks_give_keys(user):
    by_rowid(user, by_row=False, size=1)
    assert 3 <= len(chunks(user)) <= 10
    run(user, BLOCK)
    assert user.done() == upto(1000)


def test_statements_that_are_refused(user):
    user.run("CREATE TEMP TABLE scratch ()")
    by_rowid(user)
    for sqlstate, sql in [
            ("0A000", BUMP.format("rowid NOT")),
            ("0A000", BUMP.format("rowid") + " RETURNING items.rowid"),
            ("0A000", "DELETE FROM items WHERE rowid >= :start_id"),
            ("0A000", "BEGIN DELETE FROM Scratch; p(:start_id); END"),
            ("22023", ""), ("22023", "DO $$ BEGIN p(:start_id); END $$"),
            *[("42601", f"SELECT :start_id, {opening} x")
              for opening in ("'", '"', "/* /* */", "$a$ $$", r"E'\'")]]:
        with raises(sqlstate):
            run(user, sql)
    assert status(user) == "CHUNKED"
    call(user, "drop_chunks")
    by_number(user)
    with raises("0A000", "create_chunks_by_rowid"):
        run(user, BUMP.format("rowid"))


@pytest.mark.parametrize("conforming", ["on", "off"])
def test_only_code_is_translated(user, conforming):
    backslash = r"'\'" if conforming == "on" else r"'\' :end_id'"
    user.run(f"""CREATE DOMAIN start_id AS text;
                 SET standard_conforming_strings = {conforming}""")
    call(user, "create_chunks_by_sql", "VALUES (-7, 8.0)", False)
    run(user, rf"""
        INSERT INTO said -- rowid's :start_id
        SELECT concat_ws('|', /* rowid /* ' */ :end_id */ 2*/**/3,
            ':start_id '' rowid %s', E'\' :end_id', $$:end_id$$,
            $é$ $$ rowid $é$, ":start_id", "rowid", a$b$, my_rowid,
            :start_id::text, 1-:start_id, 5::start_id, :end_id, {backslash})
        FROM (VALUES (1, 2, 3, 4)) v (":start_id", "rowid", a$b$, my_rowid)
        -- the end""")
    assert user.value("TABLE said") == (
        "6|:start_id ' rowid %s|' :end_id|:end_id| $$ rowid |1|2|3|4|"
        "-7|8|5|8|" + ("\\" if conforming == "on" else "' :end_id"))


def test_blocks(db, user):
    for sql in [
            BLOCK, "CALL work_range(:start_id, :end_id) -- why",
            "call work_range(low => :start_id, high => :end_id); commit;",
            PLAIN + "; COMMIT",
            "begin PUBLIC.WORK(:start_id); nothing; return; nothing(); end",
            """<<outer>> DECLARE k int := :start_id; BEGIN
                 <<again>> LOOP
                   IF k > 0 THEN work(CASE WHEN true THEN abs(k) END);
                   ELSE NULL; END IF;
                   COMMIT; EXIT;
                 END LOOP again;
               END;""",
            """BEGIN work(:end_id); COMMIT;
               EXCEPTION WHEN OTHERS THEN ROLLBACK; RAISE; END;"""]:
        by_keys(user, 2)
        run(user, sql)
        assert chunks(user, "status, error_message") == [
            ("PROCESSED", None)] * 2, sql
        assert user.done() == [1, 2], sql
        call(user, "drop_chunks")
        db.run("TRUNCATE done")


def test_procedure_that_commits(user):
    by_keys(user, 2)
    user.break_keys(2)
    run(user, COMMITS)
    assert chunks(user, "error_code") == [None, BROKEN]
    assert user.done() == [-2, -1, 1]


@pytest.mark.parametrize("sql", [PLAIN, BLOCK])
def test_failed_chunks_are_resumed(user, sql):
    by_keys(user, 4)
    user.break_keys(2, 3)
    run(user, sql)
    assert 'task "t" ended as FINISHED_WITH_ERROR' in user.notices
    assert (status(user), user.attempts()) == ("FINISHED_WITH_ERROR", 4)
    assert chunks(user, "status, error_code, error_message")[:2] == [
        ("PROCESSED", None, None),
        ("PROCESSED_WITH_ERROR", BROKEN, "this key is broken: 2")]
    user.break_keys(3)
    call(user, "resume_task")
    assert user.done() == [1, 2, 4]
    call(user, "resume_task", "SELECT work(:end_id * 10)", 1)
    assert (status(user), user.done()) == ("FINISHED", [1, 2, 4, 30])
    assert chunks(user, "error_code") == [None] * 4


@pytest.mark.parametrize("form", ["{}", "BEGIN {}; END"])
def test_every_chunk_may_fail(user, form):
    by_keys(user, 150)
    run(user, form.format(BUMP.format("missing")))
    assert chunks(user, "error_code") == ["42703"] * 150


@pytest.mark.parametrize("form", ["{}", "BEGIN {}; END"])
def test_error_at_commit(user, form):
    user.run("ALTER TABLE said ADD UNIQUE (what) INITIALLY DEFERRED")
    by_keys(user, 2)
    run(user, form.format("INSERT INTO said VALUES (:start_id * 0)"), 0)
    assert chunks(user, "error_code") == [None, "23505"]


@pytest.mark.parametrize("sql", [
    "BEGIN flaky(1 + :start_id, '40P01'); END;",
    "SELECT flaky(1 + :start_id, '40001')"])
def test_conflicts_are_tried_again(user, sql):
    by_keys(user, 1)
    run(user, sql)
    assert (status(user), user.attempts()) == ("FINISHED", 3)


def test_chunk_whose_worker_is_cancelled(db, user):
    by_keys(user, 2)
    gate = db.gate(1)
    running = start(user, PLAIN)
    db.run(f"SELECT pg_cancel_backend({gate.reached()[0]})")
    running.result()
    assert (status(user), user.done()) == ("CRASHED", [2])
    gate.open()
    call(user, "resume_task")
    assert (status(user), user.done()) == ("FINISHED", [1, 2])


@pytest.mark.parametrize("level, at_once", [(0, 1), (3, 3)])
def test_stop_and_resume(db, user, level, at_once):
    other = db.connect(user.role)
    by_keys(user, 4)
    gate = db.gate()
    running = start(user, PLAIN, level)
    gate.reached(at_once)
    assert status(other) == "PROCESSING"
    assert chunks(other).count("ASSIGNED") == at_once
    with raises("55000", "PROCESSING"):
        call(other, "resume_task")
    call(other, "stop_task")
    running.result()
    assert (status(user), chunks(user)) == ("CRASHED", ["UNASSIGNED"] * 4)
    gate.open()
    call(user, "resume_task")
    assert (status(user), user.done()) == ("FINISHED", upto(4))


def test_drop_stops_a_running_task(db, user):
    by_keys(user, 4)
    gate = db.gate()
    running = start(user, BLOCK)
    gate.reached(2)
    call(db.connect(user.role), "drop_task")
    running.exception()
    assert (gate.held(), user.jobs(), chunks(user)) == ([], [], [])


def test_chunks_by_hand(db, user):
    other = db.connect(user.role)
    by_keys(user, 3)
    with user.transaction():
        assert take(user) == (1, 1, 1, True)
        assert take(other) == (2, 2, 2, True)
    assert (status(user), chunks(user)) == (
        "PROCESSING", ["ASSIGNED", "ASSIGNED", "UNASSIGNED"])
    call(user, "set_chunk_status", 1, 3, -20001, "bad")
    call(user, "set_chunk_status", 2, 3, err_num="22012")
    assert chunks(user, "error_code, error_message")[:2] == [
        ("-20001", "bad"), ("22012", None)]
    with raises("22023"):
        call(user, "set_chunk_status", 1, 4)
    with raises("42704", "no chunk 9"):
        call(user, "set_chunk_status", 9, 2)

    call(user, "purge_processed_chunks")
    assert (status(user), chunks(user)) == ("PROCESSING", ["UNASSIGNED"])
    call(user, "set_chunk_status", take(user).chunk_id, 2)
    assert take(user) == (None, None, None, False)
    call(user, "purge_processed_chunks")
    assert (status(user), chunks(user)) == ("FINISHED_WITH_ERROR", [])


def test_rowid_chunks_by_hand(user):
    by_rowid(user)
    while (chunk := take(user, "get_rowid_chunk")).any_rows:
        user.run(f"CALL work_range({chunk.start_rowid}, {chunk.end_rowid})")
        call(user, "set_chunk_status", chunk.chunk_id, 2)
    assert (status(user), user.done()) == ("FINISHED", upto(1000))


def test_job_leaves_a_chunk_taken_by_hand(db, user):
    by_keys(user, 3)
    gate = db.gate()
    running = start(user, PLAIN, 1)
    gate.reached()
    assert take(db.connect(user.role)).start_id == 2
    gate.open()
    running.result()
    assert chunks(user) == ["PROCESSED", "ASSIGNED", "PROCESSED"]
    assert user.done() == [1, 3]


def test_roles_have_their_own_tasks(db, user):
    by_keys(user, 1)
    other = user_with_task(db)
    by_keys(other, 2)
    run(other, "INSERT INTO said VALUES (session_user || :start_id)")
    assert sorted(other.column("TABLE said")) == [
        f"{other.role}1", f"{other.role}2"]
    with raises("42704"):
        call(other, "set_chunk_status", chunks(user, "chunk_id")[0], 2)
    call(other, "drop_task")
    for verb in "drop_task", "drop_chunks", "stop_task", "resume_task":
        with raises("42704"):
            call(other, verb)
    assert (other.rows(f"TABLE {TASKS}"), chunks(other)) == ([], [])

    db.run(f"GRANT pg_write_all_data TO {other.role}")
    for sql in ("TABLE fanout_oracle.task", "DELETE FROM fanout_oracle.chunk",
                "UPDATE fanout_oracle.task SET sql_stmt = ''",
                "INSERT INTO fanout_oracle.own_task (owner, name) "
                f"VALUES ('{user.role}', 'u')"):
        with raises("42501"):
            other.run(sql)
    assert (status(user), chunks(user)) == ("CHUNKED", ["UNASSIGNED"])


def test_search_path_does_not_matter(user):
    """Shadows the operators, functions and types that we use most."""
    user.run("""CREATE FUNCTION trap(text, text) RETURNS boolean
                    LANGUAGE plpgsql AS 'BEGIN RAISE ''trapped''; END';
                CREATE OPERATOR = (function = trap,
                                   leftarg = text, rightarg = text);
                CREATE FUNCTION min(int) RETURNS int RETURN 1 / 0;
                CREATE FUNCTION current_schemas(boolean) RETURNS int
                    RETURN 0""")
    for name in "text", "name", "regclass", "record", "pg_class":
        user.run(f"CREATE TEMP TABLE {name} ()")
    for path in "''", '"$user", pg_catalog':
        user.run(f"SET search_path = {path}")
        for make, key in (by_rowid, "rowid"), (by_number, "id"):
            make(user)
            run(user, "SELECT :start_id::int / 0")
            call(user, "resume_task",
                 BUMP.format(key).replace("items", f"{user.role}.items"), 1)
            call(user, "purge_processed_chunks")
            assert status(user) == "FINISHED"
            call(user, "drop_chunks")
    assert bumps(user) == [4]


@pytest.mark.parametrize("sql", [
    PLAIN, BLOCK, "BEGIN work(:start_id); COMMIT; END;"])
def test_exactly_once_through_crashes(private_db, sql):
    user = user_with_task(private_db)
    by_keys(user, 40)
    gate = private_db.gate(20)
    start(user, sql)
    private_db.terminate(*gate.reached())
    private_db.kill(gate.reached()[0])
    user.reconnect()
    call(user, "resume_task", True)
    assert (status(user), user.done()) == ("FINISHED", upto(40))


def test_chunk_that_committed_is_not_repeated_unasked(private_db):
    user = user_with_task(private_db)
    by_keys(user, 3)
    gate = private_db.gate(2)
    start(user, COMMITS)
    gate.reached()
    private_db.until_done([-3, -2, -1, 1, 3])
    private_db.run("CHECKPOINT")
    private_db.restart("immediate")
    user.reconnect()
    user.until(f"SELECT status = 'FINISHED_WITH_ERROR' FROM {TASKS}")
    assert chunks(user, "error_code") == [None, INTERRUPTED, None]
    assert user.done() == [-3, -2, -1, 1, 3]


def test_task_survives_dump_and_restore(server, db, user):
    by_keys(user, 4)
    gate = db.gate(3)
    running = start(user, PLAIN, 1)
    gate.reached()
    reader = db.cluster.dsn(db.name, db.role("LOGIN IN ROLE pg_read_all_data"))
    dump = server.program("pg_dump", reader)
    gate.open()
    running.result()

    restored = server.empty_database()
    server.program("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=on",
                   restored.dsn, stdin=dump)
    owner = restored.connect(user.role)
    assert (status(owner), owner.done()) == ("CRASHED", [1, 2])
    call(owner, "resume_task")
    assert (status(owner), owner.done()) == ("FINISHED", upto(4))
    call(owner, "drop_chunks")
    by_keys(owner, 1)
    assert chunks(owner, "chunk_id") == [5]
