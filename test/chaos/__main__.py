"""python3 -m chaos: see `make chaos` in docs/failures.md."""

import argparse
import shutil
import sys
import time

from chaos.rounds import Tally, play
from chaos.world import World
from tools.stage import CHECKOUT


def keep_logs(world, seed):
    kept = CHECKOUT / "build" / "chaos" / str(seed)
    kept.mkdir(parents=True, exist_ok=True)
    for site in world.sites:
        shutil.copy(site.cluster.log, kept / f"{site.name}.log")
    (kept / "faults.log").write_text("\n".join(world.diary) + "\n")
    print(f"The logs are in {kept}.")


def run(seed, faults, tally):
    """Return what was found, and keep the servers' logs unless all is well."""
    with World() as world:
        if not world.home.disk:
            print("No disk is filled, since no tmpfs can be mounted.")
        try:
            findings = play(world, seed, faults, tally)
        except Exception:
            keep_logs(world, seed)
            raise
        if findings:
            print(*findings, sep="\n")
            keep_logs(world, seed)
    return findings


def main():
    parser = argparse.ArgumentParser(prog="chaos")
    parser.add_argument("--faults", type=int, default=100, help="for a seed")
    parser.add_argument("seeds", type=int, nargs="*",
                        default=[int(time.time())])
    arguments = parser.parse_args()
    tally = Tally()
    failed = False
    for seed in arguments.seeds:
        print(f"Seed {seed}", flush=True)
        failed |= bool(run(seed, arguments.faults, tally))
    print(tally)
    return failed


if __name__ == "__main__":
    sys.exit(main())
