"""split and copy on a table whose partitions are on other servers.

The oracle is a twin with the same bounds and local partitions: whatever is
done to both, each shard must hold the rows of the twin's partition.
"""

from collections import namedtuple

import pytest

from copies import (BLOCK, CHECK, GATED, Route, admit, assert_rows, contents,
                    link, login, until_tidy)
from harness import raises, until

COLUMNS = "id int NOT NULL, k bigint, t text, n int NOT NULL"
COUNT = 900
ROWS = rf"""
    SELECT g AS id,
           (ARRAY[NULL, -g, g, g::int8 << 32, -5, 0, '-9223372036854775808',
                  9223372036854775807])[g % 8 + 1] AS k,
           (ARRAY[NULL, '', 'a', 'B', 'é', 'it''s', '\N', 'z' || g,
                  E'tab\t'])[g % 9 + 1] AS t,
           0 AS n
    FROM generate_series(1, {COUNT}) g"""
BUMP = "UPDATE {} SET n = n + 1"

Layout = namedtuple("Layout", "key bounds")
THIRDS = [f"FOR VALUES WITH (MODULUS {modulus}, REMAINDER {remainder})"
          for modulus, remainder in [(2, 0), (4, 1), (4, 3)]]
LAYOUTS = {
    "range": Layout("RANGE (k)", ["FOR VALUES FROM (MINVALUE) TO (-5)",
                                  "FOR VALUES FROM (-5) TO (4294967296)",
                                  "DEFAULT"]),
    "text range": Layout('RANGE (t COLLATE "en-x-icu")', [
        "FOR VALUES FROM ('') TO ('b')", "FOR VALUES FROM ('b') TO ('f')",
        "DEFAULT"]),
    "list": Layout("LIST (t)", ["FOR VALUES IN (NULL, 'é', 'it''s')",
                                r"FOR VALUES IN ('', '\N', 'B')", "DEFAULT"]),
    "expression": Layout("LIST ((id % 3))",
                         [f"FOR VALUES IN ({n})" for n in range(3)]),
    "hash": Layout("HASH (k)", THIRDS),
    "hash of two": Layout("HASH (t, k)", THIRDS),
}
RANGE, HASH = LAYOUTS["range"], LAYOUTS["hash"]


class Sharded:
    """The table `name`, with a partition in each of `homes`, and its twin."""

    def __init__(self, db, homes, name, layout):
        self.db, self.homes, self.name = db, homes, name
        self.twin = f"{name}_twin"
        for table in name, self.twin:
            db.run(f"CREATE TABLE {table} ({COLUMNS}) "
                   f"PARTITION BY {layout.key}")
        for number, (home, bound) in enumerate(zip(homes, layout.bounds)):
            leaf = f"{name}_{number}"
            db.run(f"CREATE TABLE {self.twin}_{number} "
                   f"PARTITION OF {self.twin} {bound}")
            # Another order of columns than the parent's
            home.run(f"""
                CREATE TABLE {leaf} (n int NOT NULL, t text, k bigint,
                                     id int NOT NULL PRIMARY KEY)""")
            db.run(f"ALTER TABLE {name} ATTACH PARTITION {leaf} {bound}"
                   if home is db else
                   f"CREATE FOREIGN TABLE {leaf} PARTITION OF {name} {bound} "
                   f"SERVER {home.name}")

    def fill(self, rows=ROWS):
        self.db.run(f"INSERT INTO {self.twin} {rows}")
        for number, home in enumerate(self.homes):
            with (self.db.raw.cursor().copy(
                    f"COPY {self.twin}_{number} TO STDOUT") as stream):
                data = b"".join(stream)
            with home.raw.cursor().copy(f"COPY {self.name}_{number} "
                                        "(id, k, t, n) FROM STDIN") as stream:
                stream.write(data)
        return self

    def split(self, statement=BUMP, **named):
        """Run it on the twin, and submit it for the shards."""
        job = self.db.call("split", statement.format(self.name),
                           chunk_rows=100, **named)
        self.db.run(statement.format(self.twin))
        return job

    def load(self, source="plain", mode="new", **named):
        """Put the source's rows in the twin, and submit their copy."""
        job = copy(self.db, source, self.name, mode=mode, **named)
        if mode == "replace":
            self.db.run(f"TRUNCATE {self.twin}")
        self.db.run(f"INSERT INTO {self.twin} {ROWS}")
        return job

    def _both(self, number):
        return (contents(self.homes[number],
                         f"(SELECT id, k, t, n FROM {self.name}_{number})"),
                contents(self.db, f"{self.twin}_{number}"))

    def agrees(self, number):
        actual, expected = self._both(number)
        return actual == expected

    def assert_right(self):
        for number, home in enumerate(self.homes):
            assert_rows(*self._both(number))
            until_tidy(home)


def copy(db, source, target, **named):
    return db.call("copy", source, target, chunk_bytes=BLOCK, **named)


def children(db, job):
    return [each for each in db.jobs() if each.parent == job]


def join(db, home):
    """Make `home` a server of `db`, under its database's name."""
    home.owner = login(home, "IN ROLE postgres")
    link(db, home.name, home, home.owner)
    return home


@pytest.fixture
def homes(db, stock_server):
    db.run(f"CREATE TABLE plain AS {ROWS}")
    return [join(db, stock_server.database(extension=False)) for _ in range(3)]


@pytest.fixture
def orders(db, homes):
    return Sharded(db, homes, "orders", RANGE)


@pytest.fixture
def shaky(db, homes, private_server):
    """A sharded table whose first shard the test may stop."""
    first = private_server(preload=False, tcp=True).database(extension=False)
    return Sharded(db, [join(db, first), *homes[1:]], "orders", HASH)


# Each way of partitioning

@pytest.mark.parametrize("layout, mixed", [
    *((name, False) for name in LAYOUTS), ("range", True), ("hash", True)])
def test_copy_in_then_split_then_copy_out(db, homes, layout, mixed):
    if mixed:
        homes[1] = db
    orders = Sharded(db, homes, "orders", LAYOUTS[layout])
    db.wait(job := orders.load())
    assert db.job(job).rows == COUNT
    orders.assert_right()
    assert db.value("SELECT count(DISTINCT tableoid) FROM orders_twin") == 3

    for statement in (BUMP + " WHERE k IS NULL OR k < 500",
                      "DELETE FROM {} o WHERE o.id % 5 = 0 AND t <> 'a'"):
        db.wait(job := orders.split(statement))
        assert len(children(db, job)) == 3
        orders.assert_right()

    db.wait(copy(db, "orders", "gathered"))
    assert_rows(contents(db, "gathered"), contents(db, "orders_twin"))


def test_partitions_of_partitions(db, homes):
    orders = Sharded(db, homes, "orders", HASH)
    db.run(f"""
        CREATE TABLE everything ({COLUMNS}) PARTITION BY RANGE (id);
        CREATE TABLE recent PARTITION OF everything
            FOR VALUES FROM (801) TO (MAXVALUE);
        ALTER TABLE recent ADD PRIMARY KEY (id);
        ALTER TABLE everything ATTACH PARTITION orders
            FOR VALUES FROM (1) TO (801);
        INSERT INTO orders_twin SELECT id, k, t, 1 FROM plain WHERE id < 801
    """)
    db.wait(copy(db, "plain", "everything"))
    db.wait(db.call("split", BUMP.format("everything")))
    orders.assert_right()
    assert db.row("SELECT count(*), sum(n) FROM recent") == (100, 100)


# split

def test_ranges_run_on_all_shards_at_once(db, orders):
    orders.fill()
    gates = [home.gate() for home in orders.homes]
    job = orders.split(BUMP + ", t = t || public.gate()::text", workers=6)
    for gate in gates:
        until(lambda: gate.held() or db.job(job).state == "failed", "a task")
        assert gate.held(), db.job(job).error
    for gate in gates:
        gate.open()
    db.wait(job)
    orders.assert_right()
    assert ({each.server for each in children(db, job)} ==
            {home.name for home in orders.homes})
    assert all(each.tasks > 1 for each in children(db, job))
    assert sum(each.rows for each in children(db, job)) == COUNT


def test_split_with_parameters(db, orders):
    orders.fill()
    db.wait(db.call("split", "UPDATE orders SET n = orders.n + 1 "
                    "WHERE id BETWEEN $1 AND $2", "orders", "id", 100))
    db.run(BUMP.format(orders.twin))
    orders.assert_right()


def test_shard_whose_table_has_another_name(db, orders):
    orders.fill()
    home = orders.homes[0]
    home.run('''CREATE SCHEMA "Far"; ALTER TABLE orders_0 SET SCHEMA "Far";
                ALTER TABLE "Far".orders_0 RENAME TO "it's";
                CREATE VIEW orders_0 AS TABLE "Far"."it's" OFFSET 0''')
    db.run("ALTER FOREIGN TABLE orders_0 "
           "OPTIONS (schema_name 'Far', table_name 'it''s')")
    db.wait(orders.split())
    orders.assert_right()
    db.wait(orders.load(mode="replace"))
    orders.assert_right()


def test_failure_on_one_shard_is_resumed_there_alone(db, orders):
    orders.fill()
    orders.homes[1].run("ALTER TABLE orders_1 ADD CONSTRAINT small "
                        "CHECK (n = 0 OR id < 800)")
    job = orders.split()
    with raises("23514", "small"):
        db.wait(job)
    assert [orders.agrees(each) for each in range(3)] == [True, False, True]
    orders.homes[1].run("ALTER TABLE orders_1 DROP CONSTRAINT small")
    db.call("resume", job)
    db.wait(job)
    orders.assert_right()


def test_split_refuses(db, orders):
    orders.fill()
    bump = BUMP.format("orders")
    for cause, statement, setup in [
            ("partition key", "UPDATE orders SET k = k / 2", None),
            ("plain", f"{bump} WHERE id IN (SELECT id FROM plain)", None),
            ("plain", "DELETE FROM orders o USING plain p WHERE o.id = p.id",
             None),
            ("orders", f"{bump} + (SELECT max(n) FROM orders)", None),
            ("trigger", bump, """
                CREATE TRIGGER fires BEFORE UPDATE ON orders_1 FOR EACH ROW
                EXECUTE FUNCTION suppress_redundant_updates_trigger()"""),
            ("rule", bump,
             "CREATE RULE told AS ON UPDATE TO orders DO ALSO NOTIFY told"),
            ("row security", bump, f"""
                ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
                GRANT ALL ON orders TO PUBLIC; SET ROLE {db.role()}"""),
            ("column", bump, "ALTER FOREIGN TABLE orders_1 "
             "ALTER t OPTIONS (column_name 'other')")]:
        with raises("0A000", cause), db.transaction(rollback=True):
            if setup:
                db.run(setup)
            db.call("split", statement)
    assert db.jobs() == []
    orders.assert_right()


def test_privileges_on_the_sharded_table_hold(db, orders):
    orders.fill()
    role = db.role()
    db.run(f"GRANT CREATE ON SCHEMA public TO {role}; "
           f"GRANT SELECT ON plain TO {role}")
    for home in orders.homes:
        admit(db, role, home.name, home.owner)
    user = db.connect(role)
    for attempt in (lambda: user.call("split", BUMP.format("orders")),
                    lambda: copy(user, "orders", "gathered"),
                    lambda: copy(user, "plain", "orders", mode="append")):
        with raises("42501", "orders"):
            attempt()
    db.run(f"GRANT ALL ON orders TO {role}; {BUMP.format(orders.twin)}")
    user.wait(user.call("split", BUMP.format("orders")))
    orders.assert_right()


# copy

def test_modes(db, orders):
    orders.fill("VALUES (-1, -9, 'old', 0), (-2, NULL, 'old', 0)")
    with raises("55000", hint="append"):
        orders.load()
    db.wait(orders.load(mode="append"))
    orders.assert_right()
    db.wait(orders.load(mode="replace"))
    orders.assert_right()

    # A shard that gets no rows loses its old ones too.
    db.wait(copy(db, "plain", "orders", mode="replace", filter="k = 0"))
    db.run("DELETE FROM orders_twin WHERE k IS DISTINCT FROM 0")
    orders.assert_right()


@pytest.mark.parametrize("mode", ["new", "append", "replace"])
def test_shards_to_shards(db, homes, mode):
    Sharded(db, homes, "before", LAYOUTS["list"]).fill()
    after = Sharded(db, [homes[2], db, homes[0]], "after", HASH)
    if mode != "new":
        after.fill("SELECT -g, g, 'old', 0 FROM generate_series(1, 9) g")
    db.wait(job := after.load("before", mode))
    assert db.job(job).rows == COUNT
    after.assert_right()


def test_server_to_shards_and_shards_to_server(db, homes):
    orders = Sharded(db, homes, "orders", LAYOUTS["hash of two"])
    far = homes[0]
    far.run(f"CREATE TABLE far AS {ROWS}")
    db.wait(orders.load("far", source_server=far.name))
    orders.assert_right()
    db.wait(copy(db, "orders", "back", target_server=far.name,
                 columns="{id,t}", filter="k < 0"))
    assert_rows(contents(far, "back"),
                contents(db, "(SELECT id, t FROM plain WHERE k < 0)"))


def test_key_is_routed_as_the_type_of_the_target(db, homes):
    orders = Sharded(db, homes, "orders", HASH)
    db.run("""
        CREATE TABLE narrow AS
            SELECT g AS id, g / -3.0 AS k FROM generate_series(1, 300) g;
        ALTER TABLE orders ALTER n SET DEFAULT 7;
        INSERT INTO orders_twin SELECT id, k, NULL, 7 FROM narrow""")
    db.wait(copy(db, "narrow", "orders"))
    orders.assert_right()


def test_partition_key_must_be_copied(db, orders):
    with raises("0A000", "partition key"):
        orders.load(columns="{id,t,n}")


@pytest.mark.parametrize("key", ["NULL", "4294967296"])
def test_row_that_fits_no_partition(db, homes, key):
    orders = Sharded(db, homes[:2], "orders", RANGE)
    orders.fill("VALUES (-1, -9, 'old', 0), (-2, 9, 'old', 0)")
    db.run(f"""DELETE FROM plain WHERE k IS NULL OR k > 1000;
               INSERT INTO plain VALUES (0, {key}, 'astray', 0)""")
    job = copy(db, "plain", "orders", mode="replace")
    with raises("23514", "partition"):
        db.wait(job)
    db.call("drop_job", job)
    orders.assert_right()


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_row_that_changes_shard_during_a_pause(db, orders, mode):
    gate = db.gate(400)
    job = orders.load(mode=mode, workers=1, filter=GATED)
    gate.reached()
    Route(db).pause(job, gate)
    for table in "plain", orders.twin:
        db.run(f"UPDATE {table} SET k = -k WHERE id IN (1, 2, 3, 897)")
    db.call("resume", job)
    db.wait(job)
    orders.assert_right()
    assert db.job(job).rows == COUNT


def test_shard_that_changes_during_a_pause(db, orders):
    orders.fill()
    db.run(f"CREATE TABLE gathered ({COLUMNS}, {CHECK})")
    gate = db.gate(402)
    job = copy(db, "orders", "gathered", workers=1)
    gate.reached()
    Route(db).pause(job, gate)
    for table in orders.name, orders.twin:
        db.run(BUMP.format(table) + " WHERE id IN (2, 898)")  # 402's shard
    db.call("resume", job)
    db.wait(job)
    assert_rows(contents(db, "gathered"), contents(db, orders.twin))


# A shard that is down

def outlast(shaky, job, others_done):
    """The job gets this far, waits for the first shard, and then succeeds."""
    db = shaky.db
    until(lambda: others_done() or db.job(job).state == "failed",
          "the other shards")
    db.until(f"""SELECT bool_or(waiting_for ~ '{shaky.homes[0].name}' OR
                                state = 'failed') FROM fanout.jobs""")
    assert db.job(job).state == "running", db.job(job).error
    shaky.homes[0].restart()
    db.wait(job)
    shaky.assert_right()


def test_split_while_a_shard_is_down(shaky):
    shaky.fill()
    shaky.homes[0].cluster.stop()
    outlast(shaky, shaky.split(), lambda: shaky.agrees(1) and shaky.agrees(2))


def test_copy_from_shards_while_one_is_down(db, shaky):
    shaky.fill()
    db.run(f"CREATE TABLE gathered ({COLUMNS})")
    shaky.homes[0].cluster.stop()
    others = contents(db, "(TABLE orders_twin_1 UNION TABLE orders_twin_2)")
    outlast(shaky, copy(db, "orders", "gathered"),
            lambda: contents(db, "gathered") == others)
    assert_rows(contents(db, "gathered"), contents(db, shaky.twin))


def test_shard_crashes_while_it_is_loaded(db, shaky):
    first = shaky.homes[0]
    first.run(f"ALTER TABLE orders_0 ADD {CHECK}")
    gate = first.gate()
    job = shaky.load(workers=3)
    gate.reached()
    first.cluster.stop("immediate")
    outlast(shaky, job, lambda: shaky.agrees(1) and shaky.agrees(2))


def test_copy_into_a_shard_that_goes_down_before_it_begins(shaky):
    with shaky.db.transaction():
        job = shaky.load(mode="append")
        shaky.homes[0].cluster.stop()
    outlast(shaky, job, lambda: shaky.agrees(1) and shaky.agrees(2))


# What a shard would misread

def test_split_refuses_what_means_something_else_there(db, orders):
    db.run("CREATE SEQUENCE numbers")
    for cause, statement in [
            ("nextval", "UPDATE orders SET n = nextval('numbers')"),
            ("default", "UPDATE orders SET (t, n) = ('', DEFAULT)"),
            ("tableoid", "DELETE FROM orders WHERE tableoid = 0"),
            ("current_user", "DELETE FROM orders WHERE t = current_user")]:
        with raises("0A000", cause):
            db.call("split", statement)
    with raises("0A000", "plain"):
        db.call("split", "DELETE FROM orders WHERE id BETWEEN $1 AND $2",
                relation="plain")


def test_source_that_could_route_a_row_twice_is_refused(db, orders):
    db.run("CREATE VIEW restless AS "
           "SELECT id, (random() * 1e10)::int8 AS k, t, n FROM plain")
    with raises("0A000", "once for each partition"):
        orders.load("restless")
    with raises("0A000", "once for each partition"):
        orders.load(consistent=False)


def test_shard_that_is_not_updatable(db, orders):
    db.run("ALTER FOREIGN TABLE orders_1 OPTIONS (updatable 'false')")
    with raises("55000", "orders_1"):
        orders.load()


def test_two_servers_that_are_one_database(db, homes):
    orders = Sharded(db, [homes[0]] * 3, "orders", HASH)
    link(db, "again", homes[0], homes[0].owner)
    db.run(f"""
        DROP FOREIGN TABLE orders_1;
        CREATE FOREIGN TABLE orders_1 PARTITION OF orders {HASH.bounds[1]}
            SERVER again""")
    db.wait(orders.load())
    orders.assert_right()
