"""The temporary directory and the account under which private servers run.

Run as a program, this file is the sweeper: a process that outlives its parent,
however that one ends, to stop its servers and remove the directory.
"""

import atexit
import functools
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def _account() -> dict[str, Any]:
    """Arguments for subprocess that drop root, which the server refuses."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def run(*command: str | Path, as_server: bool = True) -> None:
    """Run a command, showing its output only in the error if it fails."""
    result = subprocess.run(
        command, cwd="/", umask=0o022, text=True, errors="replace",
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT, **(_account() if as_server else {}))
    if result.returncode != 0:
        line = " ".join(map(str, command))
        raise RuntimeError(f"{line} failed:\n{result.stdout}")


@functools.cache
def root() -> Path:
    """This process's directory.

    The first call also drops PGHOSTADDR, PGOPTIONS and their kin from the
    environment, as they would send our clients to somebody else's server.
    """
    for name in list(os.environ):
        if re.match("PG[A-Z]", name):
            del os.environ[name]
    path = Path(tempfile.mkdtemp(prefix="fanout-"))
    path.chmod(0o711)
    sweeper = subprocess.Popen(
        [sys.executable, __file__, path], start_new_session=True,
        stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    atexit.register(sweeper.communicate)
    return path


def new_directory() -> Path:
    """A directory that only the server's account can enter."""
    path = Path(tempfile.mkdtemp(prefix="", dir=root()))
    if account := _account():
        os.chown(path, account["user"], account["group"])
    return path


def postmaster(data: Path) -> int:
    """The process that the pid file names."""
    return int((data / "postmaster.pid").read_text().split()[0])


def is_running(data: Path) -> bool:
    """Whether the pid file names a live server of this data directory."""
    try:
        pid = str(postmaster(data))
        return bytes(data) in Path("/proc", pid, "cmdline").read_bytes()
    except (OSError, IndexError):
        return False


def unmount(data: Path) -> None:
    """Remove a file system that was mounted for a data directory."""
    run("umount", "--lazy", data, as_server=False)


def _sweep(path: Path) -> None:
    sys.stdin.read()
    try:
        for data in filter(is_running, path.glob("*/data")):
            run(path / "bin/pg_ctl", "stop", "-D", data, "-m", "immediate")
    finally:
        for data in filter(Path.is_mount, path.glob("*/data")):
            unmount(data)
        shutil.rmtree(path)


if __name__ == "__main__":
    _sweep(Path(sys.argv[1]))
