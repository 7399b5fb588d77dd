"""fanout report: what the page says, and that users' text stays text."""

import re
import subprocess
from html.parser import HTMLParser

import pytest

import flows
from harness import BROKEN, DEADLINE, WORK, fanout, keys

HOSTILE = ("</title></style></svg><script>x</script><img src=x onerror='y'>"
           '"&amp;{id}[%s]é')


class Page(HTMLParser):
    """A report, as its elements and the text of each of its sections."""

    def __init__(self, html):
        super().__init__()
        self.html = html
        self.elements = []
        self.sections = {"summary": ""}
        self._section = "summary"
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes)["id"]
            self.sections[self._section] = ""
        self.sections[self._section] += " " * (tag in ("td", "dt", "dd"))

    def handle_data(self, data):
        self.sections[self._section] += data

    def bars(self, state):
        """How many tasks in that state the timeline's tooltips add up to."""
        return sum(int(count.replace(",", "") or 1) for count in re.findall(
            rf"<title>(?:Task [^\n]*|([\d,]+) tasks)\n{state},", self.html))

    def lanes(self):
        return re.findall(r">([^<>]*(?:worker \d+|other))</text>", self.html)

    def steps(self, marked):
        return re.findall(rf"class='step[^']* {marked}\b[^']*'><title>(\w+)",
                          self.html)

    def chart_area(self, name):
        """The sum of a chart's values, each times its share of the time."""
        chart = self.html.split(f"<h3>{name}</h3>")[1].split("</svg>")[0]
        top = re.findall(r"class='end'[^>]*>([\d,.]+)<", chart)[-1]
        (height,) = re.findall(r"class='area \w+' d='M0 (\d+)", chart)
        levels = [1 - float(y) / int(height)
                  for y in re.findall(r"V(-?[\d.]+)h", chart)]
        return float(top.replace(",", "")) * sum(levels) / len(levels)


def run_report(db, job, dsn=None):
    return subprocess.run(
        [db.cluster.program("fanout"), "report", "--db", dsn or db.dsn,
         "--output", "-", str(job)],
        capture_output=True, encoding="utf-8", timeout=DEADLINE)


def report(db, job, dsn=None):
    """Every page is checked to be inert and to need nothing else."""
    result = run_report(db, job, dsn)
    assert result.returncode == 0, result.stderr
    page = Page(result.stdout)
    assert page.html.endswith("</html>\n")
    assert not re.search(r"[\0-\b\v-\x1f\x7f-\x9f]|url\(", page.html)
    assert not re.search(r"NaN|Infinity", page.html)
    for tag, attributes in page.elements:
        assert tag not in ("script", "img", "link", "iframe", "a")
        assert not any(re.match("on|src|href", name) for name in attributes)
    return page


def test_for_each(db):
    job = db.for_each(keys(20), WORK, workers=1, name="nightly")
    db.wait(job)
    page = report(db, job)

    assert list(page.sections) == ["summary", "timeline", "slowest"]
    for fact in (f"Job {job} nightly succeeded", "Tasks 20 Succeeded 20",
                 "workers = 1", WORK):
        assert fact in page.sections["summary"]
    assert page.lanes() == ["worker 1"]
    assert page.bars("succeeded") == 20


def test_no_tasks(db):
    job = db.for_each(keys(0), WORK)
    db.wait(job)

    assert "No task" in report(db, job).sections["timeline"]


def test_a_job_that_has_not_started(db):
    with db.transaction():
        flows.define(db, flows.DIAMOND)
        job = flows.start(db)
        db.call("pause", job)
    page = report(db, job)

    assert page.steps("pending") == ["s1", "s2", "s3", "s4"]
    assert page.steps("critical") == []
    assert "No task" in page.sections["timeline"]


def test_running(db):
    gate = db.gate()
    job = db.for_each(keys(5), WORK, workers=2)
    gate.reached(2)
    page = report(db, job)

    assert "Pending 5" in page.sections["summary"]
    assert "Waiting for locks" in page.sections["summary"]
    assert page.lanes() == ["worker 1", "worker 2"]
    assert page.bars("running") == 2


def test_a_common_failure_does_not_hide_a_rare_one(db):
    db.break_keys(*range(1, 61))
    job = flows.ended(db, db.for_each(keys(70), f"{WORK}, 1 / ($1 - 70)"))
    page = report(db, job)

    for fact in ("failed: 61", f"{BROKEN} this key is broken: 1",
                 "It is listed as such.", f"and 55 more with {BROKEN}",
                 "22012 division by zero"):
        assert fact in page.sections["failures"]
    assert (page.bars("failed"), page.bars("succeeded")) == (61, 9)


def test_slowest_tasks_and_charts(db):
    job = db.for_each(keys(30), "SELECT pg_sleep($1 / 1000.0)", workers=3)
    db.wait(job)
    page = report(db, job)
    tasks = db.tasks(job)
    lengths = {task.id: (task.finished_at - task.started_at).total_seconds()
               for task in tasks}
    span = (max(task.finished_at for task in tasks)
            - min(task.started_at for task in tasks)).total_seconds()

    listed = re.findall(r"(\d+) succeeded", page.sections["slowest"])
    assert [lengths[int(key)] for key in listed] == sorted(
        lengths.values(), reverse=True)[:10]
    assert page.chart_area("Tasks a second") * span == pytest.approx(30, 0.02)
    assert page.chart_area("Tasks under way") * span == pytest.approx(
        sum(lengths.values()), 0.02)


@pytest.mark.parametrize("call", [("split", "UPDATE t SET n = 1"),
                                  ("copy", "t", "u")], ids=lambda c: c[0])
def test_split_and_copy_count_rows(db, call):
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int);"
           f"INSERT INTO t {keys(1500)}")
    job = db.call(*call)
    db.wait(job)
    page = report(db, job)

    assert "Rows 1,500" in page.sections["summary"]
    assert page.chart_area("Rows a second") > 0


def test_queue(db):
    job = db.call("create_queue", "q", WORK, "{int}")
    db.run("SELECT fanout.enqueue('q', n) FROM generate_series(1, 3) n")
    db.wait(job)

    assert report(db, job).bars("succeeded") == 3


def test_flow_has_the_critical_path_of_mermaid(db):
    flows.define(db, {1: [], 2: [1]})
    flows.add(db, 3, [1], "SELECT pg_sleep(0.05)")
    flows.add(db, 4, [1, 2, 3])
    flows.add(db, 5, [2], run_if="failed")
    job = flows.start(db)
    db.wait(job)
    page = report(db, job)
    drawing = db.value(f"SELECT fanout.mermaid({job})")
    names = dict(re.findall(r'(s\d+)\["(\w+)', drawing))
    (critical,) = re.findall(r"class (\S+) critical", drawing)

    assert page.steps("critical") == [names[n] for n in critical.split(",")]
    assert page.steps("skipped") == ["s5"]
    assert page.html.count("class='edge") == 6
    assert page.html.count("class='edge critical") == critical.count(",")


def test_a_large_flow_shows_its_critical_path(db):
    flows.define(db, {1: [], **{n: [1] for n in range(2, 200)}})
    job = flows.start(db)
    db.wait(job)
    page = report(db, job)

    assert len(page.steps("succeeded")) == len(page.steps("critical")) == 2
    assert "Only that path" in page.sections["flow"]


@pytest.mark.parametrize("children, lane", [(2, "job "), (15, "children, ")])
def test_children(db, children, lane):
    job = db.for_each(keys(children), flows.loop(3))
    db.wait(job)
    db.wait(db.for_each(keys(1), flows.loop(7)))  # of another family
    page = report(db, job)

    assert page.bars("succeeded") == children * 4
    assert any(name.startswith(lane) for name in page.lanes())
    assert f"{children} in all" in page.sections["children"]


def test_many_tasks_make_a_small_page(db):
    job = db.for_each(keys(30_000), "SELECT", workers=2)
    db.wait(job)
    page = report(db, job)

    assert page.bars("succeeded") == 30_000
    assert len(page.html) < 400_000


def test_text_stays_text(db):
    db.run("CREATE FUNCTION complain(t text) RETURNS void LANGUAGE plpgsql AS "
           "$$BEGIN RAISE USING MESSAGE = t, DETAIL = t, HINT = t; END$$")
    text = HOSTILE + "\x1b[2J\x9b"
    statement = f"SELECT complain($x${text}$x$)"
    db.call("create_flow", text)
    db.call("add_step", text, text, statement)
    db.call("add_step", text, "child", "SELECT " + fanout("submit", statement))
    page = report(db, flows.ended(db, db.call("start", text, name=text)))

    assert len(page.sections) == 6
    for name, section in page.sections.items():
        assert HOSTILE + "␛[2J\ufffd" in section, name


def test_a_database_in_another_encoding(server):
    with server.admin() as admin:
        admin.run("CREATE DATABASE latin TEMPLATE template0 "
                  "ENCODING LATIN1 LOCALE 'C'")
    db = server.attach("latin")
    db.run("CREATE EXTENSION pg_fanout")
    job = db.submit("SELECT 'é'")
    db.wait(job)

    assert "SELECT 'é'" in report(db, job).sections["summary"]


def test_others_jobs(db):
    job = db.for_each(keys(2), WORK)
    db.wait(job)
    stranger = db.connect(db.role())
    monitor = db.connect(db.role("LOGIN IN ROLE pg_monitor", usage=False))

    refused = run_report(db, job, stranger.dsn)
    assert (refused.returncode, refused.stdout, refused.stderr) == (
        4, "", f"fanout: job {job} does not exist\n")
    summary = report(db, job, monitor.dsn).sections["summary"]
    assert "Succeeded 2" in summary and WORK not in summary
