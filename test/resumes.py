"""What the tests of interrupted copies share."""

from copies import CHECK, ROWS, items

# Touches the first block, which is copied by half way, and the last one.
CHANGE = f"""
    UPDATE items SET n = n + 1 WHERE id IN (1, {ROWS});
    DELETE FROM items WHERE id IN (2, {ROWS - 1});
    INSERT INTO items {items(1001, 1050)}"""


def prepare(route, *extra):
    route.make_items()
    route.make_target(CHECK, *extra)


def versions(route):
    """For each id in the target, the transaction that put it there."""
    return dict(route.target.rows("SELECT id, xmin::text FROM copied"))


def copied_again(route, before):
    now = versions(route)
    return {id for id in before if now.get(id) != before[id]}


def assert_finished(route, job, source="items"):
    route.db.wait(job)
    route.assert_same(source)
    assert route.db.job(job).rows == route.count()
