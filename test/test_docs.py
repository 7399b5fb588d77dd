"""The examples in README.md and docs/*.md work.

A page's ```sql blocks run in order, in one psql session that stops at the
first error, on a server of its own, in a database that has only the extension.
Signatures and other text that cannot run belong in ```text blocks.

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

MUST_FAIL = r"""
\set ON_ERROR_STOP off
{sql}
\set ON_ERROR_STOP on
\echo ended with :SQLSTATE
"""


@pytest.mark.parametrize("page", PAGES)
def test_examples(private_server, page):
    text = (ROOT / page).read_text()
    script = "\n".join(
        MUST_FAIL.format(sql=example["sql"]) if example["sqlstate"]
        else example["setup"] or example["sql"]
        for example in EXAMPLE.finditer(text))

    server = private_server()
    db = server.empty_database()
    db.run("CREATE EXTENSION pg_fanout")
    output = server.program("psql", "--no-psqlrc", "--echo-errors",
                            "--set=ON_ERROR_STOP=on", db.dsn, stdin=script)

    assert (re.findall(r"^ended with (\w+)$", output, re.M)
            == re.findall(r"<!-- fails (\w+) -->", text))
