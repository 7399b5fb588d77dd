"""`server =>`: jobs whose statements run on a server without the extension."""

import re

import psycopg
import pytest

import flows
from harness import BROKEN, INTERRUPTED, WORK, keys, raises, upto
from proxy import Proxy
from remotes import PASSWORD, SERVER
from splits import BUMP, REFUSED, make_items, updates
from test_for_each import AWKWARD

pytest_plugins = ["remotes"]

DENIED = "42501"


# Statements

def test_submit(db, far):
    far.there.run("CREATE TABLE who (role name)")
    job = far.submit("SELECT work(1); INSERT INTO who VALUES (user), (user)")
    db.wait(job)
    assert (far.there.done(), db.done()) == ([1], [])
    assert far.there.column("TABLE who") == [far.role] * 2
    assert (db.job(job).server, db.job(job).rows) == (SERVER, 3)
    assert db.job(db.submit("SELECT")).server is None


def test_for_each(db, far):
    db.wait(far.each(300, workers=4))
    assert (far.there.done(), far.there.attempts()) == (upto(300), 300)


def test_shapes_of_for_each(db, far):
    db.run("CREATE TEMP TABLE mine AS VALUES ('unused', 1), (NULL, 2)")
    db.wait(far.for_each("TABLE mine", "SELECT work($2); SELECT work($2 + 2)"))
    db.wait(far.for_each(keys(2), "SELECT work(5) WHERE '$1;' <> ''"))
    db.wait(far.for_each("VALUES ('SELECT work(6)'), ('SELECT work(7) --')"))
    db.wait(far.each(0))
    assert far.there.done() == [1, 2, 3, 4, 5, 5, 6, 7]


def test_arguments_keep_their_types(db, far):
    far.there.run("CREATE TABLE seen (types text)")
    db.wait(far.for_each(
        "SELECT 1::int2, 'a'::name, NULL::date, 'literal'",
        """INSERT INTO seen SELECT concat_ws(' ',
           pg_typeof($1), pg_typeof($2), pg_typeof($3), pg_typeof($4))"""))
    assert far.there.value("TABLE seen") == "smallint name date text"


def test_awkward_arguments_arrive_unchanged(db, far):
    far.there.run("CREATE TYPE shifts_the_oids AS ()")
    for side in db, far.there:
        side.run("""CREATE TYPE mood AS ENUM ('sad', 'glad');
                    CREATE TYPE pair AS (f float8, d date);
                    CREATE DOMAIN positive AS int CHECK (VALUE > 0)""")
    for n, (type_, values) in enumerate(AWKWARD.items()):
        db.run(f"""CREATE TABLE source_{n} (v {type_});
                   INSERT INTO source_{n} VALUES {values}, (NULL)""")
        far.there.run(f"CREATE TABLE target_{n} (v {type_})")
    odd = db.connect()
    odd.run("""SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata';
               SET IntervalStyle = sql_standard; SET extra_float_digits = -5;
               SET bytea_output = escape""")
    for n, type_ in enumerate(AWKWARD):
        odd.wait(odd.for_each(f"TABLE source_{n}",
                              f"INSERT INTO target_{n} VALUES ($1)",
                              server=SERVER, workers=1))
        query = f"SELECT v::text FROM {{}}_{n} ORDER BY 1"
        assert (far.there.rows(query.format("target")) ==
                db.rows(query.format("source"))), type_


def test_null_in_an_array_is_not_read_by_the_submitters_settings(db, far):
    far.there.run("CREATE TABLE seen (v text[])")
    db.run("SET array_nulls = off")
    db.wait(far.for_each("SELECT ARRAY['a', NULL]",
                         "INSERT INTO seen VALUES ($1)"))
    assert far.there.value("TABLE seen") == ["a", None]


def test_rows_that_a_statement_returns_are_discarded(db, far):
    for statement in ("SELECT generate_series(1, 100000)",
                      "COPY (SELECT 1) TO STDOUT", "COPY done FROM STDIN"):
        try:
            job = far.submit(statement)
        except psycopg.errors.FeatureNotSupported:
            assert statement.startswith("COPY")
        else:
            failed = db.job(flows.ended(db, job)).state == "failed"
            assert not failed or statement.startswith("COPY")
    far.until_quiet()


def test_what_cannot_work_is_refused_at_submit(db, far):
    db.run("CREATE TABLE only_here (n int)")
    far.there.run("""CREATE UNLOGGED TABLE fleeting (n int);
                     CREATE TABLE closed (n int)""")
    far.there.run(f"REVOKE ALL ON closed FROM {far.role}")
    for statement, sqlstate in [("SELEC 1", "42601"),
                                ("TABLE only_here", "42P01"),
                                ("SELECT absent()", "42883"),
                                ("SELECT work(1); COMMIT", "2D000"),
                                ("VACUUM done", "25001"),
                                ("INSERT INTO fleeting VALUES (1)", REFUSED)]:
        with raises(sqlstate):
            far.submit(statement)
    with raises("42704", "absent"):
        db.submit("SELECT", server="absent")
    assert (db.jobs(), far.there.attempts()) == ([], 0)
    with raises(DENIED, "closed"):
        db.wait(far.submit("DELETE FROM closed"))


def test_rolled_back_submit_runs_nothing(db, far):
    with db.transaction(rollback=True):
        far.submit("SELECT work(1)")
    db.wait(far.submit("SELECT work(2)"))
    assert (far.there.done(), far.there.attempts()) == ([2], 1)


def test_repeat_is_refused_only_on_the_same_server(db, far):
    far.paused(2)
    with raises("42710"):
        far.each(2)
    db.wait(db.for_each(keys(2), WORK))


def test_small_task_takes_two_round_trips(db, far):
    answers = []

    def count(message):
        if message.is_from_server("Z"):
            answers.append(message)
        return [message]

    with Proxy(far.there.cluster, count) as proxy:
        far.reach_at(proxy.port)
        db.wait(far.each(100, workers=1))
    assert len(answers) < 2 * 100 + 50


# Errors and notices

def test_error_arrives_whole(db, far):
    job = far.submit("""DO $$ BEGIN
        PERFORM work(1);
        RAISE NOTICE 'hello %', chr(233);
        RAISE WARNING 'mind';
        RAISE 'no' USING ERRCODE = 'U0009', DETAIL = 'Why.', HINT = 'How.';
        END $$""")
    with raises("U0009", hint="How."):
        db.wait(job)
    task = db.task(job)
    assert (task.error_code, task.error_message, task.error_detail) == (
        "U0009", "no", "Why.")
    assert "inline_code_block line 5" in task.error_context
    assert f'on server "{SERVER}"' in task.error_context
    assert task.notices == ["NOTICE: hello \xe9", "WARNING: mind"]
    assert far.there.done() == []


def test_notices_stay_with_their_task(db, far):
    job = far.for_each("""VALUES ($$DO 'BEGIN RAISE NOTICE ''one''; END'$$),
                                 ($$SELECT$$)""", workers=1)
    db.wait(job)
    assert [task.notices or [] for task in db.tasks(job)] == [
        ["NOTICE: one"], []]


def test_failed_task_is_resumed_alone(db, far):
    far.there.break_keys(2)
    job = far.each(4, workers=1)
    with raises(BROKEN, "broken: 2"):
        db.wait(job)
    assert far.there.done() == [1, 3, 4]
    far.there.mend()
    db.call("resume", job)
    db.wait(job)
    assert (far.there.done(), far.there.attempts()) == (upto(4), 5)
    far.until_no_marks()


def test_error_at_commit(db, far):
    far.there.run("ALTER TABLE done ADD UNIQUE (key) INITIALLY DEFERRED")
    job = far.for_each("VALUES (1), (1), (2)", WORK, workers=1)
    with raises("23505"):
        db.wait(job)
    assert db.task_states(job) == ["succeeded", "failed", "succeeded"]


def test_unique_violation_is_not_taken_for_a_mark(db, far):
    far.there.run("ALTER TABLE done ADD UNIQUE (key); SELECT work(1)")
    with raises("23505"):
        db.wait(far.each(1))


def test_serialization_failure_costs_no_retry(db, far):
    db.wait(far.submit("SELECT flaky(1, '40001'); SELECT work(1)"))
    assert far.there.done() == [1]


def test_hidden_commit_fails_an_atomic_task(db, far):
    with raises("2D000", hint="atomic => false"):
        db.wait(far.submit("CALL work_after_commit(1)"))
    assert far.there.done() == []


# Settings

@pytest.mark.parametrize("atomic", [True, False])
def test_settings_are_carried_over(db, far, atomic):
    settings = {"search_path": '"A b", public', "TimeZone": "Asia/Kolkata",
                "DateStyle": "ISO, DMY", "IntervalStyle": "postgres",
                "work_mem": "7MB", "app.tenant": r"it's \ é"}
    far.there.run(f"""
        CREATE TABLE seen (name text, value text);
        ALTER ROLE {far.role} SET TimeZone = 'America/Lima';
        ALTER ROLE {far.role} SET IntervalStyle = iso_8601""")
    for name, value in settings.items():
        if name != "IntervalStyle":  # carried over even if it was never set
            db.raw.execute("SELECT set_config(%s, %s, false)", [name, value])
    db.run("SET log_min_duration_statement = '1h'")  # needs a superuser
    job = far.for_each(f"SELECT unnest(ARRAY{list(settings)})",
                       "INSERT INTO seen VALUES ($1, current_setting($1))",
                       atomic=atomic)
    db.run("RESET work_mem")
    db.wait(job)
    assert dict(far.there.rows("TABLE seen")) == settings


def test_search_path_cannot_mislead_the_marks(db, far):
    far.there.run("""
        CREATE SCHEMA sly;
        GRANT USAGE ON SCHEMA sly TO PUBLIC;
        CREATE FUNCTION sly.set_config(text, text, bool) RETURNS text
            RETURN public.flaky(1000)::text;
        CREATE FUNCTION sly.equal(uuid, uuid) RETURNS bool
            RETURN public.flaky(1000) IS NULL;
        CREATE OPERATOR sly.= (FUNCTION = sly.equal,
                               LEFTARG = uuid, RIGHTARG = uuid)""")
    far.there.run(
        f"ALTER ROLE {far.role} SET search_path = sly, pg_catalog, public")
    db.run("SET search_path = sly, pg_catalog, public")
    db.wait(far.each(3))
    far.until_no_marks()
    assert (far.there.done(), far.there.attempts()) == (upto(3), 3)


# Privileges and passwords

def test_ordinary_role_needs_usage_and_a_mapping_with_a_password(db, far):
    role = db.role()
    user = db.connect(role)
    with raises(DENIED, SERVER):
        user.submit("SELECT work(1)", server=SERVER)
    db.run(f"GRANT USAGE ON FOREIGN SERVER {SERVER} TO {role}")
    with raises("42704", "user mapping"):
        user.submit("SELECT work(1)", server=SERVER)
    far.map(role)
    user.wait(user.submit("SELECT work(1)", server=SERVER))
    db.run(f"""ALTER USER MAPPING FOR {role} SERVER {SERVER}
               OPTIONS (DROP password)""")
    with raises("2F003", "password"):
        user.submit("SELECT work(2)", server=SERVER)
    assert far.there.done() == [1]


@pytest.mark.parametrize("change, sqlstate", [
    (f"REVOKE USAGE ON FOREIGN SERVER {SERVER} FROM {{}}", DENIED),
    (f"DROP SERVER {SERVER} CASCADE", "42704")], ids=["revoked", "dropped"])
def test_server_is_taken_away_after_submit(db, far, change, sqlstate):
    role = db.role()
    far.admit(role)
    user = db.connect(role)
    with user.transaction():
        job = user.submit("SELECT work(1)", server=SERVER)
        user.call("pause", job)
    db.run(change.format(role))
    user.call("resume", job)
    with raises(sqlstate, SERVER):
        user.wait(job)
    assert far.there.attempts() == 0


def test_password_shows_nowhere(db, far):
    far.there.break_keys(2)
    db.wait(far.each(2), raise_error=False)
    job = far.paused(3)
    far.there.run(f"ALTER ROLE {far.role} PASSWORD 'changed'")
    with pytest.raises(psycopg.Error, match="authentication") as refusal:
        far.submit("SELECT")
    db.call("resume", job)
    db.until_job(job, "concat(error, waiting_for) ~ 'authentication'")

    texts = [str(refusal.value), *db.notices, db.server.log(),
             far.there.server.log()]
    for relation in ["pg_stat_activity", *db.column("""
            SELECT oid::regclass::text FROM pg_class
            WHERE relnamespace = 'fanout'::regnamespace
              AND relkind IN ('r', 'v')""")]:
        texts += db.column(f"SELECT t::text FROM {relation} t "
                           "WHERE t::text !~ 'USER MAPPING'")
    assert not [text for text in texts
                if PASSWORD in text or PASSWORD.encode().hex() in text]


# Done marks

def test_marks_are_cleared_after_success(db, far):
    gate = far.there.gate(3)
    job = far.each(3, workers=1)
    gate.reached()
    assert far.mark_tables() == [f"fanout_done_{far.role}"]
    assert far.there.value(f"SELECT count(*) FROM fanout_done_{far.role}") == 2
    gate.open()
    db.wait(job)
    far.until_no_marks()


@pytest.mark.parametrize("action, options", [
    ("cancel", {}), ("drop_job", {"force": True})])
def test_marks_are_cleared_after_a_stop(db, far, action, options):
    gate = far.there.gate(3)
    job = far.each(3, workers=1)
    gate.reached()
    db.call(action, job, **options)
    far.until_no_marks()
    assert far.there.done() == [1, 2]


def test_hint_has_the_grant_that_is_missing(db, far):
    far.there.run(f"REVOKE CREATE ON SCHEMA public FROM {far.role}")
    db.wait(far.submit("SELECT work(1)", atomic=False))
    with raises(DENIED, hint="GRANT") as refusal:
        far.submit("SELECT work(2)")
    far.there.run(re.search(rf'GRANT .* TO "?{far.role}"?',
                            refusal.value.diag.message_hint)[0])
    db.wait(far.submit("SELECT work(2)"))
    assert far.there.done() == [1, 2]


def test_marks_go_to_any_schema_that_the_role_may_use(db, far):
    far.there.run(f"""REVOKE CREATE ON SCHEMA public FROM {far.role};
                      CREATE SCHEMA "Its own" AUTHORIZATION {far.role}""")
    db.wait(far.each(2))
    assert far.mark_tables() == [f'"Its own".fanout_done_{far.role}']
    far.until_no_marks()


# atomic => false

def test_statements_that_commit(db, far):
    far.there.break_keys(2)
    job = far.for_each(keys(3), "CALL work_after_commit($1)", atomic=False)
    with raises(BROKEN):
        db.wait(job)
    assert far.there.done() == [-3, -2, -1, 1, 3]

    far.there.run(f"ALTER TABLE done OWNER TO {far.role}")
    db.wait(far.submit("""CREATE INDEX CONCURRENTLY i ON done (key);
                          VACUUM done;
                          BEGIN; SELECT work(4); ROLLBACK;
                          BEGIN; SELECT work(5); COMMIT""", atomic=False))
    assert far.there.done() == [-3, -2, -1, 1, 3, 5]
    assert far.there.value("SELECT to_regclass('i') IS NOT NULL")
    assert far.mark_tables() == []


@pytest.mark.parametrize("side, sqlstate", [("here", INTERRUPTED),
                                            ("there", "57P01")])
def test_interrupted_task_runs_again_only_when_asked(db, far, side, sqlstate):
    gate = far.there.gate()
    job = far.submit("CALL work_after_commit(1)", atomic=False)
    pids = gate.reached()
    if side == "here":
        db.terminate(*db.column("SELECT pid FROM fanout.workers"))
    else:
        far.there.terminate(*pids)
    with raises(sqlstate):
        db.wait(job)
    far.until_quiet()
    gate.open()
    assert far.there.done() == [-1]
    db.call("resume", job)
    db.wait(job)
    assert far.there.done() == [-1, -1, 1]


# Flows

def test_steps_run_here_and_there(db, far):
    flows.define(db)
    flows.add(db, 1, [], "CREATE TABLE made (n int)", server=SERVER)
    flows.add(db, 2, [1], "INSERT INTO made VALUES (($1 ->> 'n')::int)",
              server=SERVER)
    flows.add(db, 3, [2])
    flows.add(db, 4, [3], "CALL work_after_commit(4)", atomic=False,
              server=SERVER)
    db.wait(flows.start(db, '{"n": 7}'))
    assert (db.done(), far.there.done()) == ([3], [-4, 4])
    assert far.there.column("TABLE made") == [7]
    for view in "steps", "run_steps":
        assert db.column(f"SELECT server FROM fanout.{view} ORDER BY step"
                         ) == [SERVER, SERVER, None, SERVER]
    far.until_no_marks()


def test_named_step_runs_again_despite_its_mark(db, far):
    flows.define(db)
    for n in upto(3):
        flows.add(db, n, upto(n - 1), server=SERVER)
    far.there.break_keys(3)
    job = flows.start(db)
    with raises(BROKEN, "s3"):
        db.wait(job)
    far.there.mend()
    db.call("resume", job, steps=["s2"])
    db.wait(job)
    assert far.there.done() == [1, 2, 2, 3]
    far.until_no_marks()


def test_failed_step_is_moved_to_the_server(db, far):
    flows.define(db, {1: []})
    db.break_keys(1)
    job = flows.ended(db, flows.start(db))
    flows.add(db, 1, server=SERVER)
    db.call("resume", job)
    db.wait(job)
    assert (db.done(), far.there.done()) == ([], [1])


# split and explain

def test_explain(db, far):
    make_items(far.there)

    def explain(statement):
        return "\n".join(db.column(f"""SELECT fanout.explain(
            '{statement}', chunk_rows => 100, server => '{SERVER}')"""))

    text = explain(BUMP)
    assert re.search(r"^Table: .*items", text, re.M)
    assert re.search(r"^Key: .*\bid\b", text, re.M)
    assert 5 <= int(re.search(r"^Ranges: (\d+)", text, re.M)[1]) <= 20
    assert "Ranges:" not in explain("UPDATE items SET id = id + 1000")
    assert (db.jobs(), far.mark_tables()) == ([], [])
    assert updates(far.there) == {0: 1000}


def test_split_with_parameters(db, far):
    make_items(far.there)
    job = far.call("split", f"{BUMP} WHERE id BETWEEN $1 AND $2",
                   chunk_rows=100)
    db.wait(job)
    assert (db.job(job).rows, updates(far.there)) == (1000, {1: 1000})
    far.until_no_marks()


def test_split_narrows_to_the_bad_row(db, far):
    make_items(far.there)
    job = far.call("split", f"{BUMP} + 0 / (id - 17)", chunk_rows=500)
    with raises("22012"):
        db.wait(job)
    assert [task.label for task in db.tasks(job)
            if task.state == "failed"] == ["17"]
    assert updates(far.there) == {0: 1, 1: 999}


def test_split_has_one_now(db, far):
    make_items(far.there)
    db.wait(far.call("split", f"""{BUMP}, note = concat(now(), localtime,
        current_timestamp(3), statement_timestamp())""", chunk_rows=100))
    assert far.there.value("SELECT count(DISTINCT note) FROM items") == 1
    with raises(REFUSED):
        far.call("split", f"{BUMP}, note = 'now'::timestamptz")


def test_split_refuses_what_it_cannot_watch(db, far):
    make_items(far.there)
    for body in ("RETURN (SELECT n FROM items WHERE id = $1)",
                 "EXECUTE 'SELECT'; RETURN 0"):
        far.there.run(f"""CREATE OR REPLACE FUNCTION peek(int) RETURNS int
                          LANGUAGE plpgsql AS $$ BEGIN {body}; END $$""")
        with raises(REFUSED, "peek", hint="independent"):
            far.call("split", f"{BUMP} + peek(id)")
    db.wait(far.call("split", f"{BUMP} + peek(id)", independent=True))
    assert updates(far.there) == {1: 1000}
