"""The main job on real models, in a process as crowded as a user's."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ir
import router
from router import Client
from tests.models import MODELS

ROWS = 3 << 18  # Of 4 KiB each.


def crowded_job(folder):
    import torch

    table = np.broadcast_to(np.arange(1024, dtype=np.float32), (ROWS, 1024))
    router.capture(lambda row: router.ops.embedding(table, row), ir.Spec((), "i64")).save(folder / "table.ops")
    mapped = ir.load(folder / "table.ops", mmap=True)
    assert (folder / "table.ops").stat().st_size > 3 << 30

    clients = {spec: Client(spec, strict=True) for spec in ("numpy", "numba", "torch", "onnxruntime")}
    for name, output in (("resnet50", "logits"), ("minilm", "last_hidden_state")):
        module, inputs = MODELS[name]()
        with torch.no_grad():
            expected = module(**inputs)[output].numpy()
        router.from_torch(module, **inputs).save(folder / "model.ops")
        graph = ir.load(folder / "model.ops")
        for spec, client in clients.items():
            found = client.run(graph, **{key: tensor.numpy() for key, tensor in inputs.items()})[output].numpy()
            error = np.abs(found - expected).max() / np.abs(expected).max()
            print(f"{name} on {spec}: {error:.1e}")
            assert error < 1e-4
    assert clients["numpy"].run(mapped, ROWS - 1).tolist() == list(range(1024))


@pytest.mark.models
def test_resnet50_and_minilm_import_save_load_and_replay_beside_3_gib_of_mapped_weights(tmp_path):
    command = [sys.executable, "-m", "tests.test_whole_job", tmp_path]
    try:
        done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    finally:
        (tmp_path / "table.ops").unlink(missing_ok=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" on ") == 8


if __name__ == "__main__":
    crowded_job(Path(sys.argv[1]))
