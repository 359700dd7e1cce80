"""The commands, on a recording of PyTorch."""

import json

import attrs
import numpy as np
import pytest
import torch
from torch import nn

import ir
import router
from router import ops


@pytest.fixture(autouse=True)
def recording(folder):
    """Two steps of a model with 30 parameters. PyTorch's QR has no rule."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Sequential(*(nn.Linear(3, 3) for _ in range(15))))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with router.record_torch("run.ops"):
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.linalg.qr(torch.randn(3, 3)).Q).square().mean().backward()
            optimizer.step()
    return ir.load("run.ops")


def test_inspect_counts_steps_stand_ins_and_stored_values_and_stays_short(opstream):
    report = json.loads(opstream("inspect", "run.ops", "--json").stdout)
    assert (report["step_count"], report["stand_ins"], len(report["outputs"])) == (2, {"aten.linalg_qr": 2}, 30)
    assert report["stored_count"] == 2 * (15 + 30) + 30
    printed = opstream("inspect", "run.ops").stdout
    assert "2 (2 aten.linalg_qr)" in printed
    assert "18 more" in printed


def test_replay_checks_it_and_names_what_is_off(opstream, recording):
    assert "All 120 recorded values match" in opstream("replay", "run.ops", "--check").stdout
    value = next(value for value in recording.stored.values() if value.label == "output of 0/3")
    changed = {**recording.stored, value.ir.id: attrs.evolve(value, source=value.numpy() * 1.01)}
    attrs.evolve(recording, stored=changed).save("off.ops")
    assert "output of 0/3 is not what PyTorch got" in opstream("replay", "off.ops", "--check", status=1).stdout
    report = json.loads(opstream("replay", "off.ops", "--check", "--json", status=1).stdout)
    assert (report["ok"], report["first"]["origin"]["scope"], report["first"]["origin"]["step"]) == (False, "0/3", 1)


def test_a_step_and_a_direction_can_be_chosen(opstream):
    choice = ["--scope", "0.3", "--step", "2", "--backward"]
    found = json.loads(opstream("dump", "run.ops", *choice, "--json").stdout)["values"]
    assert {(one["origin"]["scope"], one["origin"]["step"], one["origin"]["backward"]) for one in found} == {
        ("0/3", 2, True)
    }
    assert {one["label"] for one in found if one["stored"]} == {"gradient of 0.3.weight", "gradient of 0.3.bias"}
    opstream("extract", "run.ops", "part.ops", *choice)
    opstream("replay", "part.ops", "--check")


@pytest.mark.parametrize(
    "line",
    [
        "diff run.ops run.ops",
        "profile run.ops --repeats 1",
        "replay run.ops --explain --runner torch",
        "export run.ops run.onnx",
        "inspect run.ops --dot",
        "inspect run.ops --ops --json",
    ],
)
def test_the_other_commands_take_stand_ins(opstream, line):
    assert opstream(*line.split()).stdout


def test_a_replay_that_fails_on_a_nan_does_not_hide_its_cause(opstream):
    def pick(x):
        return ops.index_select(x, 0, ops.where(ops.isnan(ops.log(x)), 7, ops.cast(x * 0, "i64")))

    router.capture(pick, ir.Spec(2)).save("pick.ops")
    np.save("negative.npy", np.float32([1, -1]))
    result = opstream("replay", "pick.ops", "--input", "negative.npy", "--check-finite", status=1)
    assert "#0 %1: f32[2] = log(x)" in result.stdout
    assert "the replay as a whole failed" in result.stderr
