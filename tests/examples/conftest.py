import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path):
    """Run an example as a user would, in an empty folder, and check that it succeeds, by default without PyTorch."""

    def run(name, *arguments, uses_torch=False):
        command = [sys.executable, "-X", "importtime", EXAMPLES / name, *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        lines = result.stderr.splitlines()
        assert result.returncode == 0, "\n".join(line for line in lines if not line.startswith("import time:"))
        imported = {line.rpartition("|")[2].strip() for line in lines}
        assert "router" in imported
        assert ("torch" in imported) == uses_torch
        return result.stdout

    return run
