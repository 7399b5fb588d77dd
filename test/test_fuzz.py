"""Damaged text, wherever we scan or splice it ourselves.

It may be taken or refused, but never by a crash or an internal error. A seed
decides a case. SEEDS=n in the environment tries more of them, and
`make sanitize` sees stray reads that do not crash.
"""

import os
import re
from random import Random

import psycopg
import pytest
from psycopg.sql import quote

from copies import CHECK
from harness import fanout
from remotes import SERVER

pytest_plugins = ["remotes"]

SEEDS = int(os.environ.get("SEEDS", 50))

# None of these changes the meaning of SQL between two tokens.
GAPS = [" ", "\n", "\t", "\r", "\f", "/**/", "/* ' /* ) */ é */", "--;\n",
        "-- where \r"]
SCRAPS = [
    *"()[],.;:*'\"\\$%-+=é😀", "''", '""', "$$", "$a$", "$1", "$2", "$0", "::",
    "/*", "*/", "--", "E'\\''", "U&'\\0061'", 'U&"\\0069d"', "UESCAPE '!'",
    "%s", "%n", "%1$s", "0", "-1", "1e999", "9" * 20, "NaN", "x" * 70,
    "é" * 40, "NULL", "now()", "current_time(1)", "age(", "'now'", "ctid",
    "ONLY", "AS", "WHERE", "FROM", "WITH", "RETURNING", "SELECT", "(SELECT 1)"]
TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[\w$]+|[<>=|:]+|\S""")

TABLES = '''
    CREATE TABLE t (id int PRIMARY KEY, n int, s text, at timestamptz);
    INSERT INTO t SELECT g, g % 3, g FROM generate_series(1, 30) g;
    CREATE TABLE "U u" (id int PRIMARY KEY, n int);
    INSERT INTO "U u" SELECT id, n FROM t WHERE n > 0;
    CREATE TABLE log (a int, b text);
    CREATE TABLE heap AS TABLE t;
    CREATE VIEW v AS TABLE t;
    ANALYZE t, "U u", heap'''
STATEMENTS = [
    "UPDATE ONLY public.t AS x SET n = 1, (s) = ROW('a') WHERE n = 1 OR id<9;",
    'UPDATE t * SET n = u.n FROM "U u" u WHERE u.id = t.id RETURNING t.*',
    "UPDATE v SET at = now(), s = concat(current_date, localtime(2))",
    "UPDATE t SET s = age(at) || (SELECT current_timestamp(3) AS localtime)",
    'DELETE FROM t USING "U u" WHERE t.id = "U u".id AND t.n IS NULL',
    "INSERT INTO log (a, b) (SELECT id, pg_catalog.now() FROM t ORDER BY 1)",
    "INSERT INTO log SELECT id, max(s) FROM t GROUP BY id HAVING true",
    "INSERT INTO log SELECT id, s FROM heap h WHERE s LIKE '%1'",
    'INSERT INTO "U u" SELECT id, n FROM t ON CONFLICT (id) DO NOTHING',
    "INSERT INTO log WITH w AS (TABLE t) SELECT id, s FROM w",
    "INSERT INTO log SELECT i, s FROM (t x (i) LEFT JOIN v USING (s))",
    "WITH d AS (DELETE FROM t WHERE n > 5 RETURNING id) "
    "INSERT INTO log SELECT id FROM d",
    'MERGE INTO "U u" u USING t ON u.id = t.id WHEN MATCHED THEN '
    "UPDATE SET n = t.n WHEN NOT MATCHED THEN INSERT VALUES (t.id, 0)",
]
BODIES = [
    "BEGIN RETURN (SELECT count(*) FROM public.log WHERE b = 'it''s'); END",
    "BEGIN EXECUTE format('DELETE FROM %I', $x$t$x$); RETURN 1; END",
    "DECLARE r t%ROWTYPE; BEGIN UPDATE ONLY log SET a = f(); RETURN 1; END",
    'BEGIN INSERT INTO "U u" VALUES (1); MERGE INTO log USING v ON true; END',
]


def damaged(samples, seeds=SEEDS):
    """Variants of the samples. About a third are just spaced differently."""
    for seed in range(seeds):
        random = Random(seed)
        tokens = TOKEN.findall(random.choice(samples))
        for _ in range(random.choice([0, 0, 1, 1, 1, 2, 5])):
            start = random.randint(0, len(tokens))
            other = TOKEN.findall(random.choice(samples))
            cut = random.randrange(len(other))
            tokens[start:start + random.choice([0, 0, 1, 1, 2, 99])] = (
                random.choice([[], [random.choice(SCRAPS)],
                               other[cut:cut + random.randint(1, 4)]]))
        gaps = random.choice([GAPS, GAPS, [" "], [" ", ""]])
        text = "".join(token + random.choice(gaps) for token in tokens)
        yield text.rstrip() if seed % 2 else text


def outcome(db, sql):
    """The SQLSTATE and None, or None and the first value."""
    try:
        rows = db.run(sql)
        return None, rows.description and next(iter(rows), [None])[0]
    except psycopg.Error as error:
        assert error.sqlstate and error.sqlstate[:2] != "XX", f"{sql}: {error}"
        return error.sqlstate, None


def rehearse(db, sql):
    with db.transaction(rollback=True):
        return outcome(db, sql)[0]


def run_job(db, routine, *args, **named):
    """The SQLSTATE of the call or else of its job, and None for success."""
    call = fanout(routine, *args, **named)
    code, job = outcome(db, f"SELECT {call}")
    if job:
        db.wait(job, raise_error=False)
        code = db.job(job).error_code
        assert not (code or "").startswith("XX"), f"{call}: {db.job(job)}"
        db.call("drop_job", job)
    return code


def assert_some_of_each(codes):
    assert None in codes and len(set(codes)) > 1


@pytest.mark.parametrize("server_name", [None, SERVER])
def test_statements_of_split(far, server_name):
    """What was valid is refused as unfit, or stays valid."""
    side = far.there if server_name else far.db
    side.run(TABLES)
    codes = []
    for statement in damaged(STATEMENTS):
        valid = rehearse(side, statement) is None
        codes.append(run_job(far.db, "split", statement, chunk_rows=20,
                             server=server_name))
        assert not valid or codes[-1] in (None, "0A000", "22023"), statement
    assert_some_of_each(codes)


def test_sources_of_remote_functions(far):
    far.there.run(f"{TABLES}; SET check_function_bodies = off")
    codes = []
    for body in damaged(BODIES, SEEDS // 2):
        far.there.run("CREATE OR REPLACE FUNCTION f() RETURNS int "
                      f"LANGUAGE plpgsql AS {quote(body)}")
        codes.append(rehearse(far.db, "SELECT " + fanout(
            "split", "UPDATE t SET n = f()", server=SERVER)))
    assert_some_of_each(codes)


@pytest.mark.parametrize("source_server", [None, SERVER])
def test_filters(far, source_server):
    (far.there if source_server else far.db).run(TABLES)
    far.db.run("CREATE TABLE copied (id int)")
    assert_some_of_each([
        run_job(far.db, "copy", "t", "copied", source_server, mode="append",
                columns="{id}", filter=text)
        for text in damaged(["n = 1 OR (s LIKE '%1' AND t.id IN (1, 2))",
                             "id IN (SELECT a FROM log) IS NOT TRUE"])])


def test_names_and_keys(db):
    db.run(TABLES)
    names = ["t", "public.v", '"U u"', "id", '"id", n', "(s, id)"]
    codes = []
    for text in [*SCRAPS, "7", "t_pkey", *damaged(names)]:
        for call in [fanout("split", "UPDATE t SET at = NULL", key=text),
                     fanout("split", "SELECT $1, $2", relation=text),
                     fanout("ranges", "t", text), fanout("ranges", text),
                     fanout("copy", "v", "copied", key=text),
                     fanout("copy", "t", "copied", columns=[text]),
                     fanout("copy", text, "copied"), fanout("copy", "t", text),
                     fanout("copy_tables", ["t"], text)]:
            codes.append(rehearse(db, f"SELECT {call}"))
    assert_some_of_each(codes)


def test_values_of_settings(db):
    job = db.call("create_queue", "q", "SELECT", "{int}")
    settings = """workers retries timeout deadline priority max_failures
        max_task_rate max_row_rate max_lag pause_when statement on_success
        on_error""".split()
    values = ["1", "2147483648", "1e308", "infinity", "16 MB", "8192 PB",
              "1 day -24 hours", "178000000 years", "SELECT true", "SELECT $1"]
    assert_some_of_each([
        rehearse(db, f"SELECT {fanout('configure', job, setting, value)}; "
                 "TABLE fanout.jobs")
        for value in damaged(values) for setting in settings])


def test_notes_of_done_marks(outward):
    """A copy believes the note of a range that it has not heard of."""
    db, target = outward.db, outward.target
    outward.make_items(60)
    outward.make_target(CHECK)
    for seed in range(SEEDS // 12):
        target.run("TRUNCATE copied")
        job = outward.halfway(at=30)
        marks = target.value("SELECT oid::regclass::text FROM pg_class WHERE "
                             "relname ^@ 'fanout_done' AND relkind = 'r'")
        uuid = db.value(f"SELECT uuid FROM fanout_store.job WHERE id = {job}")
        task, note = target.row(f"SELECT task, note FROM {marks} WHERE job = "
                                f"'{uuid}' ORDER BY task DESC LIMIT 1")
        random = Random(seed)
        values = ['"-1"', '""', '"' + "9" * 20 + '"', "1", "null", "[1]",
                  "{}", '"\'"']
        note = random.choice([*values, *[re.sub(
            r': ("[^"]*")', lambda match: ": " + random.choice(
                [match[1]] * 20 + values), note)] * 16, note[:-9]])
        print(note)
        target.run(f"INSERT INTO {marks} VALUES "
                   f"('{uuid}', {task + 1}, 0, {quote(note)})")
        db.call("resume", job)
        db.wait(job, raise_error=False)
        assert not (db.job(job).error_code or "").startswith("XX")
        db.call("drop_job", job)
        db.until("SELECT count(*) = 0 FROM fanout_store.job WHERE untidy")


def test_oracle_packages(db):
    db.run(f"""CREATE EXTENSION pg_fanout_oracle; {TABLES};
        CREATE PROCEDURE p(a anyelement, b int = 0) LANGUAGE sql AS ''""")
    db.run("CALL xpp.event_initiate('q', 'id NUMBER', NULL, NULL)")
    package = "dbms_parallel_execute"
    db.run(f"CALL {package}.create_task('t')")
    calls = {
        "CALL xpp.event_initiate('r', {}, NULL, NULL)": [
            'a NUMBER(9, -2), "b c" VARCHAR2(10 CHAR), d int[], e NUMBER(*)',
            "a TIMESTAMP(3) WITH LOCAL TIME ZONE, b public.t, c LONG RAW"],
        "CALL xpp.event_initiate('r', 'a DATE', {}, NULL)": [
            "TABLESPACE pg_default"],
        "CALL xpp.event_initiate('r', 'a DATE', NULL, NULL, {})": [
            'POSTGRES, "pg_monitor"'],
        "CALL xpp.event_initiate({0}, 'a DATE', NULL, {0})": ["Queue_1"],
        "CALL xpp.event_open('q', 1, {0}, {0})": ["P", 'public."p"'],
        f"CALL {package}.create_chunks_by_number_col"
        "('t', 'PUBLIC', {0}, {0}, 9)": ["T", "ID"],
        "SELECT fanout_oracle.translate({}, true, '{{public}}')": [
            "UPDATE t x SET s = E'a' WHERE x.rowid BETWEEN :start_id AND "
            ":end_id AND s::text <> $a$ :x $a$",
            "DECLARE n int; BEGIN public.p(:start_id, :end_id); COMMIT; END;"],
    }
    assert_some_of_each([
        rehearse(db, call.format(quote(text)))
        for call, samples in calls.items()
        for text in damaged(samples)])
