"""Fixtures. Each of them fails its test if the server logs a crash or leak."""

import contextlib
import os
import zlib

import pytest

pytest.register_assert_rewrite("commands", "copies", "harness", "resumes")

from copies import Route  # noqa: E402
from harness import Server  # noqa: E402
from tools.cluster import Cluster  # noqa: E402

FAST = {"fsync": "off", "shared_buffers": "32MB"}
ROOMY = {"max_worker_processes": "24", "max_prepared_transactions": "10",
         "max_connections": "120"}
AWAY = ["outward", "across"] if os.environ.get("ALL_ROUTES") else ["away"]


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster(FAST | ROOMY) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def stock_cluster():
    with Cluster(FAST, preload=False, tcp=True) as cluster:
        yield cluster


def _share(cluster):
    server = Server(cluster)
    with contextlib.ExitStack() as stack:
        stack.callback(server.check_log)
        stack.callback(server.disconnect)
        stack.callback(server.clean)
        yield server


@pytest.fixture
def server(shared_cluster):
    """The server that this process's tests share. Do not restart it."""
    yield from _share(shared_cluster)


@pytest.fixture
def stock_server(stock_cluster):
    """A second shared server, without pg_fanout, that listens on loopback."""
    yield from _share(stock_cluster)


@pytest.fixture
def db(server):
    """A fresh database on the shared server."""
    return server.database()


@pytest.fixture
def local(db):
    """A route for copies within one database."""
    yield Route(db)
    db.disconnect()  # a database that nobody uses is dropped sooner


@pytest.fixture
def remote(stock_server, local):
    """A route for copies from another server."""
    source = stock_server.database(extension=False)
    yield Route(local.db).read_from(source)
    source.disconnect()


@pytest.fixture
def outward(stock_server, local):
    """A route for copies to another server."""
    return local.write_to(stock_server.database(extension=False))


@pytest.fixture
def across(stock_server, remote):
    """A route for copies whose source and target are both elsewhere."""
    return remote.write_to(stock_server.database(extension=False))


@pytest.fixture
def away(request):
    """One of those two, by the test's name. ALL_ROUTES=1 tries both."""
    odd = zlib.crc32(request.node.name.encode()) % 2
    return request.getfixturevalue("outward" if odd else "across")


@pytest.fixture(params=["local", "remote", *AWAY])
def route(request):
    """Each route in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["local", *AWAY])
def into(request):
    """A route to a target here, and then to one elsewhere."""
    return request.getfixturevalue(request.param)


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
