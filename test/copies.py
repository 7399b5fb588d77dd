"""What the tests of copy share.

A Route says where the source and the target are. Tests reach the two tables
only through route.source and route.target, so that one test serves any route.
"""

from harness import until

BLOCK = 8192  # as chunk_bytes, a task for each block
ROWS = 200  # in make_items(), twenty to a block
COLUMNS = "id int PRIMARY KEY, n int NOT NULL, pad text"
PASSWORD = "open-sesame"
CANNOT_RESUME = "FO009"
OLD = "INSERT INTO copied VALUES (-1, 0, 'old')"

# As a filter or a CHECK, holds the row whose id is that of a closed gate.
GATED = "public.gate(id)::text IS DISTINCT FROM 'shut'"
CHECK = f"CHECK ({GATED})"


class Route:
    """Copies that `db` runs. Its source and target are `db`, until moved."""

    def __init__(self, db):
        self.db = self.source = self.target = db
        self.options = {}
        self.reader = self.writer = None

    def read_from(self, source):
        """Read from this database, over TCP, as a role with only SELECT."""
        self.source = source
        self.reader = login(source)
        self._let_read(self.reader)
        source.run("ALTER DEFAULT PRIVILEGES "
                   f"GRANT USAGE ON SCHEMAS TO {self.reader}")
        link(self.db, "origin", source, self.reader)
        self.options["source_server"] = "origin"
        return self

    def write_to(self, target):
        """Write to this database, as no superuser but its tables' owner."""
        self.target = target
        self.writer = login(target, "IN ROLE postgres")
        link(self.db, "destination", target, self.writer)
        self.options["target_server"] = "destination"
        return self

    def user(self):
        """This route for a new role, which acts as `reader` and `writer`.

        It may create tables, and read what the source creates from now on.
        """
        role = self.db.role()
        route = Route(self.db.connect(role))
        route.source, route.target = self.source, self.target
        route.options = self.options
        route.reader = self.reader or role
        route.writer = login(self.target) if self.writer else role
        if self.reader:
            admit(self.db, role, "origin", route.reader)
        else:
            self._let_read(role)
        if self.writer:
            admit(self.db, role, "destination", route.writer)
        self.target.run(f"GRANT CREATE ON SCHEMA public TO {route.writer}")
        return route

    def _let_read(self, role):
        self.source.run("ALTER DEFAULT PRIVILEGES "
                        f"GRANT SELECT ON TABLES TO {role}")

    def on_both(self, sql):
        """Run `sql` once in each database that holds a source or target."""
        for side in {self.source, self.target}:
            side.run(sql)

    def make_items(self, rows=ROWS, table="items"):
        """A source with the ids 1 to `rows` in order, never analysed."""
        self.source.run(f"""
            CREATE TABLE {table} ({COLUMNS}) WITH (autovacuum_enabled = off);
            INSERT INTO {table} {items(1, rows)}""")

    def make_target(self, *extra):
        """An empty table "copied", with these further columns or checks."""
        self.target.run(
            f"CREATE TABLE copied ({', '.join([COLUMNS, *extra])})")

    def start(self, source="items", target="copied", **named):
        """Submit a copy, by default with a task for each block."""
        return self.db.call("copy", source, target, **self._named(named))

    def start_tables(self, sources, schema, **named):
        listed = "{" + ",".join(sources) + "}"
        return self.db.call("copy_tables", listed, schema,
                            **self._named(named))

    def copy(self, *args, **named):
        """Copy, wait, and return the job."""
        job = self.start(*args, **named)
        self.db.wait(job)
        return job

    def hold(self, *args, at=ROWS // 2, **named):
        """Start a GATED copy; return it and its gate once it is held there."""
        side = self.source if "filter" in named else self.target
        gate = side.gate(at)
        job = self.start(*args, **{"workers": 1, **named})
        gate.reached()
        return job, gate

    def halfway(self, *args, **named):
        """A GATED copy, paused with some ranges done and its snapshot lost."""
        job, gate = self.hold(*args, **named)
        self.pause(job, gate)
        return job

    def pause(self, job, gate):
        self.db.call("pause", job)
        gate.open()
        self.db.until_job(job, "workers = 0")
        self.until_released(job)

    def finish(self, job):
        self.db.call("resume", job)
        self.db.wait(job)

    def holders(self, job, side=None):
        """The pids that hold the job's snapshot, by default on the source."""
        return (side or self.source).column(f"SELECT pid {_holders(job)}")

    def until_released(self, job):
        for side in {self.db, self.source}:
            side.until(f"SELECT count(*) = 0 {_holders(job)}")

    def ranges(self, job):
        """The tasks that have copied rows."""
        return [task for task in self.db.tasks(job)[1:] if task.rows]

    def until_tidy(self):
        """Wait until no done mark is left, nor a table being built."""
        until_tidy(self.target)

    def exists(self, table="copied"):
        return self.target.value(f"SELECT to_regclass('{table}') IS NOT NULL")

    def count(self, table="copied"):
        return self.target.value(f"SELECT count(*) FROM {table}")

    def assert_same(self, source="items", target="copied"):
        """Compare two tables, or queries in parentheses, as bags of rows."""
        assert_rows(contents(self.target, target),
                    contents(self.source, source))

    def _named(self, named):
        return {"chunk_bytes": BLOCK, **self.options, **named}


def login(db, options=""):
    """A new role that can connect over TCP."""
    return db.role(f"LOGIN PASSWORD '{PASSWORD}' {options}", usage=False)


def link(db, server, far, far_role):
    """Make a server by which postgres reaches the database `far`."""
    db.foreign_server(server, host="127.0.0.1", port=far.cluster.port,
                      dbname=far.name)
    db.run(f"DROP USER MAPPING FOR postgres SERVER {server}")
    admit(db, "postgres", server, far_role)


def admit(db, role, server, far_role):
    db.run(f"""GRANT USAGE ON FOREIGN SERVER {server} TO {role};
               CREATE USER MAPPING FOR {role} SERVER {server}
                   OPTIONS (user '{far_role}', password '{PASSWORD}')""")


def untidiness(db):
    """The tables that are being built, and those that hold done marks."""
    built = db.column(
        r"SELECT oid::regclass::text FROM pg_class "
        r"WHERE relname ~ '_fanout_\d+'")
    marks = db.column("""SELECT oid::regclass::text FROM pg_class
                         WHERE relname ~ '^fanout_done_' AND relkind = 'r'""")
    return built + [table for table in marks
                    if db.value(f"SELECT EXISTS (TABLE {table})")]


def until_tidy(db):
    until(lambda: not untidiness(db), "marks and staging tables to go")


def _holders(job):
    return f"""FROM pg_stat_activity WHERE datname = current_database()
               AND application_name = 'pg_fanout job {job} snapshot'"""


def items(first, last):
    """A query for rows that fit COLUMNS."""
    return (f"SELECT g AS id, 0 AS n, rpad(g::text, 360, '.') AS pad "
            f"FROM generate_series({first}, {last}) g")


def contents(connection, relation):
    return sorted(connection.column(
        f"SELECT ROW(t.*)::text FROM {relation} t"))


def assert_rows(actual, expected):
    def some(rows):
        return [row[:60] for row in sorted(rows)[:3]]

    # A bare comparison would have pytest diff thousands of lines.
    same = actual == expected
    assert same, (f"{len(actual)} rows for {len(expected)}; "
                  f"extra: {some(set(actual) - set(expected))}, "
                  f"missing: {some(set(expected) - set(actual))}")


def trigger(table, event, body, each="ROW"):
    return f"""
        CREATE FUNCTION on_{table}() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN {body}; END $$;
        CREATE TRIGGER fires {event} ON {table}
            FOR EACH {each} EXECUTE FUNCTION on_{table}()"""


def definition(connection, table):
    """A table's columns, keys and indexes, without their names."""
    return [sorted(connection.rows(sql)) for sql in (
        f"""SELECT rank() OVER (ORDER BY attnum), attname, attnotnull,
                   format_type(atttypid, atttypmod),
                   attcollation::regcollation::text
            FROM pg_attribute WHERE attrelid = '{table}'::regclass
            AND attnum > 0 AND NOT attisdropped""",
        f"""SELECT pg_get_constraintdef(oid) FROM pg_constraint
            WHERE conrelid = '{table}'::regclass AND contype IN ('p', 'u')""",
        f"""SELECT indisunique, indisvalid,
                   substring(pg_get_indexdef(indexrelid) FROM 'USING.*')
            FROM pg_index WHERE indrelid = '{table}'::regclass""")]
