"""Flows: the critical path, the cost of a step, and large graphs."""

from collections.abc import Callable, Iterator
from random import Random
from statistics import median

from bench.for_each import check_seen, server
from bench.measure import Connection, Figure, check, seconds

Graph = dict[int, list[int]]  # the parents of steps 1..n, which come first
ROUNDS = 5


def run() -> Iterator[Figure]:
    yield from critical_path()
    yield from chain()
    yield from scale()


def define(db: Connection, graph: Graph,
           statement: Callable[[int], str]) -> float:
    """Create the flow f, and return the seconds that its steps took to add."""
    db.execute("SELECT fanout.create_flow('f')")
    return seconds(
        db, "SELECT fanout.add_step('f', step::text, statement, "
        "string_to_array(after, ',')) FROM unnest(%s::int[], %s::text[], "
        "%s::text[]) AS steps (step, statement, after)",
        list(graph), [statement(step) for step in graph],
        [",".join(map(str, parents)) for parents in graph.values()])


def typical_run(db: Connection, steps: int) -> float:
    """The median seconds from start to the end of wait."""
    elapsed = median(seconds(db, "CALL fanout.wait(fanout.start('f'))")
                     for _ in range(ROUNDS))
    check(db, "SELECT sum(succeeded) FROM fanout.jobs", ROUNDS * steps)
    return elapsed


def line(steps: int) -> Graph:
    return {1: [], **{step: [step - 1] for step in range(2, steps + 1)}}


def fan(steps: int) -> Graph:
    """One step, then all the others side by side, then their join."""
    middle = list(range(2, steps))
    return {1: [], **{step: [1] for step in middle}, steps: middle}


def mesh(steps: int) -> Graph:
    """Each step follows three of the twenty before it."""
    random = Random(1)
    return {step: random.sample(range(max(1, step - 20), step),
                                min(3, step - 1))
            for step in range(1, steps + 1)}


def critical_path() -> Iterator[Figure]:
    for shape, steps in [(fan, 14), (mesh, 40)]:
        graph, random = shape(steps), Random(1)
        naps = {step: random.randrange(50, 500) / 1000 for step in graph}
        ends: dict[int, float] = {}
        for step, parents in graph.items():
            ends[step] = naps[step] + max(map(ends.__getitem__, parents),
                                          default=0)
        with server() as (_, db):
            define(db, graph, lambda step: f"SELECT pg_sleep({naps[step]})")
            ours = typical_run(db, steps)
        path = max(ends.values())
        yield Figure(
            f"{shape.__name__} of {steps} sleeps vs its path of "
            f"{path * 1000:,.0f} ms + 2% + 50 ms",
            ours * 1000, path * 1020 + 50, "ms", at_most=1)


def chain() -> Iterator[Figure]:
    steps = 1_000
    with server() as (_, db):
        define(db, line(steps), lambda step: "SELECT")
        ours = typical_run(db, steps)
    yield Figure(f"chain of {steps:,} empty steps: time a step vs 2 ms",
                 ours / steps * 1000, 2, "ms", at_most=1)


def microseconds_a_step(graph: Graph) -> dict[str, float]:
    with server() as (_, db):
        phases = {"define": define(
            db, graph, lambda step: f"INSERT INTO seen VALUES ({step})")}
        with db.transaction():
            phases["start"] = seconds(
                db, "SELECT fanout.start('f', name => 'run')")
        phases["run"] = seconds(db, "CALL fanout.wait(fanout.job('run'))")
        check_seen(db, len(graph))
    return {phase: elapsed / len(graph) * 1e6
            for phase, elapsed in phases.items()}


def scale() -> Iterator[Figure]:
    """Edges grow as steps do. A quadratic cost would show as a ratio of 5."""
    for shape in (line, fan, mesh):
        small, large = (microseconds_a_step(shape(steps))
                        for steps in (2_000, 10_000))
        for phase in large:
            yield Figure(
                f"{shape.__name__} of 10,000 steps vs 2,000: {phase}, a step",
                large[phase], small[phase], "us", at_most=1.5)
