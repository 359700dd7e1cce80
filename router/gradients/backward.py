"""Walks a capture's ops from last to first, and records the ops of the gradient after them."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from ir import InvalidOpError, OpIr, Origin, Scalar, StopGradientOpIr, TensorIr, UnsupportedOpError
from ir.builder import temporary_handle
from ir.decompose import decompose, widened
from ir.dim import maximum, possibly, same, surely
from ir.op import schema_of, variant_of
from ir.ops.check import broadcasts
from ir.tensor import Shape
from ir.text import printable
from ir.unknown import StandIn
from router import ops
from router.capturing import Capture
from router.gradients.pool import keeping_indices
from router.gradients.table import GRADIENT_RULES, WIDENS, ZERO_GRADIENT, zeros
from router.gradients.variants import CUSTOM_BACKWARD
from router.origins import attributed_to, caller_origin
from router.shorthands import reshape
from router.tensor import Tensor


def backward(
    capture: Capture, outputs: Sequence[Tensor], sources: Sequence[Tensor], cotangents: Sequence[Tensor] = ()
) -> list[Tensor]:
    """The gradient for each of ``sources``, given those of ``outputs`` (by default ones). It leaves dead ops."""
    walk = _BackwardPass(capture, [capture.handle_of(source) for source in sources])
    walk.mark_varying(capture.ops)
    capture.ops[:] = [keeping_indices(op) if walk.varies(op.outputs) else op for op in capture.ops]
    forward = list(capture.ops)
    with _as_backward(caller_origin()):
        for out, cotangent in itertools.zip_longest(outputs, cotangents):
            walk.accumulate(
                capture.handle_of(out), capture.ones(out.shape, out.dtype) if cotangent is None else cotangent
            )
    walk.back_through(forward)
    if walk.missing:
        raise UnsupportedOpError(
            f"there is no gradient rule for {', '.join(walk.missing)}; "
            "to treat a result as a constant, put it through ops.stop_gradient"
        )
    with _as_backward(caller_origin()):
        return [walk.gradient_of(capture.handle_of(source)) for source in sources]


def _as_backward(origin: Origin | None) -> contextlib.AbstractContextManager[None]:
    return attributed_to(attrs.evolve(origin or Origin("", 0), backward=True))


def _has_custom_backward(op: OpIr) -> bool:
    return type(op) is StopGradientOpIr and variant_of(op).startswith(CUSTOM_BACKWARD)


class _BackwardPass:
    def __init__(self, capture: Capture, sources: Iterable[TensorIr]) -> None:
        self._capture = capture
        self._varying = {source.id for source in sources}
        self._dependent = set(self._varying)  # Also through integers and ops whose gradient is zero.
        self._gradients: dict[int, Tensor] = {}
        self.missing: dict[str, None] = {}

    def mark_varying(self, steps: Iterable[OpIr]) -> None:
        """Marks the values that have a gradient with respect to the sources."""
        for op in steps:
            if not any(tensor.id in self._dependent for tensor in op.inputs):
                continue
            self._dependent.update(out.id for out in op.outputs)
            if _has_custom_backward(op) or (type(op) not in ZERO_GRADIENT and self.varies(op.inputs)):
                self._varying.update(out.id for out in op.outputs if out.dtype.is_float)

    def varies(self, tensors: Iterable[TensorIr]) -> bool:
        return any(tensor.id in self._varying for tensor in tensors)

    def accumulate(self, tensor: TensorIr, gradient: Tensor) -> None:
        """Adds to the gradient of ``tensor``, once any broadcast is summed away."""
        if tensor.id not in self._varying:
            return
        if not same(gradient.shape, tensor.shape):
            gradient = _summed_to(gradient, tensor.shape)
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
            elif type(op) not in ZERO_GRADIENT and self.varies(op.inputs):
                with _as_backward(op.origin):
                    self._step(op)

    def _step(self, op: OpIr) -> None:
        has_rule = type(op) in GRADIENT_RULES
        steps = (widened(op) if WIDENS[type(op)] else None) if has_rule else _decomposed(op)
        if steps and not isinstance(op, StandIn):
            steps = list(map(keeping_indices, steps))
            self._capture.ops += _intermediates(op, steps)
            self.mark_varying(steps)
            self.back_through(steps)
        elif has_rule:
            self._apply_rule(op)
        else:
            self._note_missing(op.name, op)

    def _note_missing(self, name: str, op: OpIr) -> None:
        place = op.origin and op.origin.place
        self.missing[f"{name} (at {printable(place)})" if place else name] = None
        for tensor in op.inputs:  # A placeholder, so that the pass continues and finds every such op.
            self.accumulate(tensor, self._value(tensor))

    def _apply_rule(self, op: OpIr) -> None:
        schema = schema_of(type(op))
        operands = schema.operands(op)
        gradients, outputs = list(map(self.gradient_of, op.outputs)), self._value(op.outputs)
        given = (gradients[0], outputs[0]) if schema.single_output else (gradients, outputs)
        results = GRADIENT_RULES.call(op, op, *given, *map(self._value, operands))
        for operand, result in _paired(op, operands, results) if len(operands) > 1 else [(operands[0], results)]:
            is_list = type(operand) is tuple and result is not None
            for tensor, gradient in _paired(op, operand, result) if is_list else [(operand, result)]:
                if type(tensor) is TensorIr and gradient is not None and tensor.id in self._varying:
                    _check_gradient(op, tensor, gradient)
                    self.accumulate(tensor, gradient)

    def _value(self, operand: Any) -> Any:
        if type(operand) is tuple:
            return list(map(self._value, operand))
        return operand.value if type(operand) is Scalar else operand and Tensor(self._capture, operand)


def _decomposed(op: OpIr) -> list[OpIr] | None:
    """A decomposition may refuse some ops, as one that unrolls does if the steps are a named size."""
    try:
        return decompose(op)
    except InvalidOpError as error:
        if isinstance(error.__cause__, UnsupportedOpError):
            raise UnsupportedOpError(f"there is no gradient for {op.name}: {error.__cause__}") from None
        raise


def _summed_to(gradient: Tensor, shape: Shape) -> Tensor:
    """Sums over the copies that a broadcast made. A named size that may be 1 gets a second axis for its copies."""
    sizes: list[int] = []
    axes = []
    for size, found in zip((1,) * (gradient.ndim - len(shape)) + shape, gradient.shape, strict=True):
        if possibly(size == 1) and possibly(size != found):
            sizes += [found] if surely(size == 1) else [size, found // maximum(size, 1)]
            axes.append(len(sizes) - 1)
        else:
            sizes.append(size)
    return reshape(ops.sum(reshape(gradient, sizes), axes) if axes else gradient, shape)


def _intermediates(op: OpIr, steps: Sequence[OpIr]) -> Iterator[OpIr]:
    """The steps that recompute the values inside ``op``. ``op`` still makes its outputs, so the loss is the same."""
    results = {out.id for out in op.outputs}
    for step in steps:
        repeated = results.intersection([out.id for out in step.outputs])
        if not repeated:
            yield step
        elif len(repeated) < len(step.outputs):
            yield step.rewired(functools.partial(_renamed, repeated))


def _renamed(ids: set[int], tensor: TensorIr) -> TensorIr:
    return TensorIr(temporary_handle(), tensor.shape, tensor.dtype) if tensor.id in ids else tensor


def _paired(op: OpIr, operands: Sequence[Any], results: Any) -> Iterable[tuple[Any, Any]]:
    if not isinstance(results, tuple | list):
        raise op.invalid(f"its gradient rule returned a {type(results).__name__}, not {len(operands)} gradients")
    if len(results) != len(operands):
        raise op.invalid(f"its gradient rule returned {len(results)} gradients, not {len(operands)}")
    return zip(operands, results, strict=True)


def _check_gradient(op: OpIr, tensor: TensorIr, gradient: Any) -> None:
    if not isinstance(gradient, Tensor):
        raise op.invalid(f"its gradient rule returned a {type(gradient).__name__}, not a Tensor or None")
    shape = gradient.shape
    if gradient.dtype is not tensor.dtype or not (same(shape, tensor.shape) or broadcasts(tensor.shape, shape)):
        raise op.invalid(f"its gradient rule returned {gradient.ir} for an input that is {tensor}")
