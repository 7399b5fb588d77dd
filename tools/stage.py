"""A private installation of PostgreSQL that has this checkout's pg_fanout.

The server finds its libraries and extensions relative to its own executable.
So a copy of it, in a tree of links laid out like the real installation, sees
whatever `make install DESTDIR=...` has put there.
"""

import fcntl
import functools
import os
import shutil
import subprocess
from pathlib import Path

from tools import sandbox

CHECKOUT = Path(__file__).resolve().parent.parent
PG_CONFIG = os.environ.get("PG_CONFIG") or "pg_config"

# These look for their files, or for one another, beside their real path.
RELOCATED = ("postgres", "initdb", "pg_ctl")


def _directory(name: str) -> Path:
    output = subprocess.check_output([PG_CONFIG, f"--{name}"], text=True)
    return Path(output.strip())


def _install_extension(destdir: Path) -> None:
    build = CHECKOUT / "build"
    build.mkdir(exist_ok=True)
    with open(build / "stage.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        sandbox.run(
            "make", "-C", CHECKOUT, f"-j{os.cpu_count() or 1}", "install",
            f"DESTDIR={destdir}", f"PG_CONFIG={PG_CONFIG}", "with_llvm=no",
            as_server=False)


def _repoint(program: Path, real: Path, mirror: Path) -> None:
    """Change a built-in path that conda has padded with zeros.

    Its builds cannot find their files by relative path: the installer writes
    absolute ones into them, so we do the same to our copy. Other builds have
    no such padding, and are left as they are.
    """
    width = len(bytes(mirror)) + 64
    old, new = (bytes(path).ljust(width, b"\0") for path in (real, mirror))
    program.write_bytes(program.read_bytes().replace(old, new))


def _link_missing(real: Path, mirror: Path) -> None:
    """Link to all that the mirror lacks, except an installed pg_fanout."""
    if mirror.is_symlink() or real.name.startswith("pg_fanout"):
        return
    if not mirror.exists():
        mirror.symlink_to(real)
    elif mirror.is_dir() and real.is_dir():
        for entry in real.iterdir():
            _link_missing(entry, mirror / entry.name)


@functools.cache
def bindir() -> Path:
    """Build the installation, once, and return where its programs are."""
    prefix = sandbox.root() / "prefix"
    real = {name: _directory(name)
            for name in ("bindir", "sharedir", "pkglibdir", "libdir")}
    mirror = {name: prefix / path.relative_to("/")
              for name, path in real.items()}

    # Links come last, so that nothing is ever written through one.
    sandbox.run("mkdir", "-p", *mirror.values(), as_server=False)
    _install_extension(prefix)
    for name in RELOCATED:
        shutil.copy(real["bindir"] / name, mirror["bindir"])
    for name in ("sharedir", "pkglibdir"):
        _repoint(mirror["bindir"] / "postgres", real[name], mirror[name])
    for name in real:
        _link_missing(real[name], mirror[name])

    link = sandbox.root() / "bin"
    link.symlink_to(mirror["bindir"])
    return link
