"""Run the benchmarks: each module here whose run() yields Figures.

Arguments choose modules (queue) or single measurements in them (queue.rate).
A missed target is reported. Only a wrong result, which raises, fails the run.
"""

import importlib
import inspect
import os
import pkgutil
import sys

import bench
from bench.measure import CORES, HEADING


def main(names: list[str]) -> None:
    modules = {
        info.name: importlib.import_module(f"bench.{info.name}")
        for info in pkgutil.iter_modules(bench.__path__)
        if not info.name.startswith("_")}
    wholes = {name: module.run for name, module in modules.items()
              if hasattr(module, "run")}
    runs = wholes | {
        f"{name}.{part}": function
        for name in wholes for part, function in vars(modules[name]).items()
        if inspect.isgeneratorfunction(function) and part != "run"}
    if unknown := set(names) - set(runs):
        sys.exit(f"no benchmark {', '.join(unknown)}: try {', '.join(runs)}")

    print(f"{CORES} cores, load average {os.getloadavg()[0]:.1f}")
    for name in names or wholes:
        print(f"\n{name}\n{HEADING}", flush=True)
        for figure in runs[name]():
            print(figure, flush=True)


main(sys.argv[1:])
