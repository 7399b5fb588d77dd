"""A source that sends damaged rows: both paths against COPY FROM itself.

A job stops at its first error. So each case asks COPY FROM about many mutated
rows, and sends all that it accepts, followed by at most one that it refuses.

A server sends one row in each message, after a plain header, and the fast path
accepts nothing else. So where the framing is damaged, a path may refuse a
stream that COPY FROM takes, or give another reason, but never other rows.

A seed decides a case. SEEDS=n in the environment tries more of them, and
`make sanitize` sees stray reads that do not crash.
"""

import dataclasses
import os
import struct
from random import Random

import psycopg
import pytest

import samples
from proxy import Proxy
from samples import Failure, make_table, outcome, texts

SEEDS = int(os.environ.get("SEEDS", 30))
ROWS = 60

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"

# Half of all columns are of these types, which a decoder would do itself.
COMMON = ("bool", "int2", "int4", "int8", "float4", "float8", "numeric",
          "text", "varchar", "bpchar", "char", "bytea", "date", "time",
          "timestamp", "timestamptz", "uuid", "jsonb")

EDGES = [0, 1, 2, -1, -2, 63, 64, 127, 128, 255, 9999, 10000, 0x3FFF, 0x4000,
         0x7FFF, 0x8000, 0xC000, 0xD000, 0xF000, 2 ** 30 - 1, 2 ** 31 - 1,
         2 ** 31, 2 ** 63 - 1, 2 ** 63,
         # Just outside the ranges of date, time and timestamp.
         -2451546, 2145031949, 86400000001, -211813488000000001,
         9223371331200000000]
PIECES = [b"\0", b" ", b"   ", b"\x80", b"\xc3", b"\xc0\x80", b"\xed\xa0\x80",
          b"\xf4\x90\x80\x80", "é".encode(), b"\xff" * 4, bytes(8), b"9" * 300]


def edge(random, size):
    return (random.choice(EDGES) % 256 ** size).to_bytes(size, "big")


def mutate_bytes(random, data):
    at = random.randint(0, random.choice([len(data), min(len(data), 12)]))
    size = random.choice([1, 2, 4, 8])
    match random.randrange(7):
        case 0 if at < len(data):
            flipped = data[at] ^ 1 << random.randrange(8)
            return data[:at] + bytes([flipped]) + data[at + 1:]
        case 1 | 2 if size <= len(data):
            at = min(at, len(data) - size) // size * size
            return data[:at] + edge(random, size) + data[at + size:]
        case 3 if len(data) in (1, 2, 4, 8):
            return edge(random, len(data))
        case 4:
            return data[:at] + data[at + random.choice([size, len(data)]):]
        case 5:
            return data[:at] + random.choice(PIECES) + data[at:]
    return data[:at] + random.randbytes(min(size, len(data) - at)) + \
        data[at + size:]


def split_row(row):
    fields, at = [], 2
    while at < len(row):
        (size,) = struct.unpack_from("!i", row, at)
        fields.append(None if size < 0 else row[at + 4:at + 4 + size])
        at += 4 + max(size, 0)
    return fields


def join_row(fields):
    return struct.pack("!h", len(fields)) + b"".join(
        b"\xff" * 4 if field is None else struct.pack("!i", len(field)) + field
        for field in fields)


def mutate_value(random, row):
    """Damage a field, and leave the framing right."""
    fields = split_row(row)
    chosen = random.randrange(1, len(fields))
    for _ in range(random.choice([1, 1, 2, 3])):
        fields[chosen] = mutate_bytes(random, fields[chosen] or b"")
    return join_row(fields)


def mutate_framing(random, messages):
    """Damage the header, a count, a length or the end of a stream."""
    header, *rows, last, trailer = messages
    match random.randrange(8):
        case 0:
            header = mutate_bytes(random, header)
        case 1:
            header = header[:-4] + struct.pack("!i", 3) + b"ext"
        case 2:
            last = edge(random, 2) + last[2:]
        case 3:
            start = join_row(split_row(last)[:random.choice([0, 1, -1])])
            last = last[:len(start)] + edge(random, 4) + last[len(start) + 4:]
        case 4:
            last, trailer = last[:random.randrange(1, len(last))], b""
        case 5:
            trailer = random.choice(
                [b"", b"\xff", trailer + b"\0", trailer * 2, trailer + last])
        case _:
            last = mutate_bytes(random, last)
    return [header, *rows, last, trailer]


def reframe(random, messages):
    """The same bytes, in messages that end anywhere."""
    stream = b"".join(messages)
    count = min(random.choice([0, 1, 200]), len(stream))
    cuts = [0, *sorted(random.sample(range(len(stream)), count)), len(stream)]
    return [stream[start:end] for start, end in zip(cuts, cuts[1:])]


class Fuzzer:
    """A database that copies from itself, and is sent `stream` instead."""

    def __init__(self, db):
        self.db = db
        self.stream = []
        self.columns = samples.binary_columns(db)
        self.common = [each for each in self.columns if
                       each[0] in samples.MODIFIED or
                       each[0].split('"')[1:] in [[n, ""] for n in COMMON]]

    def edit(self, message):
        if not message.is_from_server("d"):
            return [message]
        if not message.body.startswith(HEADER):
            return []
        return [dataclasses.replace(message, body=body)
                for body in self.stream if body]

    def make_rows(self, random):
        """Make the tables, and return sound rows for them."""
        columns = [random.choice(random.choice([self.columns, self.common]))
                   for _ in range(random.choice([1, 2, 4, 9]))]
        for schema in "source", "fast", "ordinary", "plain":
            make_table(self.db, schema, samples.definition(columns))
        self.db.run("INSERT INTO source.t " +
                    samples.rows(random, columns, ROWS, 0.1))
        with self.db.raw.cursor().copy(
                "COPY source.t TO STDOUT (FORMAT binary)") as copy:
            return [bytes(row).removeprefix(HEADER) for row in copy][:-1]

    def refusal(self, messages):
        """Run COPY FROM on a stream, and return its Failure or None."""
        try:
            with self.db.raw.cursor().copy(
                    "COPY plain.t FROM STDIN (FORMAT binary)") as copy:
                copy.write(b"".join(messages))
        except psycopg.Error as error:
            return Failure(error.sqlstate, error.diag.message_primary)

    def make_stream(self, random):
        """Return the messages, and whether their framing is sound."""
        rows, refused = self.make_rows(random), []
        for number, row in enumerate(rows):
            mutated = mutate_value(random, row)
            if self.refusal([HEADER, mutated, TRAILER]):
                refused.append(mutated)
            else:
                rows[number] = mutated

        messages = [HEADER, *rows, TRAILER]
        damage = random.choice(["none", "value", "value", "framing", "cuts"])
        if damage == "value" and refused:
            messages[-2] = random.choice(refused)
        if damage == "framing":
            messages = mutate_framing(random, messages)
        if damage == "cuts":
            return reframe(random, messages), False
        return [messages[0] + messages[1], *messages[2:]], damage != "framing"

    def check(self, seed):
        """Return the Failure of COPY FROM, or None."""
        db = self.db
        self.stream, framed = self.make_stream(Random(seed))
        db.run("TRUNCATE plain.t")
        refusal = self.refusal(self.stream)
        expected = refusal or texts(db, "plain")

        jobs = {path: db.call("copy", "source.t", f"{path}.t", retries=0,
                              source_server="damaged", chunk_bytes=2 ** 30)
                for path in ("fast", "ordinary")}
        outcomes = [outcome(db, job, path) for path, job in jobs.items()]
        for each in outcomes:
            if framed or not isinstance(each, Failure):
                assert each == expected, f"seed {seed}"
        if not any(isinstance(each, Failure) for each in outcomes):
            assert samples.stored_alike(db), f"seed {seed}"
        for job in jobs.values():
            db.call("drop_job", job)
        return refusal


@pytest.fixture
def fuzzer(private_server):
    db = private_server(tcp=True).database()
    fuzzer = Fuzzer(db)
    with Proxy(db.cluster, fuzzer.edit) as proxy:
        db.foreign_server("damaged", host=proxy.host, port=proxy.port)
        db.run("""
            ALTER ROLE postgres PASSWORD 'secret';
            ALTER USER MAPPING FOR postgres SERVER damaged
                OPTIONS (password 'secret')""")
        yield fuzzer


def test_damaged_streams_give_the_rows_or_the_error_of_copy_from(fuzzer):
    refusals = [fuzzer.check(seed) for seed in range(SEEDS)]
    assert any(refusals) and not all(refusals)
