"""Files in examples/ run as `make demo` runs them. Each checks its result."""

from tools import demo, stage


def test_reconciliation(capfd):
    with demo.servers() as servers:
        servers.run(stage.CHECKOUT / "examples/reconciliation.sql")

    output = capfd.readouterr().out
    assert "23502" in output  # the step that fails first
    assert "Checked:" in output
