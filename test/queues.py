"""What the tests of queues share. Their queue is named q."""

from harness import WORK, fanout

# Callbacks that leave key + 100 and key + 200 in `done`.
ON_SUCCESS = "SELECT work($1 + 100)"
ON_ERROR = "SELECT work($1 + 200)"


def create(db, statement=WORK, types="{int}", **options):
    return db.call("create_queue", "q", statement, types, **options)


def enqueue(db, *args):
    return db.call("enqueue", "q", *args)


def enqueue_keys(db, last, first=1):
    """One request for each key, in one transaction. Returns the task ids."""
    return db.column("SELECT fanout.enqueue('q', n) "
                     f"FROM generate_series({first}, {last}) n")


def enqueue_in(db, delay, *args):
    run_at = db.value(f"SELECT clock_timestamp() + '{delay}'")
    return db.call("enqueue_at", "q", run_at, *args)


def prepare(db, *args):
    """Enqueue in a transaction that stays prepared, as 'held'."""
    db.run(f"BEGIN; SELECT {fanout('enqueue', 'q', *args)}; "
           "PREPARE TRANSACTION 'held'")


def until_blocked(db, connection):
    db.until(f"SELECT pg_blocking_pids({connection.pid}) <> '{{}}'")
