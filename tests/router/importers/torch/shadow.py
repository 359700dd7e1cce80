"""A dispatch mode that lowers each eager call, runs our ops on its operands, and holds them to PyTorch's results."""

import collections

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ir.passes.liveness import without_dead_ops
from router.importers.rules import Refusal
from router.importers.torch.eager import lower_call, operands_of
from router.importers.torch.overloads import written_by
from router.importers.torch.table import arguments_of
from runners.torch.arrays import to_numpy

aten = torch.ops.aten

TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
"""Relative to a result's largest finite magnitude."""

CANCELLATION = 1e-2
"""A result that is smaller than this share of its operands is held to the error of one of that size."""

BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")


def array_of(tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return to_numpy((torch.view_as_real(tensor) if tensor.is_complex() else tensor).cpu().clone())


def magnitude(array):
    array = array.astype(float)
    return np.abs(array[np.isfinite(array)]).max(initial=0)


def flat(values):
    return [one for value in values for one in (value if isinstance(value, list | tuple) else [value])]


def results_of(op, args, kwargs, returned):
    arguments, results = arguments_of(op, args, kwargs), [] if returned is None else flat(flat([returned]))
    is_training = op.overloadpacket.__name__ in BATCH_NORMS and arguments[5]
    written = flat(arguments[place] for place in ((3, 4) if is_training else written_by(op)))
    return results + [one for one in written if one is not None and not any(one is result for result in results)]


def needs_no_ops(op, operands, results):
    """Views, new memory, and what is no tensor."""
    if not any(isinstance(result, torch.Tensor) for result in results):
        return True
    if torch.Tag.inplace_view in op.tags or "empty" in op.__name__:
        return True
    return op.is_view and results[0].untyped_storage() is operands[0].untyped_storage()


class Shadow(TorchDispatchMode):
    """`lowered` has the names of our ops for each ATen op, and `refused` the reason for each that was refused."""

    def __init__(self, client):
        super().__init__()
        self.client, self.lowered, self.refused = client, collections.defaultdict(set), {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operands = operands_of(args, kwargs)
        before = [one.clone() for one in operands]
        returned = op(*args, **kwargs)
        results = results_of(op, args, kwargs, returned)
        if not needs_no_ops(op, operands, results):
            try:
                parts = lower_call(op, args, kwargs, results)
            except Refusal as refusal:
                self.refused[op.__name__] = str(refusal)
            else:
                names = [argument.name for argument in op._schema.arguments]
                arguments = dict(zip(names, arguments_of(op, args, kwargs), strict=True))
                for part in parts:
                    self.check(op, arguments, part, before, results)
        return returned

    def check(self, op, arguments, part, operands, results):
        graph = part.graph
        self.lowered[op.__name__].update(one.name for one in graph.ops)
        assert list(graph.ops) == without_dead_ops(graph.ops, [out.id for out in graph.outputs.values()])
        inputs = [operands[place] for place in part.operands] + [results[place] for place in part.data]
        arrays = list(map(array_of, inputs))
        found = self.client.run(graph, *arrays)
        for place, tensor in zip(part.results, found.values() if isinstance(found, dict) else [found], strict=True):
            ours, expected, what = tensor.numpy(), array_of(results[place]), f"{op}, result {place}"
            assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype), what
            if results[place].is_floating_point() or results[place].is_complex():
                tolerance = max(TOLERANCES.get(one.dtype.to_real(), 0) for one in (*inputs, results[place]))
                terms = max((magnitude(array) for array in arrays if array.dtype.kind not in "biu"), default=0)
                bound = tolerance * max(magnitude(expected), CANCELLATION * terms)
                np.testing.assert_allclose(ours.astype(float), expected.astype(float), 0, bound, err_msg=what)
            elif op.overloadpacket in (aten.sort, aten.topk) and place == 1 and ours.ndim:  # Ties fall either way.
                dim = arguments["dim"]
                np.testing.assert_array_equal(*(np.take_along_axis(arrays[0], one, dim) for one in (ours, expected)))
            else:
                np.testing.assert_array_equal(ours, expected, err_msg=what)
