"""What the tests of flows share. Their flow is named f.

Step n is named "s<n>", and unless told otherwise it does work(n).
"""

from harness import WORK, fanout, keys

LATE = "FO007"
DIAMOND = {1: [], 2: [1], 3: [1], 4: [2, 3]}


def names(numbers):
    return [f"s{n}" for n in numbers]


def add(db, n, after=(), statement=None, **options):
    db.call("add_step", "f", f"s{n}", statement or f"SELECT work({n})",
            names(after), **options)


def define(db, parents=None):
    """Create the flow, from the parents of each step."""
    db.call("create_flow", "f")
    for n, after in (parents or {}).items():
        add(db, n, after)


def start(db, *args, **options):
    return db.call("start", "f", *args, **options)


def ended(db, job):
    """Wait for a job to end, however it does, and return it."""
    db.until_job(job, "state IN ('succeeded', 'failed', 'cancelled')")
    return job


def states(db, job):
    """The state of each step, by its number."""
    return {int(task.label[1:]): task.state for task in db.tasks(job)}


def task_of(db, job, n):
    return db.value("SELECT task FROM fanout.run_steps "
                    f"WHERE job = {job} AND step = 's{n}'")


def counts(db, job):
    """A run's tasks: all, succeeded, failed, skipped and pending."""
    row = db.job(job)
    return row.tasks, row.succeeded, row.failed, row.skipped, row.pending


def loop(count, offset=10, **options):
    """A statement whose child job works on `count` keys after `offset`."""
    return "SELECT " + fanout(
        "for_each", keys(count), WORK.replace("$1", f"$1 + {offset}"),
        **options)
