"""Any 1-D op as the 2-D op of its family, on an image that is one element high."""

from typing import Any

import attrs

from ir.builder import Builder
from ir.op import OP_CLASSES, OpIr, schema_of
from ir.tensor import TensorIr

_NEUTRAL = {"padding": (0, 0), "padding_out": 0}


def in_two_dimensions(b: Builder, op: OpIr) -> list[TensorIr]:
    def lifted(name: str, value: Any) -> Any:
        if isinstance(value, TensorIr):
            return b.reshape(value, (*value.shape[:2], 1, value.shape[2])) if value.ndim == 3 else value
        if attrs.has(type(value)):
            return type(value)(*(lifted(*item) for item in attrs.asdict(value, recurse=False).items()))
        return (_NEUTRAL.get(name, 1), *value) if isinstance(value, tuple) else value

    schema = schema_of(type(op))
    results = b.many(OP_CLASSES[op.name.replace("1d", "2d")], *map(lifted, schema.parameters, schema.arguments(op)))
    return [b.reshape(result, out.shape) for result, out in zip(results, op.outputs, strict=True)]
