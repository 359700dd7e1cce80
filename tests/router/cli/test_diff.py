import json
from pathlib import Path

import router
from router import ops


def test_the_same_streams(opstream):
    assert opstream("diff", "dense.ops", "dense.ops").stdout == "no differences\n"
    assert json.loads(opstream("diff", "dense.ops", "dense.ops", "--json").stdout) == {"same": True, "changes": []}


def test_an_added_op_is_one_line_and_its_scope_stays_text(opstream, dense):
    def forward(x):
        y = dense.forward(x)
        with router.scope("[red]\x1b[2J\n"):
            return ops.exp(y)

    router.capture(forward, dense.x).save("more.ops")
    (line,) = opstream("diff", "dense.ops", "more.ops", status=1).stdout.splitlines()
    assert line.startswith(r"+ op 3: %4: f32[2,2] = exp(%3)    # [red]\x1b[2J\n  test_diff.py:")


def test_json_has_the_size_of_a_change(opstream, dense):
    dense.weight[2, 1] += 0.5
    router.capture(dense.forward, dense.x).save("tuned.ops")
    (change,) = json.loads(opstream("diff", "dense.ops", "tuned.ops", "--json", status=1).stdout)["changes"]
    assert (change["kind"], change["subject"]) == ("changed", "constant")
    assert (change["delta"]["changed"], change["delta"]["max_abs"], change["delta"]["index"]) == (1, 0.5, [2, 1])


def test_bad_files(opstream):
    assert "missing.ops does not exist" in opstream("diff", "dense.ops", "missing.ops", status=2).stderr
    Path("cut.ops").write_bytes(Path("dense.ops").read_bytes()[:200])
    assert "cut.ops" in opstream("diff", "dense.ops", "cut.ops", status=2).stderr
    result = opstream("diff", "dense.ops", "cut.ops", "--recover", status=1)
    assert "cut off or damaged" in result.stderr
    assert "- op 2:" in result.stdout
