"""A round: the storm, the calm, and the verdict."""

import itertools
import random
import time
from collections import Counter
from statistics import mean

from chaos import checker, source
from chaos.faults import Faults
from chaos.workloads import Copy, of_all_kinds
from chaos.world import despite_faults

PATIENCE = 60  # seconds without faults, after which a job counts as hanging
STOPPED = ("paused", "cancelled", "failed")
REFUSED = "55000"  # the job's state has changed since we looked


class Tally:
    """What a run has done."""

    def __init__(self):
        self.faults = Counter()
        self.rounds = self.jobs = self.effects = 0
        self.unfinished = []  # jobs, as each fault was drawn

    def __str__(self):
        lines = [f"{count:6} {kind}"
                 for kind, count in sorted(self.faults.items())]
        return "\n".join([*lines, (
            f"{self.faults.total():6} faults in {self.rounds} rounds, with "
            f"{mean(self.unfinished or [0]):.0f} jobs unfinished on average; "
            f"{self.jobs} jobs and {self.effects} effects checked")])


class Round:
    def __init__(self, world, workloads, dice, tally, patience=PATIENCE):
        self._world = world
        self._workloads = {each.name: each for each in workloads}
        self._dice = dice
        self._tally = tally
        self._patience = patience
        self._succeeded = set()
        self._findings = []

    def play(self, faults):
        """Deal about so many faults, and return the findings."""
        source.create(self._world)
        for workload in self._workloads.values():
            workload.create()
        with source.being_written(self._world, self._dice):
            self._storm(faults)
            self._world.note("calm")
            for site in self._world.sites:
                site.until_up()
            ended = self._within_patience(self._finish)
        if ended:
            self._judge()
        else:
            self._findings += checker.hangs(self._world.home.db)
        self._findings += checker.logs(self._world)
        self._tally.rounds += 1
        return list(dict.fromkeys(self._findings))

    def clear(self):
        db = self._world.home.db
        for job in self._jobs().values():
            db.call("drop_job", job.id, force=True)
        for workload in self._workloads.values():
            workload.remove()

    def _storm(self, count):
        dice = self._dice
        faults = Faults(self._world, dice, self._workloads)
        # Jobs start at different times, so that faults meet all their stages.
        starts = {name: dice.choice([0, dice.randrange(count + 1)])
                  for name in self._workloads}
        unfinished = 0
        for turn in itertools.count():
            with despite_faults():
                jobs = self._jobs()
                unfinished = len(jobs.keys() - self._succeeded)
                due = [name for name in self._missing(jobs)
                       if starts[name] <= turn]
                self._submit(due)
                unfinished += len(due)
                self._feed(jobs)
            if len(faults.hits) >= count or turn > count and not unfinished:
                break
            time.sleep(dice.uniform(0, 0.2))
            with despite_faults(REFUSED):
                faults.deal()
            self._tally.unfinished.append(unfinished)
            for site in self._world.sites:
                if dice.random() < 0.5:
                    site.revive()
        for site in self._world.away:
            site.traps.clear()
        self._tally.faults.update(faults.hits)

    def _jobs(self):
        """The workloads' jobs by name. Notes what is wrong with them."""
        db = self._world.home.db
        jobs = {job.name: job for job in db.jobs() if not job.parent}
        succeeded = {name for name in jobs if jobs[name].state == "succeeded"}
        for name in self._succeeded - succeeded:
            if not self._workloads[name].dropped:
                self._findings.append(checker.Finding(
                    "lost", name, "the job had been shown as succeeded"))
        self._succeeded = succeeded
        self._findings += checker.failures(db)
        return jobs

    def _missing(self, jobs):
        return [name for name, workload in self._workloads.items()
                if name not in jobs and not workload.dropped]

    def _submit(self, names):
        for name in names:
            with despite_faults():
                call = self._workloads[name].submission()
                job = self._world.home.db.value(f"SELECT {call}")
                self._world.note(f"submit: job {job}, {name}")

    def _feed(self, jobs):
        for name in jobs:
            with despite_faults(*self._workloads[name].refusals):
                self._workloads[name].feed(self._world.home.db)

    def _finish(self):
        """Do what an operator would; say whether all jobs have succeeded."""
        db, jobs = self._world.home.db, self._jobs()
        self._submit(missing := self._missing(jobs))
        for name, job in jobs.items():
            with despite_faults(REFUSED):
                if job.state in STOPPED:
                    self._world.note(f"resume {job.state} job {job.id}")
                    self._workloads[name].steer(db, "resume", job.id)
                elif job.state != "succeeded":
                    self._workloads[name].finish(db, job.id)
        return not missing and self._succeeded == jobs.keys()

    def _judge(self):
        if not self._within_patience(
                lambda: not any(checker.leftovers(self._world))):
            self._findings += checker.leftovers(self._world)
        for name, workload in self._workloads.items():
            whole = name in self._succeeded
            # A copy that was dropped is of no one moment, or has no target.
            if whole or not isinstance(workload, Copy):
                self._findings += checker.effects(workload, whole)
                self._tally.jobs += 1
                self._tally.effects += workload.actual().total()

    def _within_patience(self, condition):
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline:
            with despite_faults():
                if condition():
                    return True
            # A server whose disk was full may only now be giving up.
            for site in self._world.sites:
                site.revive()
            time.sleep(0.1)
        return False


def play(world, seed, faults, tally):
    """Play rounds until so many faults have hit, or one has findings."""
    goal = tally.faults.total() + faults
    for number in itertools.count(1):
        if (left := goal - tally.faults.total()) <= 0:
            return []
        world.note(f"round {number}")
        dice = random.Random(f"{seed}/{number}")
        each = Round(world, of_all_kinds(world, dice), dice, tally)
        if findings := each.play(min(left, dice.randint(10, 40))):
            return findings
        each.clear()
