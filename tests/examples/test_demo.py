import re
import subprocess
import sys
from pathlib import Path

from examples import demo

WITH_NO_EXTRAS_OR_NETWORK = """
import runpy, sys

def refuse_sockets(event, arguments):
    assert not event.startswith("socket."), event

sys.addaudithook(refuse_sockets)
sys.modules.update(dict.fromkeys(["torch", "numba", "onnx", "onnxruntime", "sklearn"]))  # Importing these now fails.
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def test_it_replays_the_program_and_names_the_planted_fault(tmp_path):
    command = [sys.executable, "-c", WITH_NO_EXTRAS_OR_NETWORK, demo.__file__]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")

    program, sound, faulty = re.findall(r"\[\[.*\]\]", result.stdout)
    assert program == sound != faulty

    source = Path(demo.__file__).read_text(encoding="utf-8").splitlines()
    (line,) = (number for number, text in enumerate(source, 1) if "ops.layer_norm(" in text)
    assert re.findall(r"= (\w+)\(.*# (\S+) +(\S+)", result.stdout) == [("layer_norm", "block0/mlp", f"demo.py:{line}")]
    assert re.findall(r"#\d+ \((\w+)\)", result.stdout) == ["layer_norm", "layer_norm"]  # The other two blocks' alone.
    assert "Nearer to an f64 run: numpy\n" in result.stdout
    assert result.stdout.endswith("numpy passes it\n   FaultyRunner fails it\n")
    assert list(tmp_path.iterdir()) == []
