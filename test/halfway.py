"""A job of every kind, each held half way.

Each job has a table of its own name, which it fills with the rows of `items`.
These tables have no key, so a row that comes twice shows.
"""

from copies import BLOCK, CHECK, GATED, ROWS, assert_rows, contents, items
from harness import fanout, keys
from remotes import SERVER, Remote

SETTINGS = {"max_worker_processes": "48"}
MIDDLE = ROWS // 2

HERE = ["submit", "for_each", "not_atomic", "queue", "flow", "child", "split",
        "blocks", "new", "append", "replace", "missing", "by_key", "inward",
        "several.items"]
SHARDED = ["shard_split", "shard_copy"]
THERE = ["far_for_each", "far_split", "far_blocks", "outward", *SHARDED]

# Rows that are deleted from the front make a restore move all the others.
_SOURCES = f"""
    CREATE TABLE items AS {items(-29, ROWS)};
    CREATE TABLE keyless AS TABLE items;
    DELETE FROM items WHERE id < 1;
    DELETE FROM keyless WHERE id < 1;
    ALTER TABLE items ADD PRIMARY KEY (id);
    ANALYZE items, keyless;
    CREATE SCHEMA several"""

_SHARDS = {"low": f"FOR VALUES FROM (MINVALUE) TO ({MIDDLE + 50})",
           "high": "DEFAULT"}


def _insert(table, condition="true", source="items"):
    return f"INSERT INTO {table} SELECT * FROM {source} WHERE {condition}"


class Halfway:
    """`jobs` has the ids by name. Tasks wait at two gates, here and there."""

    def __init__(self, db, stock_server):
        self.db = db
        self.far = Remote(db, stock_server)
        self.there = self.far.there
        for side, tables in [(db, HERE), (self.there, THERE)]:
            side.run(_SOURCES)
            for table in set(tables) - {"missing"}:
                check = "" if table == "replace" else f", {CHECK}"
                by = "PARTITION BY RANGE (id)" if table in SHARDED else ""
                side.run(f"CREATE TABLE {table} "
                         f"(id int, n int, pad text{check}) {by}")
        self._shard()
        db.run(f"INSERT INTO replace {items(-5, -1)}")

        self._gates = db.gate(MIDDLE), self.there.gate(MIDDLE)
        self.jobs = self._start(db)
        for gate, tables in zip(self._gates, (HERE, THERE)):
            gate.reached(len(tables))

        # The split's second worker finishes the shard that has no gate.
        db.until("SELECT bool_or(state = 'succeeded') FROM fanout.jobs "
                 f"WHERE parent = {self.jobs['shard_split']}")

    def _shard(self):
        """The split adds one to rows that are there, so it needs a key."""
        for table in SHARDED:
            self.db.run(f"CREATE TABLE {table} (LIKE items) "
                        "PARTITION BY RANGE (id)")
            for shard, bound in _SHARDS.items():
                leaf = f"TABLE {table}_{shard} PARTITION OF {table} {bound}"
                self.there.run(f"CREATE {leaf}")
                self.db.run(f"CREATE FOREIGN {leaf} SERVER {SERVER}")
        self.there.run("""
            ALTER TABLE shard_split ADD PRIMARY KEY (id);
            INSERT INTO shard_split SELECT id, n - 1, pad FROM items""")

    def _start(self, db):
        def start(routine, *args, **named):
            return db.call(routine, *args, **{"workers": 1, **named})

        def copy(target, **named):
            return start("copy", "items", target, chunk_bytes=BLOCK, **named)

        # The gate would make a larger range of keys time out, and be halved.
        def split(target, source, **named):
            return start("split", _insert(target, source=source),
                         chunk_rows=1 if source == "items" else 20, **named)

        queue = start("create_queue", "q", _insert("queue", "id = $1"),
                      "{int}", order_by="{1}")
        db.run(f"SELECT fanout.enqueue('q', id) FROM ({keys(ROWS)}) k (id)")
        db.call("create_flow", "f")
        for n, rows in enumerate(["id < 10", "id BETWEEN 10 AND 150",
                                  "id > 150"]):
            db.call("add_step", "f", f"s{n}", _insert("flow", rows),
                    [f"s{n - 1}"] if n else [])

        return {
            "submit": start("submit", _insert("submit")),
            "for_each": start("for_each", keys(ROWS),
                              _insert("for_each", "id = $1")),
            "not_atomic": start(
                "for_each", keys(ROWS), _insert("not_atomic", "id = $1"),
                atomic=False, retries=1),
            "queue": queue,
            "flow": start("start", "f"),
            "child": start("submit", "SELECT " + fanout(
                "for_each", keys(ROWS), _insert("child", "id = $1"))),
            "split": split("split", "items"),
            "blocks": split("blocks", "keyless"),
            "new": copy("new"),
            "append": copy("append", mode="append"),
            "replace": copy("replace", mode="replace", filter=GATED),
            "missing": copy("missing", filter=GATED),
            "by_key": copy("by_key", consistent=False),
            "inward": copy("inward", source_server=SERVER),
            "several.items": start("copy_tables", "{keyless,items}", "several",
                                   chunk_bytes=BLOCK),
            "far_for_each": start(
                "for_each", keys(ROWS), _insert("far_for_each", "id = $1"),
                server=SERVER),
            "far_split": split("far_split", "items", server=SERVER),
            "far_blocks": split("far_blocks", "keyless", server=SERVER),
            "outward": copy("outward", target_server=SERVER),
            "shard_split": start("split", "UPDATE shard_split SET n = n + 1",
                                 chunk_rows=1, workers=2),
            "shard_copy": copy("shard_copy"),
        }

    def release(self):
        """Open the gates, or what a restart has left of them."""
        for gate in self._gates:
            gate.discard()

    def rows(self, db, name):
        return contents(db if name in HERE else self.there, name)

    def assert_finished(self, db, names=None):
        """Wait for the jobs in `db`, and find each row once in each table."""
        for name in self.jobs if names is None else names:
            print(name)
            db.wait(self.jobs[name])
            assert_rows(self.rows(db, name), contents(db, "items"))
