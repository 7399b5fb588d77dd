"""The fast path, the ordinary path and the other routes, against INSERT.

A seed decides a case. SEEDS=n in the environment tries more of them.
"""

import os
from random import Random

import psycopg
import pytest

import samples
from samples import Failure, make_table, outcome, texts

SEEDS = int(os.environ.get("SEEDS", 6))

TYPES = """
    CREATE TYPE mood AS ENUM ('sad', '', 'é');
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE DOMAIN small AS positive CHECK (VALUE < 10);
    CREATE DOMAIN required AS text NOT NULL;
    CREATE DOMAIN code AS varchar(3);
    CREATE DOMAIN cents AS numeric(4, 2);
    CREATE DOMAIN list AS int[] CHECK (cardinality(VALUE) < 3);
    CREATE TYPE pair AS (a mood, b text[]);
    CREATE TYPE span AS RANGE (subtype = float8);
    CREATE TABLE marker ()"""

OTHER_TYPES = {
    "mood": ["sad", "", "é"],
    "positive": ["1", "2147483647"],
    "small": ["9"],
    "code": ["", "é€𝄞"],
    "cents": ["NaN", "-99.99"],
    "information_schema.sql_identifier": ["name"],
    "pair": ["(,)", '(é,"{a,NULL}")'],
    "span": ["empty", "[0.1,Infinity)"],
    "pg_namespace": ["(1,name,10,{=U/postgres})"],  # aclitem has no binary
    "regclass": ["marker"],
    "regtype": ["mood"],
}

# By the target's schema: the servers of the source and of the target.
PATHS = {
    "fast": ("remote", None),
    "ordinary": ("remote", None),
    "local": (None, None),
    "outward": (None, "remote"),
    "across": ("remote", "remote"),
}

# The source's type and value, and the target's column.
CHANGED = [
    ("text", "ab    ", "varchar(3)"),
    ("varchar", "é€𝄞  ", "varchar(3)"),
    ("bpchar", "é", "char(3)"),
    ("char(5)", "a", "text"),
    ("numeric", "1.005", "numeric(4, 2)"),
    ("numeric(6, 1)", "12.5", "numeric(6, 3)"),
    ("numeric", "-0.001", "cents"),
    ("numeric", "2.5", "int"),
    ("float8", "0.1", "float4"),
    ("float4", "0.1", "float8"),
    ("int", "-1", "bigint"),
    ("int", "7", "small"),
    ("bool", "t", "text"),
    ("mood", "é", "text"),
    ("timestamp", "1999-12-31 23:59:59.5", "timestamp(0)"),
    ("timestamptz", "2001-01-01 00:00:00.5555Z", "timestamptz(3)"),
    ("timestamptz", "2001-01-01 23:00Z", "date"),
    ("timestamp", "2001-01-01", "timestamptz"),
    ("time", "23:59:59.9", "time(0)"),
    ("interval", "1 year 2 days 03:04", "interval year"),
    ("json", '{"a": 1, "a": 2}', "jsonb"),
    ("numeric[]", "{1.005,NULL}", "numeric(4, 2)[]"),
    ("int[]", "[3:4]={1,2}", "bigint[]"),
]
BAD = [
    ("text", "abcd", "varchar(3)"),
    ("varchar", "é€𝄞é", "varchar(3)"),
    ("bpchar", "abcd", "char(3)"),
    ("varchar", "abcd", "code"),
    ("varchar[]", "{abcd}", "varchar(3)[]"),
    ("numeric", "99.995", "numeric(4, 2)"),
    ("numeric", "Infinity", "numeric(4, 2)"),
    ("varbit", "1111", "varbit(3)"),
    ("bit(4)", "1111", "bit(3)"),
    ("bigint", "32768", "smallint"),
    ("float8", "1e39", "float4"),
    ("date", "5874897-12-31", "timestamp"),
    ("json", r'"\u0000"', "jsonb"),
    ("int", "0", "positive"),
    ("int", "10", "small"),
    ("int[]", "{1,0}", "positive[]"),
    ("int[]", "{1,2,3}", "list"),
    ("text", None, "required"),
    ("int", None, "int NOT NULL"),
    ("int", "0", "int CHECK (c0 > 0)"),
]


class Paths:
    """Two databases whose own types have the same names but other OIDs."""

    def __init__(self, server):
        self.db, self.remote = server.database(), server.empty_database()
        for db in self.db, self.remote:
            db.run(TYPES)
        self.db.run(f"ALTER DATABASE {self.remote.name} "
                    "SET log_statement = 'all'")
        self.db.foreign_server("remote", dbname=self.remote.name)

    def fill(self, definition, rows):
        for db in self.db, self.remote:
            make_table(db, "source", definition)
            db.run(f"INSERT INTO source.t {rows}")

    def insert(self, definition):
        make_table(self.db, "inserted", definition)
        try:
            self.db.run("INSERT INTO inserted.t TABLE source.t")
        except psycopg.Error as error:
            return Failure(error.sqlstate, error.diag.message_primary)
        return texts(self.db, "inserted")

    def compare(self, definition):
        """Require INSERT's outcome of each path, and return it."""
        expected = self.insert(definition)
        jobs, sides = {}, {}
        for path, (source, target) in PATHS.items():
            sides[path] = self.remote if target else self.db
            make_table(sides[path], path, definition)
            jobs[path] = self.db.call("copy", "source.t", f"{path}.t",
                                      source, target, retries=0)
        outcomes = {path: outcome(self.db, job, path, sides[path])
                    for path, job in jobs.items()}
        for path in jobs:
            assert outcomes[path] == expected, (path, definition)
        assert samples.stored_alike(self.db), definition
        for job in jobs.values():
            self.db.call("drop_job", job)
        return expected

    def compare_columns(self, columns, random, count=30, nulls=0.3):
        definition = samples.definition(columns)
        self.fill(definition, samples.rows(random, columns, count, nulls))
        assert len(self.compare(definition)) == count

    def compare_value(self, source, value, target):
        column = samples.scalar(source, [value])
        self.fill(samples.definition([column]), f"VALUES (1, {column[1][0]})")
        return self.compare(f"id int, c0 {target}")


@pytest.fixture
def paths(server):
    return Paths(server)


def test_no_built_in_type_is_forgotten(db):
    assert set(samples.BUILT_IN) == set(db.column("""
        SELECT typname FROM pg_type t
        WHERE typnamespace = 'pg_catalog'::regnamespace
          AND typtype IN ('b', 'r', 'm')
          AND NOT EXISTS (SELECT FROM pg_type WHERE typarray = t.oid)"""))


def test_all_types_with_a_binary_format(paths, server):
    paths.compare_columns(samples.binary_columns(paths.db), Random(0))
    assert "(FORMAT binary)" in server.log()


def test_all_types_together(paths):
    paths.compare_columns(samples.columns(paths.db), Random(0))


def test_random_tables(paths):
    """A few columns in any order, for each alignment and each bitmap."""
    columns = samples.binary_columns(paths.db)
    scalars = [each for each in columns if not each[0].endswith("[]")]
    for random in map(Random, range(SEEDS)):
        chosen = random.choices(random.choice([columns, scalars]),
                                k=random.choice([1, 2, 7, 8, 16, 40]))
        paths.compare_columns(chosen, random, count=random.choice([20, 200]),
                              nulls=random.choice([0, 0.1, 1]))


def test_types_and_objects_that_are_not_built_in(paths):
    for each in OTHER_TYPES.items():
        column = samples.scalar(*each)
        paths.compare_columns([column, samples.array(column)], Random(0), 5)


def test_values_that_the_target_changes(paths):
    for case in CHANGED:
        assert not isinstance(paths.compare_value(*case), Failure), case


def test_values_that_the_target_refuses(paths):
    for case in BAD:
        assert isinstance(paths.compare_value(*case), Failure), case


def test_missing_target_is_given_every_type(paths):
    db = paths.db
    columns = samples.columns(db)
    paths.fill(samples.definition(columns),
               samples.rows(Random(0), columns, 20, 0.3))
    db.run("CREATE SCHEMA made")
    job = db.call("copy", "source.t", "made.t", source_server="remote")

    assert outcome(db, job, "made") == texts(db, "source")
    described = """
        SELECT attname, atttypid, atttypmod, attcollation FROM pg_attribute
        WHERE attrelid = '%s.t'::regclass ORDER BY attnum"""
    assert db.rows(described % "made") == db.rows(described % "source")
