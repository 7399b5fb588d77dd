"""split leaves what the single statement leaves or, where allowed, refuses.

split_cases_more.toml says what a case consists of.
"""

import json
import tomllib
from pathlib import Path

import pytest

pytest_plugins = ["splits"]

CHUNK_ROWS = 200
OPTIONS = ("relation", "key", "independent")


def load_cases():
    here = Path(__file__).parent
    cases = {case["name"]: case for case in
             json.loads((here / "split_cases.json").read_text("utf-8"))}
    more = tomllib.loads((here / "split_cases_more.toml").read_text("utf-8"))
    for expect in ("same", "same-or-refused"):
        for name, case in more[expect].items():
            assert name not in cases
            scripts = [more["parts"][part] for part in case.get("parts", [])]
            setup = "\n".join([*scripts, case.get("setup", "")])
            cases[name] = case | {"expect": expect, "setup": setup}
    return cases


CASES = load_cases()


@pytest.mark.parametrize("name", CASES)
def test_case(server, make_twins, name):
    case = CASES[name]
    if "before" in case and server.version() >= case["before"]:
        pytest.skip("this version of PostgreSQL does not allow the setup")
    options = {option: case[option] for option in OPTIONS if option in case}
    job = make_twins(case["setup"]).compare(
        case["statement"], case["expect"] != "same", chunk_rows=CHUNK_ROWS,
        **options)
    if case["expect"] == "same" and job.rows > 2 * CHUNK_ROWS:
        assert job.tasks > 1
