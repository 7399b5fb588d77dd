"""Remote statements that could slip past a mark, a check or a setting."""

import pytest

from harness import raises
from remotes import PASSWORD

pytest_plugins = ["remotes"]

UNSUPPORTED = "0A000"


def test_statement_that_raises_a_connection_error_is_not_repeated(db, far):
    job = far.submit("SELECT work(1); "
                     "DO $$BEGIN RAISE SQLSTATE '08001'; END$$", atomic=False)
    with raises("08001"):
        db.wait(job)
    assert far.there.done() == [1]


@pytest.mark.parametrize("statement", [
    "WITH x AS (INSERT INTO frail VALUES (1)) SELECT 1",
    "SELECT 1; INSERT INTO frail VALUES (1)",
    "INSERT INTO shown VALUES (1)",
    "CREATE UNLOGGED TABLE fresh (n int); INSERT INTO fresh VALUES (1)"])
def test_unlogged_table_is_refused_however_it_is_written(db, far, statement):
    far.there.run("CREATE UNLOGGED TABLE frail (n int); "
                  "CREATE VIEW shown AS TABLE frail")
    with raises(UNSUPPORTED, "unlogged"):
        db.wait(far.submit(statement))
    assert far.there.rows("TABLE frail") == []


def test_marks_do_not_go_into_another_roles_table(db, far):
    boss = far.there.role(f"LOGIN SUPERUSER PASSWORD '{PASSWORD}'",
                          usage=False)
    far.there.connect(far.role).run(f"""
        CREATE TABLE fanout_done_{boss} (job uuid, task int8, round int8,
                                         note text)""")
    db.run(f"ALTER USER MAPPING FOR postgres SERVER far "
           f"OPTIONS (SET user '{boss}')")
    with raises("42P07", "fanout_done"):
        far.submit("SELECT 1")


def test_script_may_take_another_role(db, far):
    other = far.there.role("NOLOGIN", usage=False)
    far.there.run(f"GRANT {other} TO {far.role}; CREATE TABLE who (role name);"
                  f"GRANT ALL ON who TO {other}")
    db.wait(far.submit(f"SET LOCAL ROLE {other}; INSERT INTO who SELECT user"))
    assert far.there.column("TABLE who") == [other]


def test_setting_that_is_privileged_there_stays_here(db, far):
    far.there.run(f"ALTER ROLE {far.role} "
                  "SET session_preload_libraries = auto_explain")
    db.run("SET auto_explain.log_min_duration = 1000")
    db.wait(far.each(1))
    assert far.there.done() == [1]


def test_explain_creates_nothing(far):
    far.there.run("CREATE TABLE a (id int PRIMARY KEY, n int)")
    assert far.db.rows("SELECT fanout.explain('UPDATE a SET n = 1', "
                       "server => 'far')")
    assert far.mark_tables() == []


def test_split_by_blocks_has_the_submitters_settings(db, far):
    far.there.run("""
        CREATE TABLE a AS SELECT date '2020-03-04' d, interval '1 day' i;
        CREATE TABLE b (d text, i text)""")
    db.run("SET DateStyle = German; SET IntervalStyle = iso_8601")
    db.wait(far.call("split", "INSERT INTO b SELECT d::text, i::text FROM a"))
    assert far.there.row("TABLE b") == ("04.03.2020", "P1D")


def test_fixing_the_time_keeps_a_statement_valid(db, far):
    far.there.run("CREATE TABLE a (id int PRIMARY KEY, n int); "
                  "INSERT INTO a VALUES (1, 0)")
    for rest in ("WHERE age(xmin) >= 0",
                 "FROM now() x WHERE x > '2000-01-01'",
                 "FROM (SELECT now()) s WHERE s.now > '2000-01-01'",
                 "WHERE age(date '2000-01-01') > '1 year'",
                 "WHERE localtimestamp(0) > current_date - 1"):
        db.wait(far.call("split", f"UPDATE a SET n = n + 1 {rest}"))
    assert far.there.value("SELECT n FROM a") == 5


@pytest.mark.parametrize("body", ["UPDATE ONLY r SET x = 1 RETURNING 1",
                                  "TRUNCATE r; SELECT 1"])
def test_function_that_begins_with_its_write(far, body):
    far.there.run(f"""
        CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE r (x int);
        CREATE FUNCTION f() RETURNS int LANGUAGE sql AS '{body}'""")
    with raises(UNSUPPORTED, '"r"'):
        far.call("split", "UPDATE a SET n = f() + x FROM r")


def test_strings_end_there_where_they_end_here(db, far):
    far.there.run(f"""
        ALTER ROLE {far.role} SET standard_conforming_strings = off;
        CREATE TABLE a (id int PRIMARY KEY, t text);
        INSERT INTO a VALUES (1)""")
    db.wait(far.call("split", r"UPDATE a SET t = '\' || ';--'"))
    assert far.there.value("SELECT t FROM a") == r"\;--"
