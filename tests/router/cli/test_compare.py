import json
import os

import attrs
import numpy as np
import pytest

import ir
import router
from router import Client, ops

FAULTY = "import ir, runners\nrunners.NumpyRunner.kernel(ir.ReluOpIr)(lambda op, x: x.clip(0) * 1.01)"
HOSTILE = "\x1b[31m[red]</script>\n"


def test_runners_that_agree_leave_no_reproducer(opstream):
    output = opstream("compare", "dense.ops", "--runner", "torch", "--reproducer", "bug.ops").stdout
    assert "numpy and torch agree on 3 of 3 ops" in output
    assert "Made from seed 0: x" in output
    assert sorted(os.listdir()) == ["dense.ops", "x.npy"]


def test_a_faulty_server_is_caught_and_fails_the_reproducer(opstream, serve):
    address = serve(prelude=FAULTY).address
    arguments = "compare", "dense.ops", "--runner", "numpy", "--runner", address, "--input", "x.npy"
    first = json.loads(opstream(*arguments, "--json", status=1).stdout)["first"]
    assert (first["index"], first["op"], first["origin"]["scope"], first["nearer"]) == (1, "relu", "body", "numpy")
    assert "opstream replay bug.ops --check" in opstream(*arguments, "--reproducer", "bug.ops", status=1).stdout
    output = opstream("replay", "bug.ops", "--check", "--runner", address, status=1).stdout
    assert "1 of 1 recorded values differ" in output
    assert "All 1 recorded values match" in opstream("replay", "bug.ops", "--check").stdout
    opstream("replay", "bug.ops", "--check", "--runner", address, "--rtol", "0.02")

    router.capture(router.scope(HOSTILE)(lambda x: ops.relu(x)), ir.Spec(9)).save("hostile.ops")
    assert r"\x1b[31m[red]</script>\n" in opstream("compare", "hostile.ops", "--runner", address, status=1).stdout


def test_check_finite_names_the_op(opstream):
    client = Client()
    with client.record("run.ops"), router.scope(HOSTILE):
        ops.log(client.tensor([1.0, 2.0]) - 2).numpy()
    output = opstream("replay", "run.ops", "--check-finite", status=1).stdout
    assert "nan at [0]" in output
    assert r"= log(%1)    # \x1b[31m[red]" in output
    report = json.loads(opstream("replay", "run.ops", "--check-finite", "--json", status=1).stdout)
    assert report["non_finite"]["index"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("compare", "dense.ops"), "name the two runners"),
        (("compare", "dense.ops", "--runner", "numpy", "--reproducer", "dense.ops"), "file being read"),
        (("compare", "dense.ops", "--runner", "numpy", "--rtol", "nan"), "rtol"),
        (("replay", "dense.ops", "--input", "x.npy", "--check"), "nothing to check"),
    ],
)
def test_bad_input(opstream, arguments, message):
    assert message in opstream(*arguments, status=2).stderr


def test_two_streams(opstream):
    def save(name, activation, dtype):
        router.capture(router.scope(HOSTILE)(lambda x: activation(x)), ir.Spec(9, dtype)).save(name)

    save("a.ops", ops.gelu, "f32")
    save("half.ops", ops.gelu, "bf16")
    save("b.ops", ops.relu, "f32")
    assert "The streams agree" in opstream("compare", "a.ops", "half.ops", "--runner", "torch").stdout
    assert r"The streams part in scope \x1b[31m[red]" in opstream("compare", "a.ops", "b.ops", status=1).stdout
    report = json.loads(opstream("compare", "a.ops", "b.ops", "--json", status=1).stdout)
    assert (report["ok"], report["random_inputs"], report["rows"]) == (False, ["x"], [report["first"]])
    assert (report["first"]["a"]["op"], report["first"]["b"]["op"], report["first"]["cause"]) == ("gelu", "relu", "ops")
    opstream("compare", "a.ops", "b.ops", "--rtol", "1")
    np.save("large.npy", np.full(9, 20, np.float32))
    opstream("compare", "a.ops", "b.ops", "--input", "large.npy")
    assert "Too little could be paired" in opstream("compare", "a.ops", "dense.ops", status=1).stdout
    assert "one runner" in opstream("compare", "a.ops", "b.ops", "--reproducer", "bug.ops", status=2).stderr


def test_one_runner_is_held_to_a_recordings_stored_values(opstream):
    import torch

    with router.record_torch("run.ops"):
        torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())(torch.ones(4))
    opstream("compare", "run.ops", "--runner", "numpy")
    graph = ir.load("run.ops")
    stored = {handle: attrs.evolve(value, source=value.numpy() * 1.01) for handle, value in graph.stored.items()}
    attrs.evolve(graph, stored=stored).save("off.ops")
    report = json.loads(opstream("compare", "off.ops", "--runner", "numpy", "--json", status=1).stdout)
    assert report["first"]["origin"]["scope"] == "0"
