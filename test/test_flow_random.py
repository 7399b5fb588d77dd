"""Random graphs, failures and crashes against a model, and racing joins."""

from collections import Counter
from random import Random

import pytest

from flows import add, counts, define, ended, names, start, states
from harness import fanout, upto

STEPS = 40


class Model:
    """A random flow, and what its run must have done so far."""

    def __init__(self, random):
        # Parents have lower numbers than their followers.
        self.parents = {
            n: random.sample(range(1, n), min(n - 1, random.randrange(4)))
            for n in upto(STEPS)}
        self.run_if = {
            n: random.choice(["succeeded"] * 4 + ["always", "failed"])
            for n in self.parents}
        self.states = {}
        self.done = Counter()

    def run(self, broken):
        """Decide the steps that have no state. Returns those that run."""
        ran = []
        for n in sorted(self.parents.keys() - self.states.keys()):
            before = {self.states[parent] for parent in self.parents[n]}
            if {"succeeded": before <= {"succeeded"},
                    "failed": "failed" in before,
                    "always": True}[self.run_if[n]]:
                ran.append(n)
                self.states[n] = "failed" if n in broken else "succeeded"
                self.done[n] += n not in broken
            else:
                self.states[n] = "skipped"
        return ran

    def resume(self, named):
        for n, parents in self.parents.items():
            if (n in named or self.states[n] == "failed"
                    or any(parent not in self.states for parent in parents)):
                del self.states[n]


def define_like(db, model, random):
    """Each row of `done` also records the keys that its step could see."""
    db.run("""CREATE FUNCTION seen() RETURNS int[]
              RETURN ARRAY(SELECT key FROM done);
              ALTER TABLE done ADD seen int[] DEFAULT seen()""")
    define(db)
    for n in random.sample(upto(STEPS), STEPS):
        statement = f"SELECT work({n}), pg_sleep({random.random() / 200})"
        if random.random() < 0.2:
            statement = "SELECT " + fanout("submit", statement)
        add(db, n, model.parents[n], statement, run_if=model.run_if[n])


def check(db, job, model, ran):
    assert states(db, job) == model.states
    assert db.done() == sorted(model.done.elements())
    total = Counter(model.states.values())
    assert counts(db, job) == (
        STEPS, total["succeeded"], total["failed"], total["skipped"], 0)
    assert db.job(job).state == ("failed" if total["failed"] else "succeeded")
    latest = dict(db.rows(
        "SELECT key, seen FROM done ORDER BY cardinality(seen)"))
    for n in ran:
        if model.states[n] == "succeeded":
            for parent in model.parents[n]:
                assert latest[n].count(parent) == model.done[parent]


def play(db, seed, disaster):
    """Run, and resume until nothing fails, with a disaster in each round."""
    random = Random(seed)
    model = Model(random)
    define_like(db, model, random)
    job = None
    for failures in (8, 4, 0):
        broken = random.sample(upto(STEPS), failures)
        db.break_keys(*broken)
        if job:
            named = random.sample(upto(STEPS), random.randrange(3))
            model.resume(named)
        ran = model.run(broken)
        gate = db.gate(random.choice(ran))
        if job:
            db.call("resume", job, steps=names(named))
        else:
            job = start(db, workers=random.choice([None, 1, 3]))
        disaster(db, *gate.reached())
        db.terminate(gate.pid)  # opens it, unless a crash already has
        check(db, ended(db, job), model, ran)
        if "failed" not in model.states.values():
            break


def terminate_workers(db, _):
    db.terminate(*db.backends("worker"))


@pytest.mark.parametrize("seed", range(3))
def test_failures(db, seed):
    play(db, seed, lambda db, pid: None)


@pytest.mark.parametrize("seed", range(3, 6))
def test_terminated_workers(db, seed):
    play(db, seed, terminate_workers)


@pytest.mark.parametrize("seed, disaster", [
    (6, lambda db, pid: db.kill(pid)),
    (7, lambda db, pid: db.restart("immediate")),
], ids=["killed worker", "immediate"])
def test_crashes(private_db, seed, disaster):
    play(private_db, seed, disaster)


@pytest.mark.parametrize("ending, run_if", [
    ("", "succeeded"), ("; SELECT 1 / 0", "failed"),
], ids=["succeeding", "failing"])
def test_parents_that_end_together(db, ending, run_if):
    """Five hundred pairs, each of which meets just before it ends."""
    db.run("""
        CREATE FUNCTION meet() RETURNS void LANGUAGE plpgsql AS $$
        DECLARE
            ticket bigint := nextval('attempts');
        BEGIN
            WHILE ticket % 2 = 1 AND ticket = last_value FROM attempts LOOP
            END LOOP;
        END $$""")
    define(db)
    add(db, 0, [], "SELECT")
    db.run(f"""
        SELECT fanout.add_step('f', side || n, 'SELECT meet(){ending}',
                               ARRAY['s' || n - 1])
        FROM generate_series(1, 500) n, unnest('{{a, b}}'::text[]) side;
        SELECT fanout.add_step('f', 's' || n,
                               format('INSERT INTO done VALUES (%s)', n),
                               ARRAY['a' || n, 'b' || n], run_if => '{run_if}')
        FROM generate_series(1, 500) n""")
    ended(db, start(db))
    assert db.done() == upto(500)
