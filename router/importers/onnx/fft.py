"""Fourier transforms. ONNX keeps the real and the imaginary part in a last axis."""

from ir import DivOpIr, InvalidOpError, RfftOpIr, TensorIr
from ir.ops.shape import Movement
from router import ops
from router.importers import formulas
from router.importers.onnx.table import Node, axis_of, integer, recorder, rule
from router.importers.rules import Refusal, widened
from router.tensor import Tensor, own_handle


def _transform(x: Tensor, axis: int, n: int, *, inverse: bool, onesided: bool) -> Tensor:
    if x.shape[-1] not in (1, 2) or (onesided and x.shape[-1] != 1 + inverse):
        raise InvalidOpError(f"the last axis cannot have size {x.shape[-1]} in this transform")
    if onesided and inverse:
        return ops.irfft(x[..., 0], x[..., 1], axis, n)[..., None]
    if onesided:
        return ops.stack(ops.rfft(x[..., 0], axis, n), -1)
    spectrum = ops.stack(formulas.dft(x[..., 0], x[..., 1] if x.shape[-1] == 2 else None, axis, n, inverse), -1)
    return spectrum / n if inverse else spectrum


@rule("DFT")
@widened
def dft(
    node: Node,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    default = -2 if node.opset >= 20 else 1
    dim = axis_of(default if axis is None else integer(axis, "axis"), x.ndim)
    n = 2 * (x.shape[dim] - 1) if inverse and onesided else x.shape[dim]
    n = n if length is None else integer(length, "length")
    return _transform(x, dim, n, inverse=bool(inverse), onesided=bool(onesided))


@rule("STFT")
@widened
def stft(
    node: Node,
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    if length is not None:
        n = integer(length, "frame length")
    elif window is not None:
        n = window.size
    else:
        raise Refusal("it needs a window or a frame length")
    x = x[..., None] if x.ndim == 2 else x
    starts = recorder().arange(0, x.shape[1] - n + 1, integer(step, "frame step"))
    frames = x[:, starts[:, None] + recorder().arange(n)]
    frames = frames if window is None else frames * window[:, None]
    return _transform(frames, 2, n, inverse=False, onesided=bool(onesided))


@rule("Atan")
def atan(node: Node, x: Tensor) -> Tensor:
    """ONNX has no atan2, so a spectrum's phase is written ``atan(im / re)``. That of an empty bin is 0, as in atan2.

    Our transform may give exact zeros there, and so NaN, where ONNX Runtime's gives rounding noise.
    """
    quotient = recorder().maker_of(own_handle(x))
    if not (isinstance(quotient, DivOpIr) and len(quotient.inputs) == 2 and all(map(_is_spectrum, quotient.inputs))):
        return ops.atan(x)
    im, re = recorder().tensors_for(quotient.inputs)
    return ops.atan(ops.where((im == 0) & (re == 0), 0, x))


def _is_spectrum(x: TensorIr) -> bool:
    """Whether it has the elements of a transform's result, however they were moved."""
    while isinstance(op := recorder().maker_of(x), Movement) and op.inputs:
        x = op.inputs[0]
    return isinstance(op, RfftOpIr)
