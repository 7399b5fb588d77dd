"""The `fanout` command with its embedded server, and URLs with passwords."""

import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from commands import (CONNECTION, JOB_FAILED, PASSWORD, REFUSED, SECRET,
                      SYSTEM, USAGE, Command, Terminal, add_login)
from harness import WORK, keys, until, upto
from tools import stage

EACH = "each", "--keys", keys(3), WORK, "--workers=1"


@pytest.fixture(scope="module")
def shared():
    """Its path is too long for a socket."""
    return Command("a long name " * 10)


@pytest.fixture
def away(stock_server):
    return add_login(stock_server.database(extension=False))


@pytest.fixture
def fanout(shared, away):
    yield shared
    shared.until_stopped()
    assert not shared.files_with_password()


def postmaster(fanout):
    pid_file = fanout.directory() / "data/postmaster.pid"
    return int(pid_file.read_text().split()[0])


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().split()[3])


def test_first_use_by_several_at_once(away):
    fanout = Command()
    for process in [fanout.start("each", "--on", away.url, "--keys",
                                 f"SELECT {key}", WORK) for key in upto(4)]:
        fanout.finish(process)
    assert away.done() == upto(4)
    assert not fanout.is_running() and not fanout.files_with_password()
    assert fanout.directory().parent.stat().st_mode & 0o077 == 0
    assert fanout.sql("SELECT count(*) FROM pg_foreign_server") == "0"
    assert not away.rows(f"TABLE fanout_done_{away.user}")
    assert "--on" in fanout.error("split", "DELETE FROM done", code=REFUSED)

    (fanout.directory() / "data/postgresql.conf").write_text("nonsense = 1")
    assert "postgresql.conf" in fanout.error("jobs", code=SYSTEM)


def printed_commands(page):
    """The lines of a page that make or draw a job."""
    text = (stage.CHECKOUT / page).read_text().replace("\\\n", " ")
    return dict.fromkeys(
        re.findall(r"^ *fanout ((?:split|each|copy|report) .*)", text, re.M))


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md"])
def test_commands_in_the_docs(away, stock_server, tmp_path, page):
    away.run("""
        CREATE TABLE orders (id int PRIMARY KEY, price int, qty int,
                             total int);
        INSERT INTO orders VALUES (1, 2, 3);
        CREATE TABLE items (id int);
        CREATE TABLE log (id int PRIMARY KEY, old boolean);
        CREATE TABLE shops AS SELECT 1 AS id;
        CREATE PROCEDURE close_day(int) LANGUAGE sql AS 'SELECT work($1)';
        CREATE SCHEMA billing;
        CREATE TABLE billing.calls AS SELECT 1 AS id""")
    warehouse = add_login(stock_server.empty_database())
    ours = {"postgres://db/shop": away.url, "7": "1",
            "postgres://dw/shop": warehouse.url}
    with Command() as fanout:
        for line in printed_commands(page):
            words = [ours.get(word, word)
                     for word in shlex.split(line, comments=True)]
            assert not any("://d" in word for word in words), line
            fanout.finish(fanout.start(*words, cwd=tmp_path))
    assert away.column("SELECT total FROM orders") == [6]
    assert warehouse.column("TABLE billing.calls") == [1]


def test_split_means_what_it_would_in_psql(fanout, away):
    away.run(f"""
        CREATE SCHEMA app;
        CREATE TABLE app.t (id int PRIMARY KEY, zone text);
        INSERT INTO app.t SELECT generate_series(1, 500);
        ALTER ROLE {away.user} SET search_path = app;
        ALTER ROLE {away.user} SET TimeZone = 'Asia/Tokyo'""")
    split = ("split", "--on", away.bare_url,
             "UPDATE t SET zone = current_setting('TimeZone')")
    env = {"PGPASSWORD": PASSWORD, "PGSSLMODE": "disable", "PGPORT": "1"}
    assert "id" in fanout.run(*split, "--explain", env=env).out
    assert fanout.json(*split, env=env)["rows"] == 500
    assert away.column("SELECT DISTINCT zone FROM app.t") == ["Asia/Tokyo"]


def test_keys_come_from_the_other_server(fanout, away):
    away.run(r"""
        CREATE TYPE mood AS ENUM ('glad');
        CREATE TABLE k AS
        SELECT E'a\tb\\N\n' AS t, NULL::int AS n, 0.1::float8 + 0.2 AS f,
               now() AS at, '{1,2}'::int[] AS a, 'glad'::mood AS m,
               'done'::regclass AS r;
        CREATE TABLE got (LIKE k)""")
    fanout.run("each", "--on", away.url, "--keys", "TABLE k; -- all",
               "INSERT INTO got VALUES ($1, $2, $3, $4, $5, $6::mood, $7)")
    assert away.rows("TABLE got") == away.rows("TABLE k")

    on = "each", "--on", away.url, WORK, "--keys"
    assert fanout.json(*on, keys(0))["tasks"] == 0
    assert "by zero" in fanout.error(
        *on, "SELECT 1 / n FROM generate_series(-9, 0) n", code=REFUSED)
    assert "returns rows" in fanout.error(*on, "RESET ALL", code=USAGE)
    assert "read-only" in fanout.error(*on, "DELETE FROM k RETURNING n",
                                       code=REFUSED)


def test_copy(fanout, away, stock_server, tmp_path):
    target = add_login(stock_server.empty_database())
    away.run("""
        CREATE SCHEMA s;
        CREATE TABLE s."A b" AS SELECT generate_series(1, 100) AS id;
        CREATE TABLE s.p (id int) PARTITION BY LIST (id);
        CREATE TABLE s.p1 PARTITION OF s.p DEFAULT;
        INSERT INTO s.p VALUES (1)""")
    pgpass = tmp_path / "pgpass"
    pgpass.touch(0o600)
    escaped = PASSWORD.replace("\\", "\\\\").replace(":", "\\:")
    pgpass.write_text(f"*:*:*:{target.user}:{escaped}\n")
    env = {"PGPASSFILE": str(pgpass)}
    copy = "copy", "--from", away.url, "--to", target.bare_url

    for arguments, code, cause in [
            (["s.typo"], REFUSED, '"s.typo" does not exist'),
            (["--schema=typo"], REFUSED, '"typo"'),
            (["s.p", "--mode=typo"], REFUSED, "mode must be"),
            (["s.p", "--timeout=typo"], REFUSED, "typo"),
            (["s.p", "done"], USAGE, "--to-schema"),
            (["--schema=s", "--filter=true"], USAGE, "one table")]:
        assert cause in fanout.error(*copy, *arguments, code=code, env=env)
    assert target.value("SELECT to_regnamespace('s')") is None

    assert fanout.json(*copy, "--schema=s", env=env)["rows"] == 101
    assert not fanout.is_running()
    fanout.run(*copy, 's."A b"', "--mode=append", env=env)
    assert target.value('SELECT count(*) FROM s."A b"') == 200


def test_wrong_or_missing_password(fanout, away):
    assert "needs a password" in fanout.error(
        *EACH, "--on", away.bare_url, code=CONNECTION)
    assert "authentication failed" in fanout.error(
        *EACH, "--on", away.bare_url, code=CONNECTION,
        env={"PGPASSWORD": SECRET})

    with Terminal(fanout, *EACH, "--on", away.bare_url) as terminal:
        terminal.until("Password for user")
        terminal.type(PASSWORD + "\n")
        terminal.until("succeeded")
        assert terminal.process.wait() == 0
    assert SECRET not in terminal.screen


@pytest.mark.parametrize("ending", ["\n", "\nmore", "\r"])
def test_password_with_a_line_break(away, ending):
    fanout = Command()
    away.run(f"ALTER ROLE {away.user} PASSWORD '{SECRET}{ending}'")
    env = {"PGPASSWORD": SECRET + ending}
    away.break_keys(2)
    fanout.run(*EACH, "--on", away.bare_url, env=env, code=JOB_FAILED)
    assert "password" not in fanout.sql("TABLE pg_user_mapping")
    away.mend()
    fanout.run("resume", env=env)
    assert away.done() == upto(3)
    assert SECRET not in (fanout.directory() / "../server.log").read_text()


def test_failed_job_needs_its_password_again(fanout, away):
    away.break_keys(2)
    job = fanout.json(*EACH, "--on", away.url, code=JOB_FAILED)["id"]
    assert not fanout.files_with_password()
    assert "same work" in fanout.error(*EACH, "--on", away.url, code=REFUSED)

    away.mend()
    assert "URL, with --on" in fanout.error("resume", job, code=CONNECTION)
    assert "not a URL that job" in fanout.error(
        "resume", job, "--on", away.dsn, code=USAGE)
    fanout.run("resume", job, env={"PGPASSWORD": PASSWORD})
    assert away.done() == upto(3)


def test_drop_clears_a_failed_copy_away(fanout, away):
    away.run("CREATE TABLE t AS SELECT 0 AS n")
    fanout.run("copy", "--from", away.url, "--to", away.url, "t",
               "--to-table=u", "--filter=1 / n = 0", code=JOB_FAILED)
    fanout.run("drop", fanout.json("show")["id"], "--to", away.url)
    assert not away.rows("SELECT FROM pg_class WHERE relname ~ '^u_fanout'")
    assert fanout.sql("SELECT count(*) FROM pg_foreign_server") == "0"


def stopped_append(fanout, away, verb):
    """A copy that could go on, and so has done marks. Returns its id."""
    away.run("""
        CREATE TABLE t AS SELECT generate_series(1, 2000) AS n;
        CREATE TABLE u (n int CHECK (n < 2000 OR gate() IS NOT NULL))""")
    gate = away.gate()
    job = fanout.json("copy", "--from", away.url, "--to", away.url, "t",
                      "--to-table=u", "--mode=append", "--chunk-bytes=8192",
                      "--workers=1", "--detach")["id"]
    gate.reached()
    fanout.run(verb, job)
    gate.open()
    fanout.until_stopped()
    assert away.rows(f"TABLE fanout_done_{away.user}")
    return job


@pytest.mark.parametrize("verb", ["pause", "cancel"])
def test_drop_removes_done_marks(fanout, away, verb):
    fanout.run("drop", stopped_append(fanout, away, verb), "--to", away.url)
    assert not away.rows(f"TABLE fanout_done_{away.user}")
    assert not fanout.is_running()


@pytest.mark.parametrize("force", [False, True])
def test_drop_whose_tidying_is_held_up(fanout, away, force):
    job = stopped_append(fanout, away, "pause")
    marks = f"fanout_done_{away.user}"
    with away.transaction():
        away.run(f"LOCK {marks}")
        warning = fanout.run("drop", job, *["--force"] * force).err
        assert ("may leave" if force else "still tidying") in warning
        fanout.run(*EACH, "--on", away.url, "--no-atomic")  # the same link
        assert bool(fanout.files_with_password()) != force
    fanout.until_stopped()
    assert force or not away.rows(f"TABLE {marks}")
    assert fanout.sql("SELECT count(*) FROM pg_foreign_server") == "0"


def test_paused_job_keeps_its_password_in_one_file(fanout, away):
    gate = away.gate()
    running = fanout.start(*EACH, "--on", away.bare_url,
                           env={"PGPASSWORD": PASSWORD})
    gate.reached()
    for pid in postmaster(fanout), parent(postmaster(fanout)):
        assert SECRET.encode() not in Path(f"/proc/{pid}/cmdline").read_bytes()
    assert "To go on: fanout resume " in fanout.interrupt(running).err
    gate.open()
    fanout.until_stopped()

    (file,) = fanout.directory().glob("fanout_*")
    assert fanout.files_with_password() == [str(file)]
    assert file.stat().st_mode & 0o777 == 0o600
    fanout.run("resume")
    assert away.done() == upto(3)


def test_job_outlasts_the_command(fanout, away):
    gate = away.gate()
    running = fanout.start(*EACH, "--on", away.url)
    gate.reached()
    running.kill()
    fanout.finish(running, -signal.SIGKILL)
    gate.open()
    fanout.until_stopped()
    assert away.done() == upto(3)


def test_resume_after_a_reboot(fanout, away):
    gate = away.gate(2)
    job = fanout.json(*EACH, "--on", away.url, "--detach")["id"]
    gate.reached()
    pid = postmaster(fanout)
    os.kill(parent(pid), signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)
    until(lambda: not gate.held(), "the worker to go")

    # The pid now belongs to another process of the same user.
    pid_file = fanout.directory() / "data/postmaster.pid"
    pid_file.write_text(pid_file.read_text().replace(str(pid), str(away.pid)))
    gate.open()
    fanout.run("resume", job)
    assert away.done() == upto(3)


def test_command_outlasts_the_server(fanout, away):
    gate = away.gate()
    running = fanout.start(*EACH, "--on", away.url)
    (first,) = gate.reached()
    os.kill(postmaster(fanout), signal.SIGQUIT)
    until(lambda: gate.held() not in ([], [first]), "the task to run again")
    gate.open()
    fanout.finish(running)
    assert away.done() == upto(3)


def test_server_ends_with_its_folder(away):
    fanout = Command()
    gate = away.gate()
    fanout.run(*EACH, "--on", away.url, "--detach")
    gate.reached()
    process = Path(f"/proc/{postmaster(fanout)}")
    shutil.rmtree(fanout.state, ignore_errors=True)
    until(lambda: not process.exists(), "the server to end")


def test_server_without_the_extension_stops(fanout):
    fanout.sql("DROP EXTENSION pg_fanout CASCADE")
    fanout.until_stopped()
    assert fanout.json("jobs") == []


def test_more_commands_than_connections(fanout):
    fanout.sql("ALTER SYSTEM SET max_connections = 4")
    fanout.until_stopped()
    for process in [fanout.start("each", "--keys", f"SELECT {key}",
                                 "SELECT pg_sleep(0.3), $1")
                    for key in upto(8)]:
        fanout.finish(process)
    assert fanout.sql("ALTER SYSTEM RESET max_connections") == "ALTER SYSTEM"


def test_links_in_the_folder_do_no_harm(tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    other.chmod(0o755)
    (other / "file").touch()
    fanout = Command()
    fanout.run("jobs")
    server = fanout.directory()
    shutil.rmtree(server / "data")
    (server / "data.new").symlink_to(other)
    fanout.run("jobs")

    shutil.rmtree(server.parent)
    server.parent.symlink_to(other)
    assert "0700" in fanout.error("jobs", code=SYSTEM)
    assert other.stat().st_mode & 0o777 == 0o755
    assert os.listdir(other) == ["file"]
