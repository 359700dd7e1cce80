"""What editors and type checkers see."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ir
import router
import runners
from router import ops
from router.methods import OpMethods

HEADER = """\
from typing import assert_type

import ir, router, runners
from router import Tensor

x = router.Client().tensor([1.0])
"""
ACCEPTED = [
    "assert_type(x.relu().sum(0).reshape(1, 1), Tensor)",
    "assert_type(x.conv2d(x, stride=2).T, Tensor)",
    "assert_type(x.topk(1).values, Tensor)",
    "assert_type(abs(-(1 + x) @ x[0] / 2), Tensor)",
    "assert_type(~(x < 1) & (x == 1), Tensor)",
    "assert_type(x != 1, Tensor)",
    "assert_type(divmod(x, 2), tuple[Tensor, Tensor])",
    "assert_type(router.ops.conv2d(x, x), Tensor)",
    "assert_type(ir.Conv2dOpIr.name, str)",
    *(f"_{name}: type[runners.Runner] = runners.{name}" for name in runners.specs.BUILT_IN.values()),
    *(f"x.{name}" for name in dir(router.Tensor) if not name.startswith("_")),
    *(f"{module.__name__}.{name}" for module in (ir, router, ops, runners) for name in module.__all__),
]
REJECTED = {
    "x.rellu()": "attr-defined",
    "x.softmax('last')": "arg-type",
    "x.reshape('flat')": "arg-type",
    "x.sum(keepdims=True)": "call-arg",
    "x.conv2d(x, strid=1)": "call-arg",
    "router.captur": "attr-defined",
    "router.ops.conv4d": "attr-defined",
    "runners.TorchRuner": "attr-defined",
    "runners.TorchRunner(tf32='yes')": "arg-type",
    "ir.Conv4dOpIr": "attr-defined",
}


def test_mypy_accepts_the_interface_and_rejects_mistakes(tmp_path):
    pytest.importorskip("mypy")
    lines = [*HEADER.splitlines(), *ACCEPTED, *REJECTED]
    (tmp_path / "program.py").write_text("\n".join(lines))
    # Following PyTorch and the other extras would take a minute.
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = True\nfollow_imports = silent\nmypy_path = {Path(router.__file__).parents[1]}\n"
        "[mypy-torch.*,numba.*,llvmlite.*,onnx.*,dask.*,distributed.*,tornado.*,rich.*]\nfollow_imports = skip\n"
    )
    result = subprocess.run([sys.executable, "-m", "mypy", "program.py"], cwd=tmp_path, capture_output=True, text=True)
    errors = re.findall(r"^program.py:(\d+): error: .*\[(.*)\]$", result.stdout, re.MULTILINE)
    assert {lines[int(number) - 1]: code for number, code in errors} == REJECTED, result.stdout + result.stderr


def test_the_declared_methods_are_the_ops_that_take_a_tensor_first():
    def is_method(name):
        first = next(iter(inspect.signature(getattr(ops, name)).parameters))
        return first in ("x", "lhs") and not name.endswith("_backward")

    declared = {name: inspect.unwrap(member) for name, member in vars(OpMethods).items() if not name.startswith("_")}
    assert declared == {name: getattr(ops, name) for name in ops.__all__ if is_method(name)}, "see router/methods.py"
    assert all(getattr(router.Tensor, name) is getattr(OpMethods, name) for name in declared)
