"""Files in examples/ run as `make demo` runs them. Each checks its result."""

from tools import demo, stage


def test_reconciliation(capfd):
    with demo.servers() as servers:
        servers.run(stage.CHECKOUT / "examples/reconciliation.sql")

    output = capfd.readouterr().out
    assert "23502" in output  # the step that fails first
    assert "Checked:" in output


def test_partition(capfd):
    with demo.servers() as servers:
        servers.run(stage.CHECKOUT / "examples/partition.sql")

    output = capfd.readouterr().out
    assert "23514" in output  # the row that fails the first run
    assert "Checked:" in output


def test_shards(capfd):
    with demo.servers() as servers:
        servers.run(stage.CHECKOUT / "examples/shards.sql")

    output = capfd.readouterr().out
    assert "a server: could not connect" in output
    assert "Checked:" in output
