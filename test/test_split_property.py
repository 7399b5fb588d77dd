"""Random tables, keys and statements: split against the single statement.

A seed decides a case. SEEDS=n in the environment tries more of them.
"""

import os
import random

import pytest

pytest_plugins = ["splits"]

SEEDS = int(os.environ.get("SEEDS", 100))

# For each type, a different value for each integer {x} from 0 to 9,999.
TYPES = {
    "smallint": "{x} - 5000",
    "bigint": "({x} - 5000) * 1844674407370955::bigint",
    "numeric": "{x} / 7.0",
    "float4": "1 + {x} * 1.2e-7",
    "float8": "CASE {x} WHEN 0 THEN 'NaN' ELSE 1e-300::float8 / {x} END",
    "text": r"""substr('aB''\", é(', 1 + {x} % 9, 2) || {x}""",
    'text COLLATE "sv-x-icu"': "substr('zÅaWv_', 1 + {x} % 6, 1) || {x}",
    "citext": "substr('aBcD', 1 + {x} % 4, 1) || {x}",
    "char(6)": "{x}",
    "uuid": "md5({x}::text)::uuid",
    "bytea": "int4send({x} * 65537)",
    "date": "date '0010-01-01' - {x}",
    "timestamptz": "to_timestamp(1698539400 + {x} * 1.000001)",
    "inet": "inet '10.0.0.0' + {x}",
    "int[]": "ARRAY[nullif({x} % 3, 0), {x}]",
    "jsonb": "jsonb_build_array({x} % 2 = 0, {x})",
}

# Of the row number g. Those of the first list never repeat.
UNIQUE = ["g", "(g * 7919 % 9973)", "(9999 - g)"]
REPEATED = ["(g % 3)", "(g / 40)", "(g % 3 / 2 * g)", "(g * 0)"]

CONDITIONS = [
    "t.a < 70", "t.a % 3 = 0", "t.b IS NULL", "t.b <> 4", "t.n = 0",
    "t.a BETWEEN 10 AND 90", "t.k1 IS NOT NULL", "t.k1::text > '3'",
    "t.b IN (SELECT id FROM other WHERE w > 1)",
    "EXISTS (SELECT FROM other x WHERE x.id = t.a)", "'WHERE $1' <> ';'"]
VALUES = [
    "1", "t.a", "coalesce(t.b, 5)", "length(t.*::text)",
    "(SELECT count(*) FROM other x WHERE x.id < t.a)"]

ORDINARY = [
    "UPDATE {table} SET n = t.n + {value} {where}",
    "UPDATE {table} SET n = t.n + 1, a = (t.a + 31) % 100 {where} RETURNING *",
    "UPDATE {table} SET n = t.n + o.w FROM other o "
    "WHERE o.id = t.a AND ({condition})",
    "WITH o AS (SELECT max(w) FROM other) "
    "UPDATE {table} SET (n, b) = (t.n + (TABLE o), {value}) {where}",
    "DELETE FROM {table} {where}",
    "DELETE FROM {table} USING other o WHERE o.id = t.a AND ({condition})",
    "WITH d AS (DELETE FROM {table} {where} RETURNING t.a, {value}) "
    "INSERT INTO log SELECT * FROM d",
    "INSERT INTO log SELECT t.a, {value} FROM {table} {where}",
    "INSERT INTO log SELECT o.w, {value} "
    "FROM {table} LEFT JOIN other o ON o.id = t.b {where}",
    "INSERT INTO log SELECT count(*), sum({value}) FROM {table} {where} "
    "GROUP BY {key}"]
WITH_UNIQUE_KEY = [
    "INSERT INTO twin AS w SELECT {key}, t.a FROM {table} {where} "
    "ON CONFLICT ({columns}) DO UPDATE SET n = w.n + excluded.n",
    "MERGE INTO twin w USING main t ON {match} "
    "WHEN MATCHED AND ({condition}) THEN UPDATE SET n = w.n + {value} "
    "WHEN MATCHED THEN DELETE "
    "WHEN NOT MATCHED THEN INSERT VALUES ({key}, t.a)"]
SLY = [
    "UPDATE {table} SET n = t.n + 1 + (SELECT max(n) FROM main) {where}",
    "DELETE FROM {table} WHERE t.a >= (SELECT avg(a) FROM main)",
    "INSERT INTO log SELECT DISTINCT t.a, t.b FROM {table} {where}",
    "INSERT INTO log SELECT t.a, rank() OVER (ORDER BY t.k1) FROM {table}",
    "INSERT INTO log SELECT count(*), 1 FROM {table} {where} GROUP BY t.k1",
    "INSERT INTO log SELECT o.id, t.b "
    "FROM {table} RIGHT JOIN other o ON o.id = t.a"]
GAPS = [" ", " ", "\n", "\t", " /* é WHERE */ ", " -- ; '\n"]


class Case:
    def __init__(self, seed):
        self.random = random.Random(seed)
        pick = self.random.choice
        self.rows = pick([0, 1, 9, 300, 300, 1200, 1200, 1200])
        self.columns = ["k1", "k2", "k3"][:pick([1, 1, 2, 3])]
        self.unique = pick([True, False])
        self.layout = pick(["plain", "plain", "partitioned", "inherited"])
        self.sly = self.random.random() < 0.15
        self.options = {
            "chunk_rows": pick([None, 1 + self.rows // 30, 200, 10**9]),
            "workers": pick([1, 3]),
            "key": None if self.unique else ", ".join(self.columns)}
        self.setup = self._setup()
        self.statement = self._statement()

    def _key_value(self, column, type_name):
        last = column == self.columns[-1]
        x = self.random.choice(
            UNIQUE if self.unique and last else UNIQUE + REPEATED)
        value = TYPES[type_name].format(x=x)
        if self.unique or self.random.random() < 0.5:
            return value
        return (f"CASE WHEN g % {self.random.randint(1, 9)} > 0 "
                f"THEN {value} END")

    def _index(self):
        pick = self.random.choice
        key = ", ".join(self.columns)
        ordered = ", ".join(column + pick(["", " DESC", " NULLS FIRST"])
                            for column in self.columns)
        return pick(
            [f"ALTER TABLE main ADD PRIMARY KEY ({key})",
             f"CREATE UNIQUE INDEX ON main ({ordered})"] if self.unique else
            [f"CREATE INDEX ON main ({key})",
             f"CREATE INDEX ON main ({ordered})", ""])

    def _setup(self):
        pick = self.random.choice
        types = {column: pick(list(TYPES)) for column in self.columns}
        key = ", ".join(self.columns)
        declared = ", ".join(f"{column} {name}{' NOT NULL' * self.unique}"
                             for column, name in types.items())
        values = ", ".join(self._key_value(*item) for item in types.items())
        table = f"CREATE TABLE main ({declared}, a int, b int, n int)"
        script = {
            "plain": [f"{table} WITH (fillfactor = {pick([20, 70, 100])})"],
            "partitioned": [f"{table} PARTITION BY HASH (k1)", *(
                f"CREATE TABLE part_{i} PARTITION OF main "
                f"FOR VALUES WITH (MODULUS 3, REMAINDER {i})"
                for i in range(3))],
            "inherited": [table, "CREATE TABLE child (c int) INHERITS (main)"],
        }[self.layout] + [
            f"""INSERT INTO main SELECT {values}, g * 13 % 100,
                    nullif(g % 11, 0), 0
                FROM generate_series(0, {self.rows - 1}) g""",
            self._index(),
            "CREATE TABLE log (a bigint, b bigint)",
            "CREATE TABLE other (id int PRIMARY KEY, w int)",
            "INSERT INTO other SELECT g * 2, g % 4 "
            "FROM generate_series(1, 40) g",
            pick(["", "ANALYZE main"]),
            pick(["", "DELETE FROM main WHERE a > 80"])]
        if self.layout == "inherited":
            script.append("INSERT INTO child SELECT * FROM main WHERE b = 3")
        if self.unique:
            script += [
                f"CREATE TABLE twin ({declared}, n int, PRIMARY KEY ({key}))",
                f"INSERT INTO twin SELECT {key}, 1 FROM ONLY main WHERE b < 6"]
        return ";\n".join(script)

    def _condition(self, depth):
        pick = self.random.choice
        if depth == 0:
            return pick(CONDITIONS)
        shape = pick(["{} AND {}", "{} OR {}", "NOT ({} AND {})", "{}"])
        return shape.format(self._condition(depth - 1),
                            self._condition(depth - 1))

    def _statement(self):
        pick = self.random.choice
        shapes = ORDINARY
        if self.sly:
            shapes = SLY
        elif self.unique and self.layout != "inherited":
            shapes = ORDINARY + 2 * WITH_UNIQUE_KEY
        condition = self._condition(pick([0, 1, 2]))
        only = pick(["", "ONLY "]) if self.layout == "inherited" else ""
        shape = "".join(word + pick(GAPS) for word in pick(shapes).split())
        return pick(["", "-- first\n"]) + shape.format(
            table=f"{only}main{pick([' ', ' AS '])}t", value=pick(VALUES),
            condition=condition, where=pick(["", *3 * [f"WHERE {condition}"]]),
            columns=", ".join(self.columns),
            key=", ".join(f"t.{column}" for column in self.columns),
            match=" AND ".join(f"w.{c} = t.{c}" for c in self.columns),
        ) + pick(["", ";", "-- last"])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_same_as_the_single_statement(make_twins, seed):
    case = Case(seed)
    print(case.setup, case.statement, case.options, sep="\n")
    make_twins(case.setup).compare(case.statement, case.sly, **case.options)
