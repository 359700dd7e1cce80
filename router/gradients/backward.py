"""Walks a capture's ops from last to first, and records the ops of the gradient after them."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from ir import OpIr, Scalar, StopGradientOpIr, TensorIr, UnsupportedOpError
from ir.decompose import decompose, widened
from ir.op import schema_of
from ir.text import printable
from router import ops
from router.capturing import Capture
from router.gradients.pool import keeping_indices
from router.gradients.table import FLAT, RULES, zeros
from router.gradients.variants import CUSTOM_BACKWARD, variant_of
from router.origins import attributed_to
from router.shorthands import reshape
from router.tensor import Tensor


def backward(capture: Capture, loss: Tensor, sources: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of ``loss`` for each of ``sources``. The capture is left with ops that nothing needs."""
    walk = _Walk(capture, [capture.handle_of(source) for source in sources])
    walk.follow(capture.ops)
    capture.ops[:] = [keeping_indices(op) if walk.varies(op.outputs) else op for op in capture.ops]
    forward = list(capture.ops)
    walk.gather(capture.handle_of(loss), capture.ones((), loss.dtype))
    walk.back_through(forward)
    if walk.missing:
        raise UnsupportedOpError(
            f"there is no gradient rule for {', '.join(walk.missing)}; "
            "to treat a result as a constant, put it through ops.stop_gradient"
        )
    return [walk.gradient_of(capture.handle_of(source)) for source in sources]


def _has_custom_backward(op: OpIr) -> bool:
    return type(op) is StopGradientOpIr and variant_of(op).startswith(CUSTOM_BACKWARD)


class _Walk:
    def __init__(self, capture: Capture, sources: Iterable[TensorIr]) -> None:
        self._capture = capture
        self._varying = {source.id for source in sources}
        self._dependent = set(self._varying)  # Also by way of steps, integers and stop_gradient.
        self._gradients: dict[int, Tensor] = {}
        self.missing: dict[str, None] = {}

    def follow(self, steps: Iterable[OpIr]) -> None:
        """Notes the values that change with the sources."""
        for op in steps:
            if not any(tensor.id in self._dependent for tensor in op.inputs):
                continue
            self._dependent.update(out.id for out in op.outputs)
            if _has_custom_backward(op) or (type(op) not in FLAT and self.varies(op.inputs)):
                self._varying.update(out.id for out in op.outputs if out.dtype.is_float)

    def varies(self, tensors: Iterable[TensorIr]) -> bool:
        return any(tensor.id in self._varying for tensor in tensors)

    def gather(self, tensor: TensorIr, gradient: Tensor) -> None:
        """Adds to the gradient of ``tensor``, once any broadcast is summed away."""
        if tensor.id not in self._varying:
            return
        sizes = (1,) * (gradient.ndim - tensor.ndim) + tensor.shape
        if axes := [axis for axis, size in enumerate(sizes) if size != gradient.shape[axis]]:
            gradient = ops.sum(gradient, axes)
        gradient = reshape(gradient, tensor.shape)
        earlier = self._gradients.get(tensor.id)
        self._gradients[tensor.id] = gradient if earlier is None else earlier + gradient

    def gradient_of(self, tensor: TensorIr) -> Tensor:
        found = self._gradients.get(tensor.id)
        return zeros(self._value(tensor)) if found is None else found

    def back_through(self, steps: Sequence[OpIr]) -> None:
        for op in reversed(steps):
            if not any(out.id in self._gradients for out in op.outputs):
                continue
            if _has_custom_backward(op):
                self._note_missing(f"the {printable(variant_of(op))}", op)
            elif self.varies(op.inputs):
                with attributed_to(op.origin) if op.origin else contextlib.nullcontext():
                    self._step(op)

    def _step(self, op: OpIr) -> None:
        rule = RULES.get(type(op))
        if steps := decompose(op) if rule is None else rule.widen and widened(op):
            # The op stays whole, so the loss is what it is without a gradient. What lies inside it is computed again.
            self._capture.ops += [step for step in steps if not set(step.outputs) & set(op.outputs)]
            self.follow(steps)
            self.back_through(steps)
        elif rule is None:
            self._note_missing(op.name, op)
        else:
            self._apply(rule.function, op)

    def _note_missing(self, name: str, op: OpIr) -> None:
        place = op.origin and op.origin.place
        self.missing[f"{name} (at {printable(place)})" if place else name] = None
        for tensor in op.inputs:  # Goes on, to find all such ops at once.
            self.gather(tensor, self._value(tensor))

    def _apply(self, function: Any, op: OpIr) -> None:
        schema = schema_of(type(op))
        operands = schema.operands(op)
        gradients, outputs = list(map(self.gradient_of, op.outputs)), self._value(op.outputs)
        given = (gradients[0], outputs[0]) if schema.single_output else (gradients, outputs)
        results = function(op, *given, *map(self._value, operands))
        for operand, result in zip(operands, results if len(operands) > 1 else [results], strict=True):
            pairs = zip(operand, result, strict=True) if type(operand) is tuple else [(operand, result)]
            for tensor, gradient in pairs:
                if type(tensor) is TensorIr:
                    self.gather(tensor, gradient)

    def _value(self, operand: Any) -> Any:
        if type(operand) is tuple:
            return list(map(self._value, operand))
        return operand.value if type(operand) is Scalar else operand and Tensor(self._capture, operand)
