"""Private, throw-away PostgreSQL servers that have this checkout's pg_fanout.

    with Cluster({"max_worker_processes": "32"}) as cluster:
        psycopg.connect(cluster.dsn())

$PG_CONFIG chooses the PostgreSQL build. Nothing is installed on the system.
"""

from __future__ import annotations

import contextlib
import functools
import shutil
import socket
from pathlib import Path

from tools import sandbox, stage

Settings = dict[str, str]


@functools.cache
def _template(pg_config: str) -> Path:
    data = sandbox.new_directory() / "data"
    sandbox.run(
        stage.bindir(pg_config) / "initdb", "-D", data, "--no-sync",
        "--username=postgres", "--encoding=UTF8", "--locale=C.UTF-8",
        "--auth-local=trust", "--auth-host=scram-sha-256")
    return data


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _quote(value: str) -> str:
    """Quote a value for postgresql.conf or for a connection string."""
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


class Cluster:
    """A server that `with` starts, and afterwards stops and removes.

    It trusts its private socket in the directory `host`. With `tcp` it also
    listens on 127.0.0.1, where it asks for passwords. Without `preload` the
    extension's files are there, but not in shared_preload_libraries.
    """

    def __init__(self, settings: Settings | None = None, preload: bool = True,
                 tcp: bool = False, *, pg_config: str = stage.PG_CONFIG,
                 _backup_of: str | None = None) -> None:
        self._pg_config = pg_config
        self._directory = sandbox.new_directory()
        self._tcp = tcp
        self.host = str(self._directory)
        self.port = _free_port() if tcp else 5432
        self.data = self._directory / "data"
        self.log = self._directory / "server.log"

        if _backup_of:
            self._run("pg_basebackup", "-d", _backup_of, "--no-sync",
                      "--checkpoint=fast", "--write-recovery-conf")
        else:
            sandbox.run("cp", "-a", _template(pg_config), self.data)
            if preload:
                self.configure({"shared_preload_libraries": "pg_fanout"})
        sandbox.run("touch", self.log)
        self.configure({
            "unix_socket_directories": self.host,
            "listen_addresses": "127.0.0.1" if tcp else "",
            "port": str(self.port),
            **(settings or {}),
        })

    def __enter__(self) -> Cluster:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self) -> None:
        """Start, unless running, and wait until connections are accepted."""
        if sandbox.is_running(self.data):
            return
        try:
            self._run("pg_ctl", "start", "--log", self.log)
        except RuntimeError as error:
            tail = self.log.read_text(errors="replace")[-4000:]
            raise RuntimeError(f"{error}\n{tail}") from None

    def stop(self, mode: str = "fast") -> None:
        """Stop, if running. The mode "immediate" amounts to a crash."""
        if sandbox.is_running(self.data):
            self._run("pg_ctl", "stop", "--mode", mode)

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def close(self) -> None:
        """Stop the server and remove its files."""
        self.stop("immediate")
        shutil.rmtree(self._directory, ignore_errors=True)

    def configure(self, settings: Settings) -> None:
        """Append to postgresql.conf. The caller reloads or restarts."""
        with open(self.data / "postgresql.conf", "a") as conf:
            for name, value in settings.items():
                print(f"{name} = {_quote(value)}", file=conf)

    def dsn(self, dbname: str = "postgres", user: str = "postgres") -> str:
        """A connection string for the private socket."""
        return (f"host={self.host} port={self.port} "
                f"dbname={_quote(dbname)} user={_quote(user)}")

    def standby(self, name: str = "standby",
                settings: Settings | None = None) -> Cluster:
        """A streaming standby that inherits our settings, not yet started."""
        source = f"{self.dsn()} application_name={_quote(name)}"
        return Cluster(settings, tcp=self._tcp, _backup_of=source)

    def promote(self) -> None:
        self._run("pg_ctl", "promote")

    def upgrade(self, old: Cluster) -> None:
        """Stop both servers, and take the old one's data by pg_upgrade."""
        old.stop()
        self.stop()
        with contextlib.suppress(RuntimeError):  # on by default since 18
            self._run("pg_checksums", "--disable", "--no-sync")
        try:
            sandbox.run(
                "env", "-C", self._directory, self.program("pg_upgrade"),
                "-b", old.program(""), "-d", old.data, "-B", self.program(""),
                "-D", self.data, "--username=postgres", "--no-sync")
        except RuntimeError as error:
            causes = [line for log in self.data.glob("pg_upgrade*/*/log/*")
                      for line in log.read_text(errors="replace").splitlines()
                      if "ERROR:" in line or "FATAL:" in line]
            raise RuntimeError("\n".join([str(error), *causes])) from None

    def program(self, name: str) -> Path:
        """The path of psql, pg_dump or another program of this build."""
        return stage.bindir(self._pg_config) / name

    def _run(self, program: str, *arguments: str | Path) -> None:
        sandbox.run(self.program(program), "-D", self.data, *arguments)
