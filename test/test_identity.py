"""A task means what its statement would have meant to the submitter."""

import pytest

import flows
import queues
from copies import CHECK
from harness import keys, raises, upto


@pytest.fixture(autouse=True)
def seen(db):
    db.run("CREATE TABLE seen (value text); GRANT ALL ON seen TO PUBLIC")


def evaluate(connection, expression):
    """The value that an expression has in a task, as text."""
    connection.wait(connection.submit(
        f"INSERT INTO public.seen SELECT ({expression})::text"))
    return connection.value("DELETE FROM public.seen RETURNING value")


def test_role(db):
    name = db.role()
    assert evaluate(db.connect(name), "current_user, session_user") == (
        f"({name},{name})")


def test_role_after_set_role(db):
    name = db.role()
    db.run(f"SET ROLE {name}")
    assert evaluate(db, "current_user, session_user") == f"({name},{name})"


def test_definer_without_login(db):
    owner = db.role("NOLOGIN")
    db.run(f"""
        CREATE FUNCTION launch() RETURNS bigint SECURITY DEFINER
        RETURN fanout.submit('CALL work_after_commit(1); DISCARD ALL;
                              INSERT INTO seen SELECT session_user', false);
        ALTER FUNCTION launch OWNER TO {owner}""")
    job = db.connect(db.role()).value("SELECT launch()")
    db.wait(job)
    assert (db.job(job).owner, db.value("TABLE seen")) == (owner, owner)
    assert db.done() == [-1, 1]


@pytest.mark.parametrize("login", ["LOGIN", "NOLOGIN"])
def test_task_has_only_its_owners_rights(db, login):
    db.run(f"SET ROLE {db.role(login)}")
    for statement in ("SET SESSION AUTHORIZATION postgres",
                      "SET ROLE postgres",
                      "RESET ROLE; TABLE pg_authid",
                      "RESET SESSION AUTHORIZATION; TABLE pg_authid",
                      "SET session_replication_role = replica"):
        job = db.submit(f"DO 'BEGIN EXECUTE ''{statement}''; END'")
        with raises("42501"):
            db.wait(job)


def test_row_security(db):
    db.run("""
        CREATE TABLE orders AS VALUES ('acme', 1), ('zenith', 20);
        GRANT SELECT ON orders TO PUBLIC;
        ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON orders
            USING (column1 = current_setting('app.tenant'))""")
    user = db.connect(db.role())
    user.run("SET app.tenant = 'acme'")
    assert evaluate(user, "SELECT sum(column2) FROM orders") == "1"


def test_settings(db):
    user = db.connect(db.role())
    settings = {"search_path": '"Odd, one", public', "work_mem": "77MB",
                "TimeZone": "Asia/Kathmandu", "DateStyle": "German, DMY",
                "app.note": "it's \\ = \"odd\""}
    for name, value in settings.items():
        user.raw.execute("SELECT set_config(%s, %s, false)", [name, value])
    for name, value in settings.items():
        assert evaluate(user, f"current_setting('{name}')") == value


def test_settings_are_those_at_submit(db):
    with db.transaction():
        db.run("SET LOCAL work_mem = '11MB'")
        job = db.submit("INSERT INTO seen SELECT current_setting('work_mem')")
        db.run("SET work_mem = '22MB'")
    db.wait(job)
    assert db.value("TABLE seen") == "11MB"


def test_submitters_setting_beats_the_roles_default(db):
    name = db.role()
    user = db.connect(name)
    db.run(f"ALTER ROLE {name} SET work_mem = '33MB'")
    user.run("SET work_mem = '44MB'")
    assert evaluate(user, "current_setting('work_mem')") == "44MB"


def test_timeouts_and_isolation_are_not_inherited(db):
    with db.transaction():
        db.run("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        db.run("SET statement_timeout = '77s'")
        job = db.submit("""INSERT INTO seen SELECT current_setting(unnest(
                           '{statement_timeout,transaction_isolation}'::text[]
                           ))""")
    db.wait(job)
    assert db.column("TABLE seen") == ["0", "read committed"]


def test_nothing_reaches_the_next_job(db):
    db.server.set("fanout.max_workers", 1)
    db.foreign_server("here")
    db.run("""CREATE FOREIGN TABLE far (key int) SERVER here
              OPTIONS (table_name 'done')""")
    db.wait(db.submit("""SET app.secret = 'x'; PREPARE mine AS SELECT;
                         TABLE far; SELECT pg_advisory_lock(5)"""))
    assert evaluate(db, """
        current_setting('app.secret', true),
        (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM postgres_fdw_get_connections()),
        (SELECT count(*) FROM pg_locks
         WHERE locktype = 'advisory' AND pid = pg_backend_pid())""") == (
        "(,0,0,0)")


@pytest.mark.parametrize("atomic", [True, False])
def test_nothing_reaches_the_next_task(db, atomic):
    db.run("SET work_mem = '11MB'; CREATE SEQUENCE numbers CACHE 10")
    db.wait(db.for_each(keys(3), f"""
        INSERT INTO seen SELECT concat_ws(
            ' ', current_user, current_setting('work_mem'),
            nextval('numbers') % 10,
            (SELECT count(*) FROM pg_locks WHERE objid = 4711));
        SELECT pg_advisory_lock(4711);
        CREATE TEMP TABLE scratch (n int);
        PREPARE query AS SELECT;
        DO 'BEGIN EXECUTE ''DECLARE c CURSOR WITH HOLD FOR SELECT''; END';
        SET work_mem = '22MB';
        SET ROLE {db.role()}""", atomic=atomic, workers=1))
    assert db.column("TABLE seen") == ["postgres 11MB 1 0"] * 3


@pytest.mark.parametrize("atomic", [True, False])
def test_functions_keep_their_plans_from_task_to_task(db, atomic):
    db.run("""
        CREATE FUNCTION planned_at() RETURNS text IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN clock_timestamp(); END';
        CREATE PROCEDURE note() LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO seen VALUES (planned_at()); END'""")
    db.wait(db.for_each(keys(20), "DO 'BEGIN CALL note(); END'",
                        atomic=atomic, workers=1))
    assert db.value("SELECT count(DISTINCT s) FROM seen s") < 10


def plant_decoys(db):
    """Fill the schema decoy with look-alikes that fail when called."""
    db.run("""
        CREATE SCHEMA decoy;
        GRANT USAGE ON SCHEMA decoy TO PUBLIC;
        DO $$
        DECLARE
            r record;
            body text = $b$LANGUAGE plpgsql AS 'BEGIN ASSERT false; END'$b$;
        BEGIN
            FOR r IN SELECT oid, oprname, oprleft::regtype AS a,
                            oprright::regtype AS b, oprresult::regtype AS c
                     FROM pg_operator
                     WHERE oprleft = ANY ('{int4,int8,oid,text,name,jsonb,
                                            timestamptz,xid,tid}'::regtype[])
                       AND oprright::regtype::text !~ '^any'
            LOOP
                EXECUTE format('CREATE FUNCTION decoy.f%s(%s, %s)
                                RETURNS %s %s', r.oid, r.a, r.b, r.c, body);
                EXECUTE format('CREATE OPERATOR decoy.%s (FUNCTION = decoy.f%s,
                                LEFTARG = %s, RIGHTARG = %s)',
                               r.oprname, r.oid, r.a, r.b);
            END LOOP;
            FOR r IN SELECT proname, oidvectortypes(proargtypes) AS a
                     FROM pg_proc WHERE proname ~ '^(now|nextval|setval|age|'
                         '.*xid.*|hashtid.*|pg_relation.*|set_config|md5)$'
                       AND NOT 'internal'::regtype = ANY (proargtypes)
                       AND NOT 'cstring'::regtype = ANY (proargtypes)
            LOOP
                EXECUTE format('CREATE FUNCTION decoy.%s(%s) RETURNS int8 %s',
                               r.proname, r.a, body);
            END LOOP;
            EXECUTE 'CREATE FUNCTION decoy.count() RETURNS int8 ' || body;
        END $$""")


def test_look_alikes_in_the_search_path_go_unused(db):
    plant_decoys(db)
    user = db.connect()
    for name in db.column("""
            SELECT DISTINCT relname FROM pg_class WHERE relkind IN ('r', 'v')
            AND relnamespace::regnamespace::text ~ '^fanout'"""):
        user.run(f'CREATE TEMP TABLE "{name}" ()')
    user.run("SET search_path = pg_temp, decoy, pg_catalog, public")
    db.break_keys(2)
    job = user.for_each(keys(3), "SELECT work($1)", name="mine")
    user.call("configure", user.call("job", "mine"), "workers", "1")
    user.wait(job, raise_error=False)
    assert (len(user.rows("TABLE fanout.jobs")),
            len(user.rows("TABLE fanout.tasks"))) == (1, 3)
    db.mend()
    user.call("retry", job)
    user.wait(job)
    user.call("drop_job", job)
    assert db.done() == upto(3)


def test_look_alikes_do_not_mislead_a_copy(route):
    route.make_items()
    route.make_target(CHECK)
    for side in {route.db, route.source, route.target}:
        plant_decoys(side)
    path = "SET search_path = decoy, pg_catalog, public"
    for side, role in [(route.source, route.reader),
                       (route.target, route.writer)]:
        if role:
            side.run(f"ALTER ROLE {role} {path}")
    gate = route.target.gate(100)
    with route.db.transaction():
        route.db.run(path)
        job = route.start(workers=1)
        route.db.run("RESET search_path")
    gate.reached()
    route.pause(job, gate)
    route.source.run("UPDATE items SET n = 1 WHERE id = 1")
    route.finish(job)
    route.assert_same()

    route.db.run(path)
    route.copy(mode="replace")
    route.copy(target="public.made", consistent=False)
    route.db.run("RESET search_path")
    route.assert_same()
    route.assert_same(target="made")


def test_look_alikes_do_not_mislead_a_queue_or_a_flow(db):
    plant_decoys(db)
    user = db.connect()
    user.run("SET search_path = decoy, pg_catalog, public")
    queue = queues.create(user, order_by="{1}", unique_by="{1}",
                          on_success=queues.ON_SUCCESS.replace(
                              "+", "OPERATOR(pg_catalog.+)"))
    queues.enqueue(user, 5)
    user.wait(queue)
    flows.define(user, flows.DIAMOND)
    user.wait(flows.start(user))
    assert db.done() == [*upto(5), 105]


def test_set_transaction_works_whatever_the_size_of_the_arguments(db):
    job = db.for_each(
        "SELECT string_agg(md5(g::text), '') "
        "FROM generate_series(1, 500) g UNION ALL SELECT 'small'",
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT length($1)")
    db.wait(job)


def test_a_task_has_the_libraries_that_its_role_preloads(db):
    role = db.role()
    db.run(f"ALTER ROLE {role} SET session_preload_libraries = auto_explain")
    user = db.connect(role)
    user.run("SHOW auto_explain.log_level")
    user.wait(user.submit("SELECT current_setting('auto_explain.log_level')"))
