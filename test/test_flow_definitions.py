"""Defining flows: replacing, bad input, roles, dump and restore."""

from datetime import timedelta

import pytest

from flows import DIAMOND, add, define, ended, start
from harness import PAUSED, raises, upto

COLUMNS = "step, statement, after, atomic, retries, timeout, run_if"


def steps(db):
    return db.rows(f"SELECT {COLUMNS} FROM fanout.steps ORDER BY step")


def run_steps(db, job):
    return db.rows(f"SELECT {COLUMNS} FROM fanout.run_steps "
                   f"WHERE job = {job} ORDER BY step")


def test_script_can_be_run_twice(db):
    for _ in range(2):
        define(db, DIAMOND)
    define(db)
    assert db.row("SELECT flow, owner, steps FROM fanout.flows") == (
        "f", "postgres", 4)
    db.wait(start(db))
    assert db.done() == upto(4)


def test_step_is_replaced_whole(db):
    define(db)
    add(db, 1)
    plain = steps(db)
    add(db, 1, [2, 3], "SELECT", atomic=False, retries=2, timeout="1 min",
        run_if="always")
    assert steps(db) == [("s1", "SELECT", ["s2", "s3"], False, 2,
                          timedelta(minutes=1), "always")]
    add(db, 1)
    assert steps(db) == plain


def test_drop(db):
    define(db, DIAMOND)
    db.call("drop_step", "f", "s4")
    db.wait(start(db))
    assert db.done() == upto(3)
    db.call("drop_flow", "f")
    assert db.rows("TABLE fanout.flows") == []
    define(db)
    assert steps(db) == []


def test_run_keeps_its_definition(db):
    define(db, DIAMOND)
    before, gate = steps(db), db.gate()
    job = start(db)
    gate.reached()
    add(db, 2, [], "SELECT work(-2)")
    add(db, 5)
    assert run_steps(db, job) == before
    db.call("drop_flow", "f")
    gate.open()
    db.wait(job)
    assert (db.done(), run_steps(db, job)) == (upto(4), before)
    assert db.rows("SELECT task, step FROM fanout.run_steps ORDER BY task"
                   ) == [(task.id, task.label) for task in db.tasks(job)]


def test_names_are_just_text(db):
    odd = ['a"b', "it's; --", "{x,y}", "NULL", " ", "A", "a", "a\nb\\", "%s",
           "größe", "x" * 200 + "1", "x" * 200 + "2"]
    flow = odd[1]
    db.call("create_flow", flow)
    for n, name in enumerate(odd):
        db.call("add_step", flow, name,
                f"INSERT INTO done SELECT count(*) + {n} FROM done", odd[:n])
    job = db.call("start", flow)
    db.wait(job)
    assert db.done() == [2 * n for n in range(len(odd))]
    assert sorted(task.label for task in db.tasks(job)) == sorted(odd)


def test_parent_named_twice(db):
    define(db, {1: [], 2: [1, 1]})
    db.wait(start(db))
    assert db.done() == [1, 2]


def test_bad_steps(db):
    define(db, {1: []})
    before = steps(db)
    good = {"flow": "f", "step": "s1", "statement": "SELECT"}
    for sqlstate, bad in [
            ("42601", {"statement": "SELEC"}),
            ("2D000", {"statement": "SELECT; COMMIT"}),
            ("22023", {"run_if": "sometimes"}), ("22023", {"retries": -1}),
            ("22023", {"timeout": "-1 s"}), ("22023", {"step": ""}),
            ("42704", {"flow": "g"}), ("22023", {"after": ["s0", None]}),
            *[("22004", {key: None}) for key in (*good, "atomic", "run_if")]]:
        with raises(sqlstate):
            db.call("add_step", **good | bad)
    assert steps(db) == before


def test_bad_calls(db):
    define(db)
    for sqlstate, *call in [
            ("42704", "start", "g"), ("42704", "drop_flow", "g"),
            ("42704", "drop_step", "g", "s1"),
            ("42704", "drop_step", "f", "s1"), ("22023", "create_flow", ""),
            ("22004", "create_flow", None), ("22004", "drop_flow", None),
            ("22004", "drop_step", "f", None), ("22004", "start", None),
            ("22023", "start", "f", "{}", 0)]:
        with raises(sqlstate):
            db.call(*call)
    assert db.jobs() == []


def test_unknown_parent_is_shown(db):
    define(db, DIAMOND)
    db.call("drop_step", "f", "s3")
    with raises("42704", "(?s)s4.*s3|s3.*s4"):
        start(db)
    assert db.jobs() == []


@pytest.mark.parametrize("parents, shown", [
    ({1: [1]}, "s1 -> s1"),
    ({1: [2], 2: [1]}, "s1 -> s2 -> s1|s2 -> s1 -> s2"),
    # The steps before and after the cycle are no part of it.
    ({0: [3], 1: [], 2: [1, 4], 3: [2], 4: [3], 5: [4]},
     "(?<!> )(s2 -> s3 -> s4 -> s2|s3 -> s4 -> s2 -> s3|s4 -> s2 -> s3 -> s4)"
     "(?! -)"),
])
def test_cycle_is_shown(db, parents, shown):
    define(db, parents)
    with raises("42P19", shown):
        start(db)
    assert db.jobs() == []


def test_long_chain_is_skipped_and_long_cycle_refused(db):
    define(db)
    db.run("""SET max_stack_depth = '100kB';
              SELECT fanout.add_step('f', 's' || n, 'SELECT',
                                     ARRAY['s' || n - 1])
              FROM generate_series(1, 5000) n""")
    add(db, 0, [5000])
    with raises("42P19"):
        start(db)
    add(db, 0, [], "SELECT 1 / 0")
    assert db.job(ended(db, start(db))).skipped == 5000


def test_two_deployments_at_once(db):
    other = db.connect()
    for statement in ("SELECT fanout.create_flow('f')",
                      "SELECT fanout.add_step('f', 's1', 'SELECT work(1)')"):
        with db.transaction():
            db.run(statement)
            second = other.background(statement)
        second.result()
    db.wait(start(db))
    assert db.done() == [1]


def test_each_role_has_its_own_flows(db):
    one, two = db.connect(db.role()), db.connect(db.role())
    define(one, {1: []})
    job = start(one)
    one.wait(job)
    for view in ("flows", "steps", "run_steps"):
        assert len(one.rows(f"TABLE fanout.{view}")) == 1
        assert two.rows(f"TABLE fanout.{view}") == []
    for stranger in (two, db):
        for call in (["start"], ["drop_flow"], ["drop_step", "s1"],
                     ["add_step", "s1", "SELECT"]):
            with raises("42704"):
                stranger.call(call[0], "f", *call[1:])
    with raises("42704"):
        two.call("resume", job, steps=["s1"])
    define(two, {2: []})
    two.wait(start(two))
    two.call("drop_flow", "f")
    one.wait(start(one))
    assert db.done() == [1, 1, 2]


def test_steps_run_with_the_starters_role_and_settings(db):
    role = db.role()
    db.run(f"""CREATE TABLE audit (who text, tenant text);
               GRANT INSERT ON audit TO {role}""")
    user = db.connect(role)
    define(user)
    add(user, 1, [], "INSERT INTO audit "
        "VALUES (current_user, current_setting('app.tenant'))")
    add(user, 2, [1], "TABLE audit")
    user.run("SET app.tenant = 'acme'")
    with raises("42501", "s2"):
        user.wait(start(user))
    assert db.rows("TABLE audit") == [(role, "acme")]


def test_resume_by_another_role_takes_the_owners_definition(db):
    user = db.connect(db.role())
    define(user)
    add(user, 1, [], "SELECT 1 / 0")
    job = ended(user, start(user))
    add(user, 1)
    define(db)
    add(db, 1, [], "SELECT work(-1)")
    db.call("resume", job)
    db.wait(job)
    assert db.done() == [1]


def test_dump_and_restore(server, db):
    role = db.role()
    user = db.connect(role)
    define(user, DIAMOND)
    db.break_keys(1)
    failed = ended(user, start(user))
    db.mend()
    gate = db.gate(3)
    unfinished = start(user)
    gate.reached()
    user.until_job(unfinished, "succeeded = 2")
    before = steps(user)

    restored = server.restore(db)
    user = restored.connect(role)
    assert steps(user) == run_steps(user, unfinished) == before
    with raises(PAUSED):
        user.wait(unfinished)
    for job in (unfinished, failed):
        user.call("resume", job)
        user.wait(job)
    user.wait(start(user))
    assert restored.done() == sorted(upto(4) * 3)
    user.call("create_flow", "new")
    assert user.rows("SELECT flow, steps FROM fanout.flows ORDER BY flow"
                     ) == [("f", 4), ("new", 0)]


def test_flows_of_a_dropped_role_are_removed(private_db):
    db = private_db
    role = db.role()
    define(db, {1: []})
    define(db.connect(role), {1: [], 2: [1]})
    db.run(f"DROP OWNED BY {role}; DROP ROLE {role}")
    db.restart()
    db.until("SELECT count(*) = 1 FROM fanout.flows")
    assert db.value("SELECT count(*) FROM fanout_store.step") == 1
