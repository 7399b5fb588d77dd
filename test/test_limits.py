"""The limits in docs/sql.md: the most that is allowed, and one more."""

import flows
from harness import fanout, raises

EXCEEDED = "54000"


def test_statement_size(db):
    def call(size, routine, *args):
        listed = "".join(f"{arg}, " for arg in args)
        return db.value(f"""SELECT fanout.{routine}({listed}'SELECT'
            || repeat(repeat(' ', 1024), {size // 1024 - 1})
            || repeat(' ', {size % 1024 + 1024 - 6}))""")

    most = 64 * 1024 * 1024
    with db.transaction(rollback=True):
        call(most, "submit")
    flows.define(db)
    for routine in (["submit"], ["for_each", "'SELECT 1'"], ["split"],
                    ["add_step", "'f'", "'s'"]):
        with raises(EXCEEDED, f"longer than {most} bytes"):
            call(most + 1, *routine)
    assert db.jobs() == []


def test_name(db):
    db.wait(db.submit("SELECT", name="n" * 1000))
    with raises("22023", "1000 bytes"):
        db.submit("SELECT", name="n" * 1001)


def test_arguments(db):
    def row(count):
        return "SELECT " + ", ".join(map(str, range(1, count + 1)))

    db.wait(db.for_each(row(1000), "SELECT work($1000)"))
    assert db.done() == [1000]
    with raises("54023", "1000 arguments"):
        db.for_each(row(1001), "SELECT")
    with raises("54023", "arguments"):
        db.call("create_queue", "q", "SELECT", ["int"] * 1001)


def test_steps(db):
    def add(first, last):
        db.run(f"""SELECT fanout.add_step('f', n::text, 'SELECT')
                   FROM generate_series({first}, {last}) n""")

    flows.define(db)
    add(1, 100_000)
    with db.transaction(rollback=True):
        assert db.job(flows.start(db)).tasks == 100_000
    add(0, 0)
    with raises(EXCEEDED, "100000 steps"):
        flows.start(db)


def test_nesting(db):
    db.run("""CREATE FUNCTION nest(n int) RETURNS bigint LANGUAGE plpgsql AS $$
              BEGIN
                  RETURN CASE WHEN n > 0 THEN
                      fanout.submit(format('SELECT nest(%s)', n - 1)) END;
              END $$""")
    # The first is nobody's child.
    db.wait(db.value("SELECT nest(65)"))
    with raises(EXCEEDED, "64 deep"):
        db.wait(db.value("SELECT nest(66)"))


def test_jobs_beyond_the_limit_wait_their_turn(private_server):
    db = private_server({"fanout.max_workers": "1"}).database()
    gate = db.gate()
    db.submit("SELECT work(1)")
    gate.reached()
    db.run(f"SELECT {fanout('submit', 'SELECT')} "
           "FROM generate_series(2, 3585)")
    assert db.column("SELECT id FROM fanout.jobs "
                     "WHERE waiting_for ~ 'too many jobs'") == [3585]


def test_tables_in_a_copy(db):
    def copy(count):
        db.run(f"""SELECT fanout.copy_tables(array_agg('t' || n), 'public')
                   FROM generate_series(1, {count}) n""")

    with raises("42P01"):
        copy(10_000)
    with raises("22023", "10000 names"):
        copy(10_001)
