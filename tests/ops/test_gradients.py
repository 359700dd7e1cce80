"""Each backward kernel is the derivative of its forward kernel, by finite differences, with no part for autograd."""

import numpy as np
import pytest

import ir
from ir.op import OP_CLASSES, schema_of
from runners import testing
from runners.commands import Batch, Upload
from runners.testing.case import samples
from runners.testing.table import ROWS

STEP = 1e-7
BACKWARD = {
    "linear": {part: f"linear_{part}_backward" for part in ("x", "weight", "bias")},
    "ctc_loss": {"log_probs": "ctc_loss_backward"},
    "embedding": {"weight": "embedding_backward"},
    "deform_conv2d": dict.fromkeys(("x", "offset", "weight", "mask", "bias"), "deform_conv2d_backward"),
    **{
        name: {part: f"{name}_{part}_backward" for part in ("x", "weight", "bias")}
        for name in ROWS
        if name.startswith("conv") and name.endswith("d") and "backward" not in name
    },
    **{
        name: {"x": f"{name}_backward"}
        for name in ROWS
        if ("pool" in name or name == "interpolate") and f"{name}_backward" in ROWS
    },
}


def run(runner, name, arguments):
    """The op's outputs by name, from those of the arguments that it takes."""
    fields = [field.name for field in schema_of(OP_CLASSES[name]).fields]
    case = testing.Case(name, {key: value for key, value in arguments.items() if key in fields})
    session = runner.open()
    session.submit(Batch([*map(Upload, case.op.inputs, case.inputs), case.op]))
    return {key: session.read(tensor) for key in fields if (tensor := getattr(case.op, key, None)) in case.op.outputs}


def test_no_backward_op_is_left_out():
    assert {op for parts in BACKWARD.values() for op in parts.values()} == {op for op in ROWS if "backward" in op}


@pytest.mark.parametrize("name", BACKWARD)
def test_against_finite_differences(runner, name):
    rng = np.random.default_rng(0)
    for sample in samples(ROWS[name], ir.DType.F64, seed=7):
        if "max_pool" in name:  # A tie has no derivative.
            sample["x"] = rng.standard_normal(sample["x"].shape)
        outputs = run(runner, name, sample)
        output_grad = rng.standard_normal(outputs["out"].shape)
        for part, backward in BACKWARD[name].items():
            if sample.get(part) is None:
                continue
            gradients = run(runner, backward, sample | outputs | {"output_grad": output_grad})
            gradient = gradients.get(f"{part}_grad", gradients.get("out"))
            direction = rng.random(gradient.shape)  # Upwards, the side that counts at a whole-numbered offset.
            moved = run(runner, name, sample | {part: sample[part] + STEP * direction})["out"]
            slope = ((moved - outputs["out"]) * output_grad).sum() / STEP
            assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-5), (part, sample.keys())
