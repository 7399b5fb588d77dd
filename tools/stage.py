"""A private installation of PostgreSQL that has this checkout's pg_fanout.

The server finds its libraries and extensions relative to its own executable.
So a copy of it, in a tree of links laid out like the real installation, sees
whatever `make install DESTDIR=...` has put there.

If $SANITIZER_REPORTS names a directory, as under `make sanitize`, the
extension is built with the sanitizers, and they write their reports there.
"""

import fcntl
import functools
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tools import sandbox

CHECKOUT = Path(__file__).resolve().parent.parent
USUAL = "pg_config"
PG_CONFIG = os.environ.get("PG_CONFIG") or USUAL

# These look for their files, or for one another, beside their real path.
RELOCATED = ("postgres", "initdb", "pg_ctl")

SANITIZER_REPORTS = os.environ.get("SANITIZER_REPORTS")

# Fortified calls of memcpy() and its kin would bypass AddressSanitizer.
SANITIZER_FLAGS = ("-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
                   " -fno-omit-frame-pointer -Wp,-U_FORTIFY_SOURCE")


def _directory(pg_config: str, name: str) -> Path:
    output = subprocess.check_output([pg_config, f"--{name}"], text=True)
    return Path(output.strip())


def _sources(directory: Path, ignored: list[str]) -> Iterator[Path]:
    for entry in directory.iterdir():
        if entry.name.startswith(".") or any(map(entry.match, ignored)):
            continue
        yield from _sources(entry, ignored) if entry.is_dir() else [entry]


def _link_sources(tree: Path) -> None:
    """Fill a directory with links to the checkout, but not to its products."""
    ignored = [str(CHECKOUT) + line if line.startswith("/") else line
               for line in (CHECKOUT / ".gitignore").read_text().split()]
    for link in list(tree.rglob("*")):
        if link.is_symlink() and not link.exists():
            link.unlink()
    for source in _sources(CHECKOUT, ignored):
        link = tree / source.relative_to(CHECKOUT)
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(source, link.parent))


def _install_extension(pg_config: str, destdir: Path) -> None:
    """Build in the checkout, or under build/ for any but the usual server."""
    variant = []
    options = [f"DESTDIR={destdir}", f"PG_CONFIG={pg_config}", "PG="]
    if pg_config != USUAL:
        home = _directory(pg_config, "bindir").parent
        variant.append(str(home).replace("/", "-")[1:])
    if SANITIZER_REPORTS:
        variant.append("sanitize")
        options.append(f"COPT={SANITIZER_FLAGS}")
    build = CHECKOUT / "build" / "-".join(variant)
    build.mkdir(parents=True, exist_ok=True)

    with open(build / "stage.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if variant:
            _link_sources(build)
        sandbox.run("make", "-C", build if variant else CHECKOUT,
                    f"-j{os.cpu_count() or 1}", "install", *options,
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


def _preload_sanitizer(program: Path) -> None:
    """Wrap the server in a script, as AddressSanitizer must be loaded first.

    The server leaves its memory to exit(), so leaks are not looked for. GCC's
    UndefinedBehaviorSanitizer writes only to the server's log; it then aborts,
    which makes AddressSanitizer write a report.
    """
    runtime = subprocess.check_output(
        ["gcc", "-print-file-name=libasan.so"], text=True).strip()

    # This library starts it. Otherwise some other library's constructor does,
    # by a malloc() inside gettext, and the two deadlock. It also holds the
    # options that are read late, when process titles have replaced the
    # environment.
    starter = program.with_name("sanitizer.so")
    both = f"abort_on_error=1:log_path={SANITIZER_REPORTS}/report"
    starter.with_suffix(".c").write_text(
        f'const char *__ubsan_default_options(void) {{ return "{both}"; }}')
    sandbox.run("gcc", "-shared", "-fsanitize=address", "-Wl,-z,initfirst",
                starter.with_suffix(".c"), "-o", starter, as_server=False)

    command = shlex.join([
        "env", f"LD_PRELOAD={runtime} {starter}",
        f"ASAN_OPTIONS={both}:handle_abort=1:detect_leaks=0:"
        "detect_stack_use_after_return=0:allocator_may_return_null=1",
        str(program.rename(program.with_suffix(".real")))])
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)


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
def _build(pg_config: str) -> Path:
    suffix = "" if pg_config == PG_CONFIG else "-other"
    prefix = sandbox.root() / f"prefix{suffix}"
    real = {name: _directory(pg_config, name)
            for name in ("bindir", "sharedir", "pkglibdir", "libdir")}
    mirror = {name: prefix / path.relative_to("/")
              for name, path in real.items()}

    # Links come last, so that nothing is ever written through one.
    sandbox.run("mkdir", "-p", *mirror.values(), as_server=False)
    _install_extension(pg_config, prefix)
    for name in RELOCATED:
        shutil.copy(real["bindir"] / name, mirror["bindir"])
    for name in ("sharedir", "pkglibdir"):
        _repoint(mirror["bindir"] / "postgres", real[name], mirror[name])
    if SANITIZER_REPORTS:
        _preload_sanitizer(mirror["bindir"] / "postgres")
    for name in real:
        _link_missing(real[name], mirror[name])

    link = sandbox.root() / f"bin{suffix}"
    link.symlink_to(mirror["bindir"])
    return link


def bindir(pg_config: str = PG_CONFIG) -> Path:
    """Build the installation, once, and return where its programs are."""
    return _build(pg_config)


def extensions() -> Path:
    """Where the installation has control files and scripts."""
    bindir()
    share = _directory(PG_CONFIG, "sharedir").relative_to("/")
    return sandbox.root() / "prefix" / share / "extension"
