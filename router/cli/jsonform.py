"""Printing for programs: what `--json` writes."""

import json
import math
from collections.abc import Mapping

import attrs

import ir
from ir.tensor import Scalar
from router.tools.mismatch import Mismatch
from router.tools.summary import origin_json


def print_json(report: Mapping[str, object]) -> None:
    """Print `report` as strict JSON. It has no NaN or infinity, so those become "nan", "inf" and "-inf".

    A size that is not a number becomes its expression.
    """
    print(json.dumps(_plain(report), allow_nan=False))


def tensor_json(name: str, tensor: ir.TensorIr) -> dict[str, object]:
    return {"name": name, "dtype": tensor.dtype, "shape": tensor.shape}


def op_json(index: int, op: ir.OpIr) -> dict[str, object]:
    return {"index": index, "op": op.name, "origin": origin_json(op)}


def mismatch_json(mismatch: Mismatch) -> dict[str, object]:
    return attrs.asdict(mismatch) | {"rtol": mismatch.rtol}


def _plain(value: object) -> object:
    if isinstance(value, Scalar):
        value = value.value
    if isinstance(value, ir.Dim) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value
