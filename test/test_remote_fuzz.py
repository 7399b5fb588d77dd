"""Odd refusals from a peer, and odd bounds of the partitions that peers hold.

A seed decides a case, and SEEDS=n in the environment tries more of them.
"""

import os
from dataclasses import replace
from random import Random

import psycopg
import pytest

from copies import assert_rows, contents
from proxy import Proxy
from remotes import SERVER

pytest_plugins = ["remotes"]

SEEDS = int(os.environ.get("SEEDS", 50))

# What we report for each code that a peer may send
CODES = {b"28P01": "28P01", b"53300": "53300", b"ZZ999": "ZZ999",
         b"57P01": "57P03", b"": "08001", b"2800": "08001",
         b"280000": "08001", b"28p01": "08001", b"28\xff01": "08001"}
SCRAPS = [b":  ", b": ", b":", b"\n", b"FATAL", b"2800", b"%s", b"%n",
          b"\xc3\xa9", b"\xc3", b"\xff", b"\x1b", b"x" * 3000]


def test_refusals(far):
    prefix = f'could not connect to server "{SERVER}": '
    with Proxy(far.there.cluster) as proxy:
        far.reach_at(proxy.port)
        for seed in range(SEEDS):
            random = Random(seed)
            code = random.choice(list(CODES))
            rest = b"".join(random.choices(SCRAPS, k=random.randint(0, 6)))
            body = b"SFATAL\0C" + code + b"\0Mno " + rest
            whole = random.random() < 0.8
            body = body if whole else body[:random.randrange(1, 20)]
            proxy.edit = lambda message: [
                replace(message, kind="E", body=body + b"\0\0")
                if message.from_server else message]

            with pytest.raises(psycopg.Error) as caught:
                far.submit("SELECT")
            message = caught.value.diag.message_primary
            assert message.startswith(prefix) and "\n" not in message, body
            if whole:
                assert caught.value.sqlstate == CODES[code], body
                assert CODES[code] == "08001" or message.startswith(
                    prefix + "no"), body
            else:
                assert caught.value.sqlstate in CODES.values(), body


NAMES = ["k", '"K k"', '"é"', '"select"', '"%s"', '"a"",b"', '"$1"', "\"'\"",
         "satisfies_hash_partition"]
VALUES = {
    "smallint": ["-32768", "-1", "0", "7", "32767"],
    "integer": ["-2147483648", "-5", "0", "1", "2147483647"],
    "bigint": ["-9223372036854775808", "-1", "0", "4294967296",
               "9223372036854775807"],
    "date": ["-infinity", "0044-03-15 BC", "2001-02-03", "2001-03-02",
             "infinity"],
    "timestamptz": ["-infinity", "1890-01-01 00:00+00", "2001-02-03 04:05+00",
                    "2001-02-03 04:05:00.000001+00", "infinity"],
    "uuid": [digit * 32 for digit in "018af"],
    'text COLLATE "C"': ["", "'')", "B", "a", "satisfies_hash_partition("],
    "numeric": ["-1e30", "0", "1.0", "1.5", "NaN"],
}
SETTINGS = ["DateStyle = 'SQL, DMY'", "DateStyle = 'German'",
            "TimeZone = 'Asia/Kolkata'", "quote_all_identifiers = on",
            "DateStyle = 'Postgres, MDY'; SET TimeZone = 'Europe/Dublin'"]


def layout(random, key, values):
    """A way to partition, and bounds that leave no row out."""
    low, high = sorted(random.sample(range(len(values)), 2))
    low, high = values[low], values[high]
    modulus = random.choice([1, 2, 3])
    return random.choice([
        (f"RANGE ({key})", [f"FOR VALUES FROM (MINVALUE) TO ({low})",
                            f"FOR VALUES FROM ({high}) TO (MAXVALUE)",
                            "DEFAULT"]),
        (f"RANGE ({key}, id)", [f"FOR VALUES FROM ({low}, 9) TO ({high}, 20)",
                                "DEFAULT"]),
        (f"LIST ({key})", [f"FOR VALUES IN ({low}, NULL)",
                           f"FOR VALUES IN ({high})", "DEFAULT"]),
        (f"LIST ({key})", ["FOR VALUES IN (NULL)", "DEFAULT"]),
        *[(f"HASH ({columns})", [
            f"FOR VALUES WITH (MODULUS {modulus}, REMAINDER {remainder})"
            for remainder in range(modulus)])
          for columns in (key, key, f"id, {key}")]])


@pytest.mark.parametrize("source_server", [None, SERVER])
def test_bounds_of_shards(far, source_server):
    """Each shard gets the rows that a local partition gets."""
    db, there = far.db, far.there
    for seed in range(SEEDS // 5):
        random = Random(f"{source_server}{seed}")
        key, kind = random.choice(NAMES), random.choice(list(VALUES))
        values = [f"'{value}'" for value in VALUES[kind]]
        method, bounds = layout(random, key, values)
        random.shuffle(bounds)
        print(key, kind, method, bounds)

        columns = f"(id int, {key} {kind})"
        source, whole, twin = (f"{name}{seed}" for name in "swt")
        rows = ", ".join(f"({n}, {value})"
                         for n, value in enumerate([*values, "NULL"] * 5))
        (there if source_server else db).run(
            f"CREATE TABLE {source} {columns};"
            f"INSERT INTO {source} VALUES {rows}")
        for table in whole, twin:
            db.run(f"CREATE TABLE {table} {columns} PARTITION BY {method}")
        for n, bound in enumerate(bounds):
            there.run(f"CREATE TABLE {whole}_{n} {columns}")
            db.run(f"""CREATE TABLE {twin}_{n} PARTITION OF {twin} {bound};
                       CREATE FOREIGN TABLE {whole}_{n} PARTITION OF {whole}
                           {bound} SERVER {SERVER}""")
        db.run(f"INSERT INTO {twin} VALUES {rows}")

        with db.transaction():
            db.run(f"SET {random.choice(SETTINGS)}")
            job = db.call("copy", source, whole, source_server)
            db.run("RESET DateStyle; RESET TimeZone; "
                   "RESET quote_all_identifiers")
        db.wait(job)
        for n in range(len(bounds)):
            assert_rows(contents(there, f"{whole}_{n}"),
                        contents(db, f"{twin}_{n}"))
