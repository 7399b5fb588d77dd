"""The jobs of a round. Each has a schema, and knows what it must leave."""

from collections import Counter

from chaos import source
from harness import fanout, keys, upto

THIRD = 250
THIRDS = [f"FROM (MINVALUE) TO ({THIRD})", f"FROM ({THIRD}) TO ({2 * THIRD})",
          f"FROM ({2 * THIRD}) TO (MAXVALUE)"]


def _place(sites):
    return "shards" if len(sites) > 2 else sites[0].name


class Workload:
    """One job, whose effects are at `sites`. By default they are keys."""

    columns = "key int"
    size = 60
    refusals = ()  # SQLSTATEs that feed() may meet

    def __init__(self, world, *sites):
        self.world = world
        self.sites = sites
        self.server = sites[0].server if len(sites) == 1 else None
        self.name = f"{type(self).__name__.lower()}_{_place(sites)}"
        self.dropped = False

    @property
    def table(self):
        return f"{self.name}.effect"

    def create(self):
        for site in {self.world.home, *self.sites}:
            site.db.run(f"CREATE SCHEMA {self.name}")
        for site in self.sites:
            site.db.run(f"CREATE TABLE {self.table} ({self.columns})")

    def remove(self):
        for site in {self.world.home, *self.sites}:
            site.db.run(f"DROP SCHEMA {self.name} CASCADE")

    def submission(self):
        """An SQL expression that makes the job."""
        raise NotImplementedError

    def steer(self, db, action, job):
        # Noted first, since a call that ends in an error may have committed.
        self.dropped |= action == "drop_job"
        db.call(action, job, **{"force": True} if action == "drop_job" else {})

    def feed(self, db):
        """Called now and then during the storm."""

    def finish(self, db, job):
        """Called after the storm, for as long as the job is running."""

    def actual(self):
        return Counter(self._everywhere(f"SELECT key FROM {self.table}"))

    def expected(self):
        return Counter(upto(self.size))

    def _call(self, routine, *args, **named):
        return fanout(routine, *args, name=self.name, workers=2, **named)

    def _insert(self, key, seconds=0.05):
        return (f"INSERT INTO {self.table} VALUES ({key}) "
                f"RETURNING dawdle(1, seconds => {seconds})")

    def _everywhere(self, sql):
        return [value for site in self.sites for value in site.db.column(sql)]

    def _whole(self, key):
        """The table or, with several sites, a new parent of them all."""
        if len(self.sites) == 1:
            return self.table
        parent = f"{self.name}.sharded"
        columns = self.columns.replace("PRIMARY KEY", "")
        self.world.home.db.run(
            f"CREATE TABLE {parent} ({columns}) PARTITION BY RANGE ({key})")
        self.world.shard(parent, self.table, THIRDS)
        return parent


class Submit(Workload):
    size = 2

    def submission(self):
        script = f"{self._insert(1, 0.3)}; {self._insert(2, 0.3)}"
        return self._call("submit", script, server=self.server)


class ForEach(Workload):
    def submission(self):
        return self._call("for_each", keys(self.size), self._insert("$1"),
                          server=self.server)


class Brief(Workload):
    """Tasks so short that a fault mostly meets the engine's own code."""

    size = 3000

    def submission(self):
        job = self._call("for_each", keys(self.size),
                         f"INSERT INTO {self.table} VALUES ($1)")
        return f"fanout.configure({job}, 'max_task_rate', '1000')"


class NotAtomic(Workload):
    """A resume asks for one more run of the tasks that were interrupted."""

    def __init__(self, world, *sites):
        super().__init__(world, *sites)
        self._excused = Counter()

    def steer(self, db, action, job):
        # A task's id is its key, and its row is there until it has succeeded.
        if action == "resume":
            self._excused.update(db.column(
                "SELECT id FROM fanout_store.task "
                f"WHERE job = {job} AND attempts > 0"))
        super().steer(db, action, job)

    def submission(self):
        return self._call("for_each", keys(self.size), self._insert("$1"),
                          atomic=False, server=self.server)

    def actual(self):
        return Counter({key: max(count - self._excused[key], 1)
                        for key, count in super().actual().items()})


class Queue(Workload):
    """Requests come in during the storm, in four chains, with a callback."""

    refusals = ("55000",)  # it is cancelled

    def create(self):
        super().create()
        self.world.home.db.run(f"CREATE TABLE {self.name}.sent (key serial)")

    def submission(self):
        # A request that a later one of its chain has overtaken counts as lost.
        statement = f"""
            INSERT INTO {self.table} SELECT $1 WHERE dawdle($1, 3) AND
                NOT EXISTS (SELECT FROM {self.table}
                            WHERE key > $1 AND key % 4 = $2)"""
        return fanout("create_queue", self.name, statement, "{int, int}",
                      on_success=self._insert("-$1", 0), order_by="{2}")

    def feed(self, db):
        db.run(f"""
            WITH new AS (INSERT INTO {self.name}.sent
                         SELECT FROM generate_series(1, 6) RETURNING key)
            SELECT fanout.enqueue('{self.name}', key, key % 4) FROM new""")

    def finish(self, db, job):
        if not db.value(f"SELECT closed FROM fanout.queues WHERE job = {job}"):
            db.call("close", job)

    def expected(self):
        return Counter(self._everywhere(
            f"SELECT unnest(ARRAY[key, -key]) FROM {self.name}.sent"))


class Flow(Workload):
    """Forks into a step elsewhere and one with a child, and joins again."""

    def create(self):
        super().create()
        home, away = self.sites
        child = fanout("for_each", keys(self.size), self._insert("$1"),
                       workers=2)
        count = f"INSERT INTO {self.table} SELECT -count(*) FROM {self.table}"
        home.db.call("create_flow", self.name)
        for step, statement, after, server in (
                ("first", self._insert(0, 0.3), "{}", None),
                ("away", self._insert(-1, 0.5), "{first}", away.server),
                ("child", f"SELECT {child}", "{first}", None),
                ("last", count, "{away, child}", None)):
            home.db.call("add_step", self.name, step, statement, after=after,
                         server=server)

    def submission(self):
        return self._call("start", self.name)

    def expected(self):
        return Counter([-1, 0, *upto(self.size), -self.size - 1])


class Split(Workload):
    """An UPDATE by key, of shards if there are several sites."""

    columns = "key int PRIMARY KEY, times int"
    size = 3 * THIRD - 1

    def create(self):
        super().create()
        self._target = self._whole("key")
        for number, site in enumerate(self.sites):
            site.db.run(f"""
                INSERT INTO {self.table}
                SELECT g, 0 FROM generate_series(1, {self.size}) g
                WHERE g / {THIRD} % {len(self.sites)} = {number}""")

    def submission(self):
        return self._call(
            "split", f"UPDATE {self._target} SET times = times + 1 "
            "WHERE dawdle(key, 10)", chunk_rows=30, server=self.server)

    def actual(self):
        return Counter(self._everywhere(
            f"SELECT key FROM {self.table}, generate_series(1, times)"))


class Blocks(Workload):
    """An INSERT from a table with no key."""

    size = 600

    def create(self):
        super().create()
        self.sites[0].db.run(f"""
            CREATE TABLE {self.name}.heap AS
            SELECT g AS key, repeat('.', 360) AS pad
            FROM generate_series(1, {self.size}) g;
            ANALYZE {self.name}.heap""")

    def submission(self):
        return self._call(
            "split", f"INSERT INTO {self.table} SELECT key FROM {self.name}"
            ".heap WHERE dawdle(key, 5)", chunk_rows=20, server=self.server)


class Copy(Workload):
    """From one site or all to one site or all, while the source changes."""

    columns = source.COLUMNS
    old_row = ("old", 0, 0)

    def __init__(self, world, origins, sites, mode):
        super().__init__(world, *sites)
        self.origins = origins
        self.mode = mode
        self.name += f"_{mode}_of_{_place(origins)}"
        self._earliest = {}

    def create(self):
        super().create()
        first = self.sites[0].db
        if self.mode == "missing":
            first.run(f"DROP TABLE {self.table}")
        elif self.mode != "new":
            first.run(f"INSERT INTO {self.table} VALUES {self.old_row}")
        self._target = self._whole("id")

    def submission(self):
        self._earliest = self._earliest or {
            site: source.version(site) for site in self.origins}
        return f"fanout.configure({self._copy()}, 'max_task_rate', '30')"

    def _copy(self):
        sharded = len(self.origins) > 1
        return self._call(
            "copy", "source.shards" if sharded else "source.items",
            self._target, mode="new" if self.mode == "missing" else self.mode,
            source_server=None if sharded else self.origins[0].server,
            target_server=self.server, chunk_bytes=16384,
            filter=None if sharded else "public.dawdle(id, 20)")

    def actual(self):
        return Counter(tuple(row) for site in self.sites for row in
                       site.db.rows(f"SELECT site, id, version "
                                    f"FROM {self.table}"))

    def expected(self):
        rows = [self.old_row] if self.mode == "append" else []
        for site in self.origins:
            moment = max([self._earliest[site], *self._versions(site)])
            rows += source.rows_at(site, moment)
        return Counter(map(tuple, rows))

    def _versions(self, origin):
        """Each version adds a row, so the newest one tells the moment."""
        return [version for name, _, version in self.actual()
                if name == origin.name]


class CopyTables(Copy):
    """The moment of one table must be that of the other."""

    @property
    def table(self):
        return f"{self.name}.items"

    def _copy(self):
        return self._call(
            "copy_tables", "{source.items, source.lives}", self.name,
            source_server=self.origins[0].server, target_server=self.server,
            mode="replace", chunk_bytes=16384)

    def _versions(self, origin):
        return self._everywhere(f"SELECT max(born) FROM {self.name}.lives")


def of_all_kinds(world, dice):
    """Every kind here and elsewhere, and a copy by each route."""
    home, shards = world.home, world.sites
    one, other = dice.sample(world.away, 2)
    workloads = [Brief(world, home), Queue(world, home),
                 Flow(world, home, one), Split(world, *shards)]
    for kind in Submit, ForEach, NotAtomic, Split, Blocks:
        workloads += [kind(world, home), kind(world, dice.choice(world.away))]
    for origins, sites in (([home], [home]), ([one], [home]), ([home], [one]),
                           ([one], [other]), (shards, [home]),
                           ([other], shards)):
        modes = ["new", "append", "replace"] + ["missing"] * (len(sites) == 1)
        workloads.append(Copy(world, origins, sites, dice.choice(modes)))
    origin, site = dice.choices(world.sites, k=2)
    return [*workloads, CopyTables(world, [origin], [site], "replace")]
