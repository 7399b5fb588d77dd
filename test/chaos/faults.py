"""What can go wrong."""

import contextlib
import os
import signal

from chaos.traps import MOMENTS
from tools import sandbox

HOLDER = "application_name ~ 'snapshot$'"
PROCESSES = {
    "worker": f"backend_type = 'pg_fanout worker' AND NOT {HOLDER}",
    "holder": HOLDER,
    "launcher": "backend_type = 'pg_fanout launcher'",
}


def _is_running(site):
    return sandbox.is_running(site.cluster.data)


def _was_restarting(site):
    """PostgreSQL by itself can hang if it is stopped just after a crash."""
    log = site.cluster.log.read_text(errors="replace")
    return log.rfind("; reinitializing") > log.rfind("is ready to accept")


def _signal_postmaster(site, number):
    with contextlib.suppress(OSError):
        if _is_running(site):
            os.kill(sandbox.postmaster(site.cluster.data), number)
            return True
    return False


class Faults:
    """Stopped servers and full disks stay so, until their site is revived."""

    def __init__(self, world, dice, workloads):
        self._world = world
        self._dice = dice
        self._workloads = workloads
        self.hits = []

    def deal(self):
        """Draw a fault. Its kind joins `hits` when it finds a victim."""
        home, dice = self._world.home, self._dice
        away = dice.choice(self._world.away)
        process = dice.choice([*PROCESSES, "worker"])
        site = dice.choice([home, away, away])
        side = "remote server" if site.server else "own server"
        moment = dice.choice(list(MOMENTS))
        rare = "COMMIT" in moment and dice.random() < 0.6
        steer = dice.choice(["pause", "cancel"])
        self._luck = dice.randrange(10**6)
        menu = [
            (20, f"terminate {process}", self._signal, home,
             PROCESSES[process], signal.SIGTERM),
            (6, f"kill {process}", self._signal, home, PROCESSES[process],
             signal.SIGKILL),
            (5, "terminate remote session", self._signal, away, "true",
             signal.SIGTERM),
            (2, "kill remote session", self._signal, away, "true",
             signal.SIGKILL),
            (4, f"stop {side}", self._stop, site, "fast"),
            (4, f"crash {side}", self._stop, site, "immediate"),
            (3, f"kill {side}", self._kill, site),
            (8, f"fill disk of {side}", self._fill, site),
            (5, "cut all connections", self._cut_all, away),
            (18, f"cut {moment}", self._trap, away, moment, rare, None),
            (4, "crash own server after remote COMMIT", self._trap, away,
             "after COMMIT", rare, home),
            (2, "crash remote server after COMMIT", self._trap, away,
             "after COMMIT", rare, away),
            (18, steer, self._steer, steer, "pending", "running", "paused"),
            (10, "resume", self._steer, "resume", "paused", "cancelled",
             "failed"),
            (2, "resume running", self._steer, "resume", "running"),
            (2, "drop_job", self._steer, "drop_job", "running", "paused",
             "cancelled", "failed"),
        ]
        weights = [weight for weight, *_ in menu]
        (_, kind, deal, *arguments), = dice.choices(menu, weights)
        deal(lambda victim: self._hit(kind, victim), *arguments)

    def _hit(self, kind, victim):
        self._world.note(f"{kind}: {victim}")
        self.hits.append(kind)

    def _pick(self, choices):
        """Choose without the dice, as the choices depend on timing."""
        return choices[self._luck % len(choices)] if choices else None

    def _signal(self, hit, site, condition, number):
        pid = self._pick(site.db.column(
            f"SELECT pid FROM {site.sessions()} WHERE {condition}"))
        if pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
                hit(f"{pid} at {site.name}")

    def _stop(self, hit, site, mode):
        if _is_running(site):
            hit(site.name)
            try:
                site.cluster.stop(mode)
            except RuntimeError:  # another fault may have stopped it first
                if _is_running(site) and not _was_restarting(site):
                    raise
                site.cluster.stop("immediate")

    def _kill(self, hit, site):
        if _signal_postmaster(site, signal.SIGKILL):
            hit(site.name)

    def _fill(self, hit, site):
        if site.disk and _is_running(site):
            site.disk.fill()
            hit(site.name)

    def _cut_all(self, hit, site):
        if site.db.column(f"SELECT pid FROM {site.sessions()}"):
            site.proxy.cut()
            hit(site.name)

    def _trap(self, hit, site, moment, rare, crashed):
        def spring():
            if not crashed or _signal_postmaster(crashed, signal.SIGQUIT):
                hit(f"{site.name}, at a rare step" if rare else site.name)

        site.traps.set(moment, rare, spring)

    def _steer(self, hit, action, *states):
        db = self._world.home.db
        job = self._pick([job for job in db.jobs()
                          if job.state in states and not job.parent])
        if job:
            self._workloads[job.name].steer(db, action, job.id)
            hit(f"job {job.id}, {job.name}")
