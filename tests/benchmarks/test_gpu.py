import pytest
import torch

from benchmarks import gpu


@pytest.mark.exhaustive
def test_it_runs_on_the_cpu(capsys, monkeypatch):
    settings = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    monkeypatch.setattr(gpu, "ROWS", [gpu.Row("a small ViT", "vit", (1, 3, 32, 32), {**settings, "image_size": 32})])
    monkeypatch.setattr(gpu, "BACKEND_INPUT", (1, 3, 32, 32))
    gpu.main(["--device", "cpu"], standalone_mode=False)
    lines = capsys.readouterr().out.splitlines()
    times = next(line for line in lines if "a small ViT" in line).split("|")[2:6]
    assert all(float(time) > 0 for time in times)
    assert "our backend" in lines[-1]


def test_a_wrong_result_is_not_timed():
    with pytest.raises(AssertionError, match="torch is off by nan"):
        gpu.check({"eager": lambda: torch.ones(2), "torch": lambda: torch.full((2,), torch.nan)})
