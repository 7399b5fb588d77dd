"""Run a file of SQL, or a psql prompt, on two private servers.

The local one is the embedded server of the `fanout` command, in a state folder
that is removed afterwards. It reaches the other as the foreign server
"remote". In psql, `\\connect :remote` and `\\connect :local` switch over.
"""

import argparse
import contextlib
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.cluster import Cluster
from tools.embedded import Embedded


@dataclass
class Servers:
    local: Embedded
    remote: Cluster

    def psql(self, *arguments: str | Path) -> None:
        subprocess.run(self.local.command(
            "psql", "--", "--no-psqlrc",
            f"--set=local={self.local.dsn()}",
            f"--set=remote={self.remote.dsn()}",
            f"--set=remote_host={self.remote.host}",
            f"--set=remote_port={self.remote.port}",
            *arguments), env=self.local.environment(), check=True)

    def run(self, file: Path) -> None:
        """Run a file, stopping at its first error."""
        self.psql("--quiet", "--set=ON_ERROR_STOP=on", "--pset=pager=off",
                  "--file", file)


@contextlib.contextmanager
def servers() -> Iterator[Servers]:
    with Cluster(preload=False) as remote, Embedded() as local:
        pair = Servers(local, remote)
        pair.run(Path(__file__).with_suffix(".sql"))
        yield pair


def main() -> None:
    parser = argparse.ArgumentParser(prog="demo", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    file = parser.parse_args().file
    if file and not file.exists():
        sys.exit(f"{file}: no such file")

    print("Building pg_fanout and starting two private servers.", flush=True)
    with servers() as pair:
        # From here on, Ctrl-C is for psql.
        signal.signal(signal.SIGINT, lambda *_: None)
        if file:
            pair.run(file)
        else:
            print('The other one is the foreign server "remote". '
                  "Both are removed when you quit.", flush=True)
            pair.psql()


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except RuntimeError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
