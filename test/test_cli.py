"""The `fanout` command with --db, and what needs no server."""

import re
import shlex
import subprocess

import pytest

from commands import (CONNECTION, JOB_FAILED, REFUSED, SECRET, SETUP, STOPPED,
                      SYSTEM, USAGE, Command, Terminal, add_login)
from harness import WORK, keys, upto
from tools import stage

EACH = "each", "--keys", keys(3), WORK


@pytest.fixture
def fanout(db):
    command = Command()
    environment = command.environment() | {"FANOUT_DB": db.dsn}
    command.environment = lambda: environment
    yield command
    assert not list(command.state.iterdir())


def test_docs_have_the_help_text():
    fanout = Command()
    page = (stage.CHECKOUT / "docs/cli.md").read_text()
    shown = dict(re.findall(r"```text\n\$ fanout (.*)\n([^`]*)```", page))
    for arguments, text in shown.items():
        assert fanout.run(*arguments.split()).out == text

    commands = shown["--help"].split("Commands:\n")[1].split("\n\n")[0]
    for command in re.findall(r"^  (\w+)", commands, re.M):
        for option in re.findall(r"^  (--\S+)",
                                 fanout.run(command, "--help").out, re.M):
            assert re.search(f"{option}[ `]", page), option


def test_version_and_man_page():
    assert re.match(r"fanout \d", Command().run("--version").out)
    mandir = subprocess.check_output([stage.PG_CONFIG, "--mandir"], text=True)
    page = (stage.bindir().parent / f"prefix{mandir.strip()}/man1/fanout.1")
    assert r"\-\-chunk\-rows N" in page.read_text()


@pytest.mark.parametrize("line, cause", [
    ("", "no command"),
    ("spilt x", 'unknown command "spilt"'),
    ("split --wrokers 2 x", "unknown option --wrokers"),
    ("split --keys x y", "unknown option --keys"),
    ("split --workers two x", "--workers needs a whole number"),
    ("split x --on", "--on needs a value"),
    ("split --on --json x", "--on needs a value"),
    ("split --explain=no x", "takes no value"),
    ("split --key a --key b x", "given twice"),
    ("split", "too few arguments"),
    ("split UPDATE t", "too many arguments"),
    ("each x", "--keys is missing"),
    ("copy --from a t", "--to is missing"),
    ("copy --from a --to b", "either tables or --schema"),
    ("split --on a --server b x", "cannot be used together"),
    ("split --explain --workers 2 x", "--workers is for a job"),
    ("split --explain --name n x", "--name is for a job"),
    ("split --explain --detach x", "--detach is for a job"),
    ("report --output - --json", "cannot be used together"),
    (f"postgres://u:{SECRET}@h/d", "unknown command"),
    (f"split --server postgres://u:{SECRET}@h/d x", "--server takes no URL"),
    (f"psql postgres://u:{SECRET}@h/d", "must follow an option"),
    (f"show postgres://u:{SECRET}@h/d", "must follow an option"),
    (f"jobs --bd=postgres://u:{SECRET}@h/d", "unknown option --bd"),
    (f"jobs --db mysql://u:{SECRET}@h/d", "must begin with postgresql://"),
    (f"jobs --db postgres://u:{SECRET}%zz@h/d", "percent-encoded"),
    (f"jobs --db postgres://u:{SECRET}@[::1/d", "malformed"),
    (f"jobs --db postgres://u:x@{SECRET}@h/d", "write @ as %40"),
    (f"jobs --db postgres://u:{SECRET}/x@h/d", "write @ as %40"),
    (f"jobs --db 'password=my {SECRET}'", "malformed"),
])
def test_wrong_command_line(line, cause):
    fanout = Command()
    assert cause in fanout.error(*shlex.split(line), code=USAGE)
    assert not list(fanout.state.iterdir())


@pytest.mark.parametrize("shape", [
    "u:{port}/{secret}@{place}", "u:/{secret}@{place}",
    "u:x@{secret}/y@{place}", "u:x@@{secret}@{place}/d",
    "u:x@{secret}:{port}/y@{place}", "u:x@y/{secret}@{place}",
    "u:x@{secret}?user=y@{place}/d", "u:{port}/{secret}?user=y@{place}/d",
    "{place}?password=x@{secret}"])
def test_password_that_cuts_the_url(stock_server, shape):
    port = stock_server.cluster.port
    url = shape.format(port=port, secret=SECRET, place="127.0.0.1")
    assert "write @ as %40" in Command().error(
        "jobs", "--db", f"postgres://{url}", code=USAGE,
        env={"PGHOSTADDR": "127.0.0.1", "PGPORT": str(port)})


def test_split_and_explain(fanout, db):
    db.run("CREATE TABLE t AS SELECT generate_series(1, 1000) AS id, 0 AS n;"
           "ANALYZE t")
    split = "split", "--key=id", "--chunk-rows", 100, "UPDATE t SET n = n + 1"
    lines = fanout.run(*split, "--explain").out.splitlines()
    assert lines == fanout.json(*split, "--explain") and not db.jobs()

    job = fanout.json(*split, "--workers=2", "--timeout=1min", "--name=n")
    assert (job["state"], job["rows"], job["name"]) == ("succeeded", 1000, "n")
    assert job["settings"] == {"workers": 2, "timeout": "00:01:00"}
    assert db.value("SELECT sum(n) FROM t") == 1000
    assert [job] == fanout.json("jobs")
    assert "1,000 rows" in fanout.run("watch", "n").out


def test_refusals_are_one_line(fanout, db, tmp_path):
    assert "no jobs" in fanout.error("show", code=REFUSED)
    assert "job 9 does not" in fanout.error("pause", 9, code=REFUSED)
    assert '"no"' in fanout.error("split", "DELETE FROM no", code=REFUSED)
    assert '"no"' in fanout.error("copy", "no", code=REFUSED)
    assert "soon" in fanout.error(*EACH, "--timeout=soon", code=REFUSED)
    assert str(tmp_path) in fanout.error(
        "jobs", "--db", f"host={tmp_path}", code=CONNECTION)
    assert not db.jobs()


def test_hints_name_options(fanout, db):
    db.run("INSERT INTO done VALUES (1)")
    for option, *arguments in [
            ("--no-atomic", "each", "--keys", "SELECT 'VACUUM'"),
            ("--key", "split", "DELETE FROM done"),
            ("--mode", "copy", "broken", "--to-table=done"),
            ("--independent", "split", "--key=key",
             "DELETE FROM done WHERE key < (SELECT max(key) FROM done)")]:
        assert option in fanout.error(*arguments, code=REFUSED)


def test_failure_retry_and_resume(fanout, db):
    db.break_keys(2, 3)
    failed = fanout.run(*EACH, code=JOB_FAILED)
    assert "(2 failed)" in failed.out and "task 2, 2: " in failed.err
    assert "First failed tasks" in fanout.run("show").out
    assert [t["id"] for t in fanout.json("show")["failures"]] == [2, 3]
    assert '"fanout drop 1"' in fanout.error(*EACH, code=REFUSED)
    assert "this --db" in fanout.error(*EACH, "--db", db.dsn, code=REFUSED)

    db.mend()
    fanout.run("retry", 1, "--task", 2, code=JOB_FAILED)
    assert db.done() == [1, 2]
    assert fanout.json("resume", "--workers=3")["settings"] == {"workers": 3}
    assert fanout.run("resume", "--detach").out == "1\n"
    assert db.done() == upto(3)


def test_ctrl_c_pauses_and_says_how_to_resume(fanout, db):
    gate = db.gate()
    running = fanout.start(*EACH, "--workers=1", "--db",
                           f"{db.dsn} password={SECRET}")
    gate.reached()
    assert "waiting for locks" in running.stderr.readline()
    with open(f"/proc/{running.pid}/cmdline") as arguments:
        assert SECRET not in arguments.read()

    advice = fanout.interrupt(running).err.split("To go on: fanout ")[1]
    assert db.job(1).state == "paused"
    gate.open()
    fanout.run(*shlex.split(advice), env={"FANOUT_DB": ""})
    assert db.done() == upto(3)


def test_steering_from_another_command(fanout, db):
    gate = db.gate()
    assert fanout.run(*EACH, "--detach").out == "1\n"
    gate.reached()
    assert "blocked by" in fanout.run("show", 1).out
    assert "--force" in fanout.error("drop", 1, code=REFUSED)

    watching = fanout.start("watch")
    watching.stderr.readline()
    fanout.interrupt(watching)
    assert db.job(1).state == "running"

    watching = fanout.start("watch")
    assert fanout.json("pause", 1)["state"] == "paused"
    fanout.finish(watching, STOPPED)
    assert fanout.json("cancel", 1)["state"] == "cancelled"
    fanout.run("drop", 1)
    assert not db.jobs()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_terminal(fanout, db, no_color):
    gate = db.gate(3)
    with Terminal(fanout, *EACH, NO_COLOR=no_color) as terminal:
        terminal.until("[#############-------] 66%, ")
        terminal.until("tasks/s")
        gate.open()
        terminal.until("3 tasks")
    assert ("\033[32msucceeded" in terminal.screen) != bool(no_color)


def test_control_characters_are_shown_as_text(fanout):
    text = "a\033[2J\x07\x7f\x9b\u202eb"
    fanout.run("each", "--name", text, "--keys", f"SELECT '{text}'",
               f"SELECT $1::text::int -- {text}", code=JOB_FAILED)
    assert r"a\u001b[2J" in fanout.run("jobs").out
    assert r"\u009b" in fanout.run("show").out
    assert fanout.json("show")["name"] == text


def test_report(fanout, tmp_path):
    fanout.run(*EACH)
    page = tmp_path / "page.html"
    assert fanout.json("report", "--output", page)["file"] == str(page)
    assert "</html>" in page.read_text()
    fanout.error("report", "--output", tmp_path / "no/page", code=SYSTEM)


def test_doctor(fanout, db, stock_server):
    assert "max_worker_processes = 80" in fanout.run("doctor").out
    user = db.role(usage=False)
    assert f"GRANT USAGE ON SCHEMA fanout TO {user};" in fanout.run(
        "doctor", "--db", f"{db.dsn} user={user}", code=SETUP).out

    stock = stock_server.empty_database()
    stock.run("CREATE SCHEMA fanout")  # as DROP EXTENSION leaves it
    assert "doctor" in fanout.error("jobs", "--db", stock.dsn, code=SETUP)
    assert [finding["remedy"]
            for finding in fanout.json("doctor", "--db", stock.dsn, code=SETUP)
            if finding["state"] == "problem"] == [
        "shared_preload_libraries = 'pg_fanout'",
        "CREATE EXTENSION pg_fanout;"]
    stranger = f"{stock.dsn} user={stock.role(usage=False)}"
    assert "CREATE SCHEMA" in fanout.run("doctor", "--on", stranger,
                                         code=SETUP).out


def test_url_from_a_plain_role(fanout, db, server, stock_server):
    away = add_login(stock_server.database(extension=False))
    user = db.role()
    hub = "--db", f"{db.dsn} user={user}"
    assert "CREATE EXTENSION postgres_fdw" in fanout.error(
        *EACH, *hub, "--on", away.url, code=SETUP)
    db.run(f"""CREATE EXTENSION postgres_fdw;
               GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO {user};
               ALTER ROLE {user} SET log_statement = 'all'""")

    away.break_keys(2)
    fanout.run(*EACH, *hub, "--on", away.url, code=JOB_FAILED)
    assert db.value("SELECT umoptions FROM pg_user_mapping") == [
        f"user={away.user}"]
    away.mend()
    fanout.run("resume", *hub, "--on", away.url)
    assert away.done() == upto(3)
    assert not db.rows("TABLE pg_foreign_server")
    assert "CREATE SERVER" in server.log() and SECRET not in server.log()


def test_plain_role_keeps_its_server_until_tidied_up(fanout, db, stock_server):
    away = add_login(stock_server.database(extension=False))
    user = db.role()
    db.run(f"""CREATE EXTENSION postgres_fdw;
               GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO {user}""")
    urls = "--db", f"{db.dsn} user={user}", "--on", away.url
    away.break_keys(2)
    fanout.run(*EACH, *urls, code=JOB_FAILED)

    uuid = db.value("SELECT uuid FROM fanout_store.job")
    away.run(f"INSERT INTO fanout_done_{away.user} VALUES ('{uuid}', 2, 0)")
    with away.transaction():
        away.run(f"LOCK fanout_done_{away.user}")
        dropping = fanout.start("drop", 1, *urls)
        db.connect(user).until("SELECT dropped FROM fanout.tidying")
        assert db.rows("SELECT FROM pg_foreign_server")
    fanout.finish(dropping)
    assert not db.rows("SELECT FROM pg_foreign_server")
    assert not away.rows(f"TABLE fanout_done_{away.user}")


@pytest.mark.parametrize("elsewhere", [False, True])
def test_schema_that_another_is_creating(fanout, db, stock_server, elsewhere):
    db.run("CREATE EXTENSION postgres_fdw; INSERT INTO done VALUES (1)")
    target = stock_server.empty_database() if elsewhere else db
    other = target.connect()
    with other.transaction():
        other.run("CREATE SCHEMA new")
        copying = fanout.start("copy", "done", "--to-schema=new",
                               *["--to", target.dsn] * elsewhere)
        target.until(f"SELECT true FROM pg_stat_activity "
                     f"WHERE {other.pid} = ANY (pg_blocking_pids(pid))")
    fanout.finish(copying)
    assert target.column("TABLE new.done") == [1]


def test_schema_that_another_is_taking_back(fanout, db, stock_server):
    db.run("CREATE EXTENSION postgres_fdw; INSERT INTO done VALUES (1)")
    target = stock_server.database(extension=False)
    target.run("""
        CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM gate(); END';
        CREATE EVENT TRIGGER hold ON ddl_command_start
            WHEN TAG IN ('DROP SCHEMA') EXECUTE FUNCTION hold()""")
    gate = target.gate()
    copy = "copy", "done", "--to", target.dsn, "--to-schema=new"
    refused = fanout.start(*copy, "--mode=typo")
    gate.reached()
    copying = fanout.start(*copy)
    db.until("SELECT true FROM pg_locks "
             "WHERE locktype = 'advisory' AND NOT granted")
    gate.open()
    fanout.finish(refused, REFUSED)
    fanout.finish(copying)
    assert target.column("TABLE new.done") == [1]


def test_copy_with_a_named_server(fanout, db):
    db.foreign_server("here")
    db.run("CREATE TABLE t AS SELECT n AS id, -n AS m, 0 AS left_out "
           "FROM generate_series(1, 9) AS n")
    fanout.run("copy", "--source-server=here", "t", "--to-table=New t",
               "--to-schema=new", "--columns=id, m",
               "--filter='a://b' > '' AND id < 3")
    assert sorted(db.rows('TABLE new."New t"')) == [(1, -1), (2, -2)]
    assert db.column("SELECT srvname FROM pg_foreign_server") == ["here"]
