"""Exactly once on a `server`, whatever fails around the commit there."""

import contextlib
import threading

import pytest

import flows
from harness import DEADLINE, WORK, keys, raises, until, upto
from proxy import Cut, Proxy
from remotes import SERVER, LostAnswer, Remote
from splits import BUMP, make_items, updates

pytest_plugins = ["remotes"]

SIDES = pytest.mark.parametrize("from_server", [False, True],
                                ids=["request", "answer"])


class ForEach:
    def __init__(self, far, tasks):
        self.far, self.tasks = far, tasks

    def start(self, **named):
        return self.far.for_each(keys(self.tasks),
                                 "INSERT INTO done VALUES ($1)", **named)

    def assert_once(self, job):
        assert self.far.there.done() == upto(self.tasks)
        assert self.far.db.job(job).rows == self.tasks


class Split:
    def __init__(self, far, tasks, statement=BUMP, chunk_rows=10):
        self.far, self.rows = far, 10 * tasks
        self.statement, self.chunk_rows = statement, chunk_rows
        make_items(far.there, self.rows)

    def start(self, **named):
        return self.far.call("split", self.statement,
                             chunk_rows=self.chunk_rows, **named)

    def assert_once(self, job):
        assert updates(self.far.there) == {1: self.rows}
        assert self.far.db.job(job).rows == self.rows


KINDS = pytest.mark.parametrize("kind", [ForEach, Split])


def is_commit(message):
    """The client's COMMIT, or the server's word that it was done."""
    kinds = "C" if message.from_server else "PQ"
    return message.kind in tuple(kinds) and b"COMMIT" in message.body


class Sweep:
    """Cuts a connection at one message after another, in one direction.

    The first cut is at a commit. The second is one message after a later
    commit, and so on for `points` messages, or until that is the next commit.
    A commit is let through between cuts, so that they hit different tasks.
    `crash` is called while the message is held.
    """

    def __init__(self, from_server, crash=lambda: None, points=None):
        self._from_server = from_server
        self._crash = crash
        self._points = points
        self._lock = threading.Lock()
        self._commits = 0
        self._passed = {}  # by connection, messages since the chosen commit
        self.cuts = 0
        self.finished = False

    def __call__(self, message):
        with self._lock:
            if self._is_due(message):
                self._crash()
                self._commits, self._passed = 0, {}
                self.cuts += 1
                self.finished = (self.cuts == self._points or
                                 self.cuts > 1 and is_commit(message))
                raise Cut
        return [message]

    def _is_due(self, message):
        if self.finished or message.from_server != self._from_server:
            return False
        if message.connection in self._passed:
            self._passed[message.connection] += 1
        elif is_commit(message):
            self._commits += 1
            if self._commits > 1:
                self._passed[message.connection] = 0
        return self._passed.get(message.connection) == self.cuts


class Stall:
    """Holds one commit, and what follows it in that direction."""

    def __init__(self, from_server, after=0):
        self._from_server = from_server
        self._to_pass = after
        self.reached = threading.Event()
        self.released = threading.Event()

    def __call__(self, message):
        if (message.from_server == self._from_server and is_commit(message)
                and not self.reached.is_set()):
            self._to_pass -= 1
            if self._to_pass < 0:
                self.reached.set()
                self.released.wait(DEADLINE)
        return [message]

    def until_reached(self):
        until(self.reached.is_set, "a commit")


@contextlib.contextmanager
def disturbed(far, edit, start, **named):
    """Start a job whose tasks, but not whose submit, go through `edit`."""
    with Proxy(far.there.cluster) as proxy:
        far.reach_at(proxy.port)
        with far.db.transaction():
            job = start(**named)
            proxy.edit = edit
        yield job


def finish(work, job):
    work.far.db.wait(job)
    work.assert_once(job)
    work.far.until_no_marks()


@pytest.fixture
def private_far(private_server, private_db):
    """Either side may be crashed. Neither writes WAL until it has to."""
    lazy = {"synchronous_commit": "off", "wal_writer_delay": "10s"}
    private_db.server.set("wal_writer_delay", "10s")
    return Remote(private_db, private_server(lazy, preload=False, tcp=True))


@KINDS
@SIDES
def test_connection_is_cut_at_every_message(far, kind, from_server):
    work, sweep = kind(far, 200), Sweep(from_server)
    with disturbed(far, sweep, work.start, workers=1) as job:
        finish(work, job)
    assert sweep.finished and sweep.cuts > 5


@KINDS
@pytest.mark.parametrize("side", ["db", "there"])
def test_crash_at_every_message_of_the_commit(private_far, kind, side):
    victim = getattr(private_far, side)
    work = kind(private_far, 60)

    def crash():
        victim.cluster.restart("immediate")

    # Parse, Bind, Describe, Execute and Sync; then CommandComplete,
    # ReadyForQuery and whatever answers the next task.
    requests, answers = Sweep(False, crash, 5), Sweep(True, crash, 3)

    def edit(message):
        return (answers if requests.finished else requests)(message)

    with disturbed(private_far, edit, work.start, workers=1) as job:
        until(lambda: answers.finished, "the last crash", 2 * DEADLINE)
        victim.reconnect()
        finish(work, job)


@KINDS
def test_commit_arrives_while_the_next_attempt_runs(far, kind):
    work, stall = kind(far, 4), Stall(from_server=False)
    with disturbed(far, stall, work.start, workers=1) as job:
        stall.until_reached()
        far.db.terminate(*far.db.column("SELECT pid FROM fanout.workers"))
        far.until_blocked()
        stall.released.set()
        finish(work, job)


@KINDS
@pytest.mark.parametrize("action", ["cancel", "pause"])
def test_job_is_stopped_before_it_hears_of_a_commit(far, kind, action):
    db = far.db
    work, stall = kind(far, 4), Stall(from_server=True, after=1)
    with disturbed(far, stall, work.start, workers=1) as job:
        stall.until_reached()
        db.call(action, job)
        if action == "pause":
            db.terminate(*db.column("SELECT pid FROM fanout.workers"))
        else:  # The mark of the task that was heard of goes.
            (marks,) = far.mark_tables()
            far.there.until(f"SELECT count(*) <= 1 FROM {marks}")
        db.until_job(job, "workers = 0")
        stall.released.set()
        db.call("resume", job)
        finish(work, job)


@SIDES
def test_range_is_halved_after_its_commit_was_lost(far, from_server):
    work, stall = Split(far, 4), Stall(from_server)
    with disturbed(far, stall, work.start, workers=1, timeout="400 ms") as job:
        stall.until_reached()
        if from_server:
            far.db.until_job(job, "succeeded > 0")
        else:
            far.until_blocked()
        stall.released.set()
        finish(work, job)


@pytest.mark.parametrize("loss", ["worker", "crash"])
def test_ranges_are_sized_anew_after_a_commit_was_lost(private_far, loss):
    db = private_far.db
    work = Split(private_far, 150, f"{BUMP}, note = pg_sleep(0.0005)::text",
                 chunk_rows=None)
    stall = Stall(from_server=True, after=1)
    with disturbed(private_far, stall, work.start, workers=2) as job:
        stall.until_reached()
        if loss == "crash":
            db.restart("immediate")
        else:
            db.terminate(*db.column("SELECT pid FROM fanout.workers"))
        stall.released.set()
        finish(work, job)


def test_step_whose_commit_was_lost(far):
    db = far.db
    flows.define(db)
    for n in upto(3):
        flows.add(db, n, upto(n - 1), server=SERVER)
    lost = []

    def edit(message):
        if (message.from_server and is_commit(message) and not lost
                and far.there.connect().done() == [1, 2]):
            lost.append(message)
            raise Cut
        return [message]

    with disturbed(far, edit, lambda: flows.start(db)) as job:
        db.wait(job)
    assert lost and (far.there.done(), far.there.attempts()) == (upto(3), 3)


def test_two_databases_with_the_same_job_ids(server, far):
    other = server.database()
    far.define_in(other)
    gate = far.there.gate(2)
    first = far.each(2, workers=1)
    gate.reached()
    second = other.for_each(keys(1), WORK, server=SERVER)
    other.wait(second)
    gate.open()
    far.db.wait(first)
    assert (first, far.there.done()) == (second, [1, 1, 2])


def test_line_is_not_run_again_after_a_commit_was_lost(far):
    db, admin = far.db, far.db.connect()
    lost = LostAnswer(far, lambda: admin.call("cancel", job))
    with Proxy(far.there.cluster, lost) as proxy:
        far.reach_at(proxy.port)
        job = far.paused(3, workers=1)
        db.call("resume", job)
        db.until_job(job, "state = 'cancelled' AND workers = 0 "
                     "AND NOT tidying")
        assert (db.job(job).succeeded, far.there.done()) == (0, [1])
        with raises("42710", hint="resume"):
            far.each(3, workers=1)
        db.call("resume", job)
        db.wait(job)
    assert far.there.done() == upto(3)
