import itertools
import warnings

import pytest
import torch

import ir
import router


@pytest.fixture
def record(tmp_path):
    """Records a call, and loads the recording."""
    numbers = itertools.count()

    def run(function, *args, values="modules"):
        path = tmp_path / f"{next(numbers)}.ops"
        with router.record_torch(path, values=values):
            function(*args)
        graph = ir.load(path)
        path.unlink()
        return graph

    return run


@pytest.fixture
def export(tmp_path):
    """Exports a module with one of PyTorch's exporters, and imports the file."""

    def run(module, args, dynamo=False, **options):
        if dynamo:
            pytest.importorskip("onnxscript")
        path = tmp_path / "model.onnx"
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, args, path, dynamo=dynamo, external_data=False, verbose=False, **options)
        return router.from_onnx(path)

    return run
