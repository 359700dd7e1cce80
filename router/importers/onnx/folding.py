"""A capture that can compute whatever does not depend on its inputs' values, such as the arithmetic on shapes."""

from collections.abc import Iterable, Mapping

import numpy as np

from ir import AsSizeOpIr, Constant, Dim, DType, Graph, OpIr, TensorIr
from ir.dim import dims_in
from ir.dtype import Array
from ir.ops.shape import Movement
from ir.passes.folding import is_foldable
from ir.passes.liveness import without_dead_ops
from ir.passes.pipeline import NoRunner, simplified
from router import ops
from router.capturing import Capture, require
from router.client import Client
from router.importers.onnx import symbolic
from router.importers.randomness import Seeds
from router.shorthands import cast, reshape
from router.tensor import Tensor, active_capture, own_handle


class FoldingCapture(Capture):
    def __init__(self) -> None:
        super().__init__()
        self._makers: dict[int, int] = {}  # For each handle that constants alone decide, the position of its op.
        self._values: dict[int, Constant] = {}
        self._sizes: dict[int, symbolic.Sizes] = {}  # The values that are expressions in named sizes.
        self._ops_by_output: dict[int, OpIr] = {}
        self.data_sizes: dict[int, int] = {}  # The named size that each of these handles gives its value.
        self.seeds = Seeds()

    @property
    def input_dims(self) -> dict[str, Dim]:
        return dims_in(*self._inputs.values())

    def knows(self, tensor: Tensor) -> bool:
        """Whether constants alone decide the tensor's value."""
        return self._knows(own_handle(tensor))

    def value(self, tensor: Tensor) -> Array:
        """The value of a tensor that it knows."""
        return self._computed([own_handle(tensor)])[0].numpy()

    def follows(self, tensor: Tensor) -> bool:
        """Whether it knows the tensor, or has its elements as whole numbers and named sizes."""
        sizes = self._sizes.get(own_handle(tensor).id)
        return sizes.is_whole if sizes else self.knows(tensor)

    def sizes(self, tensor: Tensor) -> Array:
        """The value of a tensor that it follows. The graph will refuse sizes at which that is not exact."""
        if self.knows(tensor):
            return self.value(tensor)
        sizes = self._sizes[own_handle(tensor).id]
        for size, bound in sizes.limits:
            require(size < bound)
            require(size > -bound)
        return sizes.elements

    def number(self, tensor: Tensor) -> int | float | None:
        """The number or size that a 0-d tensor holds at every size, if it is known."""
        if self.knows(tensor) or (self._is_exact(tensor) and tensor.dtype is not DType.BOOL):
            return self.sizes(tensor).item()  # type: ignore[no-any-return]
        return None

    def size_from(self, x: Tensor, like: Dim) -> int:
        return self.sizes(x).item() if self.follows(x) else super().size_from(x, like)

    def from_sizes(self, sizes: object, dtype: DType = DType.I64) -> Tensor:
        """A tensor of whole numbers and named sizes, which are given as nested sequences."""
        array = np.array(sizes, object)
        if not dims_in(*array.flat):
            return self.tensor(array.astype(dtype.numpy))
        if dtype is DType.BOOL:
            return cast(self.from_sizes(array), dtype)
        if array.size == 1:
            return self.full(array.shape, array.item(), dtype)
        return reshape(ops.concat([self.full((1,), size, dtype) for size in array.flat]), array.shape)

    def folded(self, value: object) -> object:
        """A tensor of sizes is made anew, without the ops that led to it: as a constant, if no name is left in it."""
        if isinstance(value, Tensor) and self._is_exact(value):
            return self.from_sizes(self.sizes(value), value.dtype)
        return value

    def maker_of(self, tensor: TensorIr) -> OpIr | None:
        return self._ops_by_output.get(tensor.id)

    def deciding_sizes(self, tensor: Tensor) -> list[str]:
        """The named sizes that decide the tensor's value. There are none if the inputs' values have a part in it."""
        ancestors = without_dead_ops([op for op in self.ops if type(op) is not AsSizeOpIr], [own_handle(tensor).id])
        read = {own_handle(tensor).id, *(one.id for op in ancestors for one in op.inputs)}
        if any(one.id in read for one in self._inputs.values()):
            return []
        names = list(dims_in(ancestors))
        return names if self.input_dims.keys() >= set(names) else []

    def graph(self, results: Mapping[str, Tensor]) -> Graph:
        """What the results need, with constants in place of the ops that only make constants."""
        outputs = {name: own_handle(tensor) for name, tensor in results.items()}
        wanted = [tensor.id for tensor in outputs.values()]
        names = {handle: name for handle, (name, _) in self._constants.items()}
        kept = []
        for op in without_dead_ops(self.ops, wanted):
            if self._knows(op.outputs[0]) and is_foldable(op, names) and not _rearranges_weight(op, names):
                names |= dict.fromkeys(tensor.id for tensor in op.outputs)
            else:
                kept.append(op)
        used = [*(tensor for op in kept for tensor in op.inputs), *outputs.values()]
        for constant in self._computed([tensor for tensor in used if tensor.id in names]):
            self._constants.setdefault(constant.ir.id, (names[constant.ir.id], constant))
        self.ops = kept
        constants, conditions = self._used_constants(outputs), tuple(self._conditions.values())
        inputs, defaults = self._inputs_and_defaults(constants)
        graph = Graph(kept, inputs, outputs, constants, defaults=defaults, conditions=conditions)
        initializers = {handle for handle, name in names.items() if name}
        return simplified(graph, "restore_layers", "merge_biases", target=NoRunner(initializers))

    def append(self, op: OpIr) -> None:
        made = [tensor.id for tensor in op.outputs]
        self._ops_by_output |= dict.fromkeys(made, op)
        unknown = [tensor for tensor in op.inputs if not self._knows(tensor)]
        if not unknown and not dims_in(op):
            self._makers |= dict.fromkeys(made, len(self.ops))
        elif all(tensor.id in self._sizes for tensor in unknown) and symbolic.is_small(op):
            inputs = [self._sizes.get(tensor.id) or self._computed([tensor])[0].numpy() for tensor in op.inputs]
            self._sizes.update(zip(made, symbolic.evaluate(op, inputs), strict=False))
        super().append(op)

    def _is_exact(self, tensor: Tensor) -> bool:
        sizes = self._sizes.get(own_handle(tensor).id)
        return sizes is not None and sizes.is_whole and not sizes.limits

    def _knows(self, tensor: TensorIr) -> bool:
        return tensor.id in self._constants or tensor.id in self._makers

    def _stored(self, tensor: TensorIr) -> Constant | None:
        return self._constants[tensor.id][1] if tensor.id in self._constants else self._values.get(tensor.id)

    def _computed(self, tensors: list[TensorIr]) -> list[Constant]:
        missing = {str(tensor.id): tensor for tensor in tensors if not self._stored(tensor)}
        if missing:
            steps, constants = self._ancestry(missing.values())
            arrays = _run(Graph(steps, {}, missing, constants))
            self._values |= {one.id: Constant(one, array) for one, array in zip(missing.values(), arrays, strict=True)}
        return [constant for constant in map(self._stored, tensors) if constant]

    def _ancestry(self, tensors: Iterable[TensorIr]) -> tuple[list[OpIr], dict[str, Constant]]:
        """The ops that lead to ``tensors`` from values that are computed already, and those values."""
        positions, constants, pending = set(), {}, list(tensors)
        while pending:
            tensor = pending.pop()
            if constant := self._stored(tensor):
                constants[tensor.id] = constant
            elif (position := self._makers[tensor.id]) not in positions:
                positions.add(position)
                pending += self.ops[position].inputs
        steps = [self.ops[position] for position in sorted(positions)]
        made = {tensor.id for op in steps for tensor in op.outputs}
        return steps, {str(handle): constant for handle, constant in constants.items() if handle not in made}


def _rearranges_weight(op: OpIr, names: Mapping[int, str | None]) -> bool:
    """Such a weight stays under its name, as the model has it. ``names`` has constants' names, or None, by handle."""
    if not isinstance(op, Movement) or len(op.inputs) != 1:
        return False
    (x,) = op.inputs
    return bool(names[x.id]) and x.dtype.is_float and x.size == op.outputs[0].size


def _run(graph: Graph) -> list[Array]:
    """The capture under way is set aside, or it would record the replay."""
    capture, active_capture.recorder = active_capture.recorder, None
    try:
        with Client("numpy") as client:
            result = client.run(graph)
            return [tensor.numpy() for tensor in (result.values() if isinstance(result, dict) else [result])]
    finally:
        active_capture.recorder = capture
