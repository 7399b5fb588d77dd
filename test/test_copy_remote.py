"""A copy to another server takes effect there exactly once."""

import contextlib
import re
from threading import Event

import pytest

from copies import CHECK, GATED, ROWS, Route, items
from harness import DEADLINE, raises, until
from proxy import Cut, Proxy

# What a transaction says that loads a range, takes one out, or ends the copy.
RANGE = rb"COPY .*copied.* FROM STDIN"
UNDO = rb"DELETE FROM \S*( \S*)?copied"
FINISH = rb"RENAME TO|INSERT INTO \S*copied\b.*copied_fanout"

OLD = items(-3, -1)
CHANGE = f"""UPDATE items SET n = 1 WHERE id IN (1, {ROWS});
             DELETE FROM items WHERE id = 25"""

sides = pytest.mark.parametrize("answer", [False, True],
                                ids=["before commit", "after commit"])


class AtCommit:
    """An edit that acts once, when a transaction that said `pattern` commits.

    It acts in front of the COMMIT or, with `answer`, of the server's answer.
    """

    def __init__(self, pattern, answer, action):
        self.reached = Event()
        self._pattern = re.compile(pattern, re.DOTALL)
        self._answer = answer
        self._action = action
        self._connections = set()

    def __call__(self, message):
        said = message.is_from_client("Q") or message.is_from_client("P")
        if said and self._pattern.search(message.body):
            self._connections.add(message.connection)
        heard = message.is_from_server("C") if self._answer else said
        if (heard and re.search(rb"\bCOMMIT\b(?! DROP)", message.body) and
                message.connection in self._connections and
                not self.reached.is_set()):
            self.reached.set()
            self._action()
        return [message]


def cut():
    raise Cut


@contextlib.contextmanager
def at_commit(route, pattern, answer, action=cut):
    """Put a proxy before the target. Yields a wait for the action's start."""
    def reached():
        assert edit.reached.wait(DEADLINE), "there was no such commit"

    edit = AtCommit(pattern, answer, action)
    with Proxy(route.target.cluster, edit) as proxy:
        route.db.run("ALTER SERVER destination "
                     f"OPTIONS (SET port '{proxy.port}')")
        yield reached
        assert edit.reached.is_set(), "there was no such commit"


@contextlib.contextmanager
def held_at_commit(route, pattern, answer):
    """As at_commit(), but delays the message. Also yields its release."""
    released = Event()
    with at_commit(route, pattern, answer,
                   lambda: released.wait(DEADLINE)) as reached:
        try:
            yield reached, released.set
        finally:
            released.set()


def prepare(route, mode):
    """Return the rows to expect. No key of the target would stop a repeat."""
    route.make_items()
    if mode != "new":
        route.target.run(f"CREATE TABLE copied AS {OLD}; "
                         "GRANT ALL ON copied TO PUBLIC")
    return f"(TABLE items UNION ALL {OLD})" if mode == "append" else "items"


def assert_finished(route, job, expected="items"):
    route.db.wait(job)
    route.assert_same(expected)
    assert route.db.job(job).rows == len(route.source.rows("TABLE items"))
    route.until_tidy()


# Cut connections

@sides
@pytest.mark.parametrize("mode", ["new", "append", "replace"])
def test_cut_at_a_range(away, mode, answer):
    user = away.user()
    expected = prepare(away, mode)
    with at_commit(away, RANGE, answer):
        assert_finished(away, user.start(mode=mode), expected)


@sides
@pytest.mark.parametrize("mode", ["new", "append"])
def test_cut_while_changed_ranges_are_taken_out(away, mode, answer):
    expected = prepare(away, mode)
    with at_commit(away, UNDO, answer):
        job = away.halfway(mode=mode, filter=GATED)
        away.source.run(CHANGE)
        away.db.call("resume", job)
        assert_finished(away, job, expected)


@sides
@pytest.mark.parametrize("mode", ["new", "replace"])
def test_cut_at_the_last_commit(away, mode, answer):
    user = away.user()
    prepare(away, mode)
    with at_commit(away, FINISH, answer):
        assert_finished(away, user.start(mode=mode))


@pytest.mark.parametrize("mode", ["new", "replace"])
def test_resume_when_the_clearing_after_cancel_went_unheard(away, mode):
    prepare(away, mode)
    if mode == "new":
        away.make_target()

    def resume_and_cut():
        # It queues for the job's lock, so it comes before another clearing.
        away.db.connect().background(f"SELECT fanout.resume({job})")
        raise Cut

    with at_commit(away, rb"DELETE .*\(true OR", True,
                   resume_and_cut) as reached:
        job = away.halfway(mode=mode, filter=GATED)
        away.db.call("cancel", job)
        reached()
        away.db.until_job(job, "state <> 'cancelled'")
        assert_finished(away, job)


def test_source_that_is_down_is_waited_for(local, private_server):
    source = private_server(preload=False, tcp=True).database(extension=False)
    route = local.read_from(source)
    route.make_items()
    with route.db.transaction():
        job = route.start()
        source.cluster.stop()
    route.db.until("SELECT attempts > 4 OR state = 'failed' "
                   f"FROM fanout.tasks WHERE job = {job} AND id = 1")
    source.restart()
    assert_finished(route, job)


def test_cut_in_the_middle_of_a_range(away):
    expected = prepare(away, "append")
    away.target.run(f"ALTER TABLE copied ADD {CHECK}")
    job, gate = away.hold(mode="append", at=110)
    away.target.terminate(*gate.held())
    gate.reached()
    assert away.count("copied WHERE id BETWEEN 101 AND 120") == 0
    gate.open()
    assert_finished(away, job, expected)


@pytest.mark.parametrize("mode", ["new", "append"])
def test_cancel_takes_note_of_a_commit_that_was_never_answered(away, mode):
    """'new' must take that range out, and 'append' must not repeat it."""
    away.make_items()
    away.target.run(f"CREATE TABLE copied AS {items(1, 0)}")
    with held_at_commit(away, RANGE, answer=True) as (reached, release):
        job = away.start(mode=mode, workers=1)
        reached()
        away.db.call("cancel", job)
        away.db.until_job(job, "workers = 0")
        release()
        if mode == "new":
            away.target.until("SELECT count(*) = 0 FROM copied")
        away.db.call("resume", job)
        assert_finished(away, job)


# Crashes here

@pytest.fixture
def fragile(private_db, stock_server, request):
    """A route from a server that the test may crash, or one through it."""
    route = Route(private_db).write_to(stock_server.database(extension=False))
    if request.param == "across":
        route.read_from(stock_server.database(extension=False))
    return route


@pytest.mark.parametrize("fragile, answer", [
    ("outward", True), ("across", False)], indirect=["fragile"])
def test_crash_here_at_a_range_whose_rows_then_change(fragile, answer):
    """Without `answer`, the lost process's COMMIT arrives after the crash."""
    expected = prepare(fragile, "append")
    with held_at_commit(fragile, RANGE, answer) as (reached, release):
        job = fragile.start(mode="append", workers=1)
        reached()
        fragile.source.run(CHANGE)
        fragile.db.restart("immediate")
        until(lambda: fragile.db.job(job).state == "succeeded" or
              fragile.target.rows("SELECT FROM pg_locks WHERE NOT granted"),
              "the next attempt")
        release()
        assert_finished(fragile, job, expected)


@pytest.mark.parametrize("fragile, mode", [
    ("outward", "new"), ("across", "replace")], indirect=["fragile"])
def test_crash_here_after_the_last_commit(fragile, mode):
    prepare(fragile, mode)
    late = items(1001, 1001)
    with held_at_commit(fragile, FINISH, answer=True) as (reached, release):
        job = fragile.start(mode=mode)
        reached()
        fragile.target.run(f"INSERT INTO copied {late}")
        fragile.db.restart("immediate")
        release()
        assert_finished(fragile, job, f"(TABLE items UNION ALL {late})")


# Crashes there

@pytest.fixture
def fragile_db(private_server):
    """On a stock server whose crash loses every asynchronous commit."""
    settings = {"synchronous_commit": "off", "wal_writer_delay": "10s"}
    db = private_server(settings, preload=False, tcp=True).database(
        extension=False)
    db.run("SET synchronous_commit = on")
    return db


def test_target_crashes_in_a_range_and_after_the_end(remote, fragile_db):
    route = remote.write_to(fragile_db)
    expected = prepare(route, "append")
    route.target.run(f"ALTER TABLE copied ADD {CHECK}")
    job, _ = route.hold(mode="append")
    route.target.restart("immediate")
    route.db.wait(job)
    route.target.restart("immediate")
    assert_finished(route, job, expected)


@pytest.mark.parametrize("mode, pattern", [
    ("append", RANGE), ("replace", FINISH)], ids=["range", "last commit"])
def test_target_crashes_before_it_answers(local, fragile_db, mode, pattern):
    route = local.write_to(fragile_db)
    expected = prepare(route, mode)

    def crash():
        route.target.cluster.restart("immediate")
        restarted.set()
        cut()

    restarted = Event()
    with at_commit(route, pattern, True, crash):
        job = route.start(mode=mode)
        assert restarted.wait(DEADLINE)
        route.target.reconnect()
        assert_finished(route, job, expected)


def test_source_crashes(outward, fragile_db):
    route = outward.read_from(fragile_db)
    expected = prepare(route, "append")
    job, _ = route.hold(mode="append", filter=GATED)
    route.source.run(CHANGE)
    route.source.restart("immediate")
    assert_finished(route, job, expected)


def test_dropped_job_is_tidied_once_the_target_is_back(local, fragile_db):
    route = local.write_to(fragile_db)
    route.make_items()
    job = route.halfway(filter=GATED)
    route.target.cluster.stop()
    route.db.call("drop_job", job, force=True)
    route.target.restart()
    route.until_tidy()
    assert not route.exists()


# Marks, errors and refusals

def test_dropping_a_failed_append_clears_its_marks_only(away):
    away.make_items()
    away.make_target("CHECK (id <> 150)")
    job = away.start(mode="append", workers=1)
    with raises("23514", "copied") as caught:
        away.db.wait(job)
    assert "Failing row contains (150" in str(caught.value)
    kept = away.count()
    assert away.count(f"fanout_done_{away.writer}") >= kept // 20 > 0
    away.db.call("drop_job", job)
    away.until_tidy()
    assert away.count() == kept


def test_role_that_can_create_no_table_is_told_what_to_grant(outward):
    user = outward.user()
    prepare(outward, "append")
    outward.target.run(f"REVOKE CREATE ON SCHEMA public FROM {user.writer}")
    with raises("42501", hint=f"GRANT .*CREATE ON .* TO {user.writer}"):
        user.start(mode="append")
    assert outward.db.jobs() == []


def test_unlogged_target_is_refused(outward):
    outward.make_items()
    outward.target.run(f"CREATE UNLOGGED TABLE copied AS {items(1, 0)}")
    with raises("0A000", "unlogged"):
        outward.start()


def test_settings_of_the_target_change_no_value(away):
    away.on_both("CREATE TYPE forces_text AS (f float8)")
    away.source.run("""
        CREATE TABLE items AS SELECT 0.1::float8 + 0.2 AS f, 'é€' AS t,
            date '2020-02-03' AS d, interval '-1 day +2 hours' AS i,
            '{NULL}'::text[] AS a, xml 'text<a/>' AS x,
            ROW(pi())::forces_text AS c""")
    for setting in ("DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard",
                    "client_encoding = LATIN1", "array_nulls = off",
                    "xmloption = document", "search_path = public"):
        away.target.run(f"ALTER ROLE {away.writer} SET {setting}")
    away.copy()
    away.assert_same()


def test_foreign_table_is_written_on_its_server(outward):
    outward.make_items()
    outward.make_target()
    outward.db.run("""
        CREATE FOREIGN TABLE far (pad text, n int, id int) SERVER destination
            OPTIONS (table_name 'copied')""")
    for mode in ("new", "replace"):
        assert_finished(outward, outward.start(target="far", mode=mode,
                                               target_server=None))
