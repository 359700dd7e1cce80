import numpy as np
import pytest
from click.testing import CliRunner

from router.cli import main


@pytest.fixture(autouse=True)
def folder(dense, tmp_path, monkeypatch):
    """The working folder, with a stream and an input for it."""
    monkeypatch.chdir(tmp_path)
    dense.graph.save("dense.ops")
    np.save("x.npy", dense.x)
    return tmp_path


@pytest.fixture
def opstream():
    """Runs the command, and checks its exit status. A failure must give one message and no report."""

    def run(*args, status=0):
        result = CliRunner().invoke(main, args, catch_exceptions=False)
        assert result.exit_code == status, result.output
        if status:
            assert (result.stdout, result.stderr[:7], result.stderr.count("\n")) == ("", "Error: ", 1)
        return result

    return run
