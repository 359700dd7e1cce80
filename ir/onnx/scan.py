"""A decomposition whose steps are many, or a named size, with a Loop node in place of unrolling."""

import functools

from ir.builder import Builder, temporary_handle
from ir.decompose import DECOMPOSITIONS
from ir.decompose.scan import Step, Tensors
from ir.dim import dims_in
from ir.dtype import DType
from ir.onnx.emitter import Body, Emitter, Node, Value
from ir.ops.stepwise import Stepwise
from ir.tensor import TensorIr

_FEW_STEPS = 64


def looped(g: Emitter, op: Stepwise) -> list[Value] | None:
    """The rule for an op whose decomposition takes a ``Scan``."""
    if not dims_in(op.steps) and op.steps <= _FEW_STEPS:
        return None
    guard_finite(g, op)
    b = Builder(op.origin)
    results = DECOMPOSITIONS[type(op)](b, op, functools.partial(_loop, g))
    _emit(g, b)
    return list(map(g.value, results))


def guard_finite(g: Emitter, op: Stepwise) -> None:
    """In place of guards for each step. ONNX Runtime's kernels may lose a NaN, which infinities may make too."""

    def is_not_finite(x: TensorIr) -> Value:
        total = g("ReduceSum", x, keepdims=0)
        return g("IsNaN", g("Sub", total, total))

    for x in op.inputs:
        if x.dtype.is_float:
            g.guard(functools.partial(is_not_finite, x))


def _loop(g: Emitter, b: Builder, step: Step, state: Tensors, sequences: Tensors, reverse: bool) -> Tensors:
    def handle(value: Value, shape: tuple[int, ...]) -> TensorIr:
        g.values[(tensor := TensorIr(temporary_handle(), shape, value.dtype)).id] = value
        return tensor

    _emit(g, b)
    steps, start = sequences[0].shape[0], len(g.nodes)
    count, going, *carried = inputs = list(map(g.variable, (DType.I64, DType.BOOL, *(x.dtype for x in state))))
    time = g("Sub", steps - 1, count) if reverse else count
    elements = [handle(g("Gather", x, time), x.shape[1:]) for x in sequences]
    new = step([handle(value, x.shape) for value, x in zip(carried, state, strict=True)], *elements)
    guarded, g.guarded = g.guarded, False  # A guard in the body could not be read outside it.
    _emit(g, b)
    g.guarded = guarded
    outputs = [g("Identity", value) for value in (going, *map(g.value, (*new, new[0])))]
    body = Body(_taken_out(g.nodes, start, inputs), inputs, outputs, [0, 0, *(x.ndim for x in state)])
    dtypes = [value.dtype for value in outputs[1:]]
    *lasts, history = g.many("Loop", dtypes, g.constant(steps), g.constant(True, DType.BOOL), *state, body=body)
    history = g.reshape(history, shape := (steps, *state[0].shape))  # After no steps, the sizes are not known.
    history = g.slice(history, 0, -1, -steps - 1, -1) if reverse else history
    return handle(history, shape), *(handle(value, x.shape) for value, x in zip(lasts, state, strict=True))


def _emit(g: Emitter, b: Builder) -> None:
    for op in b.ops:
        g.add(op)
    b.ops.clear()


def _taken_out(nodes: list[Node], start: int, inputs: list[Value]) -> list[Node]:
    """Removes the nodes from ``start`` on that depend on ``inputs``. The rest stay, as later nodes may reuse them."""
    varying, inside, added = set(inputs), [], nodes[start:]
    del nodes[start:]
    for node in added:
        if varying.isdisjoint(node.inputs):
            nodes.append(node)
        else:
            varying.update(node.outputs)
            inside.append(node)
    return inside
