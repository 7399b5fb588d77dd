"""for_each: a task for each row of a query."""

import pytest

from harness import BROKEN, WORK, keys, raises, upto

AWKWARD = {
    "float8": "(0.1::float8 + 0.2), ('NaN'), ('-0'), ('4.9e-324')",
    "float4": "(1.1234567::float4), ('-Infinity')",
    "numeric": "(1.500), ('NaN'), (1e-200)",
    "int8": "(-9223372036854775808), (9223372036854775807)",
    "text": r"""(''), ('NULL'), ('a''b"c\, ($1)'), (E'\n\t'), ('żółw 🐘')""",
    "char(4)": "('a')",
    "varbit": "('101'), ('')",
    "bytea": r"('\x00ff00'), ('')",
    "date": "('2024-02-03'), ('0044-03-15 BC'), ('infinity')",
    "timestamptz": "('2024-02-03 04:05:06.789012+00')",
    "interval": "('-1 day +2 hours'), ('-1 year -2 days -3 seconds')",
    "json": """('{"a":  1, "a": 2}'), ('null')""",
    "int[]": "('[0:1]={1,NULL}'), ('{{1},{2}}'), ('{}')",
    "tstzrange": "('[2024-02-03,)'), ('empty')",
    "regclass": "('done')",
    "aclitem": "('postgres=r/postgres')",  # has no binary form
    "mood[]": "('{sad,glad}')",
    "pair": "('(,)'), ('(0.30000000000000004,2024-02-03)')",
    "positive": "(1)",
}


def test_every_key_runs_once(db):
    db.wait(db.for_each(keys(5000), WORK, workers=4))
    assert (db.done(), db.attempts()) == (upto(5000), 5000)


def test_equal_keys_are_separate_tasks(db):
    db.wait(db.for_each("VALUES (1), (1), (NULL), (NULL)",
                        "INSERT INTO done VALUES ($1)"))
    assert db.done() == [1, 1, None, None]


def test_columns_keep_their_types(db):
    db.run("CREATE TABLE seen (types text)")
    db.wait(db.for_each(
        "SELECT 1::int2, 'a'::name, NULL::date, 'literal'",
        """INSERT INTO seen SELECT concat_ws(' ',
           pg_typeof($1), pg_typeof($2), pg_typeof($3), pg_typeof($4))"""))
    assert db.value("TABLE seen") == "smallint name date text"


def test_awkward_values_arrive_unchanged(db):
    db.run("""CREATE TYPE mood AS ENUM ('sad', 'glad');
              CREATE TYPE pair AS (f float8, d date);
              CREATE DOMAIN positive AS int CHECK (VALUE > 0)""")
    for n, (type_, values) in enumerate(AWKWARD.items()):
        db.run(f"""CREATE TABLE source_{n} (v {type_});
                   CREATE TABLE target_{n} (v {type_});
                   INSERT INTO source_{n} VALUES {values}, (NULL)""")
    odd = db.connect()
    odd.run("""SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata';
               SET IntervalStyle = sql_standard; SET extra_float_digits = -5;
               SET bytea_output = escape; SET array_nulls = off""")
    for n, type_ in enumerate(AWKWARD):
        odd.wait(odd.for_each(f"TABLE source_{n}",
                              f"INSERT INTO target_{n} VALUES ($1)"))
        assert (db.rows(f"SELECT v::text FROM target_{n} ORDER BY 1") ==
                db.rows(f"SELECT v::text FROM source_{n} ORDER BY 1")), type_


def test_toasted_key_outlives_its_table(db):
    db.run("""CREATE TABLE seen (digest text);
              CREATE TABLE big AS SELECT string_agg(md5(n::text), '') AS v
              FROM generate_series(1, 30000) n""")
    digest = db.value("SELECT md5(v) FROM big")
    with db.transaction():
        job = db.for_each("TABLE big", "INSERT INTO seen VALUES (md5($1))")
        db.run("DROP TABLE big")
    db.wait(job)
    assert db.value("TABLE seen") == digest


@pytest.mark.parametrize("query, labels", [
    ("VALUES (42), (7), (19)", ["42", "7", "19"]),
    ("VALUES (1, 'abc', NULL::date)", ["(1, abc, NULL)"]),
])
def test_ids_and_labels_follow_the_keys(db, query, labels):
    job = db.for_each(query, WORK)
    db.wait(job)
    assert ([(task.id, task.label) for task in db.tasks(job)] ==
            list(enumerate(labels, 1)))


def test_parameters_may_go_unused(db):
    db.wait(db.for_each("VALUES ('a', 1, true), ('b', 2, NULL)",
                        "SELECT work($2)"))
    db.wait(db.for_each(keys(2), "SELECT work(9)"))
    assert db.done() == [1, 2, 9, 9]


def test_each_statement_of_a_script_gets_the_key(db):
    db.wait(db.for_each(keys(2), "SELECT work($1); SELECT work($1 + 10)"))
    assert db.done() == [1, 2, 11, 12]


def test_keys_run_once_and_in_the_caller(db):
    db.run("CREATE TEMP TABLE mine AS VALUES (1), (2); CREATE SEQUENCE s")
    db.wait(db.for_each("SELECT nextval('s')::int FROM mine", WORK))
    assert (db.done(), db.value("SELECT currval('s')")) == ([1, 2], 2)


def test_rows_as_statements(db):
    job = db.for_each("""SELECT format('CREATE TABLE t%s AS SELECT work(%1$s)
                         IS NULL', n) FROM generate_series(1, 3) n""")
    db.wait(job)
    assert db.done() == upto(3)
    assert db.tasks(job)[1].label.startswith("CREATE TABLE t2 AS")


def test_bad_row_as_statement_fails_alone(db):
    with raises("42601", "SELEC"):
        db.for_each("VALUES ('SELEC 1'), ('SELECT work(2)')")
    db.run("CREATE TEMP TABLE broken ()")
    with raises("0A000", "temporary"):
        db.for_each("VALUES ('TRUNCATE broken')")
    job = db.for_each("VALUES ('TABLE missing'), ('SELECT work(2)')")
    with raises("42P01", "TABLE missing"):
        db.wait(job)
    assert db.task_states(job) == ["failed", "succeeded"]


def test_no_keys_is_a_job_that_succeeds(db):
    job = db.for_each(keys(0), WORK)
    db.wait(job)
    assert (db.job(job).state, db.job(job).tasks) == ("succeeded", 0)


def test_plan_follows_a_changed_table(db):
    db.run("CREATE TABLE t (a int)")
    db.wait(db.for_each(keys(3), """
        INSERT INTO t VALUES ($1);
        DO 'BEGIN DROP TABLE t; CREATE TABLE t (a text, b int); END';
        SELECT work($1)""", workers=1))
    assert db.done() == upto(3)


def test_repeat_of_an_unfinished_job_is_refused(db):
    gate = db.gate()
    job = db.for_each(keys(3), WORK)
    with raises("42710"):
        db.for_each(keys(3), WORK)
    gate.open()
    db.wait(job)
    db.wait(db.for_each(keys(3), WORK))
    assert db.done() == [1, 1, 2, 2, 3, 3]


def test_repeat_from_a_concurrent_transaction_is_refused(db):
    db.gate()
    with db.transaction():
        db.for_each(keys(3), WORK)
        rival = db.connect().background(
            f"SELECT fanout.for_each('{keys(3)}', '{WORK}')")
    with raises("42710"):
        rival.result()


def test_repeat_after_a_partial_failure_is_refused(db):
    db.break_keys(2)
    job = db.for_each(keys(3), WORK)
    with raises(BROKEN):
        db.wait(job)
    with raises("42710", hint="(?s)(?=.*resume)(?=.*drop_job)"):
        db.for_each(keys(3), WORK)
    db.call("drop_job", job)
    assert db.for_each(keys(3), WORK) > job


def test_repeat_after_a_partial_cancel_is_refused(db):
    db.gate(2)
    job = db.for_each(keys(2), WORK)
    db.until_done([1])
    db.call("cancel", job)
    with raises("42710"):
        db.for_each(keys(2), WORK)


def test_repeat_is_allowed_if_nothing_succeeded(db):
    db.break_keys(1, 2)
    with raises(BROKEN):
        db.wait(db.for_each(keys(2), WORK))
    db.mend()
    db.wait(db.for_each(keys(2), WORK))
    assert db.done() == [1, 2]


def test_repeat_with_a_name_is_taken_as_meant(db):
    with db.transaction():
        jobs = [db.for_each(keys(1), WORK, name=name) for name in (None, "b")]
    for job in jobs:
        db.wait(job)
    assert db.done() == [1, 1]


def test_a_repeat_is_refused_while_a_failed_job_still_runs_tasks(db):
    db.stopped_early()
    with raises("42710"):
        db.for_each(keys(2), WORK, workers=2)
