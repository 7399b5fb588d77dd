"""What later versions of PostgreSQL added. A test skips those before it."""

import pytest

from copies import CHECK
from harness import raises
from splits import REFUSED

pytest_plugins = ["splits"]

SETUP = """
    CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL, qty int);
    INSERT INTO orders SELECT g, g % 50, g % 7 FROM generate_series(1, 1000) g;
    CREATE TABLE stock (id int PRIMARY KEY, qty int);
    INSERT INTO stock SELECT g * 2, g % 5 FROM generate_series(1, 600) g;
    CREATE VIEW stock_view AS SELECT * FROM stock;
    CREATE TABLE report (a bigint, b text);
    ANALYZE orders, stock;"""

# It makes split add a RETURNING of its own.
TRIGGER = """
    CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER pass BEFORE UPDATE ON orders
        FOR EACH ROW EXECUTE FUNCTION pass();"""
VIRTUAL = """
    ALTER TABLE orders ADD twice int GENERATED ALWAYS AS (qty * 2) VIRTUAL;
    ALTER TABLE report ADD c bigint GENERATED ALWAYS AS (a + 1) VIRTUAL;"""
TEMPORAL = """
    CREATE TABLE rents (room int4range, during int4range, n int,
                        PRIMARY KEY (room, during WITHOUT OVERLAPS));
    INSERT INTO rents SELECT int4range(g / 5, g / 5 + 1),
        int4range(g % 5, g % 5 + 1), g FROM generate_series(1, 1000) g;"""
UNCHECKED = """
    CREATE TABLE loose (id int UNIQUE, n int);
    INSERT INTO loose SELECT nullif(g, 7), 0 FROM generate_series(1, 1000) g;
    ALTER TABLE loose ADD NOT NULL id NOT VALID;"""

INSERT = "INSERT INTO report SELECT "
MERGE = ("MERGE INTO stock s USING orders o ON s.id = o.id "
         "WHEN MATCHED THEN UPDATE SET qty = o.qty ")


def case(name, version, statement, setup="", refusal=None, **options):
    return pytest.param(version, statement, setup, refusal, options, id=name)


CASES = [
    case("subquery without alias", 16,
         INSERT + "id, qty FROM (SELECT * FROM orders WHERE qty < 1_0)"),
    case("json constructors", 16, INSERT + """id, concat(
         JSON_OBJECT('q': qty RETURNING jsonb), JSON_ARRAY(qty NULL ON NULL))
         FROM orders WHERE qty::text IS JSON WITH UNIQUE KEYS"""),
    case("json aggregate by key", 16, INSERT + "customer, JSON_ARRAYAGG(id "
         "ORDER BY id) FROM orders GROUP BY customer", key="customer"),
    case("json array aggregate", 16,
         INSERT + "1, JSON_ARRAYAGG(id) FROM orders", refusal="aggregates"),
    case("json object aggregate", 16,
         INSERT + "1, JSON_OBJECTAGG(id: qty) FROM orders",
         refusal="aggregates"),
    case("json aggregate in a view", 16, INSERT + "1, ids FROM v",
         "CREATE VIEW v AS SELECT JSON_ARRAYAGG(id) AS ids FROM orders",
         refusal="no primary key"),
    case("json aggregate of the outer query", 16,
         INSERT + "1, (SELECT JSON_ARRAYAGG(o.id) FROM stock WHERE id = 2) "
         "FROM orders o", refusal="aggregates"),
    case("json window", 16,
         INSERT + "id, JSON_ARRAYAGG(qty) OVER (ORDER BY id) FROM orders",
         refusal="window"),
    case("json subquery", 16, INSERT + "id, JSON_ARRAY(SELECT qty FROM stock "
         "WHERE id = o.id) FROM orders o"),
    case("volatile json subquery", 16,
         INSERT + "id, JSON_ARRAY(SELECT random()) FROM orders",
         refusal="evaluated once"),
    case("json_table", 17, INSERT + """id, x FROM orders, JSON_TABLE(
         jsonb_build_array(qty, id), '$[*]' COLUMNS (n FOR ORDINALITY,
         x text PATH '$' DEFAULT 'none' ON EMPTY) ERROR ON ERROR)"""),
    case("volatile json_table", 17, INSERT + """id, x FROM orders, JSON_TABLE(
         to_jsonb(random()), '$' COLUMNS (x text PATH '$')) j""",
         refusal="evaluated once"),
    case("json query functions", 17, """UPDATE orders SET qty = JSON_VALUE(
         to_jsonb(id), '$ + $n' PASSING 1 AS n RETURNING int NULL ON ERROR)
         WHERE JSON_EXISTS(JSON(qty::text)::jsonb, '$')""", TRIGGER),
    case("merge returning", 17, MERGE + "WHEN NOT MATCHED BY TARGET THEN "
         "INSERT VALUES (o.id, 0) RETURNING merge_action(), s.*"),
    case("merge into a view", 17, MERGE.replace("stock", "stock_view")),
    case("not matched by source", 17,
         MERGE + "WHEN NOT MATCHED BY SOURCE THEN DELETE",
         refusal="BY SOURCE", independent=True),
    case("merge inside with", 17, f"WITH m AS ({MERGE} RETURNING s.*) "
         "INSERT INTO report SELECT * FROM m", refusal="WITH query"),
    case("merge inside with, by its target", 17,
         f"WITH m AS ({MERGE} RETURNING s.*) INSERT INTO report TABLE m",
         refusal="WITH query", relation="stock"),
    case("returning old and new", 18, "UPDATE orders SET qty = qty + 1 "
         "RETURNING WITH (OLD AS o, NEW AS n) n.qty - o.qty", TRIGGER),
    case("old and new inside with", 18,
         "WITH u AS (UPDATE orders SET qty = qty + 1 RETURNING old.qty AS a, "
         "new.qty AS b) INSERT INTO report SELECT a, b FROM u"),
    case("new of a deleted row", 18,
         "WITH d AS (DELETE FROM orders RETURNING new.id) "
         "INSERT INTO report SELECT id, count(*) FROM d GROUP BY id",
         refusal="aggregates"),
    case("virtual columns", 18, INSERT + "twice, id FROM orders", VIRTUAL),
    case("virtual key changes", 18, "UPDATE orders SET qty = qty + 1", VIRTUAL,
         refusal="changes key column", key="twice"),
    case("temporal key is no key", 18, "UPDATE rents SET n = -n", TEMPORAL,
         refusal="no primary key"),
    case("temporal table by a column", 18, "DELETE FROM rents WHERE n > 9",
         TEMPORAL, key="n"),
    case("not null, not valid", 18, "DELETE FROM loose WHERE n = 0", UNCHECKED,
         key="id"),
]


def require(server, version):
    if server.version() < version:
        pytest.skip(f"this is new in PostgreSQL {version}")


@pytest.mark.parametrize("twins_database", ["local"], indirect=True)
@pytest.mark.parametrize("version, statement, setup, refusal, options", CASES)
def test_split(server, make_twins, version, statement, setup, refusal,
               options):
    require(server, version)
    twins = make_twins(SETUP + setup)
    if refusal:
        with raises(REFUSED, refusal, hint="."):
            twins.call("split", statement, **options)
    else:
        assert twins.compare(statement, chunk_rows=200, **options).tasks > 1


def test_transaction_timeout_spares_workers(db):
    require(db.server, 17)
    db.run(f"ALTER DATABASE {db.name} SET transaction_timeout = '50 ms'")
    db.wait(db.submit("SELECT pg_sleep(0.2)"))
    assert "transaction timeout" not in db.server.log()


def test_copy_of_a_temporal_key(route):
    require(route.db.server, 18)
    route.source.run(TEMPORAL)
    route.copy("rents")
    route.assert_same("rents")
    assert route.target.value("""SELECT conperiod FROM pg_constraint
        WHERE conrelid = 'copied'::regclass AND contype = 'p'""")


def test_copy_of_nulls_under_not_null(route):
    require(route.db.server, 18)
    route.source.run(UNCHECKED)
    route.copy("loose")
    route.assert_same("loose")


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_copy_into_a_virtual_column(route, mode):
    require(route.db.server, 18)
    route.make_items()
    route.make_target("v int NOT NULL GENERATED ALWAYS AS (id + 1) VIRTUAL")
    route.copy(mode=mode)
    route.assert_same("(SELECT *, id + 1 FROM items)")


def test_virtual_column_altered_during_a_pause(route):
    require(route.db.server, 18)
    route.make_items()
    route.make_target(CHECK, "v int")
    route.source.run(
        "ALTER TABLE items ADD v int GENERATED ALWAYS AS (id + 1) VIRTUAL")
    job = route.halfway()
    route.source.run("ALTER TABLE items ALTER v SET EXPRESSION AS (id + 2)")
    route.finish(job)
    route.assert_same()
