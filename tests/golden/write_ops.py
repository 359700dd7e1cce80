"""Writes a new golden file for the ops that none holds yet: `python tests/golden/write_ops.py v1_more_ops.ops`.

Its inputs and the references' results are stored in it, so it does not depend on what the table holds later.
"""

import itertools
import sys
from pathlib import Path

import attrs

import ir
from runners import testing

GOLDEN = Path(__file__).parent


def chosen(held):
    """For each op, the small case that sets the most fields: in f32, and in one other dtype."""
    usable = (case for case in testing.cases() if case.name not in held and not case.error and case._answer is None)
    for turn, (_, cases) in enumerate(itertools.groupby(usable, lambda case: case.name)):
        by_dtype = {}
        for case in cases:
            tensors = case.op.inputs + case.op.outputs
            if all(tensor.size for tensor in tensors):
                by_dtype.setdefault(tensors[-1 if "seed" in case.arguments else 0].dtype, []).append(case)
        first, *others = by_dtype.values()
        for candidates in (first, *others[turn % max(len(others), 1) :][:1]):
            yield max(candidates, key=merit)


def merit(case):
    size = sum(tensor.size for tensor in case.op.inputs + case.op.outputs)
    return size < 600, sum(value is not None for value in case.arguments.values()), size if size < 150 else -size


def main(name):
    if (GOLDEN / name).exists():
        sys.exit(f"{name} exists, and a golden file is never written again")
    held = {op.name for path in GOLDEN.glob("*_ops.ops") for op in ir.load(path).ops}
    ops, constants, outputs, expected = [], {}, {}, {}
    for number, case in enumerate(chosen(held)):
        base = len(constants) + len(outputs)
        ops.append(op := case.op.rewired(lambda tensor, base=base: attrs.evolve(tensor, id=base + tensor.id)))
        for place, (tensor, array) in enumerate(zip(op.inputs, case.inputs, strict=True)):
            constants[f"{op.name}.{number}.in{place}"] = ir.Constant(tensor, array)
        for place, (tensor, array) in enumerate(zip(op.outputs, case.expected, strict=True)):
            outputs[key := f"{op.name}.{number}.out{place}"] = tensor
            expected[key] = ir.Constant(tensor, array.astype(tensor.dtype.numpy))
    ir.Graph(ops, {}, outputs, constants, expected=expected).save(GOLDEN / name)


if __name__ == "__main__":
    main(sys.argv[1])
