import re
import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_runner.py"


def test_it_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 60


def test_it_passes_the_table_and_runs_a_model_by_decomposition_and_fallback(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    output = capsys.readouterr().out
    assert re.search(r"[1-9]\d+ passed, \d+ declined, 0 failed", output)
    assert re.search(r"conv2d +numpy .* fallback", output)
    assert re.search(r"softmax +Tiny .* decomposed", output)
    assert float(output.split()[-1]) < 1e-5
