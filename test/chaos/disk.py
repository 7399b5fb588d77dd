"""A small file system for a server's data, which can be filled."""

import contextlib
import os
import shutil

from tools import sandbox

SIZE = "384m"


class Disk:
    """A tmpfs over the data directory of a cluster that has yet to start."""

    def __init__(self, data):
        self._data = data
        self._ballast = data / "ballast"

    @classmethod
    @contextlib.contextmanager
    def under(cls, data):
        """Yields None if this user may not mount one."""
        files = data.rename(data.with_name("unmounted"))
        data.mkdir()
        try:
            sandbox.run("mount", "-t", "tmpfs", "-o", f"size={SIZE}", "tmpfs",
                        data, as_server=False)
        except RuntimeError:
            files.replace(data)
            yield None
            return
        try:
            sandbox.run("cp", "-aT", files, data, as_server=False)
            yield cls(data)
        finally:
            sandbox.unmount(data)

    def fill(self):
        with open(self._ballast, "ab") as ballast:
            while free := shutil.disk_usage(self._data).free:
                with contextlib.suppress(OSError):  # the server took some
                    os.posix_fallocate(ballast.fileno(),
                                       ballast.seek(0, os.SEEK_END), free)

    def free(self):
        self._ballast.unlink(missing_ok=True)
