"""Copies by key from a real MariaDB, through mysql_fdw."""

import getpass
import secrets
import subprocess

import pytest

from harness import DEADLINE, raises, until
from tools import stage
from tools.cluster import _free_port

ROWS = 3000
PASSWORD = secrets.token_hex()

# MariaDB's default collation ignores case and accents, and puts "_" after the
# letters. Ranges that one side cuts and the other compares would lose rows.
TABLES = f"""
    CREATE DATABASE shop CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci;
    CREATE USER reader@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
    GRANT SELECT ON shop.* TO reader@'127.0.0.1';
    USE shop;
    CREATE TABLE items (
        id bigint PRIMARY KEY, code varchar(20), price decimal(8, 2),
        sold datetime, note text, KEY (code));
    INSERT INTO items
    SELECT cast(seq * seq AS signed) - 1000,
           IF(seq % 100 = 0, NULL, concat(
               substr('aABb_éEzZ''ß 9', 1 + seq % 13, 1), seq % 701)),
           seq / 7, '2024-01-01' + INTERVAL seq MINUTE,
           IF(seq % 3 = 0, NULL, concat('süß\\t', seq))
    FROM seq_1_to_{ROWS}"""


class MariaDB:
    """A private server. It dies with this process, however that ends."""

    def __init__(self, directory):
        self.port = _free_port()
        self._socket = f"--socket={directory}/socket"
        options = ["--no-defaults", f"--datadir={directory}/data",
                   f"--user={getpass.getuser()}", "--skip-name-resolve",
                   "--innodb-log-file-size=4M", "--debug-no-sync"]
        subprocess.run(["mariadb-install-db", *options, "--skip-test-db"],
                       check=True, timeout=DEADLINE)
        self._process = subprocess.Popen([
            "setpriv", "--pdeathsig=KILL", "/usr/sbin/mariadbd", *options,
            self._socket, "--bind-address=127.0.0.1", f"--port={self.port}"])

    def run(self, sql, check=True):
        return subprocess.run(
            ["mariadb", "--no-defaults", self._socket, "--skip-column-names",
             "--default-character-set=utf8mb4", f"--execute={sql}"],
            check=check, stdout=subprocess.PIPE, text=True).stdout

    def close(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    if stage.PG_CONFIG != "pg_config":
        pytest.skip("Debian's mysql_fdw is for Debian's PostgreSQL")
    if stage.SANITIZER_REPORTS:
        pytest.skip("AddressSanitizer refuses mysql_fdw's RTLD_DEEPBIND")
    server = MariaDB(tmp_path_factory.mktemp("mariadb"))
    try:
        until(lambda: server.run("SELECT 1", check=False), "MariaDB")
        server.run(TABLES)
        yield server
    finally:
        server.close()


@pytest.fixture
def db(db, mariadb):
    db.run(f"""
        CREATE EXTENSION mysql_fdw;
        CREATE SERVER maria FOREIGN DATA WRAPPER mysql_fdw
            OPTIONS (host '127.0.0.1', port '{mariadb.port}');
        CREATE USER MAPPING FOR postgres SERVER maria
            OPTIONS (username 'reader', password '{PASSWORD}');
        CREATE FOREIGN TABLE items (
            id bigint, code varchar(20), price numeric(8, 2), sold timestamp,
            note text) SERVER maria OPTIONS (dbname 'shop')""")
    return db


def copy(db, **named):
    """Copy items, check the rows, and return how many tasks had some."""
    job = db.call("copy", "items", "copied", chunk_bytes=8192, **named)
    db.wait(job)
    expected = db.rows(
        "WITH whole AS MATERIALIZED (TABLE items) SELECT * FROM whole "
        f"WHERE {named.get('filter', 'true')} ORDER BY id")
    assert db.rows("TABLE copied ORDER BY id") == expected
    assert db.job(job).rows == len(expected) > 0
    return sum(bool(task.rows) for task in db.tasks(job)[1:])


def test_by_integer_key(db):
    assert copy(db, key="id") > 1
    assert db.value("SELECT count(*) FROM copied") == ROWS


def test_by_text_key_that_mariadb_sorts_otherwise(db, mariadb):
    copy(db, key="code")
    there = mariadb.run("SELECT count(*) FROM shop.items WHERE code < 'Z'")
    here = db.value("SELECT count(*) FROM copied WHERE code < 'Z'")
    assert here != int(there)


def test_with_a_filter(db):
    assert copy(db, key="id", filter="price > 100") > 1


def test_with_no_key(db):
    assert copy(db) == 1


def test_wrong_password_is_an_error_before_any_row(db):
    db.run("ALTER USER MAPPING FOR postgres SERVER maria "
           "OPTIONS (SET password 'wrong')")
    with raises("HV00N", "Access denied for user 'reader'"):
        db.wait(db.call("copy", "items", "copied", key="id"))
    assert db.value("SELECT to_regclass('copied')") is None
