"""A job that writes elsewhere, when its marks there may not tell all."""

import pytest

import flows
from copies import BLOCK, CANNOT_RESUME, CHECK, ROWS, items, until_tidy
from halfway import SETTINGS
from harness import WORK, fanout, keys, raises, upto
from proxy import Proxy
from remotes import PASSWORD, SERVER, LostAnswer, Remote
from splits import GATED, make_items, updates

pytest_plugins = ["remotes"]

DOUBT = f'cannot tell which tasks have run on server "{SERVER}"'
MARKED = ["for_each", "split", "flow", "append", "new", "replace"]
UNMARKED = ["loose_for_each", "loose_flow"]
STEPS = {1: (1, 50), 2: (51, 120), 3: (121, 170), 4: (171, ROWS)}


def assert_stops(db, job):
    with raises(CANNOT_RESUME, DOUBT, hint="each server.*fanout.resume"):
        db.wait(job)
    assert db.job(job).state == "failed"


def go_on(db, job):
    db.call("resume", job)
    db.wait(job)


# Failover

class Failover:
    """Jobs that each fill a table of their name there, and a standby."""

    def __init__(self, private_server, stock_server):
        self._private_server = private_server
        self.db = private_server(SETTINGS).database()
        self.far = Remote(self.db, stock_server)
        self.there = self.far.there
        self.jobs = {}

    def start(self, names, paused=False):
        for side in self.db, self.there:
            side.run(f"""CREATE TABLE items AS {items(1, ROWS)};
                         ALTER TABLE items ADD PRIMARY KEY (id);
                         ANALYZE items""")
        for name in names:
            self.there.run(
                f"CREATE TABLE {name} (id int, n int, pad text, {CHECK})")
            with self.db.transaction():
                self.jobs[name] = self._submit(name)
                if paused:
                    self.db.call("pause", self.jobs[name])

    def _submit(self, name):
        insert = f"INSERT INTO {name} SELECT * FROM items"
        atomic = name not in UNMARKED
        if name.endswith("for_each"):
            return self.far.for_each(
                keys(ROWS // 10), f"{insert} WHERE (id + 9) / 10 = $1",
                workers=1, atomic=atomic)
        if name == "split":
            return self.far.call("split", insert, chunk_rows=1, workers=1)
        if not name.endswith("flow"):
            return self.db.call("copy", "items", name, target_server=SERVER,
                                mode=name, chunk_bytes=BLOCK, workers=1)
        self.db.call("create_flow", name)
        for n, (low, high) in STEPS.items():
            self.far.call("add_step", name, f"s{n}",
                          f"{insert} WHERE id BETWEEN {low} AND {high}",
                          flows.names(upto(n - 1)), atomic=atomic or n != 3)
        return self.db.call("start", name)

    def leave_standby_behind(self):
        """It hears of nothing that happens from now on."""
        server = self._private_server(standby_of=self.db.server)
        self.standby = server.attach(self.db.name)
        server.set("primary_conninfo", "")
        self.standby.until("SELECT count(*) = 0 FROM pg_stat_wal_receiver")

    def promote(self):
        self.db.cluster.stop("immediate")
        self.there.terminate(*self.there.column(
            "SELECT pid FROM pg_stat_activity "
            f"WHERE usename = '{self.far.role}'"))
        self.standby.cluster.promote()
        return self.standby

    def ids(self, name):
        return self.there.column(f"SELECT id FROM {name} ORDER BY id")


@pytest.fixture
def pair(private_server, stock_server):
    return Failover(private_server, stock_server)


def test_marks_tell_a_promoted_standby_what_it_has_missed(pair):
    # The gates cannot hold replace, whose staging table has no check.
    marked = [name for name in MARKED if name != "replace"]
    early, late = pair.there.gate(100), pair.there.gate(180)
    pair.start(marked + UNMARKED)
    # A range that waits for a lock is cut anew, until it is a single key. A
    # standby that had missed that would rightly stop the split.
    pair.db.until("SELECT count(*) = 1 FROM fanout.tasks "
                  f"WHERE job = {pair.jobs['split']} AND label = '100'")
    early.reached(len(pair.jobs))
    pair.leave_standby_behind()
    early.open()
    late.reached(len(pair.jobs))
    db = pair.promote()
    late.open()

    for name in marked:
        db.wait(pair.jobs[name])
        assert pair.ids(name) == upto(ROWS), name
        assert db.job(pair.jobs[name]).rows == ROWS, name
    for name in UNMARKED:
        assert_stops(db, pair.jobs[name])
        assert pair.ids(name) == upto(170), name


def test_standby_that_has_missed_the_end_runs_nothing(pair):
    gate = pair.there.gate(100)
    pair.start(["for_each", "split", "flow", "append", "new", *UNMARKED])
    gate.reached(len(pair.jobs))
    pair.leave_standby_behind()
    gate.open()
    for job in pair.jobs.values():
        pair.db.wait(job)
    until_tidy(pair.there)
    db = pair.promote()

    for name, job in pair.jobs.items():
        if name in ("append", "new"):
            with raises(CANNOT_RESUME, "done marks have been removed"):
                db.wait(job)
            with raises(CANNOT_RESUME, "done marks have been removed"):
                go_on(db, job)
        else:
            assert_stops(db, job)
        assert pair.ids(name) == upto(ROWS), name


def test_standby_that_has_missed_all_of_a_job(pair):
    names = ["for_each", "split", "flow", "append", "replace"]
    pair.start(names, paused=True)
    pair.leave_standby_behind()
    for job in pair.jobs.values():
        go_on(pair.db, job)
    until_tidy(pair.there)
    db = pair.promote()

    for name, job in pair.jobs.items():
        db.call("resume", job)
        if name == "replace":
            db.wait(job)
        else:
            assert_stops(db, job)
            assert db.job(job).failed == 0
        assert pair.ids(name) == upto(ROWS), name


def test_resume_vouches_for_jobs_that_had_not_begun(pair):
    pair.start(MARKED + UNMARKED, paused=True)
    pair.leave_standby_behind()
    db = pair.promote()

    for job in pair.jobs.values():
        db.call("resume", job)
    for name, job in pair.jobs.items():
        if name not in ("new", "replace"):
            assert_stops(db, job)
            assert pair.ids(name) == [], name
            db.call("resume", job)
    for name, job in pair.jobs.items():
        db.wait(job)
        assert pair.ids(name) == upto(ROWS), name
    until_tidy(pair.there)


def test_split_that_the_primary_has_cut_anew_cannot_be_resumed(pair):
    make_items(pair.there, 100)
    gate = pair.there.gate(100)
    with pair.db.transaction():
        job = pair.far.call("split", GATED, chunk_rows=100, workers=1)
        pair.db.call("pause", job)
    pair.leave_standby_behind()
    pair.db.call("resume", job)
    pair.db.until_job(job, "succeeded > 0")
    db = pair.promote()
    gate.open()
    before = updates(pair.there)

    db.call("resume", job)
    assert_stops(db, job)
    with raises(CANNOT_RESUME, "original went on"):
        db.call("resume", job)
    assert updates(pair.there) == before and set(before) == {0, 1}


# Restores

@pytest.mark.parametrize("atomic", [True, False])
def test_restored_job_goes_on_only_by_its_marks(server, far, atomic):
    job = far.db.halfway(lambda: far.each(5, workers=1, atomic=atomic),
                         far.there.gate(3))
    restored = server.restore(far.db)
    restored.call("resume", job)
    if not atomic:
        assert_stops(restored, job)
        assert far.there.done() == upto(3)
        restored.call("resume", job)
    restored.wait(job)
    assert far.there.done() == upto(5)


def test_resume_does_not_vouch_for_a_restore_that_followed(server, far):
    job = far.paused(3)
    first = server.restore(far.db)
    first.call("resume", job)
    assert_stops(first, job)
    second = server.restore(first)
    go_on(first, job)
    far.until_no_marks()

    second.call("resume", job)
    assert_stops(second, job)
    assert far.there.done() == upto(3)


# Another role there

def map_to(db, role):
    db.run(f"ALTER USER MAPPING FOR postgres SERVER {SERVER} "
           f"OPTIONS (SET user '{role}')")


def heir(far):
    """A new role there, with the rights of the one that is mapped."""
    return far.there.role(f"LOGIN PASSWORD '{PASSWORD}' IN ROLE {far.role}",
                          usage=False)


@pytest.mark.parametrize("renamed", [False, True])
def test_mapping_changes_while_a_commit_goes_unheard(far, renamed):
    db, admin = far.db, far.db.connect()
    other = f"{far.role}_new" if renamed else heir(far)

    def rotate():
        if renamed:
            far.there.run(f"ALTER ROLE {far.role} RENAME TO {other}")
        map_to(admin, other)

    with Proxy(far.there.cluster, LostAnswer(far, rotate)) as proxy:
        far.reach_at(proxy.port)
        job = far.each(3, workers=1)
        assert_stops(db, job)
        assert far.there.done() == [1]
        db.call("skip", job, 1)
        db.wait(job)
    assert far.there.done() == upto(3)


def test_resume_does_not_vouch_for_a_mapping_that_followed(far):
    db, job = far.db, far.paused(3)
    for _ in range(2):
        map_to(db, heir(far))
        db.call("resume", job)
        assert_stops(db, job)
    assert far.there.done() == []
    go_on(db, job)
    assert far.there.done() == upto(3)


def test_resume_after_another_refusal_vouches_for_nothing(far):
    db, there = far.db, far.there
    there.run("""CREATE TABLE items (k text COLLATE "C" PRIMARY KEY, n int);
                 INSERT INTO items VALUES ('a', 0)""")
    with db.transaction():
        job = far.call("split", "UPDATE items SET n = n + 1")
        db.call("pause", job)
    map_to(db, heir(far))
    there.run('ALTER TABLE items ALTER k TYPE text COLLATE "POSIX"')
    with raises(CANNOT_RESUME, "no longer sorts"):
        go_on(db, job)

    there.run('ALTER TABLE items ALTER k TYPE text COLLATE "C"')
    db.call("resume", job)
    assert_stops(db, job)
    assert updates(there) == {0: 1}


def test_retry_of_a_parent_does_not_vouch_for_its_child(far):
    db, admin, other = far.db, far.db.connect(), heir(far)
    child = fanout("for_each", keys(3), WORK, server=SERVER, workers=1)
    db.run(f"""CREATE PROCEDURE parent() LANGUAGE plpgsql AS $$
               DECLARE child bigint := {child};
               BEGIN COMMIT; CALL fanout.wait(child); END $$""")
    lost = LostAnswer(far, lambda: map_to(admin, other))
    with Proxy(far.there.cluster, lost) as proxy:
        far.reach_at(proxy.port)
        job = db.submit("CALL parent()", atomic=False, retries=1)
        with raises(CANNOT_RESUME, DOUBT):
            db.wait(job)
    assert (db.task(job).attempts, far.there.done()) == (2, [1])
