"""Values of every built-in type, and the paths on which copy may take them."""

import re
from collections import namedtuple

from psycopg.sql import quote

_TEXTS = ["", " ", "a", "trailing  ", r"\N", "\\.", "tab\tline\nreturn\r\\",
          "\"quote', {NULL}", "é€𝄞", "\x01\x7f",
          *("x" * length for length in (125, 126, 127, 128, 3000)),
          "".join(chr(0x4E00 + n * n * 7919 % 20011) for n in range(3000))]
_JSON = ["null", '""', "[]", "{}", "1e400", "-0.0", r'"\u00e9\n é"',
         ' {"b": [1, {"c": true}], "a": 1.50, "a": null} ']
_FLOATS = ["0", "-0", "0.1", "NaN", "Infinity", "-Infinity"]
_STAMPS = ["-infinity", "infinity", "4714-11-24 00:00 BC", "2000-01-01",
           "1999-12-31 23:59:59.999999", "2023-10-29 01:30:00.555555",
           "294276-12-31 23:59:59.999999"]
_SNAPSHOTS = ["1:1:", "10:20:10,14,15", "4294967297:4294967299:4294967298"]


def _integers(bits):
    return ["0", "1", "-1", str(-2 ** (bits - 1)), str(2 ** (bits - 1) - 1)]


def _ranges(name, low, middle, high):
    ranges = ["empty", "(,)", f"[{low},{middle})", f"({middle},{high}]"]
    return {f"{name}range": [*ranges, f"[{low},)"],
            f"{name}multirange": ["{}", "{(,)}", "{%s,%s}" % (*ranges[2:],)]}


# By the name in pg_type. Types that take no input can only be NULL.
BUILT_IN = {
    "aclitem": ["postgres=arw/postgres", "=r/postgres"],
    "bit": ["0", "1"],
    "bool": ["t", "f"],
    "box": ["(1,1),(0,0)", "(Infinity,1e308),(-0,-1e-308)"],
    "bpchar": _TEXTS,
    "bytea": [r"\x", r"\x00", r"\xff005c2e0a", r"\x" + "00ff" * 5000],
    "char": ["", "a", "\\", r"\377"],
    "cid": ["0", "4294967295"],
    "cidr": ["0.0.0.0/0", "10.1.0.0/16", "::/0", "2001:db8::1/128"],
    "circle": ["<(0,0),0>", "<(-1e308,0.1),Infinity>"],
    "date": ["-infinity", "infinity", "4714-11-24 BC", "0001-12-31 BC",
             "2000-01-01", "2024-02-29", "5874897-12-31"],
    "float4": [*_FLOATS, "1e-45", "3.4028235e38", "1.0000001"],
    "float8": [*_FLOATS, "5e-324", "1.7976931348623157e308",
               "0.30000000000000004"],
    "gtsvector": [],
    "inet": ["0.0.0.0", "255.255.255.255/1", "::1", "::ffff:1.2.3.4/100"],
    "int2": _integers(16),
    "int2vector": ["1", "-32768 0 32767"],
    "int4": _integers(32),
    "int8": _integers(64),
    "interval": ["0", "-1 mon +1 day -0.000001 s", "178000000 years",
                 "-2147483648 days", "2562047788 hours", "1 day 25:01:01.555"],
    "json": [*_JSON, r'"\u0000"'],
    "jsonb": _JSON,
    "jsonpath": ["$", 'strict $.a[*] ? (@ like_regex "^é" && @.b > 1.5)'],
    "line": ["{1,-1,0}", "{0,0.1,1e300}"],
    "lseg": ["[(0,0),(0,0)]", "[(-1e308,0.1),(NaN,2)]"],
    "macaddr": ["00:00:00:00:00:00", "ff:01:02:03:04:ff"],
    "macaddr8": ["00:00:00:00:00:00:00:00", "ff:01:02:03:04:05:06:ff"],
    "money": ["0", "-92233720368547758.08", "92233720368547758.07"],
    "name": ["", "é", "n" * 63],
    "numeric": [*_FLOATS, "0.000", "-1", "9999", "10000", "0.00001", "1.50",
                "1e-63", "1e-64", "1e255", "1e256", "-1e-300", "1e1000",
                "123456789012345678901234567890.123456789012345678901"],
    "oid": ["0", "4294967295"],
    "oidvector": ["1", "0 4294967295"],
    "path": ["[(0,0)]", "((0,0),(1,0.1),(-1e308,2))"],
    "pg_brin_bloom_summary": [],
    "pg_brin_minmax_multi_summary": [],
    "pg_dependencies": [],
    "pg_lsn": ["0/0", "FFFFFFFF/FFFFFFFF"],
    "pg_mcv_list": [],
    "pg_ndistinct": [],
    "pg_node_tree": [],
    "pg_snapshot": _SNAPSHOTS,
    "point": ["(0,-0)", "(NaN,Infinity)", "(0.1,1e308)"],
    "polygon": ["((0,0))", "((0,0),(1,0.1),(-1e308,2))"],
    "refcursor": _TEXTS,
    "regclass": ["-", "pg_class"],
    "regcollation": ["-", '"C"'],
    "regconfig": ["simple"],
    "regdictionary": ["simple"],
    "regnamespace": ["-", "pg_catalog"],
    "regoper": ["0", "||/"],
    "regoperator": ["0", "+(int,int)"],
    "regproc": ["-", "now"],
    "regprocedure": ["-", "abs(int)"],
    "regrole": ["-", "postgres"],
    "regtype": ["-", "int[]"],
    "text": _TEXTS,
    "tid": ["(0,0)", "(4294967295,65535)"],
    "time": ["00:00", "12:34:56.555555", "23:59:59.999999", "24:00"],
    "timestamp": _STAMPS,
    "timestamptz": _STAMPS,
    "timetz": ["00:00+15:59", "12:34:56.555555-03:30:01", "24:00-15:59"],
    "tsquery": ["a", "!(a:*AB | 'é b') <2> c & d"],
    "tsvector": ["", "a", "'é b':1A,16383 c:2"],
    "txid_snapshot": _SNAPSHOTS,
    "uuid": ["0" * 32, "f" * 32, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "varbit": ["", "1", "10101010", "101010101", "10" * 2000],
    "varchar": _TEXTS,
    "xid": ["0", "4294967295"],
    "xid8": ["0", "18446744073709551615"],
    "xml": ["", "text", "<a b='é'>&lt;</a><c/>"],
    **_ranges("int4", -2147483648, 0, 2147483646),
    **_ranges("int8", -2 ** 63, 0, 2 ** 63 - 2),
    **_ranges("num", "-Infinity", "0.10", "1e30"),
    **_ranges("date", "-infinity", "2000-01-01", "infinity"),
    **_ranges("ts", "-infinity", "2000-01-01T00:00:00.000001", "infinity"),
    **_ranges("tstz", "-infinity", "2000-01-01T00:00:00.000001", "infinity"),
}

# By a type with a modifier.
MODIFIED = {
    "varchar(3)": ["", "abc", "é€𝄞", "a  "],
    "char(3)": ["", "a", "abc", "é", "é€𝄞"],
    "char(200)": ["", "é" * 200],
    "numeric(4, 2)": ["0", "NaN", "-99.99", "0.01", "1"],
    "numeric(12, 0)": ["0", "999999999999", "-10000"],
    "numeric(3, -2)": ["0", "99900"],
    "numeric(2, 5)": ["0", "0.00099"],
    "bit(9)": ["000000000", "101010101"],
    "varbit(9)": ["", "101010101"],
    "time(0)": ["00:00", "24:00"],
    "timetz(2)": ["12:34:56.78+01"],
    "timestamp(0)": _STAMPS[:-1],
    "timestamptz(3)": _STAMPS[:-1],
    "interval(1)": ["1.5 s", "-1 year"],
    "interval day to minute": ["1 day 02:03"],
}

# One column of these makes a whole table travel as text.
_SENT_AS_TEXT = re.compile(
    r'"(aclitem|gtsvector|int2vector|oidvector|reg.*|tsquery|xml)"')

# What the schema `ordinary` adds to a table, to keep it off the fast path.
_TRIGGER = """
    CREATE FUNCTION ordinary.pass() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER pass BEFORE INSERT ON ordinary.t
        FOR EACH ROW EXECUTE FUNCTION ordinary.pass()"""

Failure = namedtuple("Failure", "code message")


def scalar(name, values):
    """A column: its type, and expressions for its values."""
    return name, [f"{quote(value)}::{name}" for value in values]


def array(column):
    """A column of arrays of another one's values, in all shapes."""
    name, values = column
    first = next(iter(values), f"NULL::{name}")
    return f"{name}[]", [
        f"'{{}}'::{name}[]",
        f"ARRAY[{', '.join([*values, 'NULL'])}]::{name}[]",
        f"array_fill({first}, '{{2, 1, 3}}', '{{-1, 0, 5}}')::{name}[]"]


def columns(db):
    """One of each built-in type, modified type, and array of them."""
    scalars = [scalar(f'pg_catalog."{name}"', values)
               for name, values in BUILT_IN.items()]
    scalars += [scalar(*each) for each in MODIFIED.items()]
    have_arrays = db.column(f"""
        SELECT name FROM unnest({quote([name for name, _ in scalars])}::text[])
            name JOIN pg_type ON oid = name::regtype
        WHERE typarray <> 0 AND typname NOT IN ('int2vector', 'oidvector')""")
    return scalars + [array(each) for each in scalars
                      if each[0] in have_arrays]


def binary_columns(db):
    return [each for each in columns(db) if not _SENT_AS_TEXT.search(each[0])]


def definition(columns):
    return ", ".join(["id int", *(f"c{number} {name}" for number, (name, _)
                                  in enumerate(columns))])


def rows(random, columns, count, nulls):
    """VALUES in which each column runs through its values in random order."""
    def cells(values):
        cycle = random.sample(values, len(values)) or ["NULL"]
        for number in range(count):
            again = number >= len(cycle)
            yield ("NULL" if again and random.random() < nulls
                   else cycle[number % len(cycle)])

    table = zip(map(str, range(count)),
                *(cells(values) for _, values in columns))
    return "VALUES " + ", ".join(f"({', '.join(row)})" for row in table)


def make_table(db, schema, definition):
    """Make `schema`.t anew. Equal names give equal error messages."""
    db.run(f"""DROP SCHEMA IF EXISTS {schema} CASCADE;
               CREATE SCHEMA {schema};
               CREATE TABLE {schema}.t ({definition})""")
    if schema == "ordinary":
        db.run(_TRIGGER)


def texts(db, schema):
    return db.column(f"SELECT t::text FROM {schema}.t ORDER BY t::text")


def outcome(db, job, schema, target=None):
    """The rows that a copy into `schema`.t has left, or its Failure."""
    db.wait(job, raise_error=False)
    for task in reversed(db.tasks(job)):  # the first one directs the others
        if task.state == "failed":
            return Failure(task.error_code, task.error_message)
    ended = db.job(job)
    assert ended.state == "succeeded", ended.error
    assert ended.rows == len(copied := texts(target or db, schema))
    return copied


def stored_alike(db):
    """Whether the two paths have left the same bytes, padding included."""
    return not db.rows("""
        SELECT 1 FROM fast.t f FULL JOIN ordinary.t o ON f *= o
        WHERE f.ctid IS NULL OR o.ctid IS NULL""")
