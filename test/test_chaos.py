"""A short chaos run, and that its checker catches what we plant."""

import random

import pytest

from chaos import checker
from chaos.rounds import Round, Tally, play
from chaos.workloads import Copy, ForEach, NotAtomic
from chaos.world import World


@pytest.fixture(scope="module")
def world():
    with World() as world:
        yield world


def findings(world, workload, plant, **options):
    """The kinds of finding in a round with no fault but the SQL `plant`."""
    def create(usual=workload.create):
        usual()
        world.home.db.run(plant)

    workload.create = create
    calm = Round(world, [workload], random.Random(0), Tally(), **options)
    try:
        return {finding.kind for finding in calm.play(faults=0)}
    finally:
        calm.clear()


def on_insert(workload, condition, action):
    return f"""
        CREATE FUNCTION {workload.name}.planted() RETURNS trigger
        LANGUAGE plpgsql AS $$ BEGIN {action}; RETURN NEW; END $$;
        CREATE TRIGGER planted BEFORE INSERT ON {workload.table} FOR EACH ROW
            WHEN ({condition} AND pg_trigger_depth() = 0)
            EXECUTE FUNCTION {workload.name}.planted()"""


@pytest.fixture
def small(world):
    workload = ForEach(world, world.home)
    workload.size = 3
    return workload


def test_lost_effect_is_caught(world, small):
    plant = on_insert(small, "NEW.key = 2", "RETURN NULL")
    assert findings(world, small, plant) == {"lost"}


def test_doubled_effect_is_caught(world, small):
    plant = on_insert(small, "NEW.key = 2",
                      f"INSERT INTO {small.table} VALUES (2)")
    assert findings(world, small, plant) == {"doubled"}


def test_resume_excuses_one_repeat_of_an_interrupted_task(world):
    db, loose = world.home.db, NotAtomic(world, world.home)
    loose.size = 3
    loose.create()
    db.run(on_insert(loose, "NEW.key = 2", "PERFORM gate(2)"))
    gate = db.gate(2)
    job = db.value(f"SELECT {loose.submission()}")
    db.terminate(*gate.reached())
    gate.discard()
    db.wait(job, raise_error=False)
    loose.steer(db, "resume", job)
    db.wait(job)

    def findings_after_repeating(key):
        db.run(f"INSERT INTO {loose.table} VALUES ({key})")
        return [finding.detail for finding in checker.effects(loose)]

    assert findings_after_repeating(2) == []
    assert findings_after_repeating(1) == ["1, such as [1]"]
    assert findings_after_repeating(2) == ["2, such as [1, 2]"]
    db.call("drop_job", job)
    loose.remove()


def test_hang_is_caught(world, small):
    plant = on_insert(small, "NEW.key = 2", "PERFORM pg_sleep(600)")
    assert findings(world, small, plant, patience=1) == {"hang"}


def test_unexplained_error_is_caught(world, small):
    plant = on_insert(small, "NEW.key = 2", "PERFORM flaky(1)")
    assert findings(world, small, plant) == {"error"}


def test_copy_of_no_single_moment_is_caught(world):
    copy = Copy(world, [world.east], [world.home], "new")
    plant = on_insert(copy, "NEW.id = 500", "NEW.version = 1")
    assert "stray" in findings(world, copy, plant)


def test_leftover_is_caught(world, small):
    plant = f"CREATE TABLE {small.name}.effect_fanout_1 ()"
    assert "leftover" in findings(world, small, plant, patience=3)


def test_short_run(world):
    tally = Tally()
    assert play(world, seed=1, faults=12, tally=tally) == [], world.diary
    assert tally.faults.total() >= 12
