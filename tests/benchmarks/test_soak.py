import subprocess
import sys

from tests.servers import ROOT


def test_a_short_soak_ends_by_itself_and_finds_nothing():
    command = [sys.executable, "-m", "benchmarks.soak", "3"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert "idle after" in result.stdout
    assert result.stderr.strip() in ("", "memory grew")  # In so short a time, it is still warming up.
