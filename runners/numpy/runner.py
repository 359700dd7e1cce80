"""The NumPy runner, and how it lays out weights."""

import attrs
import numpy as np

from ir import LinearOpIr, OpIr
from ir.builder import temporary_handle
from ir.ops.conv import Conv
from runners.compiler import GraphCompiler
from runners.interpreter import Values
from runners.numpy.conv import packed
from runners.numpy.table import KERNELS
from runners.runner import Runner

_TINY_OUTPUT = 256  # Up to this size, setting up the broadcast of a linear layer's bias takes longer than the product.


class NumpyRunner(Runner):
    """Runs every op with NumPy alone."""

    _kernels = KERNELS
    graph_passes = (*Runner.graph_passes, "simplify_attention", "fold_batch_norms", "pack_weights")
    needs_fallback = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.needs_fallback = vars(cls).get("needs_fallback", True)  # A subclass does not inherit that promise.

    @property
    def name(self) -> str:
        return "numpy" if type(self) is NumpyRunner else super().name

    def _graph_compiler(self) -> GraphCompiler:
        return _NumpyCompiler(self)


class _NumpyCompiler(GraphCompiler):
    def pack(self, op: OpIr, constants: Values) -> OpIr:
        if isinstance(op, Conv) and op.weight.id in constants:
            constants[op.weight.id] = self.transform(packed, [constants[op.weight.id]])
        elif isinstance(op, LinearOpIr) and op.bias and op.bias.id in constants and op.out.size <= _TINY_OUTPUT:
            tiled = attrs.evolve(op.out, id=temporary_handle())
            constants[tiled.id] = np.broadcast_to(constants[op.bias.id], tiled.shape).copy()
            return attrs.evolve(op, bias=tiled)
        return op
