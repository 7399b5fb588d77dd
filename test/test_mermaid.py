"""fanout.mermaid draws a flow or a run."""

import re

import pytest

from harness import raises

NODE = re.compile(r'^    (s\d+)\["([^"<]*)(?:<br>([^"]*))?"\](?::::\w+)?$')
EDGE = re.compile(r"^    (s\d+) (\S+) (s\d+)$")
WORD_JOINER = "#8288;"

ODD_NAMES = [
    'say "hi"', "it's", "a]b[c", "(a)", "{a}", "a|b", "#35;", "a;b", "&amp;",
    "%% comment", "%%{init: {}}%%", "`code`", "**bold**", "_a_", "1. one",
    "<b>bold</b>", "<br>", "a --> b", "end", "subgraph x", "direction TB",
    "style a:#f00;", "fa:fa-car", "$$x$$", "a\\nb", "    indented", "s1",
    "größe 日本語 🙂", "\ufb02°°60¶ß", "a\u2028b"]


class Chart:
    """What a flowchart shows, by the names of its steps."""

    def __init__(self, text):
        head, *lines = text.split("\n")
        assert head == "flowchart TD"
        names = {}
        self.notes, self.edges, self.critical = {}, {}, []
        for line in lines:
            if node := NODE.match(line):
                assert re.fullmatch(r"([\w -]|#\d+;)+", node[2])
                names[node[1]] = re.sub(
                    r"#(\d+);", lambda code: chr(int(code[1])),
                    node[2].replace(WORD_JOINER, ""))
                self.notes[names[node[1]]] = node[3]
            elif edge := EDGE.match(line):
                self.edges[names[edge[1]], names[edge[3]]] = edge[2]
            elif path := re.match(r"    class (\S+) critical$", line):
                self.critical = [names[id] for id in path[1].split(",")]
            else:
                assert re.fullmatch(r"    classDef \w+ \S+", line)
        self.states = {name: note and note.split(",")[0]
                       for name, note in self.notes.items()}


def draw(db, flow_or_job):
    return Chart(db.call("mermaid", flow_or_job))


def step(db, name, statement="SELECT 1", **options):
    db.call("add_step", "f", name, statement, **options)


@pytest.fixture
def db(db):
    db.call("create_flow", "f")
    return db


def test_definition(db):
    assert db.call("mermaid", "f") == "flowchart TD"
    step(db, "load_a")
    step(db, "load b")
    step(db, "merge", after=["load_a", "load b"])
    step(db, "alert", after=["merge"], run_if="failed")
    step(db, "tidy", after=["merge"], run_if="always")

    assert db.call("mermaid", "f").split("\n    ") == [
        "flowchart TD", 's1["alert"]', 's2["load b"]', 's3["load_a"]',
        's4["merge"]', 's5["tidy"]', "s4 -.->|failed| s1", "s2 --> s4",
        "s3 --> s4", "s4 -.->|always| s5"]


def test_cycle_and_unknown_parent_are_drawn(db):
    step(db, "a", after=["b", "typo"])
    step(db, "b", after=["a", "typo"])

    chart = draw(db, "f")
    assert chart.states == {"a": None, "b": None, "typo": "undefined"}
    assert set(chart.edges) == {
        ("a", "b"), ("b", "a"), ("typo", "a"), ("typo", "b")}


def test_names_stay_text(db):
    for name in ODD_NAMES:
        step(db, name)
    step(db, "a\r\n\tb\x1b\x7f\x85", after=ODD_NAMES)
    job = db.call("start", "f", workers=1)
    db.wait(job)

    for flow_or_job in "f", job:
        assert set(draw(db, flow_or_job).edges) == {
            (name, "a␍␊␉b␛\ufffd\ufffd") for name in ODD_NAMES}
        assert not re.search("direction TB|#36;#36;|#92;n|#58;fa-|\ufb02#176;",
                             db.call("mermaid", flow_or_job))


def test_states_of_a_run(db):
    step(db, "good")
    step(db, "bad", "SELECT 1 / 0")
    step(db, "after bad", after=["bad"])
    step(db, "held", "SELECT gate()")
    step(db, "after held", after=["held"])
    step(db, "parent", "SELECT fanout.submit('SELECT gate()')")
    gate = db.gate()
    job = db.call("start", "f")
    db.call("drop_step", "f", "good")  # the run keeps its definition
    gate.reached(2)
    db.until_job(job, "pending = 3")

    chart = draw(db, job)
    assert chart.states == {
        "good": "succeeded", "bad": "failed", "after bad": "skipped",
        "held": "running", "after held": "pending", "parent": "waiting"}
    assert {name for name, note in chart.notes.items()
            if re.search(r", [\d.]+ m?s$", note)} == {
        "good", "bad", "held", "parent"}


def test_critical_path_is_the_chain_that_took_longest(db):
    step(db, "first")
    step(db, "quick", after=["first"])
    step(db, "slow", "SELECT gate()", after=["first"])
    step(db, "last", after=["quick", "slow"])
    step(db, "unused", after=["last"], run_if="failed")
    gate = db.gate()
    job = db.call("start", "f")
    gate.reached()
    db.until("""SELECT now() - slow.started_at
                       > quick.finished_at - quick.started_at
                FROM fanout.tasks slow, fanout.tasks quick
                WHERE (slow.label, quick.label) = ('slow', 'quick')""")
    assert draw(db, job).critical == ["first", "slow"]
    gate.open()
    db.wait(job)

    chart = draw(db, job)
    assert chart.critical == ["first", "slow", "last"]
    assert {edge for edge, arrow in chart.edges.items() if arrow == "==>"} == {
        ("first", "slow"), ("slow", "last")}


def test_run_that_has_not_begun_has_no_critical_path(db):
    step(db, "a")
    with db.transaction():
        chart = draw(db, db.call("start", "f"))
    assert (chart.notes, chart.critical) == ({"a": "pending"}, [])


def test_durations(db):
    assert db.column("""
        SELECT fanout_store.duration_text(unnest(
            '{0, 0.9999, 1.25, 59.99, 60, 3599.9, 3600, 100000}'::float8[]))
        """) == ["0 ms", "999 ms", "1.2 s", "59.9 s", "1 min 0 s",
                 "59 min 59 s", "1 h 0 min", "27 h 46 min"]


def test_large_graph(db):
    db.run("""SELECT fanout.add_step('f', n::text, 'SELECT 1', ARRAY(
                  SELECT generate_series(greatest(n - 2, 1), n - 1)::text))
              FROM generate_series(1, 10000) n""")
    with db.transaction(rollback=True):
        for chart in draw(db, "f"), draw(db, db.call("start", "f")):
            assert (len(chart.notes), len(chart.edges)) == (10000, 19997)


def test_refusals(db):
    for argument, sqlstate in [
            ("'nothing'", "42704"), ("12345", "42704"),
            (db.submit("SELECT 1"), "42809"),
            ("NULL::text", "22004"), ("NULL::bigint", "22004")]:
        with raises(sqlstate):
            db.run(f"SELECT fanout.mermaid({argument})")


def test_each_role_draws_its_own(db):
    step(db, "ours")
    ours = db.call("start", "f")
    user = db.connect(db.role())
    for flow_or_job in "f", ours:
        with raises("42704"):
            draw(user, flow_or_job)

    user.call("create_flow", "f")
    step(user, "theirs")
    theirs = user.call("start", "f")
    assert list(draw(db, "f").notes) == ["ours"]
    for chart in draw(user, "f"), draw(user, theirs), draw(db, theirs):
        assert list(chart.notes) == ["theirs"]


def test_search_path_has_no_say(db):
    step(db, "a")
    expected = db.call("mermaid", "f")
    db.run("""CREATE FUNCTION cardinality(float8[]) RETURNS int RETURN 1 / 0;
              CREATE FUNCTION quote_ident(name) RETURNS text RETURN 'nobody';
              SET search_path = public, pg_catalog""")
    db.run("DISCARD PLANS")
    assert db.call("mermaid", "f") == expected
