"""This checkout's `fanout` command, with a throw-away state folder."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path

from tools import sandbox, stage


class Embedded:
    """The command's embedded server. `with` keeps it running meanwhile."""

    def __init__(self, subfolder: str = "") -> None:
        self.state = Path(tempfile.mkdtemp(dir=sandbox.root()), subfolder)

    def command(self, *arguments: object) -> list[str]:
        return [str(stage.bindir() / "fanout"), *map(str, arguments)]

    def environment(self) -> dict[str, str]:
        return os.environ | {"XDG_STATE_HOME": str(self.state),
                             "FANOUT_DB": ""}

    def directory(self) -> Path:
        """Where the socket and the data are, once a command has run."""
        (directory,) = self.state.glob("fanout/*/server")
        return directory

    def is_running(self) -> bool:
        return any(self.state.glob("fanout/*/server/data/postmaster.pid"))

    def dsn(self, dbname: str = "postgres") -> str:
        return (f"host={self.directory()} port=5432 "
                f"dbname={dbname} user=postgres")

    def __enter__(self) -> Embedded:
        # A psql that waits for input, and so ends when this process does.
        self._holder = subprocess.Popen(
            self.command("psql", "--", "--no-psqlrc", "--command=\\echo",
                         "--file=-"),
            env=self.environment(), start_new_session=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout
        if not self._holder.stdout.readline():
            raise RuntimeError("the embedded server did not start")
        return self

    def __exit__(self, *exception: object) -> None:
        self._holder.communicate()
