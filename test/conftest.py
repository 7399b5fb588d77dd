"""Fixtures. Each of them fails its test if the server logs a crash or leak."""

import contextlib

import pytest

pytest.register_assert_rewrite("harness")

from harness import Server  # noqa: E402
from tools.cluster import Cluster  # noqa: E402

FAST = {"fsync": "off", "shared_buffers": "32MB"}
ROOMY = {"max_worker_processes": "24", "max_prepared_transactions": "10",
         "max_connections": "120"}


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster(FAST | ROOMY) as cluster:
        yield cluster


@pytest.fixture
def server(shared_cluster):
    """The server that this process's tests share. Do not restart it."""
    server = Server(shared_cluster)
    with contextlib.ExitStack() as stack:
        stack.callback(server.check_log)
        stack.callback(server.disconnect)
        stack.callback(server.clean)
        yield server


@pytest.fixture
def db(server):
    """A fresh database on the shared server."""
    return server.database()


@pytest.fixture
def private_server():
    """Starts a server with stock limits, or a standby of another one."""
    with contextlib.ExitStack() as stack:
        def start(settings=None, standby_of=None, **options):
            if standby_of:
                cluster = standby_of.cluster.standby(settings=settings)
            else:
                cluster = Cluster(FAST | (settings or {}), **options)
            server = Server(stack.enter_context(cluster))
            stack.callback(server.check_log)
            stack.callback(server.disconnect)
            stack.callback(cluster.stop, "immediate")
            return server

        yield start


@pytest.fixture
def private_db(private_server):
    """A fresh database on a stock server that the test may crash."""
    return private_server().database()
