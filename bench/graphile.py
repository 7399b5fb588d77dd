"""Graphile Worker, a peer of the queues. It is installed under build/."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tools.cluster import Cluster
from tools.stage import CHECKOUT

VERSION = "0.18.1"
OLDEST_NODE = 26

_PREFIX = CHECKOUT / "build" / f"graphile-worker-{VERSION}"
_MODULES = _PREFIX / "node_modules"


def _install() -> None:
    node = subprocess.check_output(["node", "--version"], text=True).strip()
    if int(node[1:].split(".")[0]) < OLDEST_NODE:
        raise SystemExit(f"Node.js {OLDEST_NODE} is needed, and not {node}")

    done = _PREFIX / "installed"
    if not done.exists():
        subprocess.run(
            ["npm", "install", "--prefix", _PREFIX, "--no-save",
             "--no-package-lock", "--ignore-scripts", "--no-audit",
             "--no-fund", "--loglevel=error", f"graphile-worker@{VERSION}"],
            stdout=subprocess.DEVNULL, check=True)
        done.touch()


@contextlib.contextmanager
def worker(cluster: Cluster, goal: str) -> Iterator[None]:
    """Run graphile.js, tuned for "rate" or "latency", during the block."""
    _install()
    with subprocess.Popen(
            ["node", Path(__file__).with_suffix(".js"), cluster.host,
             str(cluster.port), goal],
            env=os.environ | {"NODE_PATH": str(_MODULES)},
            stdout=subprocess.PIPE, text=True) as node:
        try:
            assert node.stdout
            if node.stdout.readline() != "ready\n":
                raise SystemExit("Graphile Worker did not start")
            yield
        finally:
            node.kill()
