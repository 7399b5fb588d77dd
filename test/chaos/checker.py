"""Finds lost and doubled effects, odd errors, hangs and leftovers."""

import re
from typing import NamedTuple

from chaos.world import is_fault
from copies import CANNOT_RESUME, untidiness
from harness import CANCELLED, INTERRUPTED, KILLED, SET_ASIDE, TROUBLE

_FULL = re.compile("No space left on device")
_LOST_SNAPSHOTS = re.compile("times without progress")


class Finding(NamedTuple):
    kind: str
    subject: str
    detail: str

    def __str__(self):
        return f"{self.kind.upper()}: {self.subject}: {self.detail}"


def effects(workload, whole=True):
    """Unless the job's work is `whole`, it may lack any effect."""
    actual, expected = workload.actual(), workload.expected()
    lost, extra = expected - actual, actual - expected
    for kind, wrong in (
            ("lost", list(lost) if whole else []),
            ("doubled", [effect for effect in extra if effect in expected]),
            ("stray", [effect for effect in extra if effect not in expected])):
        if wrong:
            yield Finding(kind, workload.name,
                          f"{len(wrong)}, such as {sorted(wrong)[:5]}")


def failures(db):
    """The errors of failed jobs and tasks that no fault explains."""
    for job, code, message in db.rows("""
            SELECT id, error_code, error FROM fanout.jobs
            WHERE state = 'failed'
            UNION
            SELECT job, error_code, concat_ws(' ', error_message, error_detail)
            FROM fanout.tasks WHERE state = 'failed'"""):
        if not (is_fault(code) or code in (INTERRUPTED, SET_ASIDE, CANCELLED)
                or code == CANNOT_RESUME and _LOST_SNAPSHOTS.search(message)):
            yield Finding("error", f"job {job}", f"{code} {message}")


def hangs(db):
    """Every job that has not succeeded, when all have had time to."""
    for job in db.jobs():
        if job.state != "succeeded":
            tasks = [(task.id, task.state, task.error_message)
                     for task in db.tasks(job.id) if task.state != "succeeded"]
            yield Finding("hang", job.name or f"child {job.id}", (
                f"job {job.id} is {job.state}, waiting for {job.waiting_for}; "
                f"{len(tasks)} tasks are left, such as {tasks[:3]}"))


def leftovers(world):
    """What should go shortly after the last job has ended."""
    for site in world.sites:
        left = untidiness(site.db) + site.db.column(f"""
            SELECT concat_ws(' ', 'process', pid, backend_type,
                             application_name, state, wait_event)
            FROM {site.sessions()}
            WHERE backend_type <> 'pg_fanout launcher'""")
        if site is world.home:
            left += site.db.column("""
                SELECT 'job ' || id || ', untidy or dropped'
                FROM fanout_store.job WHERE untidy OR state = 'x'
                UNION
                SELECT 'tasks of job ' || job FROM fanout_store.task""")
        for thing in left:
            yield Finding("leftover", site.name, thing)


def logs(world):
    """Crashes that are not of our making, and leaks."""
    for site in world.sites:
        for line in site.log().splitlines():
            if TROUBLE.search(line) and not (
                    KILLED.search(line) or _FULL.search(line)
                    or "by signal 6" in line and _has_panicked(site)):
                yield Finding("log", site.name, line)


def _has_panicked(site):
    """A PANIC aborts its process, and is judged by its own line."""
    return "PANIC:" in site.log()
