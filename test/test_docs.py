"""The examples and links in README.md and docs/*.md work.

A page's ```sql blocks run in order, in one psql session that stops at the
first error, on a server of its own, in a database that has only the extension.
No task may fail meanwhile with a SQLSTATE that the page does not name.

Signatures and output belong in ```text blocks. The `fanout` commands are run
by test_cli_embedded.py, and the one ```pgsql block by test_cron.py.

Two HTML comments, which readers do not see, add to that:

    <!-- setup SQL -->      runs the SQL, which may span lines, at that point
    <!-- fails 22012 -->    the last statement of the block right below must
                            fail with this SQLSTATE
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [str(page.relative_to(ROOT)) for pattern in ("README.md", "docs/*.md")
         for page in sorted(ROOT.glob(pattern))]

EXAMPLE = re.compile(
    r"<!-- setup\s(?P<setup>.*?)-->|"
    r"(<!-- fails (?P<sqlstate>\w{5}) -->\s*)?```sql\n(?P<sql>.*?)```", re.S)
BLOCK = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.S | re.M)

MUST_FAIL = r"""
{first}
\set ON_ERROR_STOP off
{last}
\set ON_ERROR_STOP on
\echo ended with :SQLSTATE
"""


def script_of(example):
    if not example["sqlstate"]:
        return example["setup"] or example["sql"]
    *first, last = re.split(r"(?<=;)\n+(?=\S)", example["sql"])
    return MUST_FAIL.format(first="\n".join(first), last=last)


@pytest.mark.parametrize("page", PAGES)
def test_examples(private_server, page):
    text = (ROOT / page).read_text()
    script = "\n".join(map(script_of, EXAMPLE.finditer(text)))

    server = private_server()
    db = server.empty_database()
    db.run("CREATE EXTENSION pg_fanout")
    output = server.program("psql", "--no-psqlrc", "--echo-errors",
                            "--set=ON_ERROR_STOP=on", db.dsn, stdin=script)

    assert (re.findall(r"^ended with (\w+)$", output, re.M)
            == re.findall(r"<!-- fails (\w+) -->", text))

    # Some examples do not wait for their jobs.
    db.until("SELECT count(*) = 0 FROM fanout.jobs WHERE pending > 0 "
             "AND state IN ('pending', 'running') "
             "AND waiting_for IS DISTINCT FROM 'pause_when'")
    for task in db.rows("SELECT * FROM fanout.tasks WHERE state = 'failed'"):
        assert task.error_code in text, task


@pytest.mark.parametrize("page", PAGES)
def test_no_sql_is_left_out(page):
    for language, block in BLOCK.findall((ROOT / page).read_text()):
        if language != "sql" and "cron.schedule" not in block:
            assert not re.search(r"^ *[A-Z]{2,} [^;]*;$", block, re.M), block


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    here = ROOT / page
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)",
                                   here.read_text()):
        there = here.parent / path if path else here
        assert there.exists(), path
        assert not anchor or anchor in anchors(there), f"{path}#{anchor}"
