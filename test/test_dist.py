"""The source archive, and the version that each kind of package states."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tools.stage import CHECKOUT, PG_CONFIG

META = json.loads((CHECKOUT / "META.json").read_text())


def make(directory, *arguments):
    return subprocess.run(
        ["make", "-C", directory, f"PG_CONFIG={PG_CONFIG}", "PG=", *arguments],
        capture_output=True, text=True)


@pytest.fixture
def unpacked(tmp_path):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("the archive is made from a git checkout")
    result = make(CHECKOUT, "dist", f"DISTDIR={tmp_path}")
    assert result.returncode == 0, result.stderr
    (archive,) = tmp_path.iterdir()
    shutil.unpack_archive(archive, tmp_path)
    return Path(str(archive).removesuffix(".tar.gz"))


@pytest.mark.parametrize("extension", ["pg_fanout", "pg_fanout_oracle"])
def test_meta_agrees_with_the_control_file(extension):
    entry = META["provides"][extension]
    (version,) = re.findall(r"default_version = '(.*)'",
                            (CHECKOUT / entry["file"]).read_text())
    assert entry["version"] == META["version"] == f"{version}.0"
    assert (CHECKOUT / entry["docfile"]).is_file()


def test_archive_has_what_the_build_needs(unpacked):
    result = make(unpacked, "--dry-run", "install")
    assert result.returncode == 0, result.stderr
    for product in ("pg_fanout.so", "pg_fanout_oracle--", "man1/fanout.1"):
        assert product in result.stdout
    sources = subprocess.check_output(
        ["git", "ls-tree", "-r", "--name-only", "HEAD", "src", "cli"],
        cwd=CHECKOUT, text=True).split()
    assert sources and all((unpacked / name).is_file() for name in sources)
    assert not list(unpacked.rglob("*.o"))


@pytest.mark.parametrize("file", ["META.json", "debian/changelog",
                                  "oracle/pg_fanout_oracle.control"])
def test_dist_refuses_another_version(unpacked, file):
    path = unpacked / file
    path.write_text(re.sub(r"\d+\.\d+", "0.0", path.read_text()))
    result = make(unpacked, "dist")
    assert result.returncode != 0
    assert f"{file} does not have" in result.stderr


def test_an_older_compiler_is_refused_by_name(unpacked):
    result = make(unpacked, "CC=gcc -U__GNUC__ -D__GNUC__=15")
    assert result.returncode != 0
    assert "needs GCC 16 or later" in result.stderr
    assert not list(unpacked.rglob("*.o"))
