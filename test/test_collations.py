"""Ranges of a text key hold only under the collation that they were cut by."""

import pytest

import copies
from copies import CANNOT_RESUME
from harness import raises
from splits import GATED, updates

ROWS = 800
KINDS = pytest.mark.parametrize("kind", ["split", "copy"])


def paused(db, kind, collation='"default"'):
    """A job that is half done, over keys in which case decides the order."""
    db.run(f"""
        CREATE TABLE items (k text COLLATE {collation} PRIMARY KEY, id int,
                            n int, note text);
        INSERT INTO items SELECT substr('aBcDeFgH', g % 8 + 1, 1) || g, g, 0
        FROM generate_series(1, {ROWS}) g;
        ANALYZE items""")

    def start():
        if kind == "split":
            return db.call("split", GATED, chunk_rows=50, workers=1)
        return db.call("copy", "items", "copied", consistent=False,
                       filter=copies.GATED, chunk_bytes=4096, workers=1)

    return db.halfway(start, db.gate(405))


def progress(db, job):
    return updates(db), db.job(job).rows, db.job(job).failed


def go_on(db, job):
    db.call("resume", job)
    db.wait(job)


def assert_refused(db, job):
    """However often it is resumed."""
    before = progress(db, job)
    for _ in range(2):
        with raises(CANNOT_RESUME, "the key no longer sorts as it did",
                    hint="old collation"):
            go_on(db, job)
        assert progress(db, job) == before


def assert_finishes(db, job, kind):
    go_on(db, job)
    if kind == "split":
        assert updates(db) == {1: ROWS}
    else:
        copies.Route(db).assert_same()


def restore_with_icu(db):
    return db.server.restore(db, "LOCALE_PROVIDER icu ICU_LOCALE 'en'")


@KINDS
def test_column_is_given_another_collation_and_its_own_again(db, kind):
    job = paused(db, kind)
    db.run('ALTER TABLE items ALTER k TYPE text COLLATE "en-x-icu"')
    assert_refused(db, job)
    db.run("ALTER TABLE items ALTER k TYPE text")
    assert_finishes(db, job, kind)


@KINDS
def test_restore_goes_on_only_in_the_same_locale(server, db, kind):
    job = paused(db, kind)
    assert_refused(restore_with_icu(db), job)
    assert_finishes(server.restore(db), job, kind)


@KINDS
def test_key_with_its_own_collation_is_restored_anywhere(db, kind):
    job = paused(db, kind, '"C"')
    assert_finishes(restore_with_icu(db), job, kind)
