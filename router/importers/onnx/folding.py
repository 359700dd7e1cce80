"""A capture that can compute whatever does not depend on its inputs, such as the arithmetic on shapes."""

from collections.abc import Iterable, Mapping

from ir import Constant, Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.ops.shape import Movement
from ir.passes.folding import is_foldable
from ir.passes.liveness import without_dead_ops
from ir.passes.pipeline import simplified
from router.capturing import Capture
from router.client import Client
from router.tensor import Tensor, active_capture, own_handle


class FoldingCapture(Capture):
    def __init__(self) -> None:
        super().__init__()
        self._makers: dict[int, int] = {}  # For each handle that constants alone decide, the position of its op.
        self._values: dict[int, Constant] = {}

    def knows(self, tensor: Tensor) -> bool:
        """Whether constants alone decide the tensor's value."""
        return self._knows(own_handle(tensor))

    def value(self, tensor: Tensor) -> Array:
        """The value of a tensor that it knows."""
        return self._computed([own_handle(tensor)])[0].numpy()

    def graph(self, results: Mapping[str, Tensor]) -> Graph:
        """What the results need, with constants in place of the ops that only make constants."""
        outputs = {name: own_handle(tensor) for name, tensor in results.items()}
        wanted = [tensor.id for tensor in outputs.values()]
        names = {handle: name for handle, (name, _) in self._constants.items()}
        ops = []
        for op in without_dead_ops(self.ops, wanted):
            if is_foldable(op, names) and not _rearranges_weight(op, names):
                names |= dict.fromkeys(tensor.id for tensor in op.outputs)
            else:
                ops.append(op)
        used = [*(tensor for op in ops for tensor in op.inputs), *outputs.values()]
        for constant in self._computed([tensor for tensor in used if tensor.id in names]):
            self._constants.setdefault(constant.ir.id, (names[constant.ir.id], constant))
        self.ops = ops
        graph = Graph(ops, self._inputs, outputs, self._used_constants(outputs))
        return simplified(graph, "restore_log_softmaxes", "merge_biases")

    def append(self, op: OpIr) -> None:
        if all(map(self._knows, op.inputs)):
            self._makers |= dict.fromkeys([tensor.id for tensor in op.outputs], len(self.ops))
        super().append(op)

    def _knows(self, tensor: TensorIr) -> bool:
        return tensor.id in self._constants or tensor.id in self._makers

    def _stored(self, tensor: TensorIr) -> Constant | None:
        return self._constants[tensor.id][1] if tensor.id in self._constants else self._values.get(tensor.id)

    def _computed(self, tensors: list[TensorIr]) -> list[Constant]:
        missing = {str(tensor.id): tensor for tensor in tensors if not self._stored(tensor)}
        if missing:
            ops, constants = self._ancestry(missing.values())
            arrays = _run(Graph(ops, {}, missing, constants))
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
        ops = [self.ops[position] for position in sorted(positions)]
        made = {tensor.id for op in ops for tensor in op.outputs}
        return ops, {str(handle): constant for handle, constant in constants.items() if handle not in made}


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
