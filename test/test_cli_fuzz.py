"""Damaged command lines, and text that would steer a terminal.

Command.finish looks for the password and for control characters. A seed
decides a case, and SEEDS=n in the environment tries more of them.
"""

import os
import re
from random import Random

import psycopg
import pytest
from psycopg import pq

from commands import CONNECTION, SECRET, USAGE, Command
from harness import fanout

SEEDS = int(os.environ.get("SEEDS", 50))

CONTROLS = [*"\a\b\t\n\r\v\f\x1b\x7f\x85\x9b\u2028\u2029\u202e\u2066",
            "\x1b[2J", "\x1b]0;x\a", "\r\n"]
PLAIN = [*"é漢😀\"'\\ x", "%s", "%n", "\\u001b"]
# Bytes that are no UTF-8: stray, cut short, overlong, a surrogate, too large
INVALID = [os.fsdecode(data) for data in (
    b"\x9b", b"\xff", b"\xc2", b"\xe2\x80", b"\xf0\x9f\x98", b"\xc0\x9b",
    b"\xed\xa0\x80", b"\xf4\x90\x80\x80")]
MARKS = [*"@:/?&=%,[]#'\"\\ ", "%40", "%2F", "%00", "%zz", "://", "password=",
         "x", "y" * 300]


def scraps(random, choices, most=3):
    return "".join(random.choices(choices, k=random.randint(0, most)))


def stays_at(url, host, port):
    """Does libpq refuse it, or take it to no other place than this?"""
    try:
        parsed = pq.Conninfo.parse(os.fsencode(url))
    except psycopg.OperationalError:
        return True
    given = {option.keyword.decode(): os.fsdecode(option.val)
             for option in parsed if option.val is not None}
    return (given.get("host", host), given.get("port", port)) == (
        host, port) and not {"hostaddr", "service"} & set(given)


def exit_code(command, words, host, port):
    """Whatever the words leave open, this is the only place to connect to."""
    process = command.start(*words, env={
        "PGHOST": host, "PGPORT": port, "PGHOSTADDR": "", "FANOUT_DB": "none"})
    print(ascii(words))
    return command.finish(process, code=None).returncode


@pytest.mark.parametrize("shape", [
    "postgresql://nobody:{password}@/none?host={host}&port={port}",
    "postgres://nobody:{password}@?host={host}&port={port}",
    "postgresql:///none?user=nobody&password={password}",
    "postgresql://nobody@/none?password={password}&host={host}&port={port}",
    "user=nobody password={password} host={host} port={port}",
    "user=nobody password='{password}' host={host} port={port}"])
def test_passwords_that_are_not_escaped(server, shape):
    """The server quotes the role or database that it was asked for."""
    command, codes = Command(), set()
    place = {"host": str(server.cluster.host),
             "port": str(server.cluster.port)}
    for seed in range(SEEDS):
        random = Random(seed)
        choices = random.choice([MARKS, MARKS, CONTROLS + PLAIN + INVALID])
        url = shape.format(**place, password=SECRET.join(
            scraps(random, choices) for _ in range(2)))
        if stays_at(url, **place):
            codes.add(exit_code(command, ["jobs", "--db", url], **place))
    assert codes == {USAGE, CONNECTION}


def test_options(tmp_path):
    """No server is at the socket, so no line gets further than connecting."""
    command, codes = Command(), set()
    place = {"host": str(tmp_path), "port": "5432"}
    options = {
        name: re.findall(r"^  (--\S+)", command.run(name, "--help").out, re.M)
        for name in ["split", "each", "copy", "jobs", "resume", "doctor"]}
    values = ["1", "-1", "9" * 30, "-", "--", "a,b", "SELECT", "-- c\nx",
              f"postgresql://u:{SECRET}@/d?host={tmp_path}",
              f"host={tmp_path} password={SECRET}"]
    for seed in range(6 * SEEDS):
        random = Random(seed)
        words = [random.choice(list(options))]
        for option in random.choices(options[words[0]],
                                     k=random.randint(0, 3)):
            junk = scraps(random, MARKS + CONTROLS + PLAIN + INVALID)
            value = random.choice([*values, junk, junk])
            if stays_at(value, **place):
                words += random.choice([
                    [option, value], [option, value], [f"{option}={value}"],
                    [option], [value], [option[:-1] + junk, value],
                    [f"{option[1:]}={value}"]])
        if random.random() < 0.1:
            random.shuffle(words)
        codes.add(exit_code(command, words, **place))
    assert codes == {0, USAGE, CONNECTION}
    assert not list(command.state.iterdir())


def test_bytes_of_a_wrong_word():
    command = Command()
    for seed in range(SEEDS):
        word = scraps(Random(seed), CONTROLS + PLAIN + INVALID, 8)
        assert 'unknown command "x' in command.error(f"x{word}", code=USAGE)


def test_text_from_the_server(db):
    """It is harmless as text, and keeps its meaning as JSON."""
    command, env = Command(), {"FANOUT_DB": db.dsn}
    db.run("""CREATE FUNCTION complain(text) RETURNS void LANGUAGE plpgsql AS
              $$ BEGIN RAISE '%', $1 USING DETAIL = $1, HINT = $1; END $$""")
    names = {}
    for seed in range(SEEDS // 10):
        name = f"job{seed}" + scraps(Random(seed), CONTROLS + PLAIN, 12)
        keys = psycopg.sql.quote(name * 20)
        job = db.value("SELECT " + fanout(
            "for_each", f"SELECT {keys}", "SELECT complain($1)", name=name))
        db.wait(job, raise_error=False)
        names[job] = name
        assert f"job{seed}" in command.run("show", job, env=env).out
    table = command.run("jobs", "--all", env=env).out
    assert len(table.splitlines()) == len(names) + 1
    assert names == {job["id"]: job["name"]
                     for job in command.json("jobs", "--all", env=env)}
