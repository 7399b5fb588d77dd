"""The package XPP of the extension pg_fanout_oracle."""

import pytest
from psycopg.sql import quote

from harness import BROKEN, PAUSED, raises, upto
from oracles import ordinary_user

PROCEDURES = """
    CREATE TABLE heard (key int, what text, code text, message text,
                        backtrace text);
    CREATE PROCEDURE run(r q_type) LANGUAGE plpgsql AS
        'BEGIN PERFORM public.work(r.key); END';
    CREATE PROCEDURE run_negated(r q_type) LANGUAGE plpgsql AS
        'BEGIN PERFORM public.work(-r.key); END';
    CREATE PROCEDURE succeeded(r q_type) LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO heard VALUES (r.key, 'success');
        COMMIT;
    END $$;
    CREATE PROCEDURE failed(r q_type, code text = NULL, message text = NULL,
                            backtrace text = NULL) LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO heard VALUES (r.key, 'error', code, message, backtrace);
        COMMIT;
    END $$"""


def event(connection, verb, *args, **named):
    values = [quote(value) for value in args]
    values += [f"{name} => {quote(value)}" for name, value in named.items()]
    return connection.run(f"CALL xpp.event_{verb}({', '.join(values)})")


def initiate(connection, body="key int", storage=None, comments=None, **named):
    """Make the queue q, and return the name of its type."""
    return event(connection, "initiate", "q", body, storage, comments,
                 **named).fetchone().p_type_name


def process(connection, *keys):
    for key in keys:
        connection.run(f"CALL xpp.event_process('q', ROW({key}))")


def wait(connection):
    event(connection, "wait_processing_end", "q")


def fields(connection):
    return connection.value("""
        SELECT string_agg(format('%I %s', attname,
                                 format_type(atttypid, atttypmod)),
                          ', ' ORDER BY attnum)
        FROM pg_attribute
        WHERE attrelid = 'q_type'::regclass AND NOT attisdropped""")


@pytest.fixture
def user(db):
    return ordinary_user(db)


@pytest.fixture
def owner(user):
    """A user who has the queue q, not yet open, and PROCEDURES."""
    initiate(user)
    user.run(PROCEDURES)
    return user


def test_a_whole_run_in_one_block(owner):
    owner.run("""
        DO $$
        DECLARE
            request q_type;
            id bigint;
        BEGIN
            CALL xpp.event_open(
                p_queue_name => 'Q', p_number_of_executors => 3,
                p_procedure_to_run => 'RUN',
                p_procedure_on_success => upper(current_user) || '.Succeeded');
            FOR i IN 1..50 LOOP
                request.key := i;
                CALL xpp.event_process(p_queue_name => 'Q',
                                       p_record => request);
                CALL xpp.event_process('q', ROW(i + 50), p_message_id => id);
                ASSERT id IS NOT NULL;
            END LOOP;
            CALL xpp.event_wait_processing_end(p_queue_name => 'q');
            CALL xpp.event_close(p_queue_name => 'q', p_silent => false);
        END $$""")
    assert owner.done() == upto(100)
    assert owner.column("SELECT key FROM heard ORDER BY key") == upto(100)


def test_message_id_is_the_task(owner):
    id = owner.value("CALL xpp.event_process('q', ROW(7)::q_type, NULL)")
    assert owner.task(owner.call("job", "q")).id == id


def test_executors_work_at_once(db, owner):
    gate = db.gate()
    event(owner, "open", "q", 3, "run")
    process(owner, *upto(6))
    assert len(gate.reached(3)) == 3
    gate.open()
    wait(owner)
    assert db.done() == upto(6)


@pytest.mark.parametrize("mode, given", [(1, 0), (2, 2), (3, 3), (4, 0),
                                         (None, 0)])
def test_error_procedure_gets_what_its_mode_says(db, owner, mode, given):
    db.break_keys(2)
    event(owner, "open", "q", 2, "run", "succeeded", "failed", mode)
    process(owner, 1, 2)
    with raises(BROKEN):
        wait(owner)
    success, error = owner.rows("SELECT * FROM heard ORDER BY key")
    assert (success.what, error.what, db.done()) == ("success", "error", [1])
    for heard, expected in zip(error[2:2 + given], (BROKEN, "broken", "work")):
        assert expected in heard
    assert not any(error[2 + given:])
    wait(owner)


def test_failing_callback_makes_the_wait_raise(owner):
    owner.run("ALTER TABLE heard ADD CHECK (key <> 1)")
    event(owner, "open", "q", 1, "run", "succeeded")
    process(owner, 1)
    with raises("23514"):
        wait(owner)
    assert owner.done() == [1]


def test_requests_are_kept_while_the_queue_is_not_open(owner):
    wait(owner)
    process(owner, 1)
    with raises(PAUSED, hint="event_open"):
        wait(owner)
    event(owner, "open", "q", 1, "run", "succeeded")
    wait(owner)
    event(owner, "close", "q")
    wait(owner)
    process(owner, 2)
    with raises(PAUSED):
        wait(owner)
    event(owner, "open", "q", 2, "run_negated")
    wait(owner)
    assert owner.done() == [-2, 1]
    assert owner.column("SELECT key FROM heard") == [1]


def test_close_lets_the_running_request_finish(db, owner):
    gate = db.gate()
    event(owner, "open", "q", 1, "run")
    process(owner, 1, 2, 3)
    gate.reached()
    event(owner, "close", "q", False)
    gate.open()
    db.until_done([1])
    event(owner, "open", "q", 1, "run_negated")
    wait(owner)
    assert db.done() == [-3, -2, 1]


def test_opening_again_does_not_repeat_a_failed_request(db, owner):
    db.break_keys(1)
    event(owner, "open", "q", 1, "run", None, "failed")
    process(owner, 1)
    with raises(BROKEN):
        wait(owner)
    event(owner, "close", "q")
    event(owner, "open", "q", 1, "run", None, "failed")
    process(owner, 2)
    wait(owner)
    assert (db.done(), db.attempts()) == ([2], 2)


def test_resume_without_open_loses_nothing(owner):
    process(owner, 1)
    owner.call("resume", owner.call("job", "q"))
    with raises("P0001", "event_open"):
        wait(owner)


def test_open_refuses_what_cannot_work(db, owner):
    db.run(f"""
        CREATE PROCEDURE secret(r {owner.role}.q_type) LANGUAGE sql AS '';
        REVOKE ALL ON PROCEDURE secret FROM PUBLIC""")
    for sqlstate, *arguments in [
            ("42883", 1, "absent"),
            ("42883", 1, "public.run"),
            ("42883", 1, "work_after_commit"),
            ("42883", 1, "run", "absent"),
            ("42883", 1, "run", None, "succeeded", 2),
            ("42501", 1, "secret"),
            ("42601", 1, "hr.package.run"),
            ("42601", 1, "run($1); DROP TABLE heard; --"),
            ("22023", 1, None),
            ("22023", 0, "run")]:
        with raises(sqlstate):
            event(owner, "open", "q", *arguments)
    assert not owner.value("SELECT is_open FROM xpp.queues")


def test_process_refuses_a_wrong_request_or_queue(owner):
    with raises("42704"):
        owner.run("CALL xpp.event_process('absent', ROW(1))")
    for request in ("ROW(1, 2)", "1", "ROW(now())"):
        with raises("42804"):
            owner.run(f"CALL xpp.event_process('q', {request})")


def test_rows_and_records_are_coerced(user):
    initiate(user, "key bigint, amount numeric(6,2), note text, day date")
    user.run("""
        CREATE TABLE kept OF q_type;
        CREATE PROCEDURE keep(r q_type) LANGUAGE sql
            AS 'INSERT INTO kept SELECT r.*'""")
    user.run("""
        DO $$
        DECLARE
            r record;
        BEGIN
            CALL xpp.event_open('q', 1, 'keep');
            CALL xpp.event_process('q', ROW(1, 1.005, 'a,"b', '2020-02-29'));
            SELECT 2 AS a, 2 AS b, 'c' AS c, NULL::date AS d INTO r;
            CALL xpp.event_process('q', r);
            CALL xpp.event_process('q', (3, NULL, NULL, NULL));
            CALL xpp.event_wait_processing_end('q');
        END $$""")
    assert user.column("SELECT kept::text FROM kept ORDER BY key") == [
        '(1,1.01,"a,""b",2020-02-29)', "(2,2.00,c,)", "(3,,,)"]


def test_type_bodies(user):
    user.run('CREATE DOMAIN "My, Type" AS int; CREATE DOMAIN nclob AS int')
    bodies = {
        "ID Int,\n\tamount numeric(10,2), größe text":
            'id integer, amount numeric(10,2), "größe" text',
        '"A ""b"", c)" "My, Type", order pg_catalog.int8 [] []':
            '"A ""b"", c)" "My, Type", "order" bigint[]',
        "a timestamp(3) with time zone, b interval day to second(2)":
            "a timestamp(3) with time zone, b interval day to second(2)",
        "a double precision, b char, c varchar(3) array, d nclob":
            "a double precision, b character(1), "
            "c character varying(3)[], d nclob",
        "a NUMBER, b NUMBER(5,-2), c NUMBER(*,0), d PLS_INTEGER":
            "a numeric, b numeric(5,-2), c numeric(38,0), d integer",
        "a VARCHAR2(9 CHAR), b NVARCHAR2(4), c CLOB, d RAW(16), e BLOB":
            "a character varying(9), b character varying(4), c text, "
            "d bytea, e bytea",
        "a BINARY_DOUBLE, b TIMESTAMP(2) WITH LOCAL TIME ZONE":
            "a double precision, b timestamp(2) with time zone"}
    for body, expected in bodies.items():
        with user.transaction(rollback=True):
            assert initiate(user, body) == f"{user.role}.q_type"
            assert fields(user) == expected


def test_initiate_refuses_bad_input_and_leaves_nothing(user):
    for body in ("a int); DROP TABLE done; --", "a int) --", "a int), (b int",
                 "a int /*", "a numeric(1", "a", "a int,", "1 int", '"a int',
                 "a int DEFAULT work(1)", "a numeric(work(1))", "a $$int$$",
                 "a setof int", "a int b int"):
        with raises("42601"):
            initiate(user, body)
    for storage in ("tablespace", "pctfree 10", "tablespace a.b",
                    "tablespace pg_default; DROP TABLE done"):
        with raises("42601"):
            initiate(user, storage=storage)
    for sqlstate, named in [("22023", {"body": None}),
                            ("42704", {"body": "a absent"}),
                            ("42701", {"body": "a int, A int"}),
                            ("42704", {"storage": "tablespace absent"}),
                            ("42704", {"p_user_to_grant": "absent"}),
                            ("42601", {"p_user_to_grant": "postgres; x"})]:
        with raises(sqlstate):
            initiate(user, **named)
    for sqlstate, name in ("22023", None), ("22023", ""), ("42622", "q" * 59):
        with raises(sqlstate):
            event(user, "initiate", name, "a int", None, None)
    assert (user.jobs(), user.attempts()) == ([], 0)
    assert not user.rows(
        f"SELECT FROM pg_type WHERE typowner = '{user.role}'::regrole")


def test_initiate_takes_over_nothing_of_the_users(user):
    user.run("CREATE TYPE q_type AS (key int)")
    with raises("42P07", "q_type"):
        initiate(user)
    user.run("DROP TYPE q_type")
    initiate(user)
    with raises("42710", hint="event_destroy"):
        initiate(user)


def test_comment_is_shown(user):
    comment = "it's a \\ queue"
    initiate(user, comments=comment)
    assert user.row("SELECT comments, obj_description(type, 'pg_type') AS c "
                    "FROM xpp.queues") == (comment, comment)


def test_requests_are_stored_in_the_tablespace(private_db):
    db = private_db
    user = ordinary_user(db)
    db.run("SET allow_in_place_tablespaces = on")
    db.run(f"""CREATE TABLESPACE "Fast" OWNER {user.role} LOCATION ''""")
    initiate(user, storage='TABLESPACE "Fast"')
    size = "SELECT pg_tablespace_size('Fast')"
    empty = db.value(size)
    user.run("DO $$BEGIN FOR i IN 1..2000 LOOP "
             "CALL xpp.event_process('q', ROW(i)); END LOOP; END$$")
    assert db.value(size) > empty + 2000 * 24
    event(user, "destroy", "q", False)
    db.run('DROP TABLESPACE "Fast"')


def test_granted_users_may_process_and_nothing_else(db, user):
    first, second, stranger = (ordinary_user(db) for _ in range(3))
    initiate(user, p_user_to_grant=f'{first.role.upper()} , "{second.role}"')
    user.run(PROCEDURES)
    event(user, "open", "q", 1, "run")
    process(first, 1)
    process(second, 2)
    process(user, 3)
    with raises("42704"):
        process(stranger, 4)
    for other in first, db:
        for call in (("open", "q", 1, "run"), ("wait_processing_end", "q"),
                     ("close", "q", False), ("destroy", "q", False)):
            with raises("42704"):
                event(other, *call)
    assert first.rows("SELECT FROM xpp.queues") == []
    wait(user)
    assert db.done() == upto(3)


def test_use_takes_usage_on_schema_fanout(db, owner):
    db.run(f"REVOKE USAGE ON SCHEMA fanout FROM {owner.role}")
    with raises("42501"):
        process(owner, 1)
    with raises("42501"):
        event(owner, "initiate", "other", "a int", None, None)


@pytest.mark.parametrize("verb", ["close", "destroy"])
def test_silence(user, verb):
    event(user, verb, "absent")
    with raises("42704", "absent"):
        event(user, verb, "absent", p_silent=False)


def test_destroy_removes_queue_and_type(user):
    initiate(user)
    process(user, 1)
    event(user, "destroy", "q", False)
    assert user.jobs() == []
    assert user.value("SELECT to_regtype('q_type')") is None
    with raises("42704"):
        process(user, 2)


def test_destroy_stops_a_running_queue(db, owner):
    gate = db.gate()
    event(owner, "open", "q", 1, "run")
    process(owner, 1, 2)
    gate.reached()
    event(owner, "destroy", "q", False)
    db.until("SELECT count(*) = 0 FROM pg_stat_activity "
             "WHERE backend_type = 'pg_fanout worker'")
    assert db.done() == []


def test_destroy_after_the_type_was_dropped(owner):
    owner.run("DROP TYPE q_type CASCADE")
    event(owner, "destroy", "q", False)
    assert owner.jobs() == []


def test_procedures_outlive_their_queue(owner):
    for body, request in (("key integer", "1"),
                          ("note text, key int", "'a', 2")):
        event(owner, "destroy", "q", False)
        assert "is kept" in owner.notices.pop()
        initiate(owner, body)
        event(owner, "open", "q", 1, "run")
        process(owner, request)
        wait(owner)
    assert (owner.done(), fields(owner)) == ([1, 2], "note text, key integer")


def test_stored_requests_keep_their_fields(owner):
    owner.run("CREATE TABLE kept AS SELECT ARRAY[ROW(1)::q_type] AS requests")
    event(owner, "destroy", "q", False)
    with raises("2BP01", "kept"):
        initiate(owner, "other text")
    initiate(owner)
    assert owner.value("SELECT requests[1].key FROM kept") == 1


def test_procedures_are_found_by_the_path_at_open(db, owner):
    db.run(f"CREATE SCHEMA other AUTHORIZATION {owner.role}")
    owner.run("""
        CREATE PROCEDURE other.run(r q_type) LANGUAGE sql
            AS 'SELECT work(r.key * 10)';
        CREATE PROCEDURE other.run_negated(r text) LANGUAGE sql AS '';
        SET search_path = other, "$user" """)
    for procedure in "run", "run_negated":
        event(owner, "open", "q", 1, procedure)
        process(owner, 1)
        wait(owner)
    assert db.done() == [-1, 10]


def test_look_alikes_are_not_used(db, user):
    """Shadows the functions, operators and types that our source names."""
    db.run("""
        CREATE SCHEMA trap;
        GRANT USAGE ON SCHEMA trap TO PUBLIC;
        DO $do$
        DECLARE
            source text := (SELECT string_agg(prosrc, ' ') FROM pg_proc
                            WHERE pronamespace::regnamespace::text
                                  IN ('xpp', 'fanout_oracle'));
            r record;
        BEGIN
            FOR r IN
                SELECT proname, prorettype::regtype,
                       replace(oidvectortypes(proargtypes), '"any"', 'text')
                           AS arguments
                FROM pg_proc p
                WHERE pronamespace = 'pg_catalog'::regnamespace
                  AND (strpos(source, proname || '(') > 0 OR proname = 'lower'
                       OR p.oid IN (SELECT oprcode FROM pg_operator
                                    WHERE oprname IN ('=', '>', '||')))
            LOOP
                BEGIN
                    EXECUTE format(
                        'CREATE FUNCTION trap.%I(%s) RETURNS %s LANGUAGE '
                        'plpgsql AS $$BEGIN RAISE ''trapped''; END$$',
                        r.proname, r.arguments, r.prorettype);
                EXCEPTION WHEN feature_not_supported THEN
                END;
            END LOOP;
            FOR r IN
                SELECT o.*, proname FROM pg_operator o
                JOIN pg_proc p ON p.oid = oprcode
                WHERE oprname IN ('=', '>', '||') AND proname IN (
                    SELECT proname FROM pg_proc
                    WHERE pronamespace = 'trap'::regnamespace)
            LOOP
                EXECUTE format('CREATE OPERATOR trap.%s (function = trap.%I, '
                               'leftarg = %s, rightarg = %s)', r.oprname,
                               r.proname, r.oprleft::regtype,
                               r.oprright::regtype);
            END LOOP;
        END $do$""")
    for name in "text", "name", "regtype", "regclass", "pg_type", "pg_proc":
        user.run(f"CREATE TEMP TABLE {name} ()")
    user.run("""SET search_path = "$user", trap, pg_catalog;
                SET standard_conforming_strings = off""")
    for body in "key NUMBER(3)", "key int":
        initiate(user, body, "", "a comment", p_user_to_grant="postgres")
        user.run("CREATE OR REPLACE PROCEDURE run(r q_type) LANGUAGE sql "
                 "AS 'SELECT public.work(r.key::int)'")
        process(user, 1)
        with raises(PAUSED):
            wait(user)
        event(user, "open", "q", 1, "run", None, "run")
        user.run("CALL xpp.event_process('q', ROW(2), NULL)")
        wait(user)
        event(user, "close", "q", False)
        event(user, "destroy", "q", False)
    assert db.done() == [1, 1, 2, 2]


def test_open_queue_survives_a_crash(private_db):
    owner = ordinary_user(private_db)
    initiate(owner)
    owner.run(PROCEDURES)
    gate = private_db.gate()
    event(owner, "open", "q", 2, "run", "succeeded")
    process(owner, *upto(4))
    gate.reached(2)
    private_db.restart("immediate")
    owner.reconnect()
    wait(owner)
    assert owner.done() == upto(4)
    assert owner.column("SELECT key FROM heard ORDER BY key") == upto(4)


def test_queue_survives_dump_and_restore(server, db, user):
    guest = db.role()
    initiate(user, comments="payments", p_user_to_grant=guest)
    user.run(PROCEDURES)
    process(user, 1)
    restored = server.restore(db)
    owner = restored.connect(user.role)
    assert owner.value("SELECT comments FROM xpp.queues") == "payments"
    process(restored.connect(guest), 2)
    event(owner, "open", "q", 1, "run")
    wait(owner)
    assert restored.done() == [1, 2]


def test_extension_comes_and_goes_whole(server):
    db = server.empty_database()
    db.run("CREATE EXTENSION pg_fanout_oracle CASCADE")
    assert db.row("CALL xpp.licence_id(NULL, NULL, NULL, NULL)")._asdict() == {
        "p_company_name": None, "p_invoice_id": None,
        "p_paymenent_type": "PostgreSQL License", "p_paymenent_date": None}
    db.run("DROP EXTENSION pg_fanout_oracle")
    assert db.value("SELECT to_regnamespace('xpp')") is None
