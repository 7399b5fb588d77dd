"""ALTER EXTENSION UPDATE, and the time between a new library and that.

To release a version, put its install scripts into test/released/. From then
on, sql/upgrades/ must lead from there to the schema of a fresh install. A
made-up earlier version shows that the comparison works.
"""

import re
from pathlib import Path

import pytest

from halfway import SETTINGS, Halfway
from harness import raises, until
from tools import stage

RELEASED = sorted(Path(__file__).with_name("released").glob("*.sql"))
VERSIONS = sorted({path.stem.partition("--")[2] for path in RELEASED})

# How the made-up version differs, and what its upgrade does about that
CHANGES = {
    "ALTER TABLE fanout_store.job ALTER kind DROP NOT NULL":
        "ALTER TABLE fanout_store.job ALTER kind SET NOT NULL",
    "DROP INDEX fanout_store.unlogged_use_job_idx":
        "CREATE INDEX ON fanout_store.unlogged_use (job)",
    "ALTER FUNCTION fanout.job VOLATILE":
        "ALTER FUNCTION fanout.job STABLE",
    "REVOKE SELECT ON fanout.flows FROM PUBLIC":
        "GRANT SELECT ON fanout.flows TO PUBLIC",
    "ALTER EXTENSION pg_fanout DROP SEQUENCE fanout_store.flow_id":
        """ALTER EXTENSION pg_fanout ADD SEQUENCE fanout_store.flow_id;
           SELECT pg_extension_config_dump('fanout_store.flow_id', '')""",
}


@pytest.fixture
def install():
    """Adds a script to the installation, for the time of the test."""
    paths = []

    def add(name, text):
        path = stage.extensions() / name
        if not path.exists():
            path.write_text(text)
            path.chmod(0o644)
            paths.append(path)

    yield add
    for path in paths:
        path.unlink()


@pytest.fixture
def today(db):
    return db.value("SELECT extversion FROM pg_extension "
                    "WHERE extname = 'pg_fanout'")


def schema(db):
    """All that the extensions consist of, as lines. This spoils `db`."""
    members = db.column("""
        SELECT extname || ' has ' || pg_describe_object(classid, objid, 0)
        FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
        WHERE deptype = 'e'
        UNION
        SELECT format('%s dumps %s %s', extname, name::regclass, condition)
        FROM pg_extension,
             unnest(extconfig, extcondition) AS c (name, condition)
        ORDER BY 1""")

    # pg_dump passes over members, and over privileges that a script gave.
    db.run("""DELETE FROM pg_depend WHERE deptype = 'e';
              DELETE FROM pg_init_privs WHERE privtype = 'e'""")
    dump = db.server.program("pg_dump", "--schema-only", "--schema=fanout*",
                             "--schema=xpp", "--schema=dbms_*", db.dsn)
    return members + re.findall(r"(?m)^(?!--|\\).+", dump)


def installed(server, version=None):
    db = server.empty_database()
    for extension in ("pg_fanout", "pg_fanout_oracle"):
        script = stage.extensions() / f"{extension}--{version}.sql"
        db.run(f"CREATE EXTENSION {extension}"
               + (f" VERSION '{version}'" if script.exists() else ""))
    return db


def upgraded(server, version):
    db = installed(server, version)
    db.run("SET client_min_messages = warning; "
           "ALTER EXTENSION pg_fanout UPDATE; "
           "ALTER EXTENSION pg_fanout_oracle UPDATE")
    return db


def make_up(install, version, today, upgrade):
    script = (stage.extensions() / f"pg_fanout--{today}.sql").read_text()
    install(f"pg_fanout--{version}.sql", script + ";\n".join(CHANGES))
    install(f"pg_fanout--{version}--{today}.sql", ";\n".join(upgrade))


@pytest.mark.parametrize("version", ["made-up", *VERSIONS])
def test_fresh_upgraded_and_restored_are_alike(server, install, today,
                                               version):
    make_up(install, "made-up", today, CHANGES.values())
    for path in RELEASED:
        install(path.name, path.read_text())
    db = upgraded(server, version)
    job = db.submit("SELECT")
    db.wait(job)
    restored = server.restore(db)
    assert restored.job(job).state == "succeeded"
    assert schema(installed(server)) == schema(db) == schema(restored)


def test_comparison_sees_what_an_upgrade_forgets(server, install, today):
    fresh = schema(installed(server))
    for n, forgotten in enumerate(CHANGES.values()):
        make_up(install, f"faulty{n}", today,
                [step for step in CHANGES.values() if step != forgotten])
        assert schema(upgraded(server, f"faulty{n}")) != fresh, forgotten


def test_new_library_waits_for_the_update(private_server, stock_server,
                                          install, today):
    work = Halfway(private_server(SETTINGS).database(), stock_server)
    db, log = work.db, work.db.server.log
    install(f"pg_fanout--earlier--{today}.sql", "")
    db.run("UPDATE pg_extension SET extversion = 'earlier' "
           "WHERE extname = 'pg_fanout'")
    db.restart()
    work.release()

    advice = "ALTER EXTENSION pg_fanout UPDATE"
    until(lambda: advice in log() and not db.backends("keeper"), "the advice")
    assert (log().count(advice), db.backends("worker")) == (1, [])
    for call in ("SELECT fanout.submit('SELECT')", "SELECT fanout.pause(1)",
                 "SELECT fanout.enqueue('q', 1)", "CALL fanout.wait(1)",
                 "SELECT fanout.start('f')", "SELECT fanout.create_flow('g')",
                 "TABLE fanout.jobs", "TABLE fanout.tasks"):
        with raises("55000", "earlier", hint=advice):
            db.run(call)

    db.run(advice)
    db.until("SELECT count(*) = (SELECT count(*) FROM items) FROM for_each")
    work.assert_finished(db)
